"""A small change to the inputs that should not change a decision."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditkit.plugin import Batch

Edit = Callable[[Batch, np.random.Generator], Batch]
"""Returns a new batch, and leaves the given one as it is."""


@dataclass(frozen=True)
class Change:
    name: str
    label: str
    description: str
    apply: Edit
    judged: bool = True
    """False where nothing shows that the change occurs in practice."""
    stronger: Edit | None = None
    """Where its size is estimated from the data: the same, one standard error larger."""
    reach: float = 1.0
    """The share of the cases that it alters, where the data limits that."""
