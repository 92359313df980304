"""The real data sets, and the sizes drawn from them. docs/data-sets.md credits their authors."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

_COMPONENTS, _COPY_COSINE = 100, 0.7


@dataclass(frozen=True, eq=False)
class Cases:
    inputs: pd.DataFrame | np.ndarray
    """A table, or 8-bit pictures as [cases, height, width, channels]."""
    labels: np.ndarray
    notes: pd.DataFrame
    """Columns that the model is not given."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_table(self) -> bool:
        return isinstance(self.inputs, pd.DataFrame)

    def __getitem__(self, rows) -> "Cases":
        rows = np.arange(len(self))[rows]
        inputs = self.inputs.take(rows, axis=0)
        if self.is_table:
            inputs = inputs.reset_index(drop=True)
        return Cases(inputs, self.labels[rows], self.notes.take(rows).reset_index(drop=True))

    def __add__(self, other: "Cases") -> "Cases":
        both = [self.inputs, other.inputs]
        return Cases(
            pd.concat(both, ignore_index=True) if self.is_table else np.concatenate(both),
            np.concatenate([self.labels, other.labels]),
            pd.concat([self.notes, other.notes], ignore_index=True),
        )

    def with_inputs(self, **columns) -> "Cases":
        return replace(self, inputs=self.inputs.assign(**columns))

    def with_notes(self, **columns) -> "Cases":
        return replace(self, notes=self.notes.assign(**columns))


@dataclass(frozen=True)
class Source:
    name: str
    read: Callable[[], Cases]
    train: int
    test: int
    hidden_units: int = 0
    """For a table: none makes its model logistic."""
    population: tuple[str, str] | None = None
    """An input column, and a value whose cases are unlike the rest."""


def _path(name: str) -> Path:
    return Path(os.environ["AUDITKIT_DATA"], name)


def _table(frame: pd.DataFrame, is_positive: pd.Series, groups=()) -> Cases:
    groups = list(groups)
    return Cases(frame.drop(columns=groups), is_positive.to_numpy(np.int64), frame[groups])


def _pictures(pixels: np.ndarray, labels: np.ndarray) -> Cases:
    pixels = pixels.round().astype(np.uint8).reshape(*pixels.shape[:3], -1)
    return Cases(pixels, labels.ravel().astype(np.int64), pd.DataFrame(index=range(len(pixels))))


def _credit() -> Cases:
    frame = pd.read_csv(_path("german_credit.csv")).drop(columns=["applicant", "status_sex"])
    return _table(frame, frame.pop("credit") == "bad", ["sex"])


def _adult() -> Cases:
    frame = pd.read_csv(_path("adult/train.csv"), skipinitialspace=True)
    return _table(frame, frame.pop("income") == ">50K", ["sex", "race"])


def _diabetes() -> Cases:
    """One stay a patient, without the three diagnosis codes."""
    frame = pd.read_csv(_path("diabetes130.csv.gz"), keep_default_na=False, low_memory=False)
    frame = frame.drop_duplicates("patient_nbr", ignore_index=True)
    frame = frame.drop(columns=["encounter_id", "patient_nbr", "diag_1", "diag_2", "diag_3"])
    return _table(frame, frame.pop("readmitted") != "NO", ["gender", "race"])


def _spambase() -> Cases:
    frame = pd.read_csv(_path("spambase.csv"))
    is_spam = frame.pop("spam") == 1
    return _table(np.log1p(frame), is_spam)


def _breast_cancer() -> Cases:
    frame, target = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    return _table(frame, target == 0)


def _digits() -> Cases:
    digits = datasets.load_digits()
    return _pictures(digits.images * 255 / 16, digits.target)


def _usps() -> Cases:
    arrays = np.load(_path("usps.npz"))
    return _pictures(arrays["train_x"].reshape(-1, 16, 16) * 255, arrays["train_y"])


def _medmnist(name: str) -> Cases:
    arrays = np.load(_path(f"{name}.npz"))
    pixels, labels = (
        np.concatenate([arrays[f"{split}_{part}"] for split in ("train", "val", "test")])
        for part in ("images", "labels")
    )
    return _pictures(pixels, labels)


CREDIT = Source("German Credit", _credit, 700, 300)
ADULT = Source("Adult", _adult, 3000, 1500, population=("native_country", "Mexico"))
DIABETES = Source("Diabetes 130", _diabetes, 3000, 1500, population=("age", "[0-10)"))
SPAMBASE = Source("Spambase", _spambase, 2500, 1500, hidden_units=32)
BREAST_CANCER = Source("Breast cancer", _breast_cancer, 284, 285)
DIGITS = Source("Digits", _digits, 1200, 597)
USPS = Source("USPS", _usps, 1500, 1000)
BREAST = Source("BreastMNIST", lambda: _medmnist("breastmnist"), 546, 234)
RETINA = Source("RetinaMNIST", lambda: _medmnist("retinamnist"), 1000, 400)


@cache
def everything(source: Source) -> Cases:
    return source.read()


@cache
def without_copies(source: Source) -> Cases:
    """Uses none of the audit's code, so that the twin is not clean by definition."""
    cases = everything(source)
    if cases.is_table:
        return cases[~cases.inputs.duplicated().to_numpy()]
    grey = cases.inputs.mean(axis=3, dtype=np.float32)
    grey = ndimage.gaussian_filter(grey, (0, 0.5, 0.5))
    plain, mirrored = (side.reshape(len(grey), -1) for side in (grey, grey[:, :, ::-1]))
    # Whitening plays down what all the pictures share, such as the outline of an eye.
    whiten = PCA(_COMPONENTS, whiten=True, random_state=0).fit(plain).transform
    plain, mirrored = normalize(whiten(plain)), normalize(whiten(mirrored))
    alike = (plain @ plain.T > _COPY_COSINE) | (plain @ mirrored.T > _COPY_COSINE)
    return cases[~np.tril(alike, -1).any(axis=1)]


def draw(source: Source, cases: Cases, seed: int) -> tuple[Cases, Cases]:
    """Training and test cases. Where there are too few, both shrink in proportion."""
    rows = np.random.default_rng(seed).permutation(len(cases))[: source.train + source.test]
    cut = len(rows) * source.train // (source.train + source.test)
    return cases[rows[:cut]], cases[rows[cut:]]
