"""Regression subjects that these tests share."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import auditkit

_TABLE = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "y"})
TRAIN, TEST = _TABLE[:300], _TABLE[300:].reset_index(drop=True)
X, NEW = TRAIN.drop(columns="y"), TEST.drop(columns="y")


def made_up(cases, seed=0, noise=0.5):
    """y = 2a − b, with an idle column c and a group g."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(cases, 3)), columns=list("abc"))
    table["g"] = rng.choice(["north", "south"], cases)
    table["y"] = 2 * table.a - table.b + noise * rng.normal(size=cases)
    return table


def true_function(table):
    return 2 * table.a - table.b


FUNCTION = {"task": "regression", "columns": list("abc")}


def audit(model, train=TRAIN, test=TEST, **sections):
    """No method runs, unless `run` says so."""
    config = {"system": {"name": "Test"}, "run": {"only": []}} | sections
    config["model"] = config.pop("model_spec", {})
    config["data"] = {"target": "y"} | sections.get("data", {})
    return auditkit.evaluate(config, model=model, train=train, test=test)


def codes(evidence):
    return {finding.code.partition(".")[2] for finding in evidence.findings}
