"""Both methods that compare cases must finish on tables that are tiny, empty or oddly typed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from subjects import audit_with


def awkward(size, classes, rng):
    columns = {
        "nothing": np.full(size, np.nan),
        "constant": np.ones(size),
        "counts": pd.array(rng.choice([1, 2, None], size), dtype="Int64"),
        "kind": pd.Categorical(rng.choice(["a", "b", None], size), ["a", "b"]),
        "code": rng.integers(50, size=size).astype(str),
        "when": pd.to_datetime(rng.choice([None, "2020-01-01", "2021-06-01"], size)),
        "flag": rng.random(size) < 0.5,
    }
    return pd.DataFrame(columns).assign(y=rng.integers(classes, size=size))


@pytest.mark.parametrize("method", ["cases", "prototypes"])
@pytest.mark.parametrize("train_size", [None, 1, 80])
@pytest.mark.parametrize(("test_size", "classes"), [(1, 1), (3, 2), (60, 1), (60, 40)])
def test_no_crash(method, train_size, test_size, classes):
    rng = np.random.default_rng(0)
    model = DummyClassifier().fit(awkward(50, 1, rng).drop(columns="y"), range(50))
    train = train_size and awkward(train_size, classes, rng)
    audit = audit_with(method, model, train, awkward(test_size, classes, rng))
    assert audit.evidence[method].status != "error"
