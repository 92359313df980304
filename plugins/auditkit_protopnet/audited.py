"""A ProtoPNet as the subject of an audit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from auditkit import stats, wording
from auditkit.plugin import (
    Check,
    Context,
    Dataset,
    Estimate,
    Floats,
    Indices,
    Network,
    NotApplicable,
)
from auditkit_protopnet.declarations import NOT_A_PROTOPNET
from auditkit_protopnet.network import EPSILON, Matches, ProtoPNet


@dataclass(frozen=True, eq=False)
class Audited:
    context: Context[Any]
    network: Network
    model: ProtoPNet

    @cached_property
    def weights(self) -> Floats:
        return self.model.last_layer.weight.double().numpy(force=True)

    @cached_property
    def owners(self) -> Indices:
        return self.model.owners.numpy(force=True)

    @cached_property
    def numbers(self) -> Indices:
        return self.model.numbers.numpy(force=True)

    @cached_property
    def gaps(self) -> Floats:
        """Each prototype's distance from its nearest training patch, to about 1e-5."""
        best = self.similarities(self.context.train).max(0).astype(float)
        squared = (1 - EPSILON) / np.expm1(best.clip(1e-30)) - EPSILON
        gaps: Floats = np.sqrt(squared.clip(0))
        return gaps

    def similarities(self, data: Dataset) -> Floats:
        """They are the head's input, so the audit's shared pass already holds them."""
        return np.asarray(self.context.outputs(data).embeddings)

    def support(self, data: Dataset) -> Floats:
        """For each case, each prototype's share of all that counts for the class decided on."""
        toward = (self.similarities(data) * self.weights[self.context.decisions(data)]).clip(0)
        shares: Floats = toward / toward.sum(1, keepdims=True).clip(1e-300)
        return shares

    def name(self, prototype: int) -> str:
        owner = self.context.subject.class_name(self.owners[prototype])
        return f"prototype {self.numbers[prototype]} ({owner})"

    def view(self, data: Dataset, rows: Indices) -> list[Image]:
        return self.network.view(data.inputs.take(rows))

    def encode(self, views: list[Image]) -> Tensor:
        encoded = self.network.encode_view(views)
        assert isinstance(encoded, Tensor)
        return encoded

    def decide(self, matches: Matches) -> Indices:
        return self.context.subject.task.decide(matches.logits.double().softmax(1).numpy())

    @torch.no_grad()
    def match(self, pictures: Tensor) -> Matches:
        parts = [self.model.explain(part) for part in pictures.split(self.network.batch_size)]
        return Matches(*(torch.cat(field).cpu() for field in zip(*parts, strict=True)))


def open_protopnet(context: Context[Any]) -> Audited:
    network = context.subject.model.network
    if network is None or not isinstance(network.module, ProtoPNet):
        raise NotApplicable(NOT_A_PROTOPNET)
    if network.preprocess is None:
        raise NotApplicable("It needs [model.preprocess], to place its boxes on the pictures.")
    return Audited(context, network, network.module)


def skill_check(context: Context[Any]) -> Check:
    """A model that guesses has prototypes too, and they show nothing."""
    test = context.test
    counts = np.bincount(test.labels)
    if (present := np.count_nonzero(counts)) < 2:
        message = "The test cases are all of one class, so they cannot show skill."
        return Check(name="beats_chance", passed=False, message=message)
    right = context.decisions(test) == test.labels
    balanced = stats.weighted_share(right, 1 / counts[test.labels], test.people)
    return Check(
        name="beats_chance",
        passed=stats.ends(balanced)[0] > 1 / present,
        message=(
            f"Test accuracy, with each class counted alike, is {wording.estimate(balanced)}. "
            f"Its whole interval must lie above chance, {wording.number(1 / present)}."
        ),
        value=stats.ends(balanced)[0],
        limit=1 / present,
    )


def accuracy_change(before: stats.Flags, after: stats.Flags, people: Indices | None) -> Estimate:
    """Paired. It keeps a width even where no decision changed."""
    scaled = (after.astype(float) - before + 1) / 2
    centre, size = float(scaled.mean()), stats.effective_people(len(scaled), people)
    spread = stats.variance((scaled - centre) / len(scaled), people) * size / (size + 1)
    low, high = stats.ends(stats.bounded(centre, spread, size))
    return Estimate(value=2 * centre - 1, low=2 * low - 1, high=2 * high - 1)
