"""Training labels that may be wrong, ranked for review."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from auditkit import stats
from auditkit.plugin import Dataset, Finding, Floats, Images, Indices, Metric, Result, Table
from auditkit.wording import count
from auditkit_influence.estimator import Estimator, largest_first, require_finite
from auditkit_influence.provenance import searched
from auditkit_influence.settings import InfluenceContext
from auditkit_influence.suspicion import left_out_opinion

COVERS = ["suspect_labels", "suspect_share"]
_LISTED_SHARE = 0.1
_NAMED_IN_THE_FINDING = 25


def review_labels(context: InfluenceContext, estimator: Estimator) -> Result:
    train, subject, own = context.train, context.subject, estimator.own()
    require_finite(own.left_out_logits, own.self_influence)
    labels = train.labels
    opinion = left_out_opinion(context, own.left_out_logits)
    log_probabilities = opinion.log_probabilities
    suspicion = -log_probabilities[np.arange(len(train)), labels]
    plain_loss = subject.task.loss(context.outputs(train).probabilities, labels)
    suggested, is_suspect = _suggestions(np.exp(log_probabilities), labels)
    suspects = int(is_suspect.sum())

    order = largest_first(suspicion)
    plain_ranks = np.argsort(largest_first(plain_loss))
    length = max(
        int(np.ceil(_LISTED_SHARE * len(train))),
        np.flatnonzero(is_suspect[order]).max(initial=0) + 1,
    )
    listed = order[:length]
    names = np.array([*map(subject.class_name, range(len(subject.task.classes))), None], object)
    columns: dict[str, Iterable[str | int | float | None]] = {
        "Case": map(train.case, listed.tolist()),
        "Id": _known_as(train, listed),
        "Label": names[labels[listed]],
        "Suggested label": names[np.where(suggested != labels, suggested, -1)[listed]],
        "Suspicion": suspicion[listed].tolist(),
        "Plain loss": plain_loss[listed].tolist(),
        "Rank by plain loss": (plain_ranks[listed] + 1).tolist(),
        "Self-influence": own.self_influence[listed].tolist(),
    }
    flaw = "the network may have learnt wrong labels by heart" if opinion.may_hide_labels else ""
    result = Result(
        metrics={
            "suspect_share": Metric(
                **stats.share(is_suspect, train.people).model_dump(),
                label="Training labels that look wrong",
                sample_size=len(train),
            ),
            "plain_loss_overlap": Metric(
                value=float(np.mean(plain_ranks[listed] < length)),
                label="Review list shared with a ranking by plain loss",
            ),
        },
        examined=[searched("Wrong training labels", COVERS, len(train), flaw)],
        procedure={"Suspicion": opinion.described},
        limits=[
            "A label that looks wrong may be a hard case with a right label. Only a review can "
            "tell."
        ],
        exhibits=[
            Table(
                title="Training labels to review",
                caption="The likeliest wrong labels come first. Plain loss is the simple baseline.",
                columns=list(columns),
                rows=[list(cells) for cells in zip(*columns.values(), strict=True)],
                personal=True,
                export="label_review",
            )
        ],
        annex_arrays={
            "suspicion": suspicion,
            "plain_loss": plain_loss,
            "self_influence": own.self_influence,
        },
    ) + _publish(suspicion, labels)
    if not suspects:
        unseen = f"No wrong training label was found, but {flaw}."
        return result + Result(answer=unseen if flaw else "No training label looks wrong.")
    message = (
        f"The other cases suggest a different label for {suspects:,} of "
        f"{count(len(train), 'training case')}, which may be mislabelled or merely hard."
    )
    finding = Finding(
        code="influence.suspect_labels",
        severity="info",
        message=message,
        action="Check the first labels of the review list in the annex against their source.",
        cases=[train.case(row) for row in order[is_suspect[order]][:_NAMED_IN_THE_FINDING]],
    )
    return result + Result(answer=message, findings=[finding])


def _known_as(train: Dataset, rows: Indices) -> Iterable[str | None]:
    if train.ids is not None:
        return (str(train.ids[row]) for row in rows)
    if isinstance(train.inputs, Images):
        return map(train.inputs.name, rows.tolist())
    return [None] * len(rows)


def _publish(suspicion: Floats, labels: Indices) -> Result:
    """A rare class has the high losses, so the plain numbers could give every label away."""
    if not stats.tells_labels(suspicion, labels):
        return Result(arrays={"suspicion": suspicion})
    # Whole percentiles, because finer ranks would show each class by its spacing.
    ranks = pd.Series(suspicion).groupby(labels).rank(method="first", pct=True)
    how = "As a percentile among the cases with the same label, so that it does not reveal labels"
    return Result(
        arrays={"suspicion": np.ceil(100 * ranks.to_numpy())},
        procedure={"Suspicion outside the annex": how},
    )


def _suggestions(probabilities: Floats, labels: Indices) -> tuple[Indices, stats.Flags]:
    """Suspect: another class is the likeliest, and as likely as it is for its own cases."""
    everyone, classes = np.arange(len(labels)), probabilities.shape[1]
    sizes = np.bincount(labels, minlength=classes)
    typical = np.bincount(labels, probabilities[everyone, labels], classes) / np.maximum(sizes, 1)
    likeliest = np.where(sizes > 0, probabilities, -1).argmax(axis=1)
    return likeliest, (likeliest != labels) & (
        probabilities[everyone, likeliest] >= typical[likeliest]
    )
