"""What a ProtoPNet on an ordinary model's frozen backbone would reach."""

import numpy as np
import torch
from torch import Tensor, nn

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Dataset,
    Estimate,
    Indices,
    InputError,
    Metric,
    Network,
    NotApplicable,
    Result,
    batches,
    suggestion,
)
from auditkit_protopnet import stages, training
from auditkit_protopnet.audited import accuracy_change
from auditkit_protopnet.declarations import AlternativeSettings
from auditkit_protopnet.network import ProtoPNet
from auditkit_protopnet.recipe import Recipe


def try_alternative(context: Context[AlternativeSettings]) -> Result:
    network, layer = backbone_end(context)
    settings, train, test, task = (
        context.settings,
        context.train,
        context.test,
        context.subject.task,
    )
    rows = _training_rows(context)
    present, labels = np.unique(train.labels[rows], return_inverse=True)
    if len(present) < 2:
        raise NotApplicable("It needs training pictures of at least two classes.")

    def maps_of(data: Dataset, part: Indices) -> Tensor:
        maps: Tensor = network.outputs(data.inputs.take(part), [layer]).activations[layer]
        return maps.float().cpu()

    shards = batches(rows, network.batch_size)
    maps = torch.cat(context.map(lambda part: maps_of(train, part), shards, "Feature maps"))
    seed = int(context.rng("training").integers(1 << 31))
    recipe = Recipe(
        prototypes=settings.prototypes,
        warm_epochs=settings.epochs,
        joint_epochs=0,
        zoom=False,
        seed=seed,
    )
    model = training.new_model(nn.Identity(), maps.shape[1], len(present), recipe)
    training.fit(model, lambda part: maps[part], labels, recipe)
    model.requires_grad_(False)

    shards = batches(len(test), network.batch_size)
    logits = context.map(lambda part: model(maps_of(test, part)), shards, "Testing it")
    probabilities = np.zeros((len(test), len(task.classes)))
    probabilities[:, present] = torch.cat(logits).double().softmax(1).numpy()
    theirs, ours = context.decisions(test), task.decide(probabilities)
    before, after = theirs == test.labels, ours == test.labels
    audited, accuracy = (stats.share(right, test.people) for right in (before, after))
    change = accuracy_change(before, after, test.people)

    def metric(estimate: Estimate, label: str) -> Metric:
        return Metric(**estimate.model_dump(), label=label, sample_size=len(test))

    return Result(
        answer=(
            f"A ProtoPNet on this model's frozen backbone is right in "
            f"{wording.percent(accuracy.value)} of test cases, and the audited model in "
            f"{wording.percent(audited.value)}. It is another model, and explains nothing "
            "about this one."
        ),
        metrics={
            "accuracy": metric(accuracy, "Accuracy of the alternative"),
            "accuracy_change": metric(change, "Its gain over the audited model"),
            "agreement": metric(stats.share(ours == theirs, test.people), "Same decision"),
        },
        examined=[],
        checks=[_push_check(model, maps), _learning_check(model, maps, labels)],
        exhibits=[
            Bars(
                title="The two models on the test data",
                axis="Accuracy",
                bars=[
                    Bar(label="Audited model", **audited.model_dump()),
                    Bar(label="ProtoPNet alternative", **accuracy.model_dump()),
                ],
            )
        ],
        limits=[
            "It was trained once, with default settings. The intervals cover the choice of "
            "test cases, not of that training run.",
            "Training the backbone too, or tuning, may do better.",
            "It inherits any shortcut that the backbone has learnt, and needs its own audit.",
        ],
        procedure={
            "Backbone": f"The audited model up to {layer}, unchanged",
            "Trained on": f"{len(rows):,} of {len(train):,} training pictures",
            "Prototypes": f"{len(model.owners):,}, after pruning",
        },
    )


def backbone_end(context: Context[AlternativeSettings]) -> tuple[Network, str]:
    network, layer = context.subject.model.network, context.settings.layer
    assert network is not None
    if isinstance(network.module, ProtoPNet):
        raise NotApplicable("The model is already a ProtoPNet.")
    convolutions = (module for module in network.module.modules() if isinstance(module, nn.Conv2d))
    channels = {convolution.out_channels for convolution in convolutions}
    maps = [
        name
        for name, shape in network.layers.items()
        if len(shape) == 3 and min(shape[1:]) > 1 and shape[0] in channels
    ]
    if layer is not None and layer not in maps:
        raise InputError(
            f"methods.protopnet_alternative.layer: {layer!r} gives no feature map; "
            f"{suggestion(layer, maps)}"
        )
    # A transformer's only feature map is its first cut into patches, which has learnt nothing.
    if layer is None and (
        not maps or 2 * list(network.layers).index(maps[-1]) < len(network.layers) - 3
    ):
        raise NotApplicable("It needs a convolutional network.")
    return network, layer or maps[-1]


def _training_rows(context: Context[AlternativeSettings]) -> Indices:
    """A random sample, with at least one picture of each class."""
    labels = context.train.labels
    shuffled = context.rng("sample").permutation(len(labels))
    firsts = shuffled[np.unique(labels[shuffled], return_index=True)[1]]
    return np.union1d(firsts, shuffled[: context.settings.train_cases])


def _push_check(model: ProtoPNet, maps: Tensor) -> Check:
    least = torch.stack([model.match(part).distances.amin(0) for part in maps.split(128)]).amin(0)
    gap = float(least.max().sqrt())
    return Check(
        name="prototypes_are_patches",
        passed=gap <= stages.SAME_PATCH,
        message=(
            f"Every prototype of the alternative lies within {wording.number(gap, 2)} of a "
            f"training patch. The limit is {stages.SAME_PATCH:g}."
        ),
        value=gap,
        limit=stages.SAME_PATCH,
    )


def _learning_check(model: ProtoPNet, maps: Tensor, labels: Indices) -> Check:
    """A run that collapsed says nothing of what such a model could reach."""
    decisions = torch.cat([model(part).argmax(1) for part in maps.split(128)]).numpy()
    counts = np.bincount(labels)
    balanced = stats.weighted_share(decisions == labels, 1 / counts[labels])
    return Check(
        name="learned",
        passed=stats.ends(balanced)[0] > 1 / len(counts),
        message=(
            "On its training pictures, with each class counted alike, the alternative's accuracy "
            f"is {wording.estimate(balanced)}. It must be above chance, {1 / len(counts):.3g}."
        ),
        value=stats.ends(balanced)[0],
        limit=1 / len(counts),
    )
