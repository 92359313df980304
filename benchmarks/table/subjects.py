"""Lay out whole audits in the current folder, and run them through the Python API."""

import os
import runpy
import shutil
from importlib import import_module
from pathlib import Path

from table.processes import BENCHMARKS, Timing, timed

NETWORK = """\
import timm


def build():
    return timm.create_model("{name}", num_classes=5)
"""


def adult():
    Path("adult").mkdir(exist_ok=True)
    for name in ("train.py", "audit.toml"):
        shutil.copy(BENCHMARKS.parent / "examples" / "adult" / name, "adult")
    runpy.run_path("adult/train.py")


def flowers(folder="flowers", name="resnet18", **sections):
    import tomli_w
    from safetensors.torch import save_model

    import influence_scale

    folder = Path(folder)
    config, given = influence_scale.flowers(folder, name=name)
    save_model(given["model"], folder / "net.safetensors")
    (folder / "net.py").write_text(NETWORK.format(name=name))
    audit = {
        "system": {"name": "Flowers"},
        "model": config["model"] | {"factory": "net.py:build", "weights": "net.safetensors"},
        "data": {"train": "train", "test": "test"},
    }
    (folder / "audit.toml").write_text(tomli_w.dumps(audit | sections))


def resnet50():
    """With concepts, so that the audit takes over a minute."""
    root = Path(os.environ["AUDITKIT_DATA"], "concepts").resolve()
    concepts = {name: str(root / name) for name in ("striped", "dotted", "zigzagged")}
    tcav = {"concepts": concepts, "random": str(root / "random")}
    flowers("resnet50", "resnet50", methods={"tcav": tcav})


def _evaluated(config, **given):
    from auditkit import evaluate

    seconds, audit = timed(evaluate, config, cache=False, **given)
    assert not audit.gathered.annex.errors, audit.gathered.annex.errors
    return [Timing("", "auditkit", seconds, values=audit.gathered.seconds)]


def evaluate(subject):
    import_module("xgboost" if subject == "adult" else "timm")  # as for the peers, not timed
    return _evaluated(f"{subject}/audit.toml")


def made_up(rows):
    from sklearn.ensemble import HistGradientBoostingClassifier

    from prototypes_speed import mixed_table

    train, test = (
        mixed_table(size, seed).drop(columns=["c300", "c5000"])
        for seed, size in enumerate([rows * 8 // 10, rows * 2 // 10])
    )
    model = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    model.fit(train[:20_000].drop(columns="y"), train["y"][:20_000])
    config = {"system": {"name": "Scale"}, "data": {"target": "y", "groups": ["c3"]}}
    return _evaluated(config, model=model, train=train, test=test)


def wait_for_workers(address):
    from distributed import Client

    with Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
