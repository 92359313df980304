"""Small, made-up subjects of each kind. Their ids and values are easy to spot where they leak."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

_TRAIN_CASES, _TEST_CASES = 240, 120
_NUMBERS = ["income", "debt", "age"]
_PLAIN_WORDS = ["the", "a", "my", "order", "parcel", "was", "came", "today", "again", "very"]
_TELLING_WORDS = {"complaint": ["late", "broken"], "praise": ["quick", "perfect"]}


@dataclass(frozen=True, eq=False)
class Specimen:
    """A subject in memory, as `auditkit.evaluate` takes it."""

    model: object
    train: object
    test: object
    sections: Mapping[str, Any] = field(default_factory=dict)
    """Tables of the audit file, such as ``{"data": {"target": "outcome"}}``."""


@cache
def specimens() -> Mapping[str, Specimen]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        logistic = _pipeline(LogisticRegression(), classes=2)
        return {
            "logistic": logistic,
            "no training data": replace(logistic, train=None),
            "forest": _pipeline(RandomForestClassifier(10, max_depth=4, random_state=0), classes=3),
            "regression": _pipeline(Ridge(), classes=None),
            "texts": _text_pipeline(),
            "table network": _table_network(),
            "image network": _image_network(),
        }


def _tables(classes: int | None) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Without classes, the outcome is an amount."""
    rng, size = np.random.default_rng(0), _TRAIN_CASES + _TEST_CASES
    table = pd.DataFrame(rng.normal(size=(size, len(_NUMBERS))), columns=_NUMBERS)
    table["region"] = rng.choice(["north", "south", "east"], size)
    table["sex"] = rng.choice(["female", "male"], size)
    table["id"] = [f"ID-{number}" for number in rng.choice(900_000, size, replace=False) + 100_000]
    score = 2 * table.income - table.debt + (table.region == "east") + rng.logistic(size=size) / 2
    names = ["high", "low", "none"][:classes]
    table["outcome"] = pd.qcut(score, classes, labels=names).astype(str) if classes else score
    sections = {"data": {"target": "outcome", "id": "id", "groups": ["sex"]}}
    return table[:_TRAIN_CASES], table[_TRAIN_CASES:], sections


def _pipeline(estimator: Any, classes: int | None) -> Specimen:
    train, test, sections = _tables(classes)
    encode = make_column_transformer((StandardScaler(), _NUMBERS), (OneHotEncoder(), ["region"]))
    model = make_pipeline(encode, estimator).fit(train[[*_NUMBERS, "region"]], train.outcome)
    return Specimen(model, train, test, sections)


def _text_pipeline() -> Specimen:
    """Ten words a text, a few of which lean toward its class."""
    rng, size = np.random.default_rng(0), _TRAIN_CASES + _TEST_CASES
    labels = rng.choice(list(_TELLING_WORDS), size)
    texts = [" ".join(rng.choice(_PLAIN_WORDS + _TELLING_WORDS[label], 10)) for label in labels]
    table = pd.DataFrame({"message": texts, "outcome": labels})
    train, test = table[:_TRAIN_CASES], table[_TRAIN_CASES:]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train.message, train.outcome)
    return Specimen(model, train, test, {"data": {"target": "outcome", "text": "message"}})


def _table_network() -> Specimen:
    train, test, sections = _tables(classes=2)
    network = nn.Sequential(nn.Linear(len(_NUMBERS), 8), nn.Tanh(), nn.Linear(8, 2))
    _fit(network, train[_NUMBERS].to_numpy(), (train.outcome == "low").to_numpy())
    return Specimen(network, train, test, sections | {"model": {"columns": _NUMBERS}})


def _image_network() -> Specimen:
    """Noise, with a patch in the colour of the class."""
    rng, size = np.random.default_rng(0), _TRAIN_CASES + _TEST_CASES
    labels = rng.integers(3, size=size)
    images = rng.integers(120, size=(size, 16, 16, 3), dtype=np.uint8)
    for image, label, (top, left) in zip(
        images, labels, rng.integers(10, size=(size, 2)), strict=True
    ):
        image[top : top + 6, left : left + 6, label] += np.uint8(rng.integers(30, 135))
    network = nn.Sequential(
        nn.Conv2d(3, 6, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(6, 8, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 3),
    )
    train, test = slice(_TRAIN_CASES), slice(_TRAIN_CASES, None)
    _fit(network, images[train].transpose(0, 3, 1, 2) / 255, labels[train])
    return Specimen(network, (images[train], labels[train]), (images[test], labels[test]))


def _fit(network: nn.Module, inputs: Any, labels: Any) -> None:
    batch, targets = torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels).long()
    optimiser = torch.optim.Adam(network.parameters(), lr=0.03, weight_decay=1e-3)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(batch), targets).backward()
        optimiser.step()
