import subprocess
import sys

AUDIT = """
import sys
import numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegression
import auditkit

table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
labels = table["a"] > 0
config = {
    "system": {"name": "Test"},
    "data": {"target": "y"},
    "run": {"only": ["shap", "lime", "robustness", "tcav"]},
    "methods": {"tcav": {"concepts": {"high": {"column": "a", "min": 0}}}, "lime": {"cases": 10}},
}
model = LogisticRegression().fit(table, labels)
audit = auditkit.evaluate(config, model=model, test=table.assign(y=labels))
print({record.status for record in audit.evidence.values()}, "torch" in sys.modules)
"""


def test_explaining_a_scikit_learn_model_imports_no_torch():
    done = subprocess.run([sys.executable, "-c", AUDIT], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "{'ok'} False"
