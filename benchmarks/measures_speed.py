"""The measuring methods, beside the usual way to get the same figures.

    python -P benchmarks/measures_speed.py                tables
    python -P benchmarks/measures_speed.py --hub MODEL    robustness of an image model

auditkit's time is the method's own within `evaluate`. No time includes the test predictions.
"""

import argparse
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn import metrics as fair
from scipy import stats
from sklearn import calibration, compose, impute, linear_model, metrics, pipeline, preprocessing
from sklearn.model_selection import train_test_split

import auditkit

DATA = Path(os.environ["AUDITKIT_DATA"])
METHODS = ["performance", "subgroups", "data", "robustness"]


def tables():
    credit = pd.read_csv(DATA / "german_credit.csv").drop(columns="applicant")
    yield "German Credit", credit, credit.pop("credit") == "bad", ["sex", "housing"]
    stays = pd.read_csv(
        DATA / "diabetes130.csv.gz", na_values="?", keep_default_na=False, low_memory=False
    ).drop(columns=["encounter_id", "patient_nbr"])
    yield "Diabetes 130", stays, stays.pop("readmitted") == "<30", ["gender", "race", "age"]


def fit(inputs, labels):
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encode = compose.make_column_transformer(
        (numbers, compose.make_column_selector(dtype_include="number")),
        remainder=preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    with warnings.catch_warnings(action="ignore"):
        classifier = linear_model.LogisticRegression(max_iter=30)
        return pipeline.make_pipeline(encode, classifier).fit(inputs, labels)


def fresh_audit(methods, config, **subject):
    config = {"system": {"name": "Benchmark"}, "run": {"only": methods}} | config
    with tempfile.TemporaryDirectory() as cache:
        os.environ["AUDITKIT_CACHE"] = cache
        audit = auditkit.evaluate(config, **subject)
    assert all(record.status == "ok" for record in audit.evidence.values())
    return audit


def with_scikit_learn(truth, risk):
    """Without intervals, for which it would have to be repeated hundreds of times."""
    for score in (metrics.accuracy_score, metrics.confusion_matrix):
        score(truth, risk >= 0.5)
    metrics.precision_recall_fscore_support(truth, risk >= 0.5)
    metrics.roc_auc_score(truth, risk)
    metrics.log_loss(truth, risk)
    calibration.calibration_curve(truth, risk, n_bins=10, strategy="quantile")


def with_fairlearn(truth, risk, groups):
    """The same tables, without intervals, tests or proxies."""
    rates = [fair.selection_rate, fair.false_negative_rate, fair.false_positive_rate]
    scores = {score.__name__: score for score in [metrics.accuracy_score, *rates]}
    names, groups = list(groups), groups.fillna("missing")
    pairs = [[a, b] for at, a in enumerate(names) for b in names[at + 1 :]]
    for columns in [*([name] for name in names), *pairs]:
        fair.MetricFrame(
            metrics=scores, y_true=truth, y_pred=risk >= 0.5, sensitive_features=groups[columns]
        )


def with_scipy(train, test):
    """Drift and exact copies, without near copies, conflicts or leaks."""
    both = pd.concat([train, test])
    both.duplicated()
    for name in both.columns.drop("y"):
        if pd.api.types.is_numeric_dtype(both[name]):
            stats.ks_2samp(train[name], test[name], method="asymp")
        else:
            counts = pd.concat([train[name].value_counts(), test[name].value_counts()], axis=1)
            stats.chi2_contingency(counts.fillna(0))


def best_of_three(function, *arguments):
    times = []
    for _ in range(3):
        started = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - started)
    return min(times)


def time_tables():
    for name, inputs, labels, groups in tables():
        train, test = train_test_split(inputs.assign(y=labels), test_size=0.3, random_state=0)
        model = fit(train.drop(columns="y")[:10_000], train["y"][:10_000])
        config = {"data": {"target": "y", "groups": groups}}
        runs = [fresh_audit(METHODS, config, model=model, train=train, test=test) for _ in range(3)]
        truth, risk = test["y"].to_numpy(), model.predict_proba(test)[:, 1]
        peers = {
            "performance": ("scikit-learn", best_of_three(with_scikit_learn, truth, risk)),
            "subgroups": ("Fairlearn", best_of_three(with_fairlearn, truth, risk, test[groups])),
            "data": ("SciPy and pandas", best_of_three(with_scipy, train, test)),
        }
        for method in METHODS:
            ours = np.min([run.gathered.seconds[method] for run in runs])
            peer = "{:>18} {:7.3f} s".format(*peers[method]) if method in peers else ""
            print(f"{name:14} {method:12} {ours:7.3f} s {peer}")


def time_pictures(hub, photos):
    paths = sorted((DATA / "concepts/random").iterdir())[:photos]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "photo").mkdir()
        for path in paths:
            (Path(folder) / "photo" / path.name).write_bytes(path.read_bytes())
        config = {"model": {"hub": hub, "classes": {"photo": 0}}, "data": {"test": folder}}
        audit = fresh_audit(["robustness"], config)
    record = audit.evidence["robustness"]
    print(f"{hub}: {audit.gathered.seconds['robustness']:.1f} s, {record.procedure['Sample']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hub")
    parser.add_argument("--photos", type=int, default=250)
    options = parser.parse_args()
    if options.hub:
        time_pictures(options.hub, options.photos)
    else:
        time_tables()
