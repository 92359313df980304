"""Fit one case's parts with as little work as leaves the result as good.

Scores that two methods both need are computed once, in the same batches whichever method comes
first. So no method's evidence depends on which others run.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from auditkit.attribution.draws import Draw, distinct
from auditkit.attribution.images import Regions
from auditkit.attribution.routes import Route
from auditkit.attribution.scores import Contrast, Scorer, gaps
from auditkit.attribution.solver import Fit, Fitter
from auditkit.attribution.tables import Masks
from auditkit.attribution.texts import Words
from auditkit.engine.context import Context
from auditkit.subject.arrays import Floats

_CONTROLS = 8
_PIECING_ERROR = 1e-4
"""The most that a route may err on the controls, as a share of the spread of their scores."""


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

    def fit(self, fitter: Fitter, route: Route | None) -> Fit:
        """By the route, if it proves to give the plain way's scores, or else by that."""
        if route is not None:
            with suppress(_UnfitError):
                return self._fit_by(fitter, route)
        drawn = self.draw()
        return fitter.fit(partial(self._gaps, None, drawn), drawn)

    def _fit_by(self, fitter: Fitter, route: Route) -> Fit:
        drawn = self.draw()
        whole = np.ones((1, drawn.parts), dtype=bool)
        controls = np.vstack([whole, ~whole, drawn.coalitions[: _CONTROLS - 2]])
        exact, quick = (self._kept("controls", way, controls) for way in (None, route))
        errors = quick - exact
        if errors.std() > _PIECING_ERROR * exact.std():
            raise _UnfitError

        def score(keep: Masks) -> Floats:
            scores: Floats = self._gaps(route, drawn, keep) - errors.mean()
            # So that values which add up, add up to the model's own scores.
            scores[keep.all(axis=1)], scores[~keep.any(axis=1)] = exact[:2]
            return scores

        return fitter.fit(score, drawn)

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
        key = self.key, self.contrast, name, route is None
        return self.context.once(key, lambda: gaps(self._scores(route, keep), self.contrast))

    def _scores(self, route: Route | None, keep: Masks) -> Floats:
        if route is None:
            return self.parts.scores(self.scorer, keep)
        if (logits := route.logits(keep)) is None:
            raise _UnfitError
        return logits
