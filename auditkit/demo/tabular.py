"""A logistic model on the Wisconsin breast cancer data that comes with scikit-learn."""

from pathlib import Path

import skops.io
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_AUDIT_FILE = """\
# Data: Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, CC BY 4.0.
[system]
name = "Demo: breast biopsy screening"

[model]
path = "model.skops"
positive = "malignant"
threshold = 0.3

[data]
train = "train.csv"
test = "test.csv"
target = "diagnosis"

[[rules]]
metric = "performance.auc"
min = 0.9

[[rules]]
metric = "performance.sensitivity"
min = 0.8

[dossier]
clauses = ["gmlp"]
"""


def prepare(folder: Path) -> Path:
    """Write the model, its data and an audit file; return the last."""
    bundled = load_breast_cancer(as_frame=True)
    table = bundled.data.assign(diagnosis=bundled.target_names[bundled.target])
    train, test = train_test_split(table, test_size=0.4, stratify=table.diagnosis, random_state=0)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.5))
    model.fit(train.drop(columns="diagnosis"), train.diagnosis)
    skops.io.dump(model, folder / "model.skops")
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    (folder / "audit.toml").write_text(_AUDIT_FILE, encoding="utf-8")
    return folder / "audit.toml"
