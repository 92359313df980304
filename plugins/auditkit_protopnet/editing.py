"""Remove prototypes from a trained model, and export one for deployment."""

from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from auditkit import stats
from auditkit.plugin import (
    Estimate,
    Floats,
    InputError,
    NotApplicable,
    listing,
    load_function,
    open_context,
    open_loaders,
    replacing,
)
from auditkit_protopnet import checkpoint, stages
from auditkit_protopnet.audited import Audited, accuracy_change, open_protopnet
from auditkit_protopnet.loader import model_file
from auditkit_protopnet.network import ProtoPNet

Location = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Removal:
    weights: Floats
    """The refitted head."""
    before: Estimate
    after: Estimate
    change: Estimate
    """Of the test accuracy, case by case."""


def try_removal(audited: Audited, kept: stats.Flags) -> Removal:
    """Refit a head to the kept prototypes on the training data. The model stays as it is."""
    context = audited.context
    train, test = context.train, context.test
    ownership = audited.model.ownership().numpy(force=True)[:, kept]
    weights = stages.fit_head(audited.similarities(train)[:, kept], train.labels, ownership)
    probabilities = torch.tensor(audited.similarities(test)[:, kept] @ weights.T).softmax(1)
    before = context.decisions(test) == test.labels
    after = context.subject.task.decide(probabilities.numpy()) == test.labels
    first, second = (stats.share(right, test.people) for right in (before, after))
    return Removal(weights, first, second, accuracy_change(before, after, test.people))


def remove(audit_file: Location, numbers: Collection[int], out: Location) -> Removal:
    """Write the audited model, less the prototypes with these numbers, to the new file `out`."""
    out, audited = _new_file(out), _open(audit_file)
    if audited.context.subject.train is None:
        raise InputError("refitting the head needs the training data: set [data] train")
    if unknown := sorted(set(numbers) - set(audited.numbers.tolist())):
        raise InputError(f"the model has no prototype {listing(unknown)}")
    kept = ~np.isin(audited.numbers, list(numbers))
    if (bare := np.setdiff1d(audited.owners, audited.owners[kept])).size:
        name = audited.context.subject.class_name(bare[0])
        raise InputError(f"that would leave the class {name!r} with no prototype")
    loaders = open_loaders(audit_file)
    spec, folder = loaders.config.model, loaders.folder
    factory = load_function(folder, spec.factory, "model.factory")[0] if spec.factory else None
    model, card = checkpoint.load(model_file(spec, folder), factory)
    removal = try_removal(audited, kept)
    model.keep(torch.from_numpy(kept))
    model.last_layer.weight.data.copy_(torch.from_numpy(removal.weights))
    removed = [card.facts.get("Prototypes removed"), *map(str, audited.numbers[~kept])]
    facts = card.facts | {"Prototypes removed": ", ".join(filter(None, removed))}
    checkpoint.save(model, card.model_copy(update={"facts": facts}), out)
    return removal


class _Explaining(nn.Module):
    """Gives plain containers, as a program that named one of our types would need our code."""

    def __init__(self, model: ProtoPNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, pictures: Tensor) -> dict[str, Tensor]:
        matches = self.model.explain(pictures)
        contributions = self.model.contributions(matches, matches.logits.argmax(1))
        return matches._asdict() | {"contributions": contributions}


def export(audit_file: Location, out: Location) -> None:
    """Write the audited model as a `torch.export` program that takes any number of pictures."""
    out, audited = _new_file(out), _open(audit_file)
    # Zeros, because the program stores its example and a real picture is personal.
    shape = audited.encode(audited.view(audited.context.test, np.arange(1))).shape[1:]
    batch: Any = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        _Explaining(audited.model.cpu()),
        (torch.zeros(2, *shape),),
        dynamic_shapes=(batch,),
        strict=False,
    )
    with replacing(out) as partial, partial.open("wb") as file:
        torch.export.save(program, file)


def _open(audit_file: Location) -> Audited:
    try:
        return open_protopnet(open_context(audit_file, "protopnet"))
    except NotApplicable as error:
        raise InputError(f"{audit_file} does not name a usable ProtoPNet. {error}") from None


def _new_file(out: Location) -> Path:
    if Path(out).exists():
        raise InputError(f"{out} exists, and is never overwritten; --out names a new file")
    return Path(out)
