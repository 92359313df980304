"""Tables for the loaders' tests, and a way to load a model as an audit does."""

import numpy as np
import pandas as pd

from auditkit.engine.workbench import set_up
from auditkit.evaluation import load_with

TEXT = ["home town", "grade"]
NUMBERS = ["income", "debt", "age"]


def applicants(classes=2, count=400, seed=0):
    """Numbers with gaps, text, and an unordered number whose codes are not its sorted order."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "income": rng.normal(size=count).round(3),
            "home town": pd.Categorical(rng.choice(list("pqrst"), count), list("tprqs")),
            "debt": rng.exponential(size=count).round(3),
            "grade": pd.Categorical(rng.choice([10, 20, 30], count), [30, 10, 20]),
            "age": rng.integers(18, 80, count),
        }
    )
    score = table.income * (1 + table.debt) + 2 * table["home town"].isin(list("qt"))
    score += (table.grade == 20) + table.age / 40 + rng.normal(size=count) / 2
    table.loc[rng.random(count) < 0.1, "income"] = np.nan
    table.loc[rng.random(count) < 0.1, "home town"] = np.nan
    return table, pd.qcut(score, classes, labels=False).to_numpy()


def load(model, inputs, labels, folder=None, data=None, **spec):
    """`model` is an object, or None if `spec` names it. With a folder, the data is a CSV."""
    table = inputs.assign(y=labels)
    config = {"system": {"name": "Test"}, "model": spec, "data": {"target": "y"} | (data or {})}
    for key in ("path", "factory", "weights"):
        if key in spec:
            spec[key] = str(folder / spec[key])
    if folder is not None:
        table.to_csv(folder / "test.csv", index=False)
        config["data"]["test"], table = str(folder / "test.csv"), None
    return load_with(set_up(config, ()), {"model": model, "test": table}).subject


def batch_of(subject):
    return subject.test.inputs.take(np.arange(len(subject.test)))


def assert_predicts(subject, expected, tolerance=1e-6):
    outputs = subject.model.outputs(batch_of(subject))
    if expected.ndim == 1:
        expected = np.column_stack([1 - expected, expected])
    np.testing.assert_allclose(outputs.probabilities, expected, atol=tolerance)
    np.testing.assert_array_equal(
        subject.model.probabilities(batch_of(subject)), outputs.probabilities
    )


def assert_adds_up(subject):
    trees, batch = subject.model.trees, batch_of(subject)
    found, outputs = trees.shap(batch), subject.model.outputs(batch)
    scores = outputs.logits if trees.scale == "log-odds" else outputs.probabilities
    assert found.values.shape == (*batch.shape, scores.shape[1])
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), scores, atol=2e-5)
    if trees.library:
        theirs = trees.library_shap(batch)
        np.testing.assert_allclose(found.values, theirs.values, atol=2e-6)
        np.testing.assert_allclose(found.base, theirs.base, atol=2e-6)
    assert trees.leaves(batch).shape == (len(batch), trees.count)
    return found
