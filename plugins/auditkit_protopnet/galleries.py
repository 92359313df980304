"""Prototypes and matches as pictures. Each is a piece of a case, and so personal."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from auditkit import wording
from auditkit.plugin import Dataset, Example, Floats, Gallery, Indices, Shelf
from auditkit_protopnet.audited import Audited
from auditkit_protopnet.boxes import Edges, tested_box
from auditkit_protopnet.survey import Survey

BOX_CAPTION = (
    "Pictures are shown as the model sees them. A box marks where the best match lies. The model "
    "also sees what is around it, and other places may match nearly as well."
)

_MOST_WEAK = 10
_MOST_MARKED = 5
_LEAST_SIDE = 160


@dataclass(frozen=True, eq=False)
class Album:
    audited: Audited
    pictures: dict[str, Image.Image] = field(default_factory=dict)

    def example(
        self, data: Dataset, row: int, prototype: int, note: str, with_effect: bool = False
    ) -> Example:
        """A case with a box on its match. A box that fails the occlusion test is left out."""
        audited, case = self.audited, data.case(row)
        (view,) = audited.view(data, np.array([row]))
        rng = audited.context.rng(f"box {case} {prototype}")
        box = tested_box(audited, audited.encode([view])[0], prototype, rng)
        if not box.holds:
            return self.boxed(data, row, f"{note} (no place confirmed)", None)
        if with_effect:
            note = f"{note} (similarity {wording.number(box.similarities[1])} with the box covered)"
        return self.boxed(data, row, note, box.edges)

    def boxed(self, data: Dataset, row: int, note: str, edges: Edges | None) -> Example:
        case, (view,) = data.case(row), self.audited.view(data, np.array([row]))
        zoom = -(-_LEAST_SIDE // max(view.size))
        size = (zoom * view.width, zoom * view.height)
        self.pictures[case] = view.resize(size, Image.Resampling.NEAREST)
        return Example(case=case, picture=case, note=note, box=edges)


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


def mark_gallery(album: Album, survey: Survey) -> Gallery:
    audited, (prototype, mark) = album.audited, survey.strongest_mark()
    examples = [
        album.boxed(audited.context.train, row, "", mark.edges) for row in mark.cases[:_MOST_MARKED]
    ]
    return Gallery(
        title="A mark that the model responds to",
        caption="Boxed: pixels that these pictures share, and those of other classes lack.",
        shelves=[Shelf(title=f"The best matches of {audited.name(prototype)}", examples=examples)],
    )
