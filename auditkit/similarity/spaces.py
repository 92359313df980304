"""Cases as points, where a short Euclidean distance means that two cases are alike."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from scipy import sparse

from auditkit.errors import NotApplicable
from auditkit.similarity.columns import ColumnSpace
from auditkit.subject.arrays import Floats, Indices, Matrix
from auditkit.subject.data import Dataset

if TYPE_CHECKING:
    from auditkit.engine.context import Context

SpaceName = Literal["auto", "columns", "embedding"]

_SKETCH_WIDTH = 1024
_SKETCH_COPIES = 8


class Space(Protocol):
    description: str
    """Completes "Cases are compared by …"."""

    def points(self, data: Dataset, rows: Indices) -> Floats:
        """``[rows, width]`` in float32. Equal inputs give equal points."""


class EmbeddingSpace:
    """What the model's last stage sees. A wide sparse embedding is projected to a dense one."""

    def __init__(self, embeddings: Mapping[str, Matrix], of_texts: bool = False) -> None:
        self._embeddings = embeddings
        self._of_words = of_texts and sparse.issparse(embeddings["test"])
        self._sketch = None
        self.description = "the model's own representation of them"
        width = embeddings["test"].shape[1]
        if width > _SKETCH_WIDTH and any(map(sparse.issparse, embeddings.values())):
            self._sketch = _sketch(width)
            self.description += f", projected at random from {width:,} to {_SKETCH_WIDTH:,} numbers"

    def points(self, data: Dataset, rows: Indices) -> Floats:
        chosen = self._embeddings[data.split][rows]
        if self._sketch is not None:
            chosen = chosen @ self._sketch
        chosen = chosen.astype(np.float32, copy=False)
        points: Floats = chosen.toarray() if sparse.issparse(chosen) else chosen
        if self._of_words:
            # At the origin, a text with no known word would be nearer to most texts than any other.
            points[~points.any(axis=1)] = -(points.shape[1] ** -0.5)
        return points


def choose_space(
    context: "Context[Any]", name: SpaceName = "auto", further: Sequence[Dataset] = ()
) -> Space:
    """By default a table's columns, and the model's embedding for images and text."""
    subject = context.subject
    if name == "columns" and subject.kind != "table":
        raise NotApplicable("It is set to compare cases by their columns, which needs a table.")
    if name != "embedding" and subject.kind == "table":
        return ColumnSpace(subject, further)
    datasets = (*subject.splits.values(), *further)
    embeddings = {data.split: context.outputs(data).embeddings for data in datasets}
    if any(embedding is None for embedding in embeddings.values()):
        raise NotApplicable(
            "It needs the model's own representation of a case, and this model exposes none."
        )
    return EmbeddingSpace(embeddings, subject.kind == "text")


def _sketch(width: int) -> Matrix:
    """A sparse Johnson-Lindenstrauss map: squared distances keep within about 4%, one sigma."""
    rng = np.random.default_rng(0)  # part of the space's definition, so not the audit's seed
    block = _SKETCH_WIDTH // _SKETCH_COPIES
    targets = rng.integers(block, size=(width, _SKETCH_COPIES)) + block * np.arange(_SKETCH_COPIES)
    signs = rng.choice([-1.0, 1.0], size=targets.size) / np.sqrt(_SKETCH_COPIES)
    starts = np.arange(0, targets.size + 1, _SKETCH_COPIES)
    return sparse.csr_array((signs, targets.ravel(), starts), shape=(width, _SKETCH_WIDTH))
