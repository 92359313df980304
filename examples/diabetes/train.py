"""Train LightGBM and a logistic pipeline on Diabetes 130 (B. Strack et al., UCI, CC BY 4.0)."""

import os
from pathlib import Path

import lightgbm
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

# "None" is a real result of two tests, so only "?" is missing.
source = Path(os.environ["AUDITKIT_DATA"], "diabetes130.csv.gz")
table = pd.read_csv(source, keep_default_na=False, na_values="?", low_memory=False)
by_patient = GroupShuffleSplit(n_splits=1, test_size=0.2, random_state=0)
train, test = (table.iloc[rows] for rows in next(by_patient.split(table, groups=table.patient_nbr)))

inputs = train.drop(columns=["encounter_id", "patient_nbr", "readmitted", "race", "gender"])
returned_soon = train["readmitted"] == "<30"
codes = ["admission_type_id", "discharge_disposition_id", "admission_source_id"]
unordered = codes + list(inputs.select_dtypes(exclude="number"))

boosted = lightgbm.LGBMClassifier(
    n_estimators=150, learning_rate=0.03, min_child_samples=100, cat_smooth=100, verbose=-1
)
boosted.fit(inputs.astype(dict.fromkeys(unordered, "category")), returned_soon)

encode = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), unordered), remainder=StandardScaler()
)
logistic = make_pipeline(encode, LogisticRegression(C=0.03, max_iter=1000))
logistic.fit(inputs, returned_soon.map({False: "no early return", True: "return in 30 days"}))

out = Path(__file__).parent / "out"
out.mkdir(exist_ok=True)
boosted.booster_.save_model(out / "model.txt")
skops.io.dump(logistic, out / "logistic.skops")
train.to_csv(out / "train.csv", index=False, na_rep="?")
test.to_csv(out / "test.csv", index=False, na_rep="?")
