"""Changed pictures through a network: in bfloat16 first, and again in float32 where it matters."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from PIL.Image import Image
from scipy.special import softmax

from auditkit import stats
from auditkit.plugin import Floats, Indices, Network, Task, batches, in_bfloat16

_TIMES_THE_LARGEST_ERROR = 3
_MOST_IN_DOUBT = 0.25


@dataclass(frozen=True, eq=False)
class Screen:
    network: Network
    task: Task
    margin: float
    """In log-odds: what rounding is taken not to exceed."""

    def probabilities(self, pictures: Sequence[Image], before: Indices) -> tuple[Floats, Floats]:
        """In float32 where the decision is close, or is not that `before`; and those ones' errors.

        An error beyond the margin means that the other pictures cannot be trusted either.
        """
        if (logits := _rounded_logits(self.network, pictures)) is None:
            return probabilities(self.network, pictures), np.array([np.inf])
        is_flip = self.task.decide(_softmax(logits)) != before
        if not len(again := np.flatnonzero(is_flip | self.in_doubt(logits))):
            return _softmax(logits), np.zeros(0)
        exact = _logits(self.network, [pictures[at] for at in again.tolist()])
        errors, logits[again] = _errors(logits[again], exact), exact
        return _softmax(logits), errors

    def in_doubt(self, logits: Floats) -> stats.Flags:
        """Whether it would change if its class lost the margin, or the positive class won it."""
        decisions, rows = self.task.decide(_softmax(logits)), np.arange(len(logits))
        lowered, raised = logits.copy(), logits.copy()
        lowered[rows, decisions] -= self.margin
        if self.task.positive is not None:
            raised[:, self.task.positive] += self.margin
        changes = [self.task.decide(_softmax(moved)) != decisions for moved in (lowered, raised)]
        doubt: stats.Flags = changes[0] | changes[1]
        return doubt


def try_screen(
    network: Network, task: Task, trial: Sequence[Image], usual: Floats
) -> Screen | None:
    """None if bfloat16 fails, or would leave too many of the `usual` logits in doubt to pay."""
    if (rounded := _rounded_logits(network, trial)) is None:
        return None
    errors = _errors(rounded, _logits(network, trial))
    screen = Screen(network, task, _TIMES_THE_LARGEST_ERROR * float(errors.max()))
    pays = np.isfinite(screen.margin) and screen.in_doubt(usual).mean() <= _MOST_IN_DOUBT
    return screen if pays else None


def probabilities(network: Network, pictures: Sequence[Image]) -> Floats:
    """For pictures from `Network.view`."""
    return _softmax(_logits(network, pictures))


def _logits(network: Network, pictures: Sequence[Image], rounds: bool = False) -> Floats:
    parts = []
    for rows in batches(len(pictures), network.batch_size * (2 if rounds else 1)):
        encoded = network.encode_view([pictures[at] for at in rows], laid_out=True)
        with torch.no_grad(), in_bfloat16(network) if rounds else nullcontext():
            parts.append(network.forward(encoded).double().cpu().numpy())
    return np.concatenate(parts)


def _rounded_logits(network: Network, pictures: Sequence[Image]) -> Floats | None:
    try:
        logits = _logits(network, pictures, rounds=True)
    except MemoryError:
        raise
    except Exception:  # float32 raises it again, if it is the network's own fault
        return None
    return logits if np.isfinite(logits).all() else None


def _errors(rounded: Floats, exact: Floats) -> Floats:
    """For each picture, the most by which the log-odds of one class against another moved."""
    return np.asarray(np.ptp(rounded - exact, axis=1))


def _softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore"):  # an infinite logit gives no answer, which is a flip
        return np.asarray(softmax(logits, axis=1))
