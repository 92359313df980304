"""One decision as "this looks like that"."""

from typing import Any

import numpy as np

from auditkit import wording
from auditkit.plugin import Check, Context, Explanation, Floats, Gallery, Reason, Shelf, Table
from auditkit_protopnet.audited import Audited, open_protopnet, skill_check
from auditkit_protopnet.galleries import BOX_CAPTION, Album
from auditkit_protopnet.stages import SAME_PATCH

_ROWS = 8
_PICTURED = 3
_MOST_SUM_ERROR = 1e-4


def sum_check(similarities: Floats, weights: Floats, logits: Floats | None) -> Check:
    assert logits is not None
    error = float(np.abs(similarities @ weights.T - logits).max())
    # Only the largest of scores cannot be held to 1e-4 in single precision.
    limit = max(_MOST_SUM_ERROR, 1e-6 * float((similarities @ np.abs(weights).T).max()))
    return Check(
        name="sums",
        passed=error <= limit,
        message=(
            "Similarity × weight, summed over the prototypes, gives the model's scores to within "
            f"{wording.number(error, 2)}. The limit is {limit:.2g}."
        ),
        value=error,
        limit=limit,
    )


def patch_check(audited: Audited) -> Check:
    gaps = audited.gaps
    return Check(
        name="prototypes_are_patches",
        passed=bool(gaps.max() <= SAME_PATCH),
        message=(
            f"{(gaps <= SAME_PATCH).sum():,} of {wording.count(len(gaps), 'prototype')} were found "
            f"among the patches of the training pictures, within a distance of {SAME_PATCH:g}. "
            "All must be."
        ),
        value=float(gaps.max()),
        limit=SAME_PATCH,
    )


def explain_decision(context: Context[Any], case: str, versus: int) -> Explanation:
    audited, subject = open_protopnet(context), context.subject
    data, row = subject.locate(case)
    decided, similarities = int(context.decisions(data)[row]), audited.similarities(data)[row]
    logits = np.asarray(context.outputs(data).logits)[row]
    pushes = similarities * (audited.weights[decided] - audited.weights[versus])
    ranked = np.argsort(-pushes, kind="stable")
    pictured = [p for p in ranked[:_PICTURED] if pushes[p] > 0]
    pictured += [p for p in ranked[-1:] if pushes[p] < 0]
    closest = audited.similarities(context.train)
    checks = [
        skill_check(context),
        sum_check(similarities, audited.weights, logits),
        patch_check(audited),
    ]
    if not all(check.passed for check in checks):
        return Explanation(summary="The prototypes are not offered as evidence.", checks=checks)

    album, shelves = Album(audited), []
    for prototype in pictured:
        side = versus if pushes[prototype] < 0 else decided
        similarity, weight = similarities[prototype], audited.weights[side, prototype]
        is_alike = _is_alike(audited, prototype, similarity)
        title = (
            f"For {subject.class_name(side)}{'' if is_alike else ' (a weak match)'}: similarity "
            f"{wording.number(float(similarity))} × weight {wording.number(weight)} = "
            f"{wording.number(similarity * weight)}"
        )
        source = int(closest[:, prototype].argmax())
        this = album.example(data, row, prototype, "This", with_effect=True)
        likeness = f"{'looks like' if is_alike else 'is compared with'} {audited.name(prototype)}"
        that = album.example(context.train, source, prototype, likeness)
        shelves.append(Shelf(title=title, examples=[this, that]))
    scores = [f"{wording.number(logits[c])} for {subject.class_name(c)}" for c in (decided, versus)]
    return Explanation(
        summary=(
            f"The model scores {scores[0]} and {scores[1]}. Each score is the sum, over its "
            "prototypes, of similarity × weight."
        ),
        reasons=[Reason(about=audited.name(p), value=pushes[p]) for p in ranked if pushes[p]],
        unit="log-odds",
        complete=True,
        exhibits=[
            Gallery(title="This looks like that", caption=BOX_CAPTION, shelves=shelves),
            _sum_table(audited, similarities, decided, versus),
        ],
        checks=checks,
        pictures=album.pictures,
    )


def _is_alike(audited: Audited, prototype: int, similarity: float) -> bool:
    """Every picture has a best match. A good one is more typical of the class than of others."""
    train = audited.context.train
    usual, own = (
        audited.similarities(train)[:, prototype],
        train.labels == audited.owners[prototype],
    )
    middle = np.mean([np.median(usual[side]) for side in (own, ~own) if side.any()])
    return bool(similarity >= middle)


def _sum_table(audited: Audited, similarities: Floats, decided: int, versus: int) -> Table:
    weights = audited.weights[[decided, versus]]
    terms = similarities * weights
    ranked = np.argsort(-np.abs(terms).max(0), kind="stable")
    rows: list[list[Any]] = [
        [audited.name(p), float(similarities[p]), weights[0, p], terms[0, p], terms[1, p]]
        for p in ranked[:_ROWS]
    ]
    if (rest := ranked[_ROWS:]).size:
        rows.append([wording.count(len(rest), "other"), None, None, *terms[:, rest].sum(1)])
    first, second = map(audited.context.subject.class_name, (decided, versus))
    return Table(
        title="How the scores add up",
        personal=True,
        columns=["Prototype", "Similarity", f"Weight for {first}", f"To {first}", f"To {second}"],
        rows=[*rows, ["Score", None, None, *terms.sum(1)]],
    )
