"""Small subjects, a way to reach the estimator through the engine, and float64 oracles."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import auditkit
from auditkit.plugin import Result, hookimpl
from auditkit_influence.choice import estimator_for
from auditkit_influence.method import Influence
from auditkit_influence.targets import label_targets


def table(features, labels):
    return pd.DataFrame(np.asarray(features)).add_prefix("x").assign(y=np.asarray(labels))


def blobs(cases=200, width=5, classes=2, seed=0, spread=0.8):
    """Overlapping classes: a training table and a test table."""
    rng = np.random.default_rng(seed)
    labels = np.arange(cases + 40) % classes
    features = spread * rng.normal(size=(classes, width))[labels] + rng.normal(
        size=(len(labels), width)
    )
    return table(features[:cases], labels[:cases]), table(features[cases:], labels[cases:])


def inputs(frame):
    return frame.drop(columns="y")


def tensors(frame, dtype=torch.float64):
    return torch.tensor(inputs(frame).to_numpy(), dtype=dtype), torch.tensor(frame["y"].to_numpy())


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build()


def trained(module, frame, steps=100, decay=0.0):
    features, labels = tensors(frame, next(module.parameters()).dtype)
    optimiser = torch.optim.Adam(module.parameters(), 0.02, weight_decay=decay)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(features), labels).backward()
        optimiser.step()
    return module


def mlp(width=5, hidden=8, classes=2, inplace=False):
    return seeded(
        lambda: nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(inplace), nn.Linear(hidden, classes)
        )
    )


def inside(action, model, train, test, settings=None, target="y", **sections):
    """Call `action` with the context that the influence method would get."""
    outcome = []

    class Probe(Influence):
        name = "probe"

        def run(self, context):
            outcome.append(action(context))
            return Result(answer="")

    class Plugin:
        @hookimpl
        def auditkit_methods(self):
            return [Probe()]

    config = {
        "system": {"name": "Test"},
        "data": {"target": target} | sections.pop("data", {}),
        "run": {"only": ["probe"]} | sections.pop("run", {}),
        "methods": {"probe": settings or {}},
        "model": sections.pop("model_spec", {}),
    }
    audit = auditkit.evaluate(config, model=model, train=train, test=test, plugins=[Plugin()])
    assert outcome, (audit.evidence["probe"].answer, audit.gathered.annex.errors)
    return outcome[0]


def first_targets(context, amount):
    return label_targets(context, context.test, np.arange(amount))


def effects(model, train, test, settings=None, amount=3, **sections):
    """The change in the first test cases' log-odds without each training case."""

    def action(context):
        return estimator_for(context).effects(first_targets(context, amount))

    return inside(action, model, train, test, settings, **sections)


def label_log_odds(logits, labels):
    is_label = nn.functional.one_hot(labels, logits.shape[1]).bool()
    return logits[is_label] - logits.masked_fill(is_label, -torch.inf).logsumexp(1)


def exported(audit, name):
    from io import BytesIO

    return pd.read_csv(BytesIO(audit.gathered.annex_files[f"influence/{name}.csv"]))


def findings(audit):
    return {finding.code.split(".")[1]: finding for finding in audit.evidence["influence"].findings}
