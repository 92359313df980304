"""Time `prototypes` beside the mmd-critic package on USPS, then alone on a million rows.

AUDITKIT_DATA=... python benchmarks/prototypes_speed.py [usps|million]
"""

import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier

import auditkit


def timed_audit(train, test, **settings):
    """Seconds for the whole call, loading included, and for the method within it."""
    model = DummyClassifier().fit(train.drop(columns="y"), train["y"])
    config = {
        "system": {"name": "Benchmark"},
        "data": {"target": "y"},
        "run": {"only": ["prototypes"]},
        "methods": {"prototypes": settings},
    }
    started = time.perf_counter()
    audit = auditkit.evaluate(config, model=model, train=train, test=test)
    assert audit.evidence["prototypes"].status == "ok"
    return time.perf_counter() - started, audit.gathered.seconds["prototypes"]


def usps():
    from mmd_critic import MMDCritic
    from mmd_critic.kernels import RBFKernel

    data = np.load(Path(os.environ["AUDITKIT_DATA"]) / "usps.npz")
    train, test = (
        pd.DataFrame(2 * data[f"{split}_x"] - 1).add_prefix("x").assign(y=data[f"{split}_y"])
        for split in ("train", "test")
    )
    settings = {"space": "embedding", "gamma": 0.026, "total": 410, "criticisms": 2}
    whole, method = sorted(timed_audit(train, test, **settings) for _ in range(3))[1]
    started = time.perf_counter()
    peer = MMDCritic(2 * data["train_x"] - 1, RBFKernel(sigma=(2 * 0.026) ** -0.5))
    peer.select_criticisms(20, peer.select_prototypes(410)[0])
    theirs = time.perf_counter() - started
    print(f"USPS, 410 prototypes and 20 criticisms: mmd-critic {theirs:.2f} s")
    print(f"  auditkit, with its checks: {method:.2f} s ({theirs / method:.0f}×)")
    print(f"  auditkit, loading and predicting too: {whole:.2f} s ({theirs / whole:.0f}×)")


def mixed_table(size, seed):
    """20 columns of numbers with gaps, and 5 of categories with 3 to 5,000 values."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=size)
    columns = {f"x{n}": rng.normal(labels * (n < 4)) for n in range(20)}
    columns["x0"][rng.random(size) < 0.1] = np.nan
    for levels in (3, 10, 30, 300, 5000):
        names = [f"v{n}" for n in range(levels)]
        columns[f"c{levels}"] = pd.Categorical.from_codes(rng.zipf(1.5, size) % levels, names)
    return pd.DataFrame(columns | {"y": labels})


def million():
    whole, method = timed_audit(mixed_table(1_000_000, 0), mixed_table(200_000, 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"A million rows: {method:.2f} s, {whole:.2f} s with loading, {peak:.2f} GB at peak")


if __name__ == "__main__":
    {"usps": usps, "million": million}[sys.argv[1] if sys.argv[1:] else "usps"]()
