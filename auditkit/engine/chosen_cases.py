"""The test cases that every method explains."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from auditkit.engine.passes import Passes
from auditkit.stats import Flags
from auditkit.subject.arrays import Indices
from auditkit.subject.subject import Subject

CHOSEN = "chosen cases"
"""Their key in `Passes.kept`."""


def _in_turn(function: Callable[[Any], Any], shards: Sequence[Any], label: str) -> list[Any]:
    return [function(shard) for shard in shards]


def choose_cases(
    subject: Subject,
    passes: Passes,
    requested: list[str] | None,
    map_shards: Callable[..., list[Any]] = _in_turn,
) -> dict[str, str]:
    """They follow from the model and the data alone, so every process chooses the same."""
    if requested is not None:
        return dict.fromkeys(requested, "a requested case")
    if CHOSEN not in passes.kept:
        from auditkit.similarity.copies import Copies, search

        if Copies not in passes.kept:
            passes.kept[Copies] = search(subject, map_shards)
        copies = passes.kept[Copies]
        candidates = _telling_amounts if subject.is_regression else _telling_decisions
        chosen: dict[str, str] = {}
        for reason, rows in candidates(subject, passes, copies.has_copy[copies.test]).items():
            for row in rows:
                chosen.setdefault(subject.test.case(row), reason)
        passes.kept[CHOSEN] = chosen
    return dict(passes.kept[CHOSEN])


def _telling_decisions(subject: Subject, passes: Passes, has_copy: Flags) -> dict[str, Indices]:
    task, test = subject.task, subject.test
    probabilities = passes.outputs(test).probabilities
    order = np.argsort(task.confidence(probabilities), kind="stable")
    right = (task.decide(probabilities) == test.labels)[order]
    return {
        "the most confident error": order[~right][-1:],
        "the most borderline case": order[:1],
        "a typical case": _middle(order[right & ~has_copy[order]]),
    }


def _telling_amounts(subject: Subject, passes: Passes, has_copy: Flags) -> dict[str, Indices]:
    predicted = passes.amounts(subject.test)
    losses = subject.regression.loss(predicted, subject.test.labels)
    order = np.argsort(losses, kind="stable")
    return {
        "the largest error": order[losses[order] > 0][-1:],
        "the highest prediction": np.array([predicted.argmax()]),
        "a case with a typical error": _middle(order[~has_copy[order]]),
    }


def _middle(rows: Indices) -> Indices:
    return rows[len(rows) // 2 :][:1]
