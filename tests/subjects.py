"""Real and made-up subjects that many tests share."""

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import auditkit


def fit_pipeline(inputs, labels, classifier=None):
    """Scale the numbers, one-hot encode the rest, and fit a logistic model by default."""
    encode = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    classifier = LogisticRegression(max_iter=1000) if classifier is None else classifier
    return make_pipeline(encode, classifier).fit(inputs, labels)


def german_credit(data_folder, classifier=None):
    """A model, and its train and test tables. The target is "credit", the id "applicant"."""
    table = pd.read_csv(data_folder / "german_credit.csv")
    train, test = train_test_split(table, test_size=0.3, stratify=table["credit"], random_state=0)
    inputs = train.drop(columns=["applicant", "credit", "sex", "status_sex"])
    return fit_pipeline(inputs, train["credit"], classifier), train, test


def audit_with(method, model, train, test, target="y", settings=None, plugins=(), **sections):
    """Run one method. `sections` adds to the audit file, as in ``data={"person": "patient"}``."""
    config = {
        "system": {"name": "Test"},
        "model": sections.pop("model_spec", {}),
        "data": {"target": target} | sections.pop("data", {}),
        "run": {"only": [method]} | sections.pop("run", {}),
        "methods": {method: settings or {}},
    }
    audit = auditkit.evaluate(
        config | sections, model=model, train=train, test=test, plugins=plugins
    )
    assert not audit.gathered.annex.errors, audit.gathered.annex.errors[method]
    return audit
