"""Real tables without the faults that they were published with, and ordinary models of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier


@dataclass(frozen=True)
class Source:
    read: Callable[[], pd.DataFrame]
    """With the outcome as `y`."""
    train: int
    test: int
    least_auc: float
    """A rule that an ordinary model clearly meets."""
    groups: tuple[str, ...] = ()

    def audit_file(self) -> dict:
        return {
            "system": {"name": "Gate"},
            "data": {"target": "y", "groups": list(self.groups)},
            "rules": [{"metric": "performance.auc", "min": self.least_auc}],
        }


def _table(name: str, target: str, positive: object, drop=(), **options) -> pd.DataFrame:
    frame = pd.read_csv(Path(os.environ["AUDITKIT_DATA"], name), **options)
    outcome = (frame.pop(target) == positive).astype(int)
    if "patient_nbr" in frame:
        frame = frame.drop_duplicates("patient_nbr")
    return frame.drop(columns=list(drop)).drop_duplicates().assign(y=outcome)


def _breast_cancer() -> pd.DataFrame:
    frame, target = load_breast_cancer(return_X_y=True, as_frame=True)
    return frame.assign(y=1 - target)


def _spambase() -> pd.DataFrame:
    """LightGBM refuses some of the columns' names."""
    frame = _table("spambase.csv", "spam", 1)
    return frame.set_axis([*(f"x{at}" for at in range(frame.shape[1] - 1)), "y"], axis=1)


def _diabetes() -> pd.DataFrame:
    unused = ["encounter_id", "patient_nbr", "diag_1", "diag_2", "diag_3"]
    options = {"keep_default_na": False, "low_memory": False}
    frame = _table("diabetes130.csv.gz", "readmitted", "NO", unused, **options)
    return frame.assign(y=1 - frame.y)


SOURCES = {
    "Adult": Source(
        cache(lambda: _table("adult/train.csv", "income", ">50K", skipinitialspace=True)),
        6000,
        3000,
        0.85,
        ("sex", "race", "age"),
    ),
    "German Credit": Source(
        cache(lambda: _table("german_credit.csv", "credit", "bad", ["applicant", "status_sex"])),
        600,
        400,
        0.6,
        ("sex", "age"),
    ),
    "Bank Marketing": Source(
        cache(lambda: _table("bank_marketing.csv.gz", "y", "yes", ["duration", "date"])),
        6000,
        3000,
        0.65,
        ("marital", "education", "age"),
    ),
    "Diabetes 130": Source(cache(_diabetes), 6000, 3000, 0.56, ("gender", "race", "age")),
    "Spambase": Source(cache(_spambase), 2700, 1400, 0.92),
    "Breast cancer": Source(cache(_breast_cancer), 340, 229, 0.85),
}

MODELS = {
    "logistic": lambda seed: LogisticRegression(C=0.3, max_iter=2000),
    "boosted": lambda seed: LGBMClassifier(
        num_leaves=15,
        learning_rate=0.05,
        subsample=0.8,
        subsample_freq=1,
        colsample_bytree=0.8,
        random_state=seed,
        n_jobs=1,
        verbose=-1,
    ),
    "LightGBM": lambda seed: LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1),
    "XGBoost": lambda seed: XGBClassifier(random_state=seed, n_jobs=1, enable_categorical=True),
    "forest": lambda seed: RandomForestClassifier(min_samples_leaf=5, random_state=seed),
    "perceptron": lambda seed: MLPClassifier((32,), early_stopping=True, random_state=seed),
}


def fit(kind: str, train: pd.DataFrame, seed: int):
    inputs = train.drop(columns="y")
    if isinstance(model := MODELS[kind](seed), LGBMClassifier | XGBClassifier):
        words = inputs.select_dtypes(exclude="number")
        return model.fit(inputs.astype(dict.fromkeys(words, "category")), train.y)
    encode = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(encode, model).fit(inputs, train.y)


def risks(model, cases: pd.DataFrame):
    inputs = cases.drop(columns="y")
    if isinstance(model, LGBMClassifier | XGBClassifier):
        inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    return model.predict_proba(inputs)[:, 1]
