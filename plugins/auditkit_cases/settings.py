"""The ``[methods.cases]`` table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from auditkit.plugin import Context, Settings


class CaseSettings(Settings):
    precedents: int = Field(default=5, ge=1, le=50)
    """How many to retrieve for a case."""
    view: Literal["auto", "embedding", "leaves", "columns"] = "auto"
    library: str = Field(default="case-library.sqlite", min_length=1)
    """The file of reviewed cases."""
    sample: int = Field(default=2_000, ge=10)
    """The most test cases to look up."""
    most_cases: int = Field(default=250_000, ge=100)
    """The most recorded cases to search. Reviewed ones are always searched."""


def library_path(context: Context[CaseSettings]) -> Path:
    return context.folder / Path(context.settings.library).expanduser()
