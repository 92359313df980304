"""A linear model of the scores near one case, and how far it can be trusted.

Each part is hidden independently. That draws neighbours in proportion to LIME's exponential kernel
on the number of hidden parts, so they need no weights and none is wasted on a distant one.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from auditkit import stats
from auditkit.attribution.draws import Draw
from auditkit.attribution.solver import Fit, intervals, on_one_thread
from auditkit.attribution.tables import Masks
from auditkit.plugin import Check, Floats, Metric

HIDDEN_SHARE = 0.3
LEAST_FIT, LEAST_STABILITY, GREATEST_MISS = 0.5, 0.7, 1.0
_SAFE_STABILITY = 0.75
_PARTS_HIDDEN, _LEAST_SHARE = 4, 0.1
_FREE_SAMPLES = 2000
"""Where every possible neighbour can be afforded, drawing more of them costs no model run."""
_RIDGE = 1e-3
_MOST_SEEDS = 5
_SAMPLES_A_TERM_AND_SEED = 8


def neighbours(
    parts: int, runs: int, rng: np.random.Generator, share: float = HIDDEN_SHARE
) -> Masks:
    """The case itself, and then random neighbours."""
    keep = rng.random((runs, parts), dtype=np.float32) >= share
    keep[0] = True
    return keep


def _reusing(keep: Masks, paid_for: Masks) -> Masks:
    """Swap neighbours for masks of the same size, which are as random and cost no model run."""
    wanted, offered = keep.sum(axis=1), paid_for.sum(axis=1)
    for size in np.unique(offered):
        spare = paid_for[offered == size]
        rows = np.flatnonzero(wanted == size)[: len(spare)]
        keep[rows] = spare[: len(rows)]
    return keep


def fit_surrogate(terms: Floats, scores: Floats, effects: Floats) -> Fit:
    """Fit ``scores ≈ terms @ weights`` and report ``effects @ weights``.

    Term 0 is the constant, and the others are zero at the case itself. Row 0 is that case. It is
    left out of the fit, so the surrogate's prediction for it is a real test.
    """
    with on_one_thread():
        return _fit(terms, scores, effects)


def _fit(terms: Floats, scores: Floats, effects: Floats) -> Fit:
    terms, changes = terms[1:], scores[1:] - scores[0]
    count, spread = len(changes), float(changes.std())
    if spread <= 1e-6 * (1 + abs(scores[0])):
        nothing = np.zeros(len(effects))
        return Fit(intervals(nothing, nothing), {"fit": 1.0, "stability": 1.0, "miss": 0.0})

    # The neighbours are independent, so each run of them is what another seed would have drawn.
    seeds = int(np.clip(count // (_SAMPLES_A_TERM_AND_SEED * terms.shape[1]), 2, _MOST_SEEDS))
    runs = list(zip(np.array_split(terms, seeds), np.array_split(changes, seeds), strict=True))
    grams = np.array([x.T @ x for x, _ in runs], dtype=np.float64)
    moments = np.array([y.astype(x.dtype) @ x for x, y in runs], dtype=np.float64)
    ridge = _RIDGE * np.eye(terms.shape[1])
    by_seed = np.linalg.solve(grams + ridge, moments[..., None])[..., 0] @ effects.T
    gram = grams.sum(axis=0)
    solved = np.linalg.solve(gram + ridge, np.column_stack([moments.sum(axis=0), effects.T]))
    weights, products = solved[:, 0], terms @ solved.astype(terms.dtype)

    residuals, freedom = changes - products[:, 0], count - np.count_nonzero(gram.diagonal())
    # In place, and in the terms' own precision: a wider copy would cost as much as the fit.
    misses = np.square(residuals / spread).astype(terms.dtype) @ np.square(products, out=products)
    variance = misses[1:].astype(np.float64) * spread**2 * count / freedom
    values = effects @ weights
    # The ridge pulls a little on every weight, which must not give an idle part a sign.
    reaches = special.stdtrit(freedom, 1 - stats.TAIL) * np.sqrt(variance) + _RIDGE * spread
    unexplained = np.square(residuals).mean() * (count / freedom) ** 2
    quality = {
        "fit": max(1 - unexplained / spread**2, 0.0),
        "stability": _agreement(by_seed),
        "miss": abs(weights[0]) / spread,
    }
    return Fit(intervals(values, reaches), quality)


def _agreement(by_seed: Floats) -> float:
    """The mean cosine between the effects that different seeds give."""
    lengths = np.linalg.norm(by_seed, axis=1, keepdims=True)
    directions = by_seed / np.maximum(lengths, 1e-300)
    return float((directions @ directions.T)[np.triu_indices(len(by_seed), 1)].mean())


class SurrogateFitter:
    description = "a linear fit to neighbours of the case, each with some parts hidden at random"

    def fit(self, score: Callable[[Masks], Floats], drawn: Draw) -> Fit:
        parts = drawn.parts
        runs = max(drawn.runs, _FREE_SAMPLES) if drawn.is_exhaustive else drawn.runs
        # A network's score bends quickly as parts go, so neighbours lack only a few of many.
        share = min(max(_PARTS_HIDDEN / parts, _LEAST_SHARE), HIDDEN_SHARE)
        keep = _reusing(neighbours(parts, runs, drawn.rng, share), drawn.near)
        terms = np.column_stack([np.ones(runs), ~keep])
        return fit_surrogate(terms, score(keep), -np.eye(parts + 1)[1:])

    def shortfall(self, fits: Sequence[Fit]) -> float:
        """Only stability grows with the runs. It is about signal / (signal + noise)."""
        if not fits or _quality(fits, "fit").mean() < LEAST_FIT:
            return 1.0
        stability = max(float(_quality(fits, "stability").mean()), 0.1)
        return max((1 / stability - 1) / (1 / _SAFE_STABILITY - 1), 1.0)

    def checks(self, fits: Sequence[Fit]) -> list[Check]:
        fit, stability, miss = (
            _quality(fits, name).mean() for name in ("fit", "stability", "miss")
        )
        return [
            Check(
                name="local_fit",
                passed=fit >= LEAST_FIT,
                value=fit,
                limit=LEAST_FIT,
                message=f"The simple model accounts for {fit:.0%} of how the score varies near a "
                f"case. It must reach {LEAST_FIT:.0%}.",
            ),
            Check(
                name="own_prediction",
                passed=miss <= GREATEST_MISS,
                value=miss,
                limit=GREATEST_MISS,
                message=f"At the case itself it misses the model's score by {miss:.2f} times the "
                f"spread of the scores nearby. The limit is {GREATEST_MISS:g}.",
            ),
            Check(
                name="stability",
                passed=stability >= LEAST_STABILITY,
                value=stability,
                limit=LEAST_STABILITY,
                message=f"Fits to separate random samples agree to {stability:.2f}, where 1 is "
                f"identical. They must reach {LEAST_STABILITY}.",
            ),
        ]

    def metrics(self, fits: Sequence[Fit]) -> dict[str, Metric]:
        labels = {"fit": "Local fit (R²)", "stability": "Stability across seeds"}
        metrics = {}
        for name, label in labels.items():
            mean = stats.mean(_quality(fits, name)).model_dump()
            bounded = {key: v if v is None else float(np.clip(v, 0, 1)) for key, v in mean.items()}
            metrics[name] = Metric(**bounded, label=label)
        return metrics


def _quality(fits: Sequence[Fit], name: str) -> Floats:
    return np.array([fit.quality[name] for fit in fits])
