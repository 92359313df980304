"""TCAV beside Captum: python benchmarks/tcav_speed.py [auditkit] [captum]

ResNet-18, 3 concepts, 10 random sets and 3 layers, with 50 pictures a set and 50 zebras. Each
tool runs in a fresh process, timed from loading the model to the scores. Needs AUDITKIT_DATA.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "timm/resnet18.a1_in1k"
CONCEPTS = ("striped", "dotted", "zigzagged")
LAYERS = ["layer2", "layer3", "layer4"]
SET_SIZE = 50
RANDOM_SETS = 10
ZEBRA = 340


def lay_out(folder):
    source = Path(os.environ["AUDITKIT_DATA"]) / "concepts"
    targets = {name: name for name in (*CONCEPTS, "random")} | {"zebra": "test/zebra"}
    for name, target in targets.items():
        (folder / target).mkdir(parents=True)
        count = SET_SIZE * (RANDOM_SETS if name == "random" else 1)
        for picture in sorted((source / name).iterdir())[:count]:
            shutil.copyfile(picture, folder / target / picture.name)


def with_auditkit():
    import timm  # noqa: F401 (neither tool is timed on its imports)

    from auditkit import evaluate

    started = time.perf_counter()
    settings = {"concepts": {name: name for name in CONCEPTS}, "random": "random"}
    audit = evaluate(
        {
            "system": {"name": "Benchmark"},
            "model": {"hub": MODEL, "classes": {"zebra": ZEBRA}},
            "data": {"test": "test"},
            "run": {"only": ["tcav"]},
            "methods": {"tcav": settings | {"layers": LAYERS, "discover": False}},
        }
    )
    metrics = audit.evidence["tcav"].metrics
    scores = {c: [metrics[f"score.{c}.zebra.{layer}"].value for layer in LAYERS] for c in CONCEPTS}
    return time.perf_counter() - started, scores


def with_captum():
    import timm
    import torch
    from captum.concept import TCAV, Concept
    from captum.concept._utils.common import concepts_to_str
    from PIL import Image

    started = time.perf_counter()
    model = timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def read(files):
        return torch.stack([transform(Image.open(file).convert("RGB")) for file in files])

    def concept(number, name, files):
        return Concept(number, name, torch.utils.data.DataLoader(files, 10, collate_fn=read))

    named = [concept(n, c, sorted(Path(c).iterdir())) for n, c in enumerate(CONCEPTS)]
    others = sorted(Path("random").iterdir())
    randoms = [
        concept(len(named) + n, f"random{n}", others[n::RANDOM_SETS]) for n in range(RANDOM_SETS)
    ]
    results = TCAV(model, LAYERS, save_path="captum").interpret(
        read(sorted(Path("test/zebra").iterdir())),
        [[one, other] for one in named for other in randoms],
        target=ZEBRA,
    )

    def score(one, layer):
        runs = [results[concepts_to_str([one, other])][layer] for other in randoms]
        return sum(float(run["sign_count"][0]) for run in runs) / len(runs)

    scores = {one.name: [score(one, layer) for layer in LAYERS] for one in named}
    return time.perf_counter() - started, scores


def measure(tool):
    seconds, scores = {"auditkit": with_auditkit, "captum": with_captum}[tool]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{tool}: {seconds:.1f} s, peak memory {peak:.2f} GB")
    for name, values in scores.items():
        print(f"  {name:10}", *(f"{n} {v:.2f}" for n, v in zip(LAYERS, values, strict=True)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure(sys.argv[2])
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(scratch))
        environment = os.environ | {"AUDITKIT_CACHE": f"{scratch}/cache"}
        for tool in sys.argv[1:] or ["auditkit", "captum"]:
            command = [sys.executable, Path(__file__).resolve(), "--child", tool]
            subprocess.run(command, cwd=scratch, env=environment, check=True)
