"""Train a logistic pipeline on German Credit (H. Hofmann, UCI Statlog, CC BY 4.0)."""

import os
from pathlib import Path

import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table = pd.read_csv(Path(os.environ["AUDITKIT_DATA"], "german_credit.csv"))
train, test = train_test_split(table, test_size=0.3, stratify=table["credit"], random_state=0)

inputs = train.drop(columns=["applicant", "credit", "sex", "status_sex"])
numbers = list(inputs.select_dtypes("number"))
encode = make_column_transformer(
    (StandardScaler(), numbers), remainder=OneHotEncoder(handle_unknown="ignore")
)
model = make_pipeline(encode, LogisticRegression(C=0.3, max_iter=1000))
model.fit(inputs, train["credit"])

out = Path(__file__).parent / "out"
out.mkdir(exist_ok=True)
skops.io.dump(model, out / "model.skops")
train.to_csv(out / "train.csv", index=False)
test.to_csv(out / "test.csv", index=False)
