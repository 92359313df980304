"""Prototypes and matches as pictures. Each is a piece of a case, and so personal."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from auditkit import wording
from auditkit.plugin import Dataset, Example, Floats, Gallery, Indices, Shelf
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.boxes import tested_box
from auditkit_protopnet.survey import Survey

BOX_CAPTION = (
    "Each picture is shown as the model sees it. A box marks where the match draws on most; the "
    "model also sees what lies around it."
)

_MOST_WEAK = 10
_LEAST_SIDE = 160


@dataclass(frozen=True, eq=False)
class Album:
    audited: Audited
    pictures: dict[str, Image.Image] = field(default_factory=dict)

    def example(self, data: Dataset, row: int, prototype: int, note: str) -> Example:
        """A case with a box on its match. A box that fails the occlusion test is left out."""
        audited, case = self.audited, data.case(row)
        (view,) = audited.view(data, np.array([row]))
        rng = audited.context.rng(f"box {case} {prototype}")
        box = tested_box(audited, audited.encode([view])[0], prototype, rng)
        zoom = -(-_LEAST_SIDE // max(view.size))
        size = (zoom * view.width, zoom * view.height)
        self.pictures[case] = view.resize(size, Image.Resampling.NEAREST)
        if not box.holds:
            note = f"{note} (no place confirmed)"
        return Example(case=case, picture=case, note=note, box=box.edges if box.holds else None)


def prototype_galleries(album: Album, survey: Survey, shares: Floats, most: int) -> list[Gallery]:
    """`shares` gives each prototype's part in the test decisions."""
    audited = album.audited
    subject, train = audited.context.subject, audited.context.train

    def shelf(title: str, prototypes: Indices) -> Shelf:
        examples = []
        for at in prototypes:
            note = f"Prototype {audited.numbers[at]}: {wording.percent(shares[at])} of the support"
            note = "; ".join(filter(None, [note, survey.describe(at)]))
            examples.append(album.example(train, survey.sources[at], at, note))
        return Shelf(title=title, examples=examples)

    ranked = np.argsort(-shares, kind="stable")
    classes = list(dict.fromkeys(audited.owners[ranked].tolist()))[:most]
    shelves = [
        shelf(subject.class_name(c), ranked[audited.owners[ranked] == c][: most // len(classes)])
        for c in sorted(classes)
    ]
    galleries = [Gallery(title="The leading prototypes", caption=BOX_CAPTION, shelves=shelves)]
    if (weak := ranked[survey.weak[ranked]][:_MOST_WEAK]).size:
        shelves = [shelf("Those that count for most come first", weak)]
        galleries.append(Gallery(title="Weak prototypes", caption=BOX_CAPTION, shelves=shelves))
    return galleries
