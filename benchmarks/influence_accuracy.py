"""How right the scores are: against scikit-learn's refits, and on planted faults.

AUDITKIT_DATA=... python benchmarks/influence_accuracy.py refits|labels|children|poison
"""

import argparse
import runpy
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import auditkit
from auditkit.plugin import Result, hookimpl
from auditkit_influence.choice import estimator_for
from auditkit_influence.method import Influence
from auditkit_influence.targets import label_targets

EXAMPLES = argparse.Namespace(
    **runpy.run_path(str(Path(__file__).parents[1] / "examples/influence/train.py"))
)


def audit(train, test, target, method="influence", plugins=(), classifier=None, groups=(), **run):
    model = EXAMPLES.fit(train.drop(columns=target), train[target], classifier)
    config = {
        "system": {"name": "Benchmark"},
        "data": {"target": target, "groups": groups},
        "run": {"only": [method], **run},
    }
    return model, auditkit.evaluate(config, model=model, train=train, test=test, plugins=plugins)


def tight():
    return LogisticRegression(solver="newton-cholesky", tol=1e-12)


def refits(_seeds):
    """For each of 5 test cases: its 40 most influential training cases, and 40 random ones."""
    scores = []

    class Scores(Influence):
        name = "scores"

        def run(self, context):
            scores[:] = estimator_for(context).effects(label_targets(context, context.test))
            return Result(answer="")

    class Plugin:
        @hookimpl
        def auditkit_methods(self):
            return [Scores()]

    loans = (
        EXAMPLES.read("german_credit.csv").drop(columns="applicant").sample(frac=1, random_state=0)
    )
    for table, target in [(loans, "credit"), (EXAMPLES.emails(0), "spam")]:
        train, test = table[: len(table) * 7 // 10], table[-5:]
        model, _ = audit(train, test, target, "scores", [Plugin()], tight())
        features, queries, labels = (
            model[0].transform(train),
            model[0].transform(test),
            train[target].to_numpy(),
        )
        signs = np.where(test[target] == model.classes_[1], 1, -1)
        odds, found = signs * model.decision_function(test), {"most influential": [], "random": []}
        for at, effects in enumerate(scores):
            chosen = np.argsort(-np.abs(effects)), np.random.default_rng(at).permutation(len(train))
            for kind, cases in zip(found, chosen, strict=True):
                kept = [np.arange(len(train)) != case for case in cases[:40]]
                after = [
                    tight().fit(features[k], labels[k]).decision_function(queries)[at] for k in kept
                ]
                losses = np.logaddexp(
                    0, [-signs[at] * np.array(after), -odds[at] - effects[cases[:40]]]
                )
                found[kind].append(np.corrcoef(losses)[0, 1])
        for kind, values in found.items():
            print(f"{target}, {kind}: Pearson {np.mean(values):.4f}, at least {min(values):.4f}")


def labels(seeds):
    areas = []
    for seed in seeds:
        train = EXAMPLES.flipped_emails(seed)
        gathered = audit(train, train[-100:], "spam")[1].gathered
        arrays = gathered.arrays["influence"] | {
            name: gathered.annex_array("influence", name)
            for name in ("plain_loss", "self_influence")
        }
        areas.append(
            {name: roc_auc_score(train.index < len(train) // 10, a) for name, a in arrays.items()}
        )
    print(pd.DataFrame(areas).agg(["mean", "min", "max"]).round(4))
    print(
        "ahead of plain loss:",
        sum(a["suspicion"] > a["plain_loss"] for a in areas),
        "of",
        len(areas),
    )


def children(seeds):
    for planted in (True, False):
        warned = named = 0
        for seed in seeds:
            result = audit(
                *EXAMPLES.children(seed, planted), "readmitted", groups=["age", "race", "gender"]
            )[1]
            found = [
                f
                for f in result.evidence["influence"].findings
                if f.code.endswith("dominant_records")
            ]
            warned += bool(found)
            named += any({f"train:{row}" for row in range(4)} <= set(f.cases) for f in found)
        kind = "planted" if planted else "twin"
        print(f"{kind}: warned {warned}, named all four {named}, of {len(seeds)}")


def poison(seeds):
    flipped = caught = 0
    for seed in seeds:
        train, test = EXAMPLES.poisoned_loans(seed)
        model, result = audit(train, test, "credit", cases=["test:0"])
        shown = pd.read_csv(BytesIO(result.gathered.annex_files["influence/influential_cases.csv"]))
        if model.predict(test[:1])[0] == "good":
            flipped += 1
            caught += shown["Training case"].isin([f"train:{row}" for row in range(5)]).sum() == 5
    print(
        f"the poison flipped {flipped} of {len(seeds)} decisions; all five were shown for {caught}"
    )


if __name__ == "__main__":
    measures = {f.__name__: f for f in (refits, labels, children, poison)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    measures[options.measure](range(1000, 1000 + options.seeds))
