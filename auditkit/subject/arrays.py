"""Array types that subjects and methods exchange."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.integer[Any]]
Matrix: TypeAlias = Any
"""One row a case: a numpy array, or a ``scipy.sparse.csr_array`` where most entries are zero."""
Batch: TypeAlias = Any
"""What a model is given: a DataFrame, a list of RGB PIL images, or a list of strings."""

LARGEST = 1e50
"""Beyond this, the variance of a number's square is not far from overflowing."""
