"""What every stored record shares."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

FORMAT_VERSION = 1

CASE_PATTERN = r"^(train|test):(0|[1-9][0-9]*)$"

Case = Annotated[str, StringConstraints(pattern=CASE_PATTERN)]
Slug = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]


class Record(BaseModel):
    """Immutable, with no unknown keys and no NaN or infinite numbers."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


def case_name(split: str, row: int) -> str:
    """Name a case by its split and its position from 0, such as ``train:123``."""
    return f"{split}:{int(row)}"


def split_case(case: str) -> tuple[str, int]:
    split, row = case.split(":")
    return split, int(row)
