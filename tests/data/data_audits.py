"""Audits of data alone, under a model that reads nothing."""

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import train_test_split

from subjects import audit_with


def split(table, seed=0):
    return train_test_split(table, test_size=0.3, random_state=seed)


def audit_of(train, test, settings=None, **data):
    labels = test["y"] if train is None else pd.concat([train["y"], test["y"]])
    model = DummyClassifier().fit(np.zeros((len(labels), 1)), labels)
    del model.n_features_in_
    return audit_with("data", model, train, test, settings=settings, data=data)


def found(audit, code):
    return [finding for finding in audit.evidence["data"].findings if finding.code == code]


def named(audit, code):
    return {name for finding in found(audit, code) for name in finding.about}
