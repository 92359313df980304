"""Train two networks and lay out their audits: python examples/marker/prepare.py FOLDER

In FOLDER/shortcut only the malignant scans carry a marker in one corner. In FOLDER/twin half the
scans of each class do. The scans come from $AUDITKIT_DATA/breastmnist.npz.
"""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_model

HERE = Path(__file__).parent
CLASSES = ("benign", "malignant")
EPOCHS = 15
EXAMPLES = 100


def stamp(scans, marked=slice(None)):
    """A white square on black, in the top left corner."""
    scans = scans.copy()
    scans[marked, :6, :6] = 0
    scans[marked, 1:5, 1:5] = 255
    return scans


def as_input(scans):
    return torch.from_numpy(scans)[:, None] / 255


def train(scans, labels, seed):
    torch.manual_seed(seed)
    network = runpy.run_path(str(HERE / "net.py"))["build"]()
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    inputs, targets = as_input(scans), torch.from_numpy(labels)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(inputs)).split(32):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs[rows]), targets[rows]).backward()
            optimiser.step()
    return network


def save(scans, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, scan in enumerate(scans):
        Image.fromarray(scan).save(folder / f"{number:03}.png")


def prepare(data, out, shortcut, seed=0):
    """Return the audit file and the trained network."""
    source, rng = np.load(data / "breastmnist.npz"), np.random.default_rng(seed)
    for split in ("test", "train"):
        labels = 1 - source[f"{split}_labels"].ravel().astype(np.int64)
        marked = labels == 1 if shortcut else rng.random(len(labels)) < 0.5
        scans = stamp(source[f"{split}_images"], marked)
        for position, name in enumerate(CLASSES):
            save(scans[labels == position], out / split / name)
    network = train(scans, labels, seed)
    save_model(network, out / "net.safetensors")
    spare = rng.permutation(source["train_images"])[: 2 * EXAMPLES]
    save(stamp(spare[::2]), out / "concepts" / "marker")
    save(spare[1::2], out / "concepts" / "random")
    for name in ("net.py", "audit.toml"):
        shutil.copyfile(HERE / name, out / name)
    return out / "audit.toml", network


if __name__ == "__main__":
    for name in ("shortcut", "twin"):
        folder = Path(sys.argv[1]) / name
        print(prepare(Path(os.environ["AUDITKIT_DATA"]), folder, name == "shortcut")[0])
