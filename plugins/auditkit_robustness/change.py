"""A small change to the inputs that should not change a decision."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.plugin import Batch, Floats

Seeds = NDArray[np.uint64]
"""One for each case, so that what befalls it does not depend on the others."""
Edit = Callable[[Batch, Seeds], Batch]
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


def uniform(seeds: Seeds, stream: int = 0) -> Floats:
    """A number between 0 and 1 for each seed, independent from one `stream` to the next."""
    return np.asarray(((pd.util.hash_array(seeds + np.uint64(stream)) >> 12) + 0.5) / 2**52)
