"""Copies among pictures and texts, found through a short sketch of each."""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

from auditkit import stats
from auditkit.digests import combined_digest
from auditkit.evidence.records import Check
from auditkit.similarity.matches import MapShards, SketchMatches, runs
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.data import Dataset, Inputs

_SIDE = 16
_FARTHEST = {"image": 0.25, "text": 0.5}
"""Between unit vectors: correlations of 0.97 and 0.88."""
_ROUNDING = 0.005
_PLACES_ON, _MOST_COPIES = 7, 64
_STANDS_OUT = {"image": 1 / 3, "text": 0.6}
_LEAST_WORDS = 6
_CONTROLS = 20
_TRAINING_QUERIES = 10_000
"""All pairs of a million training cases would take hours."""


@dataclass(frozen=True, eq=False)
class Sketches:
    digests: list[str]
    vectors: Floats
    distinctive: stats.Flags
    traits: pd.DataFrame


def pixel_digest(picture: Image.Image) -> str:
    return combined_digest(picture.size, hashlib.sha256(picture.tobytes()).hexdigest())


def _sketch_all(datasets: Sequence[Dataset], map_shards: MapShards) -> Sketches:
    parts: list[Sketches] = []
    for data in datasets:
        shards = runs(np.arange(len(data)), 256 if data.inputs.kind == "image" else 4096)
        label = f"Reading the {data.split} data"
        parts += map_shards(partial(_sketch_rows, data.inputs), shards, label)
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
    return _sketch_pictures(picture for few in runs(rows, 16) for picture in inputs.take(few))


def _sketch_pictures(pictures: Iterable[Image.Image]) -> Sketches:
    digests, thumbnails, sizes = [], [], []
    for picture in pictures:
        digests.append(pixel_digest(picture))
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
    spelt = (" ".join(text.casefold().split()).encode(errors="replace") for text in texts)
    grams = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", n_features=_SIDE**2)
    traits = {
        "text length": [len(text) for text in texts],
        "share of digits": [sum(map(str.isdigit, text)) / (len(text) or 1) for text in texts],
        "share of capitals": [sum(map(str.isupper, text)) / (len(text) or 1) for text in texts],
    }
    return Sketches(
        [hashlib.sha256(text).hexdigest() for text in spelt],
        grams.transform(plain).astype(np.float32).toarray(),
        # Some scripts put no spaces between words.
        np.array([text.count(" ") + 1 >= _LEAST_WORDS or len(text) >= 40 for text in plain]),
        pd.DataFrame(traits),
    )


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-3)
    return units


def match_sketches(
    datasets: Sequence[Dataset], trained: int, map_shards: MapShards
) -> SketchMatches:
    kind, sketches = datasets[0].inputs.kind, _sketch_all(datasets, map_shards)
    # Numbered by digest, so that the sample and the ties do not depend on the order of the cases.
    identity = pd.factorize(np.array(sketches.digests, dtype=object), sort=True)[0]
    first = np.unique(identity, return_index=True)[1]
    pool, usable = sketches.vectors[first], sketches.distinctive[first]
    in_training = np.flatnonzero(first < trained)
    searched = np.zeros(len(first), bool)
    searched[in_training[:_TRAINING_QUERIES]] = searched[identity[trained:]] = True
    shards = runs(np.flatnonzero(searched & usable), 256)
    found = map_shards(partial(_near_pairs, pool, kind), shards, "Looking for copies")
    pairs = np.hstack(found)
    pairs = first[pairs[:, usable[pairs[1]]]]
    copies, originals = pairs[:, pairs[1] < trained][:, ::-1]
    near = np.full(len(first), -1)
    near[identity[copies]] = originals
    controls = in_training[usable[in_training]][:_CONTROLS]
    check = None
    if kind == "image" and len(controls) > 1:
        check = _check(datasets[0].inputs, first[controls], pool)
    return SketchMatches(
        identity,
        sketches.distinctive,
        near[identity],
        pairs,
        searched[identity],
        sketches.digests,
        sketches.vectors,
        sketches.traits,
        check,
    )


def _near_pairs(pool: Floats, kind: str, rows: Indices, queries: Floats | None = None) -> Indices:
    """``[2, pairs]``: each of `rows` with its near copies in the pool, the nearest first.

    Many scans of one kind look much alike, so copies must stand out from the cases that come next.
    `queries` stand in for the rows, and are not in the pool.
    """
    forms = [pool[rows] if queries is None else queries]
    if kind == "image":
        forms.append(forms[0].reshape(-1, _SIDE, _SIDE)[:, :, ::-1].reshape(forms[0].shape))
    most = int(np.clip(len(pool) // 10, _PLACES_ON, _MOST_COPIES))
    count = min(most + _PLACES_ON, len(pool) - (queries is None))
    pairs = [np.zeros((2, 0), int)]
    for form in forms if count else []:
        likeness = form @ pool.T
        if queries is None:
            likeness[np.arange(len(rows)), rows] = -1
        near = np.flatnonzero(likeness.max(axis=1) >= 1 - _FARTHEST[kind] ** 2 / 2)
        squared = 2 - 2 * likeness[near]
        nearest = squared.argpartition(count - 1, axis=1)[:, :count]
        order = np.take_along_axis(squared, nearest, 1).argsort(axis=1)
        nearest = np.take_along_axis(nearest, order, 1)
        distances = np.sqrt(np.take_along_axis(squared, nearest, 1).clip(min=_ROUNDING**2))
        further = distances[:, (np.arange(count) + _PLACES_ON).clip(max=count - 1)]
        stands_out = distances <= np.minimum(_STANDS_OUT[kind] * further, _FARTHEST[kind])
        query, place = np.nonzero(stands_out[:, :most][:, ::-1].cumsum(axis=1)[:, ::-1])
        pairs.append(np.stack([rows[near[query]], nearest[query, place]]))
    return np.hstack(pairs)


def _check(pictures: Inputs, rows: Indices, pool: Floats) -> Check:
    copies = _sketch_pictures(_reencoded(pictures.take(np.array([row]))[0]) for row in rows)
    hits = len(np.unique(_near_pairs(pool, "image", rows, copies.vectors)[0]))
    return Check(
        name="finds_copies",
        passed=2 * hits >= len(rows),
        message=f"{len(rows)} training pictures were saved again as JPEG, and {hits} were "
        "recognised as copies; at least half must be.",
        value=hits / len(rows),
        limit=0.5,
    )


def _reencoded(picture: Image.Image) -> Image.Image:
    saved = io.BytesIO()
    picture.save(saved, "JPEG", quality=75)
    return Image.open(saved)
