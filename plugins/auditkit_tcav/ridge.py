"""Concept vectors as ridge classifiers in dual form: all they need is the examples' Gram matrix.

With centred activations A and labels y, the vector is ``Aᵀ(AAᵀ + λI)⁻¹(y − ȳ)``. The penalty λ
depends on the activations alone, so every relabelling shares one inverse.
"""

import math
from collections.abc import Sequence

import numpy as np

from auditkit import stats
from auditkit.plugin import Estimate, Floats, Indices

PENALTY = 0.01
"""λ, as a share of the total variation. It grows with the examples, so that more of them sharpen
the same vector; under a fixed λ the vector drifts, and the effect shrinks with it."""
_FOLDS = 5
_PERMUTATIONS_AT_ONCE = 2048
_TIE = 1e-4


class Ridge:
    def __init__(self, gram: Floats, members: Indices, labels: Floats) -> None:
        self.members, self.labels = members, labels
        block = gram[np.ix_(members, members)]
        means = block.mean(axis=0)
        self.centred = block - means - means[:, None] + means.mean()
        self.penalty = PENALTY * float(self.centred.trace()) or 1.0
        self.system = self.centred + self.penalty * np.eye(len(members))
        self.target = labels - labels.mean()
        self._pool_size = len(gram)

    def direction(self) -> Floats:
        """Weights on the whole pool whose sum of examples is the unit concept vector."""
        dual = np.linalg.solve(self.system, self.target)
        dual -= dual.mean()
        length = np.sqrt(max(dual @ self.centred @ dual, 0))
        weights = np.zeros(self._pool_size)
        weights[self.members] = dual / length if length else 0
        return weights

    def left_out_errors(self, inverse: Floats) -> Floats:
        """Turns centred labels into each example's error under a fit without it."""
        residuals = self.penalty * inverse
        errors: Floats = residuals / (residuals.diagonal() - 1 / len(inverse))[:, None]
        return errors


def held_out(
    gram: Floats, members: Indices, labels: Floats, rng: np.random.Generator
) -> tuple[Estimate, Floats]:
    """Cross-validated balanced accuracy, and how far on the concept's side each example fell."""
    margins = np.zeros(len(members))
    folds = _folds(gram[np.ix_(members, members)], labels, rng)
    for fold in np.unique(folds):
        held = folds == fold
        ridge = Ridge(gram, members[~held], labels[~held])
        inverse = np.linalg.inv(ridge.system)
        dual = inverse @ ridge.target
        # A wide layer fits its own examples perfectly, so the cut is set on left-out scores.
        left_out = ridge.target - ridge.left_out_errors(inverse) @ ridge.target
        cut = np.mean([left_out[ridge.labels == side].mean() for side in (0, 1)])
        own = gram[np.ix_(ridge.members, ridge.members)].mean(axis=0) @ dual
        margins[held] = gram[np.ix_(members[held], ridge.members)] @ dual - own - cut
    sides = [stats.share(margins[labels == 1] > 0), stats.share(margins[labels == 0] <= 0)]
    value = float(np.mean([side.value for side in sides]))
    # Newcombe's square-and-add joins the two sides' intervals.
    below = math.hypot(*(side.value - (side.low or 0) for side in sides)) / 2
    above = math.hypot(*((side.high or 1) - side.value for side in sides)) / 2
    return Estimate(value=value, low=value - below, high=value + above), margins


def _folds(block: Floats, labels: Floats, rng: np.random.Generator) -> Indices:
    """Mutual nearest neighbours share a fold: a picture with and without the concept, or two
    shots of one scene, would otherwise each decide the other's score."""
    distances = block.diagonal()[:, None] + block.diagonal() - 2 * block
    np.fill_diagonal(distances, np.inf)
    nearest, own = distances.argmin(axis=1), np.arange(len(block))
    pairs = np.where(nearest[nearest] == own, np.minimum(own, nearest), own)
    groups = np.unique(pairs, return_inverse=True)[1]
    shares = np.bincount(groups, labels) / np.bincount(groups)
    order = np.lexsort([rng.random(len(shares)), shares])
    folds: Indices = np.argsort(order)[groups] % _FOLDS
    return folds


