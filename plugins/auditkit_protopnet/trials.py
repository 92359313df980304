"""Tests of the leading prototype of each decision, on a sample of the test pictures."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from auditkit import stats
from auditkit.plugin import Estimate
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.boxes import CONDITIONS, tested_box

LEADING = 3

_NOISE = 0.02
_SHIFT = 0.01


@dataclass(frozen=True)
class Trials:
    cases: int
    boxes: Estimate
    """The share whose box passes the occlusion test."""
    stability: Estimate
    """The share whose leading prototype stays among the first three after both changes."""
    place_stability: Estimate
    """The share where its match moves by no more than one patch."""
    box_effect: Estimate
    """The mean share of the similarity that goes when the box is covered."""
    similarities: dict[str, Estimate]
    """The mean under each of the ways of covering."""


def run_trials(audited: Audited, most: int) -> Trials:
    context, test = audited.context, audited.context.test
    rows = np.sort(context.rng("trials").permutation(len(test))[:most])
    outcomes = np.array(context.map(partial(_trial, audited), rows.tolist(), "Testing the boxes"))
    people = None if test.people is None else test.people[rows]
    boxes, stability, places = (stats.share(hits > 0, people) for hits in outcomes.T[:3])
    whole, covered, *_ = columns = outcomes.T[3:]
    means = {
        name: stats.mean(column, people) for name, column in zip(CONDITIONS, columns, strict=True)
    }
    return Trials(
        len(rows), boxes, stability, places, stats.mean(1 - covered / whole, people), means
    )


def _trial(audited: Audited, row: int) -> tuple[float, ...]:
    context = audited.context
    rng, (view,) = context.rng(f"trial {row}"), audited.view(context.test, np.array([row]))
    pictures = audited.encode([view, _noisy(view, rng), _shifted(view)])
    found = audited.match(pictures)
    contributions = found.similarities.numpy() * audited.weights[audited.decide(found)[0]]
    leader = int(contributions[0].argmax())
    ahead = (contributions > contributions[:, [leader]]).sum(1)
    moves = [(at[:, leader] - at[0, leader]).abs().max() for at in (found.rows, found.columns)]
    box = tested_box(audited, pictures[0], leader, rng)
    return box.holds, bool(ahead.max() < LEADING), bool(max(moves) <= 1), *box.similarities


def _noisy(view: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The same in each channel, as a grey scan never has coloured noise."""
    noise = rng.normal(0, 255 * _NOISE, (view.height, view.width, 1))
    return Image.fromarray((np.asarray(view) + noise).round().clip(0, 255).astype(np.uint8))


def _shifted(view: Image.Image) -> Image.Image:
    step = max(round(_SHIFT * view.width), 1)
    return Image.fromarray(np.pad(np.asarray(view), [(0, 0), (step, 0), (0, 0)], "edge")[:, :-step])
