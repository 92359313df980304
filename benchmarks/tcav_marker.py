"""The effect size beside really stamping the marker: python benchmarks/tcav_marker.py

Trains both networks of examples/marker under several seeds. Needs AUDITKIT_DATA.
"""

import os
import runpy
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import torch

import auditkit

SEEDS = 4
example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "marker" / "prepare.py"))


def stamped_effect(network, data):
    """On the probability of "malignant", in the benign test scans."""
    source = np.load(data / "breastmnist.npz")
    scans = source["test_images"][source["test_labels"].ravel() == 1]
    with torch.no_grad():
        before, after = (network(example["as_input"](s)) for s in (scans, example["stamp"](scans)))
    return float((after.softmax(1) - before.softmax(1))[:, 1].mean())


def measure(data, folder, shortcut, seed):
    path, network = example["prepare"](data, folder, shortcut, seed)
    os.chdir(folder)
    config = tomllib.loads(path.read_text())
    audit = auditkit.evaluate(config | {"run": {"only": ["tcav"]}, "policy": {"min_methods": 1}})
    metrics = audit.evidence["tcav"].metrics
    effects = [
        f"{m.value:+.3f}" for name, m in metrics.items() if name.startswith("effect.marker.m")
    ]
    name = "shortcut" if shortcut else "twin"
    print(name, seed, audit.verdict, f"stamped {stamped_effect(network, data):+.3f},", *effects)


if __name__ == "__main__":
    data = Path(os.environ["AUDITKIT_DATA"]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        for shortcut in (True, False):
            for seed in range(SEEDS):
                measure(data, Path(scratch) / f"{shortcut}{seed}", shortcut, seed)
