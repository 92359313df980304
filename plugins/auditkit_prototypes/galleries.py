"""Show the prototypes and criticisms themselves, and those nearest to one decision."""

import numpy as np

from auditkit import wording
from auditkit.plugin import Example, Explanation, Gallery, Shelf, Subject, Table
from auditkit_prototypes.summary import Summary, nearest

_CLASSES_SHOWN = 10
_SHOWN_OF_A_CLASS = 5


def galleries(subject: Subject, summary: Summary, noun: str) -> list[Gallery]:
    sizes = np.bincount(summary.data.labels)
    classes = sorted(sorted(summary.pools, key=lambda label: -sizes[label])[:_CLASSES_SHOWN])
    cut = f" Only the {_CLASSES_SHOWN} largest groups are shown." * (
        len(summary.pools) > len(classes)
    )
    prototypes, criticisms = [], []
    for label in classes:
        own = summary.of_class(summary.prototypes, label)
        own = own[np.argsort(-summary.stands_for[own], kind="stable")][:_SHOWN_OF_A_CLASS]
        examples = [_prototype(summary, at) for at in own]
        prototypes.append(Shelf(title=subject.class_name(label), examples=examples))
        own = summary.of_class(summary.criticisms, label)[:_SHOWN_OF_A_CLASS]
        examples = [_criticism(summary, at) for at in own]
        criticisms.append(Shelf(title=subject.class_name(label), examples=examples))
    both = [
        (
            f"Prototypes: typical cases of each {noun}",
            "A prototype stands for the cases of its group that are nearer to it than to any "
            "other prototype. Those that stand for the most are shown.",
            prototypes,
        ),
        (
            "Criticisms: where the prototypes give a wrong impression",
            "A group has more cases like these than its prototypes suggest, or fewer.",
            criticisms,
        ),
    ]
    return [
        Gallery(title=title, caption=caption + cut, shelves=filled)
        for title, caption, shelves in both
        if (filled := [shelf for shelf in shelves if shelf.examples])
    ]


def full_list(subject: Subject, summary: Summary) -> Table:
    data = summary.data

    def known_as(row: int) -> list[str]:
        return [data.case(row), subject.class_name(data.labels[row])]

    prototypes = zip(summary.prototypes, summary.stands_for.tolist(), strict=True)
    criticisms = zip(summary.criticisms, summary.witness.tolist(), strict=True)
    return Table(
        title="All prototypes and criticisms",
        caption="In the order chosen. The witness is above zero where the prototypes understate "
        "how common such cases are.",
        personal=True,
        detail=True,
        export="prototypes",
        columns=["Case", "Class", "Role", "Stands for", "Witness"],
        rows=[[*known_as(row), "prototype", count, None] for row, count in prototypes]
        + [[*known_as(row), "criticism", None, witness] for row, witness in criticisms],
    )


def explain_case(
    subject: Subject,
    summary: Summary,
    case: str,
    decided: int,
    versus: int,
) -> Explanation:
    data, row = subject.locate(case)
    point = summary.space.points(data, np.array([row]))
    examples = [Example(case=case, note="This case")]
    sentences, distances = [], {}
    for label in (decided, versus):
        name, own = subject.class_name(label), summary.of_class(summary.prototypes, label)
        if not len(own):
            sentences.append(f"There is no prototype of “{name}”.")
            continue
        squared, winner = nearest(summary.prototype_points[own], point)
        distances[label] = float(np.sqrt(squared[0]))
        example = _prototype(summary, own[winner[0]])
        examples.append(example)
        sentences.append(
            f"This case is itself a prototype of “{name}”."
            if example.case == case
            else f"The nearest prototype of “{name}” is {example.case}, at a distance of "
            f"{wording.number(distances[label])}."
        )
    if nearest(summary.prototype_points, point)[0][0] > summary.reach:
        sentences.insert(0, "This case is unlike every prototype.")
    elif len(distances) == 2 and distances[decided] != distances[versus]:
        closer = min(distances, key=distances.__getitem__)
        sentences.insert(
            0,
            f"This case is more like a typical “{subject.class_name(closer)}” case"
            + ("." if closer == decided else ", although the model answered otherwise."),
        )
    gallery = Gallery(
        title="The nearest prototypes",
        caption=f"Cases are compared by {summary.space.description}.",
        shelves=[Shelf(title="This case, and the nearest of each group", examples=examples)],
    )
    return Explanation(summary=" ".join(sentences), exhibits=[gallery])


def _prototype(summary: Summary, at: int) -> Example:
    row, count = summary.prototypes[at], int(summary.stands_for[at])
    size = np.count_nonzero(summary.data.labels == summary.data.labels[row])
    return Example(case=summary.data.case(row), note=f"Stands for {count:,} of {size:,}")


def _criticism(summary: Summary, at: int) -> Example:
    note = "Under-represented" if summary.witness[at] > 0 else "Over-represented"
    return Example(case=summary.data.case(summary.criticisms[at]), note=note)
