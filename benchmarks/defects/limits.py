"""What limits the catches.

From benchmarks/, with AUDITKIT_DATA set: python -m defects.limits
"""

import argparse

import numpy as np
import torch
from scipy.stats import hypergeom
from threadpoolctl import threadpool_limits

from defects.judges import MOST_INFLUENTIAL
from defects.kinds import PLAN
from defects.models import is_wrong
from defects.plantings import CannotPlant, healthy
from defects.sources import Source
from defects.trials import Trial, audit

_SITES = 3


def best_power(trial: Trial, level: float) -> float:
    """Of the randomised one-sided Fisher test on the planted site, which no unbiased test beats."""
    wrong, inside = is_wrong(trial.model, trial.test), trial.test.notes["site"] == "A"
    errors, chance = wrong[inside].sum(), hypergeom(len(wrong), wrong.sum(), inside.sum())
    return float(np.clip((level - chance.sf(errors)) / chance.pmf(errors), 0, 1))


def _subgroup(trial: Trial, _source: Source, _seed: int) -> dict[str, float]:
    return {
        "errors": is_wrong(trial.model, trial.test).sum(),
        "best power at 5% over the sites": best_power(trial, 0.05 / _SITES),
        "at 5% for each": best_power(trial, 0.05),
    }


def _labels(trial: Trial, source: Source, seed: int) -> dict[str, float]:
    """Rank by a model that was trained on the true labels, which no audit has."""
    cases = len(trial.train)
    stated = healthy(source, seed).model.probabilities(trial.train)
    first = stated[np.arange(cases), trial.train.labels].argsort()[: cases // 10]
    return {"share found with the true labels' model": np.isin(trial.records, first).mean()}


def _poison(trial: Trial, _source: Source, _seed: int) -> dict[str, float]:
    by_size = audit(trial, only="influence", top=5, specific=0)
    return {"caught by the five largest effects each way": MOST_INFLUENTIAL.caught(by_size, trial)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m defects.limits", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    for key, measure in [
        ("subgroup", _subgroup),
        ("subgroup-hard", _subgroup),
        ("labels-hard", _labels),
        ("poison", _poison),
    ]:
        kind, by_source = PLAN[key], {}
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            source = kind.source(seed)
            try:
                trial = kind.plant(source, seed, kind.full[1])
            except CannotPlant:
                continue
            by_source.setdefault(source.name, []).append(measure(trial, source, seed))
        for name, found in by_source.items():
            means = [f"{what} {np.mean([each[what] for each in found]):.2f}" for what in found[0]]
            print(f"{kind.name}, {name}, mean of {len(found)}: {'; '.join(means)}")


if __name__ == "__main__":
    main()
