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
from auditkit import wording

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
    evidence = audit.evidence["tcav"]
    effect = wording.estimate(evidence.metrics["effect.marker.malignant"], 2)
    name, real = "shortcut" if shortcut else "twin", stamped_effect(network, data)
    print(name, seed, f"stamped {real:+.3f}, reported {effect}.", evidence.answer.split(". ")[0])


if __name__ == "__main__":
    data = Path(os.environ["AUDITKIT_DATA"]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        for shortcut in (True, False):
            for seed in range(SEEDS):
                measure(data, Path(scratch) / f"{shortcut}{seed}", shortcut, seed)
