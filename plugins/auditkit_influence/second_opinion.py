"""A second classifier of the training cases, which never sees the label of the case at hand.

It is ridge regression on a Gaussian kernel at a few landmark cases (Nyström), for which leaving a
case out has a closed form.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from auditkit.plugin import Floats, Indices, Matrix, batches
from auditkit_influence.settings import InfluenceContext

_LANDMARKS = 256
_FEWEST_CASES_FITTED, _MOST_CASES_FITTED, _MOST_SCORES_FITTED = 1000, 10_000, 500_000
_PENALTIES = np.geomspace(0.01, 30, 8)
_SHARPNESSES = np.append(0, np.geomspace(1, 32, 16))
_LABEL = "Comparing the training cases"


@dataclass(frozen=True, eq=False)
class View:
    """The numbers by which training cases are compared."""

    name: str
    take: Callable[[Indices], Matrix]
    batch_size: int


def fitted_cases(context: InfluenceContext) -> Indices:
    """In random order. With much data a sample, since the rest are then left out anyway."""
    affordable = _MOST_SCORES_FITTED // len(context.subject.task.classes)
    size = np.clip(affordable, _FEWEST_CASES_FITTED, _MOST_CASES_FITTED)
    return context.rng("second opinion").permutation(len(context.train))[:size]


def second_opinion(context: InfluenceContext, view: View) -> Floats:
    """``[cases, classes]``: log-probabilities."""
    labels, classes = context.train.labels, len(context.subject.task.classes)
    fitted = fitted_cases(context)
    parts = context.map(view.take, batches(fitted[:_LANDMARKS], view.batch_size), _LABEL)
    landmarks = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)
    similarities = _kernel(landmarks)

    def compare(rows: Indices) -> Floats:
        return similarities(view.take(rows))

    within = similarities(landmarks)
    others = context.map(compare, batches(fitted[_LANDMARKS:], view.batch_size), _LABEL)
    shares = (np.bincount(labels, minlength=classes) + 0.5) / (len(labels) + classes / 2)
    wanted = (labels[fitted, None] == np.arange(classes)) - shares
    left_out, predict = _ridge(np.vstack([within, *others]), within, wanted)

    scores = np.empty((len(labels), classes))
    scores[fitted] = left_out
    rest = batches(np.setdiff1d(np.arange(len(labels)), fitted), view.batch_size)
    predicted = context.map(lambda rows: predict(compare(rows)), rest, _LABEL)
    for rows, part in zip(rest, predicted, strict=True):
        scores[rows] = part
    sharpness = max(
        _SHARPNESSES, key=lambda s: likelihood(s * left_out + np.log(shares), labels[fitted])
    )
    return np.asarray(special.log_softmax(sharpness * scores + np.log(shares), axis=1))


def likelihood(logits: Floats, labels: Indices) -> float:
    by_class = np.ascontiguousarray(logits.T)  # sums over a few long rows are much quicker
    return float(special.log_softmax(by_class, axis=0)[labels, np.arange(len(labels))].sum())


def _kernel(landmarks: Matrix) -> Callable[[Matrix], Floats]:
    """Its width is the median distance between the landmarks."""
    is_sparse = sparse.issparse(landmarks)
    used = np.unique(landmarks.indices) if is_sparse else slice(None)
    columns = (landmarks[:, used].toarray() if is_sparse else landmarks).T.astype(float, order="C")
    sizes = np.square(columns).sum(axis=0)

    def distances(cases: Matrix) -> Floats:
        cases = cases.astype(float, copy=False)
        squares: Floats = cases[:, used] @ columns
        squares *= -2
        squares += sizes
        squares += (cases * cases).sum(axis=1)[:, None]
        return squares.clip(min=0, out=squares)

    among = distances(landmarks)
    apart = among[among > 1e-12 * sizes.max()]
    width = float(np.median(apart)) if len(apart) else 1.0
    return lambda cases: np.exp(distances(cases) / -width)


def _ridge(
    kernel: Floats, within: Floats, wanted: Floats
) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Each case's fit without itself, and the fit for other cases, under the best penalty."""
    values, vectors = np.linalg.eigh(within)
    is_kept = values > 1e-8 * values[-1]
    whiten = vectors[:, is_kept] / np.sqrt(values[is_kept])
    centre, level = kernel.mean(axis=0), wanted.mean(axis=0)
    kernel = kernel - centre
    spreads, axes = np.linalg.eigh(whiten.T @ (kernel.T @ kernel) @ whiten)
    features = kernel @ (basis := whiten @ axes)
    shrinks, moments = 1 / (spreads.clip(min=0) + _PENALTIES[:, None]), features.T @ wanted
    rooms = 1 - 1 / len(kernel) - shrinks @ np.square(features).T
    errors = [
        (wanted - level - features @ (shrink[:, None] * moments)) / room[:, None]
        for shrink, room in zip(shrinks, rooms, strict=True)
    ]
    best = int(np.argmin([np.square(error).sum() for error in errors]))
    weights = basis @ (shrinks[best, :, None] * moments)
    return wanted - errors[best], lambda others: others @ weights + (level - centre @ weights)
