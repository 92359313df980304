"""The classic TCAV score with its interval and p-value, for any two sets of examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auditkit import stats
from auditkit.plugin import Estimate, Floats, Indices
from auditkit_tcav.examples import Contrast
from auditkit_tcav.responses import Responses
from auditkit_tcav.ridge import Ridge, permutation_test, resampled_directions
from auditkit_tcav.settings import TcavContext

_REFITS = 30
_DRAWS_A_REFIT = 20
_SAME_GRADIENT = 1 - 1e-5


@dataclass(frozen=True, eq=False)
class Score:
    position: int
    """The class."""
    layer: str
    share: Estimate
    """Of the class's cases whose logit rises along the concept vector."""
    cosine: float
    single_p_value: float
    p_value: float
    """Corrected for every concept, class and layer."""
    all_or_none: bool
    """Every case has the same gradient here, so the share can only be 0 or 1."""


def score_contrast(
    context: TcavContext,
    name: str,
    contrast: Contrast,
    grams: Mapping[str, Floats],
    responses: Responses,
    classes: Sequence[int],
    family: int,
) -> list[Score]:
    """`family` is the number of contrasts tested, which Bonferroni's correction multiplies by."""
    members, labels = contrast.members, contrast.labels
    cases = [np.flatnonzero(responses.labels == position) for position in classes]
    ridges = {layer: Ridge(gram, members, labels) for layer, gram in grams.items()}
    pulls = [np.array([responses.projections[n][own].mean(axis=0) for own in cases]) for n in grams]
    rng = context.rng(f"permutations/{name}")
    cosines, single, joint = permutation_test(
        list(ridges.values()),
        pulls,
        context.settings.permutations,
        rng,
        context.subject.kind == "table",
        contrast.strata,
    )
    scores = []
    for depth, (layer, ridge) in enumerate(ridges.items()):
        rng = context.rng(f"refits/{name}/{layer}")
        refits = resampled_directions(grams[layer], members, labels, _REFITS, rng)
        rises = responses.projections[layer] @ np.vstack([ridge.direction(), refits]).T > 0
        for index, (position, own) in enumerate(zip(classes, cases, strict=True)):
            people = None if responses.people is None else responses.people[own]
            scores.append(
                Score(
                    position,
                    layer,
                    _share(rises[own], people, rng),
                    float(cosines[depth, index]),
                    float(single[depth, index]),
                    min(float(joint[depth, index]) * family, 1.0),
                    bool(responses.agreement[layer][index] > _SAME_GRADIENT),
                )
            )
    return scores


def _share(
    rises: "np.typing.NDArray[np.bool_]", people: Indices | None, rng: np.random.Generator
) -> Estimate:
    """The interval covers the choice of test cases and the choice of examples."""
    own = stats.share(rises[:, 0], people)
    size = len(rises if people is None else np.unique(people))
    draws = rng.binomial(size, np.repeat(rises[:, 1:].mean(axis=0), _DRAWS_A_REFIT)) / size
    low, high = np.quantile(draws, [stats.TAIL, 1 - stats.TAIL])
    return Estimate(value=own.value, low=min(low, own.low or 0), high=max(high, own.high or 1))
