"""Black-box models on real tables, opened as auditkit opens them, for SHAP's and LIME's timings."""

import os
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import VotingClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from auditkit.plugin import open_context


@dataclass
class Subject:
    name: str
    model: object
    background: pd.DataFrame
    cases: pd.DataFrame
    levels: dict
    """The values of each text column. Peers take numbers, so they get positions in these."""

    def coded(self, frame):
        codes = {name: values.get_indexer(frame[name]) for name, values in self.levels.items()}
        return frame.assign(**codes).to_numpy(float)

    def predict(self, rows):
        frame = pd.DataFrame(rows, columns=self.cases.columns)
        texts = {name: values[frame[name].astype(int)] for name, values in self.levels.items()}
        return self.model.predict_proba(frame.assign(**texts))

    def explain(self, method, **settings):
        """Seconds a case, and each column's effect on the second class's probability."""
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: f"{folder}/{name}.parquet" for name in ("train", "test")}
            for frame, path in zip((self.background, self.cases), paths.values(), strict=True):
                frame.assign(y=self.model.predict(frame)).to_parquet(path)
            skops.io.dump(self.model, f"{folder}/model.skops")
            audit = {
                "system": {"name": self.name},
                "model": {"path": f"{folder}/model.skops"},
                "data": paths | {"target": "y"},
                "methods": {method.name: settings},
                "run": {"only": [method.name]},
            }
            context = open_context(audit, method.name)
        decisions = context.decisions(context.test).tolist()
        seconds, said = timed(
            lambda: [method.explain(context, f"test:{r}", 1 - d) for r, d in enumerate(decisions)]
        )
        assert {grounds.unit for grounds in said} == {"probability"}
        effects = pd.DataFrame([{r.about: r.value for r in grounds.reasons} for grounds in said])
        signs = 2 * np.array(decisions)[:, None] - 1
        return seconds, effects[self.cases.columns].to_numpy() * signs


def timed(explain_all):
    started = time.perf_counter()
    result = explain_all()
    return (time.perf_counter() - started) / len(result), result


def subjects(background, cases, names=("breast cancer", "Spambase", "German Credit")):
    warnings.simplefilter("ignore")
    tables = {"breast cancer": load_breast_cancer(return_X_y=True, as_frame=True)}
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    tables["digits"] = pixels, (digits > 4).astype(int)
    if folder := os.environ.get("AUDITKIT_DATA"):
        spam, credit = (
            pd.read_csv(Path(folder, f"{n}.csv")) for n in ("spambase", "german_credit")
        )
        tables["Spambase"] = spam.drop(columns="spam").astype(float), spam.spam
        tables["German Credit"] = credit.drop(columns=["applicant", "credit", "sex"]), credit.credit
    for name in filter(tables.__contains__, names):
        inputs, labels = tables[name]
        inputs = inputs.sample(frac=1, random_state=0)
        texts = make_column_selector(dtype_exclude="number")(inputs)
        encode = StandardScaler()
        if texts:
            encode = make_column_transformer((OneHotEncoder(), texts), remainder=encode)
        # The wrapper leaves only predict_proba, so that both sides explain the same function.
        inner = MLPClassifier((64, 32), max_iter=60, random_state=0)
        network = VotingClassifier([("network", inner)], voting="soft")
        model = make_pipeline(encode, network).fit(inputs[cases:], labels[inputs.index[cases:]])
        levels = {column: pd.Index(inputs[column].unique()) for column in texts}
        title = f"{name}, {inputs.shape[1]} columns"
        yield Subject(title, model, inputs[cases:][:background], inputs[:cases], levels)
