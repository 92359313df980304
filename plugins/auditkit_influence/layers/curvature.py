"""The Gauss-Newton matrix of the mean loss: its products, and its EK-FAC approximation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from auditkit.plugin import Floats, Indices, Inputs, batches
from auditkit_influence.estimator import SolverFailure
from auditkit_influence.layers.gradients import Basis, Gradients
from auditkit_influence.layers.perceptron import as_perceptron
from auditkit_influence.layers.tapped import Tapped
from auditkit_influence.settings import InfluenceContext

Vectors = dict[str, Tensor]
"""By layer, ``[groups, m, outputs, inputs]``."""
Terms = Iterator[tuple[str, Tensor]]

DAMPING_SHARE = 0.1
MOST_PROBES = 16
_WIDEST_EIGENBASIS = 5000
_CASES_FOR_THE_BASIS = 4096
_POSITIONS_FOR_THE_BASIS = 1 << 22
_BATCHES_IN_A_SHARD = 16
_FLOATS_IN_ALL_SHARDS = 1 << 26


def curvature_probes(probabilities: Floats, mixes: Floats) -> Floats:
    """Mix the columns of the Cholesky factor of ``diag(p) − ppᵀ``, which is known in closed form.

    `mixes` is ``[probes, cases, classes − 1]``. Where their outer products sum to the identity,
    those of the probes sum to that matrix.
    """
    tails = probabilities[:, ::-1].cumsum(axis=1)[:, ::-1].clip(1e-300)
    own = mixes * np.sqrt(probabilities[:, :-1] / tails[:, :-1] * tails[:, 1:])
    probes = np.zeros((len(mixes), *probabilities.shape))
    probes[..., :-1] = own
    probes[..., 1:] -= probabilities[:, 1:] * (own / tails[:, 1:]).cumsum(axis=2)
    return probes


@dataclass(frozen=True, eq=False)
class Probes:
    """Gradients whose outer products sum to the curvature: exactly, or else on average."""

    tapped: Tapped
    inputs: Inputs
    probabilities: Floats
    random_bits: Indices
    """Each case keeps its own, so that the batches make no difference."""
    most: int

    def __call__(self, rows: Indices) -> Iterator[tuple[str, Gradients]]:
        if (free := self.random_bits.shape[1]) <= self.most:
            mixes = np.eye(free)[:, None]
        else:
            bits = self.random_bits[rows] >> np.arange(self.most)[:, None, None] & 1
            mixes = (2.0 * bits - 1) / np.sqrt(self.most)
        probes = curvature_probes(self.probabilities[rows], mixes)
        return self.tapped.gradients(self.inputs.take(rows), probes)

    def moments(self, rows: Indices) -> Terms:
        for name, gradients in self(rows):
            if gradients.inputs.shape[-1] <= _WIDEST_EIGENBASIS:
                yield f"{name} inputs", gradients.input_moments()
            if gradients.outputs.shape[-1] <= _WIDEST_EIGENBASIS:
                yield f"{name} outputs", gradients.output_moments()

    def squares(self, bases: dict[str, Basis], rows: Indices) -> Terms:
        return ((name, gradients.squares(bases[name])) for name, gradients in self(rows))

    def products(self, vectors: Vectors, rows: Indices) -> Terms:
        layers = dict(self(rows))
        if layers:
            pushed = torch.stack([g.dots(vectors[name]) for name, g in layers.items()]).sum(0)
            yield from ((name, gradients.sums(pushed)) for name, gradients in layers.items())


class Curvature:
    def __init__(self, context: InfluenceContext, tapped: Tapped) -> None:
        self.context, self.tapped, train = context, tapped, context.train
        probabilities = context.outputs(train).probabilities
        bits = context.rng("probes").integers(
            0, 1 << MOST_PROBES, probabilities[:, 1:].shape, np.uint16
        )
        self.probes = self.rough_probes = Probes(
            tapped, train.inputs, probabilities, bits, MOST_PROBES
        )
        self.perceptron = as_perceptron(tapped, train.inputs)
        self._everyone = sample = np.arange(len(train))
        # Going back through a layer without positions is so cheap that nothing need be sampled.
        if (positions := max(layer.positions for layer in tapped.layers.values())) > 1:
            size = min(_CASES_FOR_THE_BASIS, _POSITIONS_FOR_THE_BASIS // positions + 1)
            self.rough_probes = replace(self.probes, most=1)
            sample = np.sort(context.rng("basis").permutation(sample)[:size])
        moments = self._total(self.rough_probes.moments, sample, "Measuring the curvature")
        self.bases = {
            name: Basis(
                *(
                    _eigenvectors(name, moments.pop(f"{name} {side}", None))
                    for side in ("inputs", "outputs")
                )
            )
            for name in tapped.layers
        }
        terms = partial(self.rough_probes.squares, self.bases)
        squares = self._total(terms, self._everyone, "Refining the curvature")
        self.damping, self.inverses, chosen = {}, {}, context.settings.damping
        for name, layer in tapped.layers.items():
            eigenvalues = squares.pop(name, tapped.zeros(*layer.shape)) / len(train)
            self.damping[name] = (
                DAMPING_SHARE * float(eigenvalues.mean()) if chosen is None else chosen
            )
            damped = eigenvalues + self.damping[name]
            self.inverses[name] = torch.where(damped == 0, 0, 1 / damped)

    def approximate_solve(self, vectors: Vectors) -> Vectors:
        solved = {}
        for name, basis in self.bases.items():
            turned = basis.into(vectors[name]) * self.inverses[name][:, None]
            solved[name] = basis.out_of(turned).contiguous()
        return solved

    def product(self, vectors: Vectors) -> Vectors:
        products = (self.perceptron or self.probes).products
        sums = self._total(partial(products, vectors), self._everyone, "Solving")
        cases = len(self._everyone)
        return {
            name: sums.get(name, 0) / cases + self.damping[name] * v for name, v in vectors.items()
        }

    def _total(
        self, terms: Callable[[Indices], Terms], rows: Indices, label: str
    ) -> dict[str, Tensor]:
        """Every shard's sums are held at once, so a large network gets few shards."""
        size, layers = self.tapped.batch_size, self.tapped.layers.values()
        floats = sum(layer.size + layer.shape[2] ** 2 for layer in layers)
        shards = min(len(rows) // (_BATCHES_IN_A_SHARD * size), _FLOATS_IN_ALL_SHARDS // floats)

        def for_shard(shard: Indices) -> dict[str, Tensor]:
            return _add_up(term for batch in batches(shard, size) for term in terms(batch))

        parts = self.context.map(for_shard, np.array_split(rows, max(shards, 1)), label)
        return _add_up(term for part in parts for term in part.items())


def _add_up(terms: Terms) -> dict[str, Tensor]:
    sums: dict[str, Tensor] = {}
    for key, term in terms:
        sums[key] = sums[key].add_(term) if key in sums else term
    return sums


def _eigenvectors(layer: str, moments: Tensor | None) -> Tensor | None:
    if moments is None:
        return None
    remedy = "Check its weights and inputs for extreme values, or leave it out of the layers."
    failure = SolverFailure(f"The curvature of {layer} cannot be decomposed. {remedy}")
    if not moments.isfinite().all():
        raise failure
    try:
        vectors: Tensor = torch.linalg.eigh(moments.cpu().double()).eigenvectors
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        raise failure from None
    return vectors.to(moments)
