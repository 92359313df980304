"""Exact tree SHAP beside the shap package's TreeExplainer, on three tables.

Each side is timed from the fitted model to the values, so building the explainer counts.
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn import clone, ensemble
from sklearn.datasets import load_digits
from xgboost import XGBClassifier

import shap
from auditkit.plugin import open_loaders

DATA = Path(os.environ["AUDITKIT_DATA"])
MODELS = [
    (ensemble.RandomForestClassifier(30, random_state=0, n_jobs=-1), 64),
    (ensemble.RandomForestClassifier(50, max_depth=8, random_state=0, n_jobs=-1), 1000),
    (ensemble.GradientBoostingClassifier(max_features="sqrt", random_state=0), 2000),
    (ensemble.HistGradientBoostingClassifier(early_stopping=False), 1000),
    (XGBClassifier(), 1000),
    (LGBMClassifier(verbose=-1), 1000),
]


def tables():
    spam = pd.read_csv(DATA / "spambase.csv").sample(frac=1, random_state=0)
    yield "Spambase", spam.drop(columns="spam"), spam["spam"]
    adult = pd.read_csv(DATA / "adult/train.csv", skipinitialspace=True, nrows=10_000)
    codes = adult.drop(columns="income").apply(lambda column: pd.factorize(column, sort=True)[0])
    yield "Adult", codes.astype(float), adult["income"]
    yield "Digits", *load_digits(return_X_y=True, as_frame=True)


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def ours(loaders, model, cases):
    trees = loaders.model(model).trees
    return trees.shap(cases).values[..., 1], trees.shap_cost


def theirs(model, cases):
    values = shap.TreeExplainer(model).shap_values(cases, check_additivity=False)
    return values[..., 1] if values.ndim == 3 else values


if __name__ == "__main__":
    config = {"system": {"name": "Trees"}, "data": {"test": str(DATA / "spambase.csv")}}
    loaders = open_loaders(config)
    for name, inputs, labels in tables():
        inputs.columns = [f"x{at}" for at in range(inputs.shape[1])]
        for model, count in MODELS:
            if labels.nunique() > 2 and isinstance(model, ensemble.GradientBoostingClassifier):
                continue  # the package does not take it
            model = clone(model).fit(inputs, pd.factorize(labels, sort=True)[0])
            ours(loaders, model, inputs[:1])  # imports
            seconds, (values, cost) = timed(ours, loaders, model, inputs[:count])
            their_seconds, their_values = timed(theirs, model, inputs[:count])
            print(
                f"{name}, {type(model).__name__}, {count} cases: shap {their_seconds:.3f} s, "
                f"auditkit {seconds:.3f} s (foreseen {cost * count / 1e6:.3f} s), "
                f"{their_seconds / seconds:.1f}×; "
                f"largest difference {np.abs(values - their_values).max():.0e}"
            )
