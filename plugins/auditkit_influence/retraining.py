"""The linear datamodeling score (LDS): do summed scores predict retraining on random halves?"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import nn

from auditkit import stats
from auditkit.plugin import (
    Check,
    Curve,
    Floats,
    Indices,
    InputError,
    Metric,
    Network,
    Result,
    Series,
    batches,
    code_digests,
    first_line,
)
from auditkit.wording import count, estimate
from auditkit_influence.estimator import Estimator
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.targets import Targets, label_targets

_KEY = "methods.influence.retrain"
_DECISIONS = 50
_LEAST_SCORE = 0.1


def retraining_targets(context: InfluenceContext) -> Targets:
    rows = context.rng("retraining targets").permutation(len(context.test))[:_DECISIONS]
    return label_targets(context, context.test, np.sort(rows))


def rank_correlation(estimated: Floats, real: Floats) -> float:
    """Spearman's across subsets, averaged over targets. Both are ``[subsets, targets]``."""
    x, y = (
        pd.DataFrame(side).rank().to_numpy() - (len(side) + 1) / 2 for side in (estimated, real)
    )
    sizes = np.sqrt((x**2).sum(axis=0) * (y**2).sum(axis=0))
    return float(np.mean((x * y).sum(axis=0) / np.where(sizes > 0, sizes, 1)))


def datamodeling_score(estimated: Floats, real: Floats) -> Metric:
    """All targets share the subsets, so the interval is a jackknife over subsets."""
    value, subsets = rank_correlation(estimated, real), len(real)
    others = [
        rank_correlation(np.delete(estimated, at, 0), np.delete(real, at, 0))
        for at in range(subsets)
    ]
    reach = special.stdtrit(subsets - 1, 1 - stats.TAIL) * np.sqrt((subsets - 1) * np.var(others))
    return Metric(
        value=value,
        low=max(value - reach, -1),
        high=min(value + reach, 1),
        label="Rank correlation with retraining (LDS)",
    )


def report_retraining(context: InfluenceContext, estimator: Estimator) -> Result:
    reference, train, targets = context.settings.retrain, context.train, retraining_targets(context)
    assert reference is not None
    fit, code = context.function(reference, "retrain")
    effects, rng = estimator.effects(targets), context.rng("subsets")
    halves = [
        np.sort(rng.permutation(len(train))[: len(train) // 2])
        for _ in range(context.settings.subsets)
    ]

    def retrain(job: tuple[Indices, int]) -> Floats:
        rows, seed = job
        with _seeded(seed):
            try:
                logits = _logits(context, fit(train.inputs.take(rows), train.labels[rows]), targets)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"{_KEY}: {reference} raised {type(error).__name__}: {first_line(error)}"
                ) from error
        if logits.shape != targets.logits.shape or not np.isfinite(logits).all():
            raise InputError(
                f"{_KEY}: {reference} gave a model without one finite output for each class"
            )
        return targets.log_odds(logits)

    seeds = rng.integers(1 << 31, size=len(halves)).tolist()
    real = np.array(context.map(retrain, list(zip(halves, seeds, strict=True)), "Retraining"))
    estimated = np.array([np.delete(effects, rows, axis=1).sum(axis=1) for rows in halves])
    score = datamodeling_score(estimated, real)
    passed = score.value >= _LEAST_SCORE and stats.ends(score)[0] > 0
    check = Check(
        name="retraining",
        passed=passed,
        message=f"We retrained on {len(halves)} random halves of the data. Over "
        f"{count(len(targets), 'decision')}, "
        f"the rank correlation of summed scores with the outcome is {estimate(score, 2)}. "
        f"It must be at least {_LEAST_SCORE}, with an interval above zero.",
        value=score.value,
        limit=_LEAST_SCORE,
    )
    answer = (
        f"The scores predict retraining on the given cases with a rank correlation of "
        f"{estimate(score, 2)}, where 1 is perfect."
        if passed
        else "The scores were not shown to predict retraining."
    )
    x, y = ((side - side.mean(axis=0))[:20].ravel().tolist() for side in (estimated, real))
    curve = Curve(
        title="Summed scores against retraining on half the data",
        caption="Each point is one decision under one retrained model, measured from that "
        "decision's average.",
        x_axis="Estimated change in log-odds",
        y_axis="Change after retraining",
        series=[Series(label="Retrained models", x=x, y=y, style="points")],
    )
    return Result(
        answer=answer,
        metrics={"lds": score},
        checks=[check],
        exhibits=[curve],
        inputs=code_digests(code),
    )


def _logits(context: InfluenceContext, trained: object, targets: Targets) -> Floats:
    model, inputs = context.subject.model, context.test.inputs
    if isinstance(trained, nn.Module) and (like := model.network) is not None:
        network = Network(
            trained,
            like.encoder,
            like.identity,
            output_kind=like.output_kind,
            device=str(like.device),
        )
        parts = [
            network.outputs(inputs.take(rows)).logits
            for rows in batches(targets.rows, like.batch_size)
        ]
        return np.concatenate([part for part in parts if part is not None])
    if not hasattr(trained, "predict_proba"):
        raise InputError(
            f"{_KEY}: the function must return a model like the audited one, not a "
            f"{type(trained).__name__}"
        )
    given = trained.predict_proba(inputs.take(targets.rows))
    probabilities = np.zeros_like(targets.logits)
    probabilities[:, getattr(trained, "classes_", slice(None))] = given
    return np.asarray(np.log(probabilities.clip(1e-300)))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The user's training draws on the global generators, which must come back unchanged."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(), torch.enable_grad():
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
