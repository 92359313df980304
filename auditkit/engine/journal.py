"""What an audit has finished so far. Under a time limit, this outlives the process that works."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from auditkit.engine.outline import Outline


@dataclass(eq=False)
class Journal:
    outline: Outline | None = None
    """None until the model and data are loaded."""
    finished: dict[str, Any] = field(default_factory=dict)
    """What each method gave."""
    stopped: dict[str, str] = field(default_factory=dict)
    """Why each of these methods gave nothing. They are not tried again."""

    def keep(self, method: str, value: Any) -> None:
        self.finished[method] = value

    @contextmanager
    def working_on(self, method: str) -> Iterator[None]:
        """The block counts toward that method's time limit."""
        yield
