"""The examples that define each concept, gathered in one pool so that each is encoded once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from auditkit import wording
from auditkit.plugin import (
    Batch,
    Dataset,
    Floats,
    Images,
    Indices,
    InputError,
    Inputs,
    Texts,
    batches,
    combined_digest,
)
from auditkit_tcav.conditions import Mask, conditions_of, part_rows
from auditkit_tcav.marks import Mark, Stamped, find_mark
from auditkit_tcav.phrases import TextMark, find_phrases
from auditkit_tcav.settings import LEAST_EXAMPLES, TcavContext

_THUMBNAIL = (32, 32)
_COPY_GREY_LEVELS = 4.0
_COPY_SHARE_OF_TYPICAL_DISTANCE = 0.1


@dataclass(frozen=True, eq=False)
class Part:
    inputs: Inputs
    rows: Indices
    data: Dataset | None = None
    """Set where the examples are the audit's own cases."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """Positions in the pool of examples with a concept, and of those that it is set against."""

    inside: Indices
    outside: Indices
    duplicates: int = 0
    pool_labels: Indices | None = None
    """The class of each of the pool's cases, where the examples are the audit's own."""

    @property
    def strata(self) -> Indices | None:
        return None if self.pool_labels is None else self.pool_labels[self.members]

    @property
    def members(self) -> Indices:
        return np.concatenate([self.inside, self.outside])

    @property
    def labels(self) -> Floats:
        return np.repeat([1.0, 0.0], [len(self.inside), len(self.outside)])

    @property
    def is_enough(self) -> bool:
        return min(len(self.inside), len(self.outside)) >= LEAST_EXAMPLES


@dataclass(frozen=True, eq=False)
class Fingerprint:
    digest: str
    thumbnail: Floats | None = None


