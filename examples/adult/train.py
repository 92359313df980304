"""Train XGBoost on Adult (B. Becker and R. Kohavi, UCI), with its own categorical splits."""

import os
import shutil
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

published = Path(os.environ["AUDITKIT_DATA"], "adult")
table = pd.read_csv(published / "train.csv", skipinitialspace=True, na_values="?")
inputs = table.drop(columns=["income", "fnlwgt", "education", "race", "sex"])
inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
fitted, held, fitted_labels, held_labels = train_test_split(
    inputs, table["income"] == ">50K", test_size=0.1, random_state=0
)
model = XGBClassifier(
    n_estimators=500,
    learning_rate=0.1,
    max_depth=5,
    enable_categorical=True,
    early_stopping_rounds=20,
)
model.fit(fitted, fitted_labels, eval_set=[(held, held_labels)], verbose=False)

out = Path(__file__).parent / "out"
out.mkdir(exist_ok=True)
model.save_model(out / "model.ubj")
for name in ("train.csv", "test.csv"):  # the audit reads them as they were published
    shutil.copyfile(published / name, out / name)
