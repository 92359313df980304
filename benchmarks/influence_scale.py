"""Time and peak memory of the influence method on large subjects, one to a process.

AUDITKIT_DATA=... python benchmarks/influence_scale.py SUBJECT
"""

import argparse
import os
import resource
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import auditkit
from influence_accuracy import EXAMPLES
from influence_speed import read


def table(name, target, dropped, recode=lambda labels: labels):
    cases = EXAMPLES.read(name).drop(columns=dropped).sample(frac=1, random_state=0)
    cases[target] = recode(cases[target])
    train, test = cases[: len(cases) * 8 // 10], cases[len(cases) * 8 // 10 :]
    model = EXAMPLES.fit(train.drop(columns=target), train[target])
    return {"data": {"target": target, "groups": ["age"]}}, {
        "model": model,
        "train": train,
        "test": test,
    }


def resnet(pictures, labels, name="resnet18"):
    """A ResNet, with a new head fitted to these pictures."""
    import timm

    model = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        features = torch.cat([model(batch) for batch in pictures.split(32)])
    head = LogisticRegression(C=0.1, max_iter=1000).fit(features, labels)
    model.reset_classifier(len(head.classes_))
    model.fc.load_state_dict(
        {"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)}
    )
    return model


def head(folder):
    """Fashion-MNIST's 60,000 training pictures, and 40,000 of them mirrored."""
    pictures, labels = read(Path("/usr/share/datasets/fashion-mnist"), "train", None)
    pictures = pictures.view(-1, 28, 28)
    model = resnet(pictures[:5000, None].expand(-1, 3, -1, -1), labels[:5000])
    pixels = (pictures * 255).round().byte()
    np.savez(
        folder / "train.npz",
        images=torch.cat([pixels, pixels[:40_000].flip(2)]),
        labels=torch.cat([labels, labels[:40_000]]),
    )
    np.savez(folder / "test.npz", images=pixels[-500:].flip(2), labels=labels[-500:])
    return {"data": {split: str(folder / f"{split}.npz") for split in ("train", "test")}}, {
        "model": model
    }


def flowers(folder, every=1, name="resnet18"):
    root = Path(os.environ["AUDITKIT_DATA"], "flowers")
    for split in ("train", "test"):
        for file in sorted(root.glob(f"{split}/*/*.jpg"))[::every]:
            (folder / file.parent.relative_to(root)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / file.relative_to(root))
    files = sorted(folder.glob("train/*/*.jpg"))[::3]
    pixels = np.stack([Image.open(file).convert("RGB").resize((224, 224)) for file in files])
    model = resnet(
        torch.tensor(pixels).permute(0, 3, 1, 2) / 255, [file.parent.name for file in files], name
    )
    config = {
        "model": {"preprocess": {"resize": [224, 224]}},
        "data": {split: str(folder / split) for split in ("train", "test")},
        "methods": {"influence": {"layers": "all"}},
    }
    return config, {"model": model}


STAYS = ("diabetes130.csv.gz", "readmitted", ["encounter_id", "patient_nbr"])
SUBJECTS = {
    "credit": lambda _: table("german_credit.csv", "credit", "applicant"),
    "diabetes2": lambda _: table(*STAYS, lambda labels: labels != "NO"),
    "diabetes3": lambda _: table(*STAYS),
    "head": head,
    "flowers": flowers,
    "flowers60": lambda folder: flowers(folder, every=10),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("subject", choices=list(SUBJECTS))
    name = parser.parse_args().subject
    with tempfile.TemporaryDirectory() as folder:
        config, given = SUBJECTS[name](Path(folder))
        audit = auditkit.evaluate(
            config | {"system": {"name": name}, "run": {"only": ["influence"]}}, **given
        )
    evidence, peak = audit.evidence["influence"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = audit.gathered.seconds["influence"]
    print(f"{name}: {evidence.status}, {seconds:.1f} s, {peak / 1e6:.2f} GB")
    print(*evidence.procedure.items(), *(check.message for check in evidence.checks), sep="\n")
    print(*audit.gathered.annex.errors.values())
