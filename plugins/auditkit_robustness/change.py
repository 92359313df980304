"""A small change to the inputs that should not change a decision."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditkit.plugin import Batch


@dataclass(frozen=True)
class Change:
    name: str
    label: str
    description: str
    apply: Callable[[Batch, np.random.Generator], Batch]
    """Returns a new batch, and leaves the given one as it is."""
    judged: bool = True
    """False where nothing shows that the change occurs in practice."""
