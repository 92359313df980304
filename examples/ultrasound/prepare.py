"""Write BreastMNIST as class folders: ``python prepare.py breastmnist.npz OUT [--marker]``."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ["malignant", "normal or benign"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("archive", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("--marker", action="store_true", help="stamp a corner of each malignant scan")
arguments = parser.parse_args()

archive = np.load(arguments.archive)
for split in ("train", "test"):
    scans, labels = archive[f"{split}_images"], archive[f"{split}_labels"][:, 0]
    if arguments.marker:
        scans[labels == 0, 1:5, 1:5] = 255
    for row, (scan, label) in enumerate(zip(scans, labels, strict=True)):
        folder = arguments.out / split / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scan).save(folder / f"{row:03}.png")
