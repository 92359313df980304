"""How often chance changes what influence says of a sound model, on Adult.

AUDITKIT_DATA=... python benchmarks/influence_stability.py logistic|mlp
"""

import argparse
import runpy
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import auditkit
from auditkit.policy.baseline import Baseline

EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "examples/influence/train.py"))
CLASSIFIERS = {
    "logistic": lambda seed: LogisticRegression(max_iter=1000),
    "mlp": lambda seed: MLPClassifier((32,), alpha=0.01, max_iter=40, random_state=seed),
}
CONFIG = {
    "system": {"name": "Benchmark"},
    "data": {"target": "income", "groups": ["sex", "race", "workclass"]},
    "run": {"only": ["influence"]},
}


def trial(people, classifier, seed, folder):
    """A baseline, then a fresh test sample, another seed, and training data that it never saw."""
    people = people.sample(frac=1, random_state=seed)
    train, unseen, test, fresh = people[:1500], people[1500:3000], people[-800:], people[-1600:-800]
    model, retrained = (
        EXAMPLES["fit"](train.drop(columns="income"), train["income"], classifier(each))
        for each in (seed, seed + 1000)
    )
    given = {"model": model, "train": train, "test": test}
    baseline = Baseline(auditkit.check(CONFIG, folder, cache=False, **given), approved=True)
    changes = {
        "fresh sample": {"test": fresh},
        "another seed": {"model": retrained},
        "unseen data": {"train": unseen},
    }
    for name, change in changes.items():
        audit = auditkit.evaluate(CONFIG, baseline=baseline, **given | change)
        record, effects = audit.evidence["influence"], audit.judgement.comparison.changes
        yield from ((name, f"fails {check.name}") for check in record.checks if not check.passed)
        yield from {(name, f"warns of {f.code}") for f in record.findings if f.severity != "info"}
        yield from {(name, c.effect) for c in effects if c.effect in ("worse", "undecided")}
        yield name, f"status {record.status}"
        for words in ("confirms their influence", "suggests that it was trained"):
            if words in record.answer:
                yield name, words


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=list(CLASSIFIERS))
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    adults = EXAMPLES["read"]("adult/train.csv").rename(columns=str.strip)
    counts = Counter()
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            counts.update(trial(adults, CLASSIFIERS[options.model], seed, Path(folder, "out")))
    print(f"Of {options.seeds} runs:\n{pd.Series(counts).sort_index().to_string()}")