def resampled_directions(
    gram: Floats, members: Indices, labels: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Vectors from random halves of the examples, which vary about as fresh sets would."""
    directions = []
    for _ in range(count):
        sides = [rng.permutation(np.flatnonzero(labels == side)) for side in (0, 1)]
        half = np.concatenate([side[::2] for side in sides])
        directions.append(Ridge(gram, members[half], labels[half]).direction())
    return np.array(directions)


def permutation_test(
    ridges: Sequence[Ridge],
    pulls: Sequence[Floats],
    permutations: int,
    rng: np.random.Generator,
    studentise: bool = False,
    strata: Indices | None = None,
) -> tuple[Floats, Floats, Floats]:
    """Test one concept at several layers for several classes, by shuffling its examples' labels.

    `pulls` is ``[classes, pool]`` for each layer: the mean unit gradient times each example.
    Returns three ``[layers, classes]`` arrays: the mean cosine between gradients and concept
    vector, its two-sided p-value, and that p-value corrected for all layers and classes by the
    largest standardised statistic of each shuffle (Westfall and Young).

    The cosine has the most power in a wide layer, and almost none in a narrow one, where any
    direction is close to the gradient. There a shuffled vector is short instead. So the statistic
    is the larger of the cosine and the plain inner product, each standardised. `studentise`
    divides that product by the classifier's left-out error, as a regression's t-test does, which
    credits a concept that the layer holds almost exactly. Labels are shuffled within `strata`.
    """
    target = ridges[0].target.astype(np.float32)
    forms = [_forms(ridge, pull, studentise) for ridge, pull in zip(ridges, pulls, strict=True)]
    parts = []
    for start in range(0, permutations + 1, _PERMUTATIONS_AT_ONCE):
        count = min(_PERMUTATIONS_AT_ONCE, permutations + 1 - start)
        shuffled = np.tile(target, (count, 1))
        for own in [slice(None)] if strata is None else [strata == s for s in np.unique(strata)]:
            shuffled[:, own] = rng.permuted(shuffled[:, own], axis=1)
        if start == 0:
            shuffled[0] = target
        parts.append(np.stack([_statistics(shuffled, *form) for form in forms], axis=2))
    found = np.concatenate(parts)
    spread = found.std(axis=0, dtype=np.float64)
    standard = (found - found.mean(axis=0, dtype=np.float64)) / np.where(spread, spread, 1)
    sizes = np.abs(standard).max(axis=1)
    observed = sizes[0] - _TIE
    largest = sizes.max(axis=(1, 2))[:, None, None]
    return found[0, 0], (sizes >= observed).mean(axis=0), (largest >= observed).mean(axis=0)


def _forms(ridge: Ridge, pull: Floats, studentise: bool) -> list[Floats]:
    """Matrices that turn labels into inner products, a squared length and a squared error."""
    inverse, own = np.linalg.inv(ridge.system), pull[:, ridge.members]
    scale = ridge.penalty  # keeps the first two within float32's range
    forms = [
        inverse @ (own - own.mean(axis=1, keepdims=True)).T * scale**0.5,
        inverse @ ridge.centred @ inverse * scale,
    ]
    if studentise:
        errors = ridge.left_out_errors(inverse)
        forms.append(errors.T @ errors)
    return [form.astype(np.float32) for form in forms]


def _statistics(
    targets: Floats, along: Floats, squared_length: Floats, squared_error: Floats | None = None
) -> Floats:
    """``[shuffles, 2, classes]``: the mean cosine, and the inner product."""

    def root(form: Floats) -> Floats:
        squares = np.einsum("pn,pn->p", targets @ form, targets)
        return np.sqrt(np.where(squares > 0, squares, np.inf))[:, None]

    products = targets @ along
    second = products if squared_error is None else products / root(squared_error)
    return np.stack([products / root(squared_length), second], axis=1)
