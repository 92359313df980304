"""Whole-network influence beside kronfluence: time, and LDS on the same retrained subsets.

Fashion-MNIST (Debian's dataset-fashion-mnist), 10,000 training cases and 100 queries. Each side
computes its factors, all pairwise scores and all self scores. Ours is a whole audit.

    python benchmarks/influence_speed.py mlp --cache DIR
"""

import argparse
import gzip
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

import auditkit
from auditkit.plugin import hookimpl
from auditkit_influence.choice import estimator_for
from auditkit_influence.method import Influence
from auditkit_influence.retraining import datamodeling_score
from auditkit_influence.targets import label_targets

CASES, QUERIES, SUBSETS = 10_000, 100, 50
EPOCHS = {"mlp": 15, "cnn": 5}


def build(kind):
    if kind == "mlp":
        return nn.Sequential(
            nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
        )
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1568, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def read(folder, split, amount):
    def content(name, header):
        return np.frombuffer(
            gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), "u1", offset=header
        )

    pictures, labels = content("images-idx3", 16).reshape(-1, 784), content("labels-idx1", 8)
    return torch.tensor(pictures[:amount]) / 255, torch.tensor(labels[:amount]).long()


def trained(kind, pictures, labels, seed, file):
    torch.manual_seed(seed)
    model = build(kind).to(memory_format=torch.channels_last)
    if not file.exists():
        optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=1e-3)
        steps = [
            rows for _ in range(EPOCHS[kind]) for rows in torch.randperm(len(labels)).split(100)
        ]
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(steps))
        for rows in steps:
            optimiser.zero_grad()
            functional.cross_entropy(model(pictures[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
        torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(file))
    return model.to(memory_format=torch.contiguous_format).eval()


def log_odds(logits, labels):
    is_label = functional.one_hot(labels, logits.shape[1]).bool()
    return logits[is_label] - logits.masked_fill(is_label, -torch.inf).logsumexp(1)


def ours(model, train, test):
    scores = []

    class EveryQuery(Influence):
        """The method as it ships, asked about every test case besides the chosen ones."""

        name = "influence_queries"

        def run(self, context):
            scores.append(estimator_for(context).effects(label_targets(context, context.test)))
            return super().run(context).model_copy(update={"findings": []})

    class Plugin:
        @hookimpl
        def auditkit_methods(self):
            return [EveryQuery()]

    config = {
        "system": {"name": "Fashion-MNIST"},
        "data": {"target": "y"},
        "run": {"only": [EveryQuery.name]},
        "methods": {EveryQuery.name: {"layers": "all"}},
    }
    train, test = (
        pd.DataFrame(x.numpy()).add_prefix("x").assign(y=y.numpy()) for x, y in (train, test)
    )
    audit = auditkit.evaluate(config, model=model, train=train, test=test, plugins=[Plugin()])
    assert audit.evidence[EveryQuery.name].status == "ok", audit.gathered.annex.errors
    return scores[0]


def kronfluence(model, train, test):
    from kronfluence import Analyzer, FactorArguments, ScoreArguments, Task, prepare_model

    class Classification(Task):
        def compute_train_loss(self, batch, model, sample=False):
            logits, labels = model(batch[0]), batch[1]
            if sample:
                labels = torch.multinomial(logits.detach().softmax(1), 1)[:, 0]
            return functional.cross_entropy(logits, labels, reduction="sum")

        def compute_measurement(self, batch, model):
            return log_odds(model(batch[0]), batch[1]).sum()

    task = Classification()
    train, test = (torch.utils.data.TensorDataset(*split) for split in (train, test))
    # Its heuristic damping, a tenth of the mean eigenvalue, gives it a better LDS than its default.
    shared = {"score_args": ScoreArguments(damping_factor=None), "per_device_train_batch_size": 64}
    with tempfile.TemporaryDirectory() as folder:
        analyzer = Analyzer(
            "run", prepare_model(model, task), task, cpu=True, disable_tqdm=True, output_dir=folder
        )
        analyzer.fit_all_factors("ekfac", train, 64, factor_args=FactorArguments("ekfac"))
        analyzer.compute_pairwise_scores("pairs", "ekfac", test, train, QUERIES, **shared)
        analyzer.compute_self_scores("self", "ekfac", train, **shared)
        return analyzer.load_pairwise_scores("pairs")["all_modules"].numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=list(EPOCHS))
    parser.add_argument("--cache", type=Path, required=True, help="keeps the trained models")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--tools", nargs="*", default=["ours", "kronfluence"])
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    train, test = read(options.data, "train", CASES), read(options.data, "t10k", QUERIES)

    def model_on(rows, seed):
        return trained(
            options.kind,
            train[0][rows],
            train[1][rows],
            seed,
            options.cache / f"{options.kind}-{seed}.pt",
        )

    halves = [
        np.random.default_rng(seed).permutation(CASES) < CASES // 2 for seed in range(SUBSETS)
    ]
    models = [model_on(half, seed) for seed, half in enumerate(halves)]
    with torch.no_grad():
        real = np.array([log_odds(model(test[0]), test[1]).numpy() for model in models])
    for tool in options.tools:
        score_all = {"ours": ours, "kronfluence": kronfluence}[tool]
        score_all(build(options.kind), [part[:100] for part in train], test)  # for its imports
        model, started = model_on(slice(None), SUBSETS), time.perf_counter()
        effects = score_all(model, train, test)
        seconds = time.perf_counter() - started
        score = datamodeling_score(~np.array(halves) @ effects.T, real)
        print(
            f"{options.kind} {tool:12} {seconds:6.1f} s  LDS {score.value:.3f} ({score.low:.3f} to "
            f"{score.high:.3f})"
        )


if __name__ == "__main__":
    main()
