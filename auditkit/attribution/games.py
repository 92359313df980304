"""Fit one case's parts with as little work as leaves the result as good.

Scores that two methods both need are computed once, in the same batches whichever method comes
first. So no method's evidence depends on which others run.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from auditkit.attribution.draws import Draw, distinct
from auditkit.attribution.images import Regions
from auditkit.attribution.routes import Route
from auditkit.attribution.scores import Contrast, Scorer, gaps
from auditkit.attribution.solver import Fit, Fitter, intervals
from auditkit.attribution.tables import Masks
from auditkit.attribution.texts import Words
from auditkit.engine.context import Context
from auditkit.subject.arrays import Floats

CONTROLS = 8
_PIECING_ERROR, _ROUNDING_ERROR = 1e-4, 0.05
"""The most that a route may err on the controls, as a share of the spread of their scores."""
_SHARE_OF_SAMPLING_ERROR = 0.75


class _UnfitError(Exception):
    """A route gives no scores, or wrong ones."""


@dataclass(frozen=True, eq=False)
class Game:
    context: Context[Any]
    key: Hashable
    """Names the model, the case, its parts and the draw."""
    scorer: Scorer
    parts: Regions | Words
    contrast: Contrast
    draw: Callable[[], Draw]
    """Gives the same each time."""

    def fit(self, fitter: Fitter, routes: Sequence[Route]) -> Fit:
        """By the first route that proves close enough to the plain way, or else by that."""
        may_round = True
        for route in routes:
            with suppress(_UnfitError):
                if may_round or not route.rounds:
                    if fit := self._fit_by(fitter, route):
                        return fit
                    may_round = False
        drawn = self.draw()
        return fitter.fit(partial(self._gaps, None, drawn), drawn)

    def _fit_by(self, fitter: Fitter, route: Route) -> Fit | None:
        """None if its rounding is not small beside the sampling error."""
        drawn = self.draw()
        whole = np.ones((1, drawn.parts), dtype=bool)
        controls = np.vstack([whole, ~whole, drawn.coalitions[: CONTROLS - 2]])
        exact, quick = (self._kept("controls", way, controls) for way in (None, route))
        errors = quick - exact
        # The parts share this error, so nearly every one's effect is out by less.
        error = float(errors.std(ddof=1))
        if error > (_ROUNDING_ERROR if route.rounds else _PIECING_ERROR) * exact.std(ddof=1):
            raise _UnfitError

        def score(keep: Masks) -> Floats:
            scores: Floats = self._gaps(route, drawn, keep) - errors.mean()
            # So that values which add up, add up to the model's own scores.
            scores[keep.all(axis=1)], scores[~keep.any(axis=1)] = exact[:2]
            return scores

        fit = fitter.fit(score, drawn)
        if not route.rounds:
            return fit
        if error > _SHARE_OF_SAMPLING_ERROR * np.median(fit.reaches):
            return None
        widened = intervals(fit.values, np.hypot(fit.reaches, error))
        return replace(fit, estimates=widened, rounding=error)

    def _gaps(self, route: Route | None, drawn: Draw, keep: Masks) -> Floats:
        shared = drawn.shared
        masks, places = distinct(np.vstack([shared, keep]))
        scores, is_own = np.empty(len(masks)), np.ones(len(masks), dtype=bool)
        if len(shared):
            scores[places[: len(shared)]] = self._kept("shared", route, shared)
            is_own[places[: len(shared)]] = False
        if is_own.any():
            scores[is_own] = gaps(self._scores(route, masks[is_own]), self.contrast)
        return scores[places[len(shared) :]]

    def _kept(self, name: str, route: Route | None, keep: Masks) -> Floats:
        way = route and (route.stem is None, route.rounds)
        key = self.key, self.contrast, name, way
        return self.context.once(key, lambda: gaps(self._scores(route, keep), self.contrast))

    def _scores(self, route: Route | None, keep: Masks) -> Floats:
        if route is None:
            return self.parts.scores(self.scorer, keep)
        if (logits := route.logits(keep)) is None:
            raise _UnfitError
        return logits
