"""Models with known behaviour, and a slow Shapley oracle, for the attribution tests."""

from math import factorial

import numpy as np
import pandas as pd
from scipy.special import softmax

from auditkit.plugin import Model, ModelIdentity, ModelLoader, Outputs, hookimpl
from subjects import audit_with


class Formula(Model):
    """A model whose log-odds, or logits, are a function of the batch."""

    def __init__(self, function):
        self.function, self.runs, self.largest_batch = function, 0, 0
        self.identity = ModelIdentity(description="formula", digest=None)

    def outputs(self, batch):
        self.runs += len(batch)
        self.largest_batch = max(self.largest_batch, len(batch))
        logits = np.asarray(self.function(batch), dtype=float)
        if logits.ndim == 1:
            logits = np.column_stack([np.zeros_like(logits), logits])
        return Outputs(softmax(logits, axis=1), logits)


class FormulaLoader(ModelLoader):
    name = reads = "formula"

    def load(self, config, folder):
        return None

    def adopt(self, model, config, folder):
        return model if isinstance(model, Formula) else None

    @hookimpl
    def auditkit_model_loaders(self):
        return [self]


def normal_table(rows, columns, seed=0, classes=2):
    cells = np.random.default_rng(seed).normal(size=(rows, columns))
    names = [f"x{at}" for at in range(columns)]
    return pd.DataFrame(cells, columns=names).assign(y=np.arange(rows) % classes)


def attribute(method, model, train, test, cases=("test:0",), seed=0, **options):
    """The method's evidence, and its grounds for each case."""
    run = {"cases": list(cases), "seed": seed}
    audit = audit_with(method, model, train, test, run=run, plugins=[FormulaLoader()], **options)
    return audit.evidence[method], [d.grounds.get(method) for d in audit.gathered.annex.decisions]


def failed(account):
    return [check.name for check in account.checks if not check.passed]


def effects(grounds, columns, field="value"):
    by_column = {reason.about: getattr(reason, field) for reason in grounds.reasons}
    return np.array([by_column[column] for column in columns])


def enumerated(score, case, background):
    """Shapley's formula over every coalition, for arrays: ``[background rows, columns]``."""
    width = len(case)
    masks = (np.arange(2**width)[:, None] >> np.arange(width) & 1).astype(bool)
    worth = np.array([score(np.where(masks, case, row)) for row in background])
    weights = np.array([factorial(s) * factorial(width - s - 1) for s in range(width)])
    values = np.empty((len(background), width))
    for at in range(width):
        without = np.flatnonzero(~masks[:, at])
        gains = worth[:, without + 2**at] - worth[:, without]
        values[:, at] = gains @ weights[masks[without].sum(axis=1)] / factorial(width)
    return values
