"""The audited models: scikit-learn pipelines for tables, and a small CNN for pictures."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from defects.sources import Cases, Source

_STEPS, _BATCH = 300, 32


@dataclass(frozen=True, eq=False)
class TableModel:
    audited: Pipeline

    @property
    def spec(self) -> dict:
        return {}

    def probabilities(self, cases: Cases) -> np.ndarray:
        return self.audited.predict_proba(cases.inputs)

    def sharpened(self, factor: float) -> "TableModel":
        pipeline = deepcopy(self.audited)
        last = pipeline[-1]
        if isinstance(last, MLPClassifier):
            weights, bias = last.coefs_[-1], last.intercepts_[-1]
        else:
            weights, bias = last.coef_, last.intercept_
        weights *= factor
        bias *= factor
        return TableModel(pipeline)

    def unnormalised(self, share: float) -> "TableModel":
        pipeline = deepcopy(self.audited)
        scaler = pipeline[0].named_transformers_["standardscaler"]
        scaler.mean_, scaler.scale_ = scaler.mean_ * (1 - share), scaler.scale_ ** (1 - share)
        return TableModel(pipeline)


@dataclass(frozen=True, eq=False)
class PictureModel:
    audited: nn.Sequential
    mean: float
    std: float

    @property
    def spec(self) -> dict:
        channels = self.audited[0].in_channels
        return {"preprocess": {"channels": channels, "mean": [self.mean], "std": [self.std]}}

    def encode(self, cases: Cases) -> torch.Tensor:
        return (torch.from_numpy(cases.inputs).permute(0, 3, 1, 2) / 255 - self.mean) / self.std

    @torch.no_grad()
    def probabilities(self, cases: Cases) -> np.ndarray:
        return self.audited(self.encode(cases)).double().softmax(1).numpy()

    @torch.no_grad()
    def sharpened(self, factor: float) -> "PictureModel":
        network = deepcopy(self.audited)
        for parameter in network[-1].parameters():
            parameter *= factor
        return replace(self, audited=network)

    def unnormalised(self, share: float) -> "PictureModel":
        return replace(self, mean=self.mean * (1 - share), std=self.std ** (1 - share))


Model = TableModel | PictureModel


def fit(source: Source, train: Cases, seed: int) -> Model:
    return _fit_table(source, train, seed) if train.is_table else _fit_pictures(train, seed)


def is_wrong(model: Model, cases: Cases) -> np.ndarray:
    return model.probabilities(cases).argmax(axis=1) != cases.labels


def _fit_table(source: Source, train: Cases, seed: int) -> TableModel:
    encode = make_column_transformer(
        (StandardScaler(), list(train.inputs.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    classifier = LogisticRegression(max_iter=1000)
    if source.hidden_units:
        classifier = MLPClassifier(
            (source.hidden_units,), alpha=1, learning_rate_init=0.01, tol=1e-3, random_state=seed
        )
    return TableModel(make_pipeline(encode, classifier).fit(train.inputs, train.labels))


def _fit_pictures(train: Cases, seed: int) -> PictureModel:
    torch.manual_seed(seed)
    _, side, _, channels = train.inputs.shape
    network = nn.Sequential(
        nn.Conv2d(channels, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * (side // 4) ** 2, 32),
        nn.ReLU(),
        nn.Linear(32, int(train.labels.max()) + 1),
    )
    model = PictureModel(network, float(train.inputs.mean() / 255), float(train.inputs.std() / 255))
    inputs, labels = model.encode(train), torch.from_numpy(train.labels)
    epochs = [torch.randperm(len(train)) for _ in range(_STEPS * _BATCH // len(train) + 1)]
    # Channels last makes pooling several times quicker.
    network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=_STEPS)
    for rows in torch.cat(epochs).split(_BATCH)[:_STEPS]:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    network.to(memory_format=torch.contiguous_format).eval()
    return model
