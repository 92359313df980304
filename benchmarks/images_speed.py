"""From a folder of pictures to a network's input, beside torchvision's ImageFolder.

    python benchmarks/images_speed.py

auditkit's time includes hashing and trying every file, which torchvision does not do.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from auditkit.plugin import DataSpec, ImageEncoder, Preprocess, batches
from auditkit_images.files import FolderLoader

BATCH = 8  # as for a ResNet
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
PHOTOS = Preprocess(resize=235, crop=224, interpolation="bicubic", **IMAGENET)


def with_auditkit(folder, steps, passes):
    images, encoder = FolderLoader().load(folder, DataSpec(), "test").images, ImageEncoder(steps)
    for _ in range(passes):
        for rows in batches(len(images), BATCH):
            last = encoder(images.take(rows))
    return last


def with_torchvision(folder, steps, passes, workers):
    framing = []
    if steps.resize:
        mode = transforms.InterpolationMode(steps.interpolation)
        framing = [transforms.Resize(steps.resize, mode), transforms.CenterCrop(steps.crop)]
    normalising = [transforms.ToTensor(), transforms.Normalize(steps.mean, steps.std)]
    pictures = datasets.ImageFolder(folder, transforms.Compose(framing + normalising))
    loader = DataLoader(pictures, BATCH, num_workers=workers, persistent_workers=workers > 0)
    for _ in range(passes):
        for inputs, _labels in loader:
            last = inputs
    return last


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def write_sets(data, scratch):
    """Small scans, and photos enlarged to a camera's size."""
    scans = np.load(data / "retinamnist.npz")
    for n, (scan, label) in enumerate(
        zip(scans["train_images"], scans["train_labels"], strict=True)
    ):
        (folder := scratch / "scans" / str(label[0])).mkdir(parents=True, exist_ok=True)
        for copy in range(3):
            Image.fromarray(scan).save(folder / f"{n}-{copy}.png")
    (folder := scratch / "camera" / "all").mkdir(parents=True)
    for path in sorted((data / "flowers" / "test").glob("*/*"))[:32]:
        Image.open(path).resize((3000, 2000)).save(folder / path.name, quality=90)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    data = Path(os.environ["AUDITKIT_DATA"])
    with tempfile.TemporaryDirectory() as scratch:
        write_sets(data, Path(scratch))
        workloads = {
            "600 JPEG photos, about 320 × 240": (data / "flowers" / "train", PHOTOS),
            "3,240 PNG scans, 28 × 28": (Path(scratch, "scans"), Preprocess(**IMAGENET)),
            "32 JPEG photos, 3000 × 2000": (Path(scratch, "camera"), PHOTOS),
        }
        print("| Seconds | Passes | auditkit | ImageFolder | With 2 workers |")
        print("|---|---|---|---|---|")
        for name, (folder, steps) in workloads.items():
            for passes in (1, 2):
                runs = [timed(with_auditkit, folder, steps, passes)]
                runs += [timed(with_torchvision, folder, steps, passes, n) for n in (0, 2)]
                assert all(torch.equal(runs[0][0], inputs) for inputs, _ in runs[1:])
                times = " | ".join(f"{seconds:.2f}" for _, seconds in runs)
                print(f"| {name} | {passes} | {times} |")


if __name__ == "__main__":
    main()
