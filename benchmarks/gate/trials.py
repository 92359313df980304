"""Each trial is a whole default audit. It yields the verdict's record."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import auditkit
from auditkit.evidence.judgement import Judgement
from auditkit.policy.baseline import Baseline
from gate.subjects import SOURCES, Source, fit, risks

FALL = 0.02


def _check(source: Source, scratch: Path, earlier=None, **subject) -> auditkit.Dossier:
    baseline = earlier and Baseline(earlier, approved=True)
    out = mkdtemp(dir=scratch)
    return auditkit.check(source.audit_file(), out, baseline=baseline, cache=False, **subject)


def _split(source: Source, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training cases, and the population that test cases are drawn from."""
    cases = source.read().sample(frac=1, random_state=seed)
    return cases[: source.train], cases[source.train :]


def sound(source: Source, kind: str, seeds: range, scratch: Path) -> Iterator[Judgement]:
    for seed in seeds:
        train, rest = _split(source, seed)
        model = fit(kind, train, seed)
        yield _check(source, scratch, model=model, train=train, test=rest[: source.test]).judgement


def fresh(source: Source, kind: str, seeds: range, scratch: Path) -> Iterator[Judgement]:
    """Each sample is the baseline of the next, and has no case in common with it."""
    train, population = _split(source, seeds.start)
    check = partial(_check, source, scratch, model=fit(kind, train, seeds.start), train=train)
    test = population[: source.test]
    dossier = check(test=test)
    for seed in seeds:
        test = population.drop(test.index).sample(source.test, random_state=seed)
        dossier = check(dossier, test=test)
        yield dossier.judgement


def retrained(source: Source, kind: str, seeds: range, scratch: Path) -> Iterator[Judgement]:
    """Each model is the baseline of the next, on the same test cases."""
    train, population = _split(source, seeds.start)
    check = partial(_check, source, scratch, train=train, test=population[: source.test])
    dossier = check(model=fit(kind, train, seeds.stop))
    for seed in seeds:
        dossier = check(dossier, model=fit(kind, train, seed))
        yield dossier.judgement


def worse(source: Source, kind: str, seeds: range, scratch: Path) -> Iterator[Judgement]:
    """Against the sound model, on the same test cases, drawn anew each time."""
    train, population = _split(source, seeds.start)
    good = fit(kind, train, seeds.start)
    aim = roc_auc_score(population.y, risks(good, population)) - FALL
    # It has learned from too few cases: as many as bring its AUC in the population nearest the aim.
    sizes = np.geomspace(200, len(train) / 2, 24).astype(int)
    models = {size: fit(kind, train[:size], seeds.start) for size in sizes}
    areas = {size: roc_auc_score(population.y, risks(models[size], population)) for size in sizes}
    size = min(sizes, key=lambda size: abs(areas[size] - aim))
    print(f"The worse {kind} model's AUC is lower by {aim + FALL - areas[size]:.4f}.", flush=True)
    for seed in seeds:
        check = partial(
            _check, source, scratch, test=population.sample(source.test, random_state=seed)
        )
        baseline = check(model=good, train=train)
        yield check(baseline, model=models[size], train=train[:size]).judgement


PLAN = {
    "fresh": (fresh, ["Adult"], ["boosted", "logistic"], 200),
    "retrained": (retrained, ["Adult"], ["boosted", "forest", "perceptron"], 100),
    "worse": (worse, ["Adult"], ["boosted", "logistic"], 30),
    "sound": (sound, list(SOURCES), ["boosted", "LightGBM", "XGBoost", "logistic"], 10),
}
"""By name: the trial, its tables, its models, and how many runs each pair gets."""
