"""Copies among pictures and texts, found through a short sketch of each."""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from auditkit import stats
from auditkit.plugin import Check, Context, Dataset, Floats, Indices, Inputs, batches
from auditkit_data.matches import Matches

_SIDE = 16
_FARTHEST = {"image": 0.25, "text": 0.5}
"""Between unit vectors: correlations of 0.97 and 0.88."""
_NEIGHBOUR = 8
_STANDS_OUT = {"image": 1 / 3, "text": 0.6}
_LEAST_WORDS = 6
_CONTROLS = 20


@dataclass(frozen=True, eq=False)
class Sketches:
    digests: list[bytes]
    vectors: Floats
    distinctive: stats.Flags
    traits: pd.DataFrame
    """A few plain properties of each case, in which drift can show."""


def sketch_split(context: Context[Any], data: Dataset) -> Sketches:
    shards = batches(len(data), 256 if data.inputs.kind == "image" else 4096)
    label = f"Reading the {data.split} data"
    return _join(context.map(partial(_sketch_rows, data.inputs), shards, label))


def _join(parts: Sequence[Sketches]) -> Sketches:
    return Sketches(
        [digest for part in parts for digest in part.digests],
        np.concatenate([part.vectors for part in parts]),
        np.concatenate([part.distinctive for part in parts]),
        pd.concat([part.traits for part in parts], ignore_index=True),
    )


def _sketch_rows(inputs: Inputs, rows: Indices) -> Sketches:
    if inputs.kind == "text":
        return _sketch_texts(inputs.take(rows))
    # A few at a time, because a photograph can take 50 MB.
    return _sketch_pictures(picture for few in batches(rows, 16) for picture in inputs.take(few))


def _sketch_pictures(pictures: Iterable[Image.Image]) -> Sketches:
    digests, thumbnails, sizes = [], [], []
    for picture in pictures:
        digests.append(hashlib.sha256(picture.tobytes()).digest())
        thumbnails.append(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).tobytes())
        sizes.append(picture.width * picture.height)
    colours = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(sizes), -1, 3)
    red, green, blue = colours.astype(np.float32).transpose(2, 0, 1)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    traits = {
        "brightness": grey.mean(axis=1),
        "contrast": grey.std(axis=1),
        "colourfulness": (np.abs(red - green) + np.abs(green - blue)).mean(axis=1),
        "picture size": sizes,
    }
    vectors = _unit(grey - grey.mean(axis=1, keepdims=True))
    return Sketches(digests, vectors, grey.std(axis=1) > 1, pd.DataFrame(traits))


def _sketch_texts(texts: list[str]) -> Sketches:
    from sklearn.feature_extraction.text import HashingVectorizer

    plain = [" ".join(re.findall(r"\w+", text.casefold())) for text in texts]
    grams = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", n_features=_SIDE**2)
    traits = {
        "text length": [len(text) for text in texts],
        "share of digits": [sum(map(str.isdigit, text)) / (len(text) or 1) for text in texts],
        "share of capitals": [sum(map(str.isupper, text)) / (len(text) or 1) for text in texts],
    }
    return Sketches(
        [" ".join(text.casefold().split()).encode(errors="replace") for text in texts],
        grams.transform(plain).astype(np.float32).toarray(),
        # Some scripts put no spaces between words.
        np.array([text.count(" ") + 1 >= _LEAST_WORDS or len(text) >= 40 for text in plain]),
        pd.DataFrame(traits),
    )


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-3)
    return units


def match_sketches(context: Context[Any], train: Sketches | None, test: Sketches) -> Matches:
    both = _join([train, test]) if train else test
    identity = pd.factorize(np.array(both.digests, dtype=object))[0]
    if train is None:
        return Matches(identity, both.distinctive, np.full(len(identity), -1))
    kind = context.subject.kind
    distinct = np.unique(identity[: len(train.digests)], return_index=True)[1]
    search = partial(_originals, train.vectors[distinct], kind)
    shards = [test.vectors[rows] for rows in batches(len(test.vectors), 256)]
    found = np.concatenate(context.map(search, shards, "Looking for copies"))
    near = np.where((found >= 0) & test.distinctive, distinct[found], -1)
    check = None
    rows = context.rng("controls").permutation(distinct[train.distinctive[distinct]])[:_CONTROLS]
    if kind == "image" and len(rows) > 1:
        copies = _sketch_pictures(
            _reencoded(context.train.inputs.take(np.array([row]))[0]) for row in rows
        )
        hits = int((search(copies.vectors) >= 0).sum())
        check = Check(
            name="finds_copies",
            passed=2 * hits >= len(rows),
            message=f"{len(rows)} training pictures were saved again as JPEG, and {hits} were "
            "recognised as copies; at least half must be.",
            value=hits / len(rows),
            limit=0.5,
        )
    return Matches(identity, both.distinctive, near, check=check)


def _originals(train: Floats, kind: str, queries: Floats) -> Indices:
    """The nearest case, if it is near and stands out: many scans of one kind look much alike."""
    forms = [queries]
    if kind == "image":
        forms.append(queries.reshape(-1, _SIDE, _SIDE)[:, :, ::-1].reshape(len(queries), -1))
    found = np.full(len(queries), -1)
    for form in reversed(forms):
        likeness = form @ train.T
        near = np.flatnonzero(likeness.max(axis=1) >= 1 - _FARTHEST[kind] ** 2 / 2)
        likeness, last = likeness[near], -min(_NEIGHBOUR, len(train))
        ends = np.stack([likeness.max(axis=1), np.partition(likeness, last, axis=1)[:, last]])
        nearest, neighbour = np.sqrt((2 - 2 * ends).clip(min=0))
        alone = nearest <= _STANDS_OUT[kind] * neighbour
        found[near[alone]] = likeness.argmax(axis=1)[alone]
    return found


def _reencoded(picture: Image.Image) -> Image.Image:
    saved = io.BytesIO()
    picture.save(saved, "JPEG", quality=75)
    return Image.open(saved)
