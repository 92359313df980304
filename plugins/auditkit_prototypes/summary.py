"""The prototypes and criticisms, which `run` and `explain` share. A class here is a group."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from auditkit import kernels
from auditkit.plugin import Context, Dataset, Floats, Indices, batches
from auditkit.similarity import ColumnSpace, Space, choose_space
from auditkit.similarity.sensitivity import WeightedSpace
from auditkit_prototypes.mmd import Cloud, choose_criticisms, choose_prototypes
from auditkit_prototypes.settings import PrototypeSettings

SHARD = 16_384
_PAIRS_FOR_A_BANDWIDTH = 2_000
# The plain median heuristic (1 here) is so smooth that later prototypes are odd cases, chosen only
# to balance a mean.
_SHARPNESS = 3.0
_REACH = 2.0


@dataclass(frozen=True, eq=False)
class Summary:
    data: Dataset
    space: Space
    pools: dict[int, Indices]
    """For each class with cases, the rows that were candidates."""
    gamma: float
    reach: float
    """A case beyond this squared distance from every prototype is uncovered."""
    prototypes: Indices
    """Rows, in an order whose every beginning is itself a summary."""
    stands_for: Indices
    """For each prototype, the cases of its class that are nearest to it, itself included."""
    criticisms: Indices
    witness: Floats
    """Of each criticism."""
    discrepancy: float
    """MMD² between a class and its prototypes, averaged over the classes."""
    mean_similarity: float

    @cached_property
    def prototype_points(self) -> Floats:
        return self.points(self.prototypes)

    def points(self, rows: Indices) -> Floats:
        return self.space.points(self.data, rows)

    def of_class(self, rows: Indices, label: int) -> Indices:
        """The positions in `rows` that belong to a class."""
        return np.flatnonzero(self.data.labels[rows] == label)


def nearest(candidates: Floats, queries: Floats) -> tuple[Floats, Indices]:
    """Each query's least squared distance, and the candidate at that distance."""
    distances, winners = kernels.min_distances(candidates[None], queries)
    return distances[0], winners[0]


def rows_by_class(labels: Indices) -> dict[int, Indices]:
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))


def at_most(count: int, rows: Indices, rng: np.random.Generator) -> Indices:
    return rows if len(rows) <= count else np.sort(rng.choice(rows, count, replace=False))


def summarise(context: Context[PrototypeSettings]) -> Summary:
    settings = context.settings
    data = context.subject.train or context.test
    space = choose_space(context, settings.space)
    if settings.space == "auto" and isinstance(space, ColumnSpace):
        space = WeightedSpace(context, space, data)
    members, rng = rows_by_class(data.labels), context.rng("candidates")
    pools = {label: at_most(settings.sample, rows, rng) for label, rows in members.items()}
    typical = _typical_distance(space, data, members, context.rng("bandwidth"))
    gamma = settings.gamma or _SHARPNESS / (typical or 1.0)
    rows = list(pools.values())
    clouds = context.map(partial(_cloud, space, data, gamma), rows, "Comparing cases")

    if settings.total is not None:
        picks = choose_prototypes(clouds, settings.total)
    else:
        for cloud in clouds:
            choose_prototypes([cloud], settings.per_class)
        ranks = range(max(len(cloud.prototypes) for cloud in clouds))
        picks = [
            (at, cloud.prototypes[rank])
            for rank in ranks
            for at, cloud in enumerate(clouds)
            if rank < len(cloud.prototypes)
        ]
    prototypes = np.array([rows[at][point] for at, point in picks])
    described = [pair for pair in zip(rows, clouds, strict=True) if pair[1].prototypes]
    criticisms, witness = [], []
    for pool, cloud in described:
        points = choose_criticisms(cloud, settings.criticisms, settings.criticisms // 2)
        criticisms.append(pool[points])
        witness.append(cloud.witness()[points])
    sizes = [len(pool) for pool in rows]
    return Summary(
        data,
        space,
        pools,
        gamma,
        _REACH * typical,
        prototypes,
        _count_followers(context, space, data, members, prototypes),
        np.concatenate(criticisms),
        np.concatenate(witness),
        float(np.mean([cloud.discrepancy() for _, cloud in described])),
        float(np.average([cloud.mean_similarity() for cloud in clouds], weights=sizes)),
    )


def _cloud(space: Space, data: Dataset, gamma: float, rows: Indices) -> Cloud:
    return Cloud(space.points(data, rows), gamma)


def _typical_distance(
    space: Space, data: Dataset, members: dict[int, Indices], rng: np.random.Generator
) -> float:
    """The median squared distance between two unequal cases of one class; 0 if there are none."""
    pairs = np.concatenate(
        [
            rng.choice(rows, (-(-_PAIRS_FOR_A_BANDWIDTH * len(rows) // len(data)), 2))
            for rows in members.values()
        ]
    )
    left, right = (space.points(data, side) for side in pairs.T)
    distances = np.square(left - right).sum(axis=1).astype(np.float64)
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _count_followers(
    context: Context[PrototypeSettings],
    space: Space,
    data: Dataset,
    members: dict[int, Indices],
    prototypes: Indices,
) -> Indices:
    shards = [
        (own, rows)
        for label, own in rows_by_class(data.labels[prototypes]).items()
        for rows in batches(members[label], SHARD)
    ]
    assign = partial(_nearest_of_own_class, space, data, space.points(data, prototypes))
    return np.bincount(
        np.concatenate(context.map(assign, shards, "Assigning cases to prototypes")),
        minlength=len(prototypes),
    )


def _nearest_of_own_class(
    space: Space, data: Dataset, prototypes: Floats, shard: tuple[Indices, Indices]
) -> Indices:
    own, rows = shard
    return own[nearest(prototypes[own], space.points(data, rows))[1]]
