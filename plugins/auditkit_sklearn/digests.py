"""Identify an estimator by what it holds."""

import pickle
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher


class _Hasher(NumpyHasher):  # type: ignore[misc]
    def save(self, obj: Any) -> None:
        # joblib fails on the masked arrays in a search's results.
        super().save(obj.tolist() if isinstance(obj, np.ma.MaskedArray) else obj)


def state_digest(estimator: object) -> str | None:
    """None if it holds something that cannot be pickled, such as a lambda."""
    try:
        return str(_Hasher("sha256").hash(estimator))
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