@dataclass(frozen=True, eq=False)
class Pool:
    parts: list[Part]
    contrasts: dict[str, Contrast]
    digests: dict[str, str]
    random: Part | None = None
    marks: dict[str, tuple[Mark | TextMark, Indices]] = field(default_factory=dict)
    """A mark that a concept's examples share, and where the random ones lie that bear it."""

    def __len__(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    def shards(self, size: int) -> list[Part]:
        return [replace(p, rows=rows) for p in self.parts for rows in batches(p.rows, size)]

    def locate(self, position: int) -> tuple[Part, int]:
        for part in self.parts:
            if position < len(part.rows):
                return part, int(part.rows[position])
            position -= len(part.rows)
        raise IndexError(position)


def gather_pool(context: TcavContext) -> Pool:
    """Read and check the concept sets. Nothing goes through the model yet."""
    settings = context.settings
    paths = {name: path for name, path in settings.concepts.items() if isinstance(path, str)}
    if paths and context.subject.kind == "table":
        raise InputError(
            f"methods.tcav.concepts.{next(iter(paths))}: in a table, a concept is a condition, "
            'such as { column = "age", max = 25 }'
        )
    if paths and settings.random is None:
        raise InputError(
            "the key methods.tcav.random is missing: it names examples that show no concept"
        )
    if settings.random is not None and settings.concepts and not paths:
        raise InputError("remove methods.tcav.random: a condition is set against the other rows")
    pool = _from_conditions(context)
    if paths and settings.random is not None:
        against = _add_set(context, pool, settings.random, "random", LEAST_EXAMPLES)
        pool = replace(pool, random=(random := pool.parts[-1]))
        for name, path in paths.items():
            inside = _add_set(context, pool, path, f"concepts.{name}", 2)
            pool.contrasts[name], own = Contrast(inside, against), pool.parts[-1]
            if marked := _marked(own, random):
                mark, stamped = marked
                rows = random.rows[: max(len(inside), LEAST_EXAMPLES)]
                pool.marks[name] = mark, len(pool) + np.arange(len(rows))
                pool.parts.append(Part(stamped, rows))
    return replace(pool, contrasts={name: pool.contrasts[name] for name in settings.concepts})


def _marked(own: Part, random: Part) -> tuple[Mark | TextMark, Inputs] | None:
    """The mark that a concept's examples share, and the random ones with it."""
    if isinstance(random.inputs, Images):
        mark = find_mark(own.inputs, own.rows, random.inputs, random.rows)
        return None if mark is None else (mark, Stamped(random.inputs, mark))
    assert isinstance(random.inputs, Texts)
    words = find_phrases(list(own.inputs.take(own.rows)), random.inputs.take(random.rows))
    return None if words is None else (words, Texts(list(map(words.stamp, random.inputs.texts))))


def _add_set(context: TcavContext, pool: Pool, path: str, key: str, least: int) -> Indices:
    source, kind = context.read(path, key), context.subject.kind
    inputs: Inputs
    if kind == "image" and source.images is not None:
        inputs = source.images
    elif kind == "text" and source.images is None and "text" in source.frame:
        inputs = Texts(source.frame["text"].fillna("").astype(str))
    else:
        wanted = "a folder of images" if kind == "image" else "a .txt file with one text a line"
        raise InputError(f"methods.tcav.{key}: this model needs {wanted}, which {path} is not")
    _insist(len(inputs), least, f"methods.tcav.{key}: {path} holds")
    rows = context.rng(key).permutation(len(inputs))[: context.settings.examples]
    start = len(pool)
    pool.parts.append(Part(inputs, rows))
    pool.digests[key] = inputs.digest
    return start + np.arange(len(rows))


def _insist(found: int, least: int, opening: str) -> None:
    if found < least:
        raise InputError(
            f"{opening} {wording.count(found, 'example')}, and a test needs {LEAST_EXAMPLES}"
        )


def _from_conditions(context: TcavContext) -> Pool:
    data, most = context.subject.train or context.test, context.settings.examples
    order = context.rng("rows").permutation(len(data))
    if data.people is not None:
        # The permutation test treats examples as independent, so each person gives only one.
        order = order[np.sort(np.unique(data.people[order], return_index=True)[1])]
    ranks, digests = {}, {}
    for name in context.settings.concepts:
        if not (conditions := conditions_of(context, name)):
            continue
        key = f"methods.tcav.concepts.{name}"
        meets, breaks = part_rows(data.table, conditions, key)
        _insist(int(meets.sum()), 2, f"{key}: the {data.split} rows that meet it give")
        _insist(int(breaks.sum()), 2, f"{key}: the {data.split} rows that do not meet it give")
        ranks[name] = _matched(meets[order], breaks[order], data.labels[order], most)
        digests[f"concepts.{name}"] = combined_digest(
            data.identity.digest, [condition.model_dump() for condition in conditions]
        )
    if not ranks:
        return Pool([], {}, {})
    used = np.unique(np.concatenate([side for sides in ranks.values() for side in sides]))
    labels = data.labels[order[used]]
    contrasts = {
        name: Contrast(np.searchsorted(used, inside), np.searchsorted(used, outside), 0, labels)
        for name, (inside, outside) in ranks.items()
    }
    return Pool([Part(data.inputs, order[used], data)], contrasts, digests)


def _matched(meets: Mask, breaks: Mask, labels: Indices, most: int) -> tuple[Indices, Indices]:
    """Both sides with one mix of classes, or the vector of a concept that follows the label would
    be the label's."""
    places = [
        pd.Series(side).groupby(labels).cumsum().to_numpy() for side in (meets, breaks)
    ]  # each row's number among those of its side and class
    spare = np.bincount(labels, breaks).astype(int)
    inside = np.flatnonzero(meets & (places[0] <= spare[labels]))[:most]
    if not len(inside):
        return inside, inside
    taken = np.bincount(labels[inside], minlength=len(spare))
    ratio = min((spare[taken > 0] // taken[taken > 0]).min(), most // len(inside))
    return inside, np.flatnonzero(breaks & (places[1] <= ratio * taken[labels]))


def fingerprints(part: Part, batch: Batch) -> list[Fingerprint | None]:
    """What tells copies apart. Equal rows of a table are different cases, and get none."""
    if part.inputs.kind == "table":
        return [None] * len(part.rows)
    if part.inputs.kind == "text":
        return [Fingerprint(" ".join(text.casefold().split())) for text in batch]
    return [
        Fingerprint(
            f"{picture.size} {hashlib.sha256(picture.tobytes()).hexdigest()}",
            np.asarray(picture.resize(_THUMBNAIL, reducing_gap=2), np.float32).ravel(),
        )
        for picture in batch
    ]


def without_copies(pool: Pool, prints: Sequence[Fingerprint | None]) -> dict[str, Contrast]:
    """Copies would inflate both the held-out accuracy and the significance."""
    known = [mark for mark in prints if mark is not None]
    if not known:
        return pool.contrasts
    distinct: dict[bytes, Indices] = {}
    for contrast in pool.contrasts.values():
        for side in (contrast.inside, contrast.outside):
            if side.tobytes() not in distinct:
                distinct[side.tobytes()] = side[_originals([known[at] for at in side])]
    cleaned = {}
    for name, contrast in pool.contrasts.items():
        inside, outside = distinct[contrast.inside.tobytes()], distinct[contrast.outside.tobytes()]
        shown = {known[at].digest for at in contrast.inside}
        outside = outside[np.array([known[at].digest not in shown for at in outside], bool)]
        cleaned[name] = Contrast(
            inside, outside, len(contrast.inside) - len(inside), contrast.pool_labels
        )
    return cleaned


def _originals(prints: Sequence[Fingerprint]) -> Indices:
    """The first of each kind, where a picture that was resized or saved again is a copy too."""
    first = np.sort(np.unique([mark.digest for mark in prints], return_index=True)[1])
    if len(first) < 3 or prints[0].thumbnail is None:
        return first
    pixels = np.array([prints[at].thumbnail for at in first], np.float64)
    products = pixels @ pixels.T / pixels.shape[1]
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    typical = np.median(squares[np.triu_indices(len(first), 1)])
    limit = min(_COPY_GREY_LEVELS**2, _COPY_SHARE_OF_TYPICAL_DISTANCE**2 * typical)
    originals: Indices = first[~np.tril(squares < limit, -1).any(axis=1)]
    return originals
