"""Seconds and peak memory of SHAP and LIME with default settings, on a million made-up rows.

python benchmarks/attribution_scale.py linear|network|trees
"""

import resource
import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import auditkit

ROWS, COLUMNS = 1_000_000, 30
MODELS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier(max_iter=5),
    "trees": HistGradientBoostingClassifier(),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    inputs = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, COLUMNS))).add_prefix("x")
    table = inputs.assign(y=(inputs.x0 * inputs.x1 + inputs.x2 > 0).astype(int))
    audit = {
        "system": {"name": "Scale"},
        "data": {"target": "y"},
        "run": {"only": ["shap", "lime"]},
    }
    model = MODELS[sys.argv[1]].fit(inputs[:20_000], table.y[:20_000])
    done = auditkit.evaluate(audit, model=model, train=table[:800_000], test=table[800_000:])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{done.gathered.seconds} s; the whole process peaked at {peak:.2f} GB")
    for name, evidence in done.evidence.items():
        print(f"{name} is {evidence.status}; cases: {evidence.procedure['cases']}")
