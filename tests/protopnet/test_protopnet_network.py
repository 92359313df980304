import numpy as np
import pytest
import torch
from protopnet_kit import colour_model, encoded, paper_logits, squares
from sklearn.linear_model import LogisticRegression
from torch import nn

from auditkit.errors import InputError
from auditkit_protopnet import ProtoPNet, Recipe, stages, starting, training, views
from auditkit_protopnet.audited import accuracy_change
from auditkit_protopnet.backbones import small_network
from auditkit_protopnet.places import edge_place
from auditkit_protopnet.survey import near_copies, needed


def random_model(seed, classes=3, each=2):
    with training.seeded(seed):
        owners = np.repeat(range(classes), each).tolist()
        return ProtoPNet(nn.Conv2d(3, 5, 3), [5, 4, 6], owners, classes), torch.rand(3, 3, 6, 9)


@pytest.mark.parametrize(("seed", "classes", "each"), [(0, 2, 1), (1, 3, 7), (2, 200, 10)])
def test_logits_follow_the_paper_and_contributions_add_up(seed, classes, each):
    model, pictures = random_model(seed, classes, each)
    found, latent = model.explain(pictures), model.add_on_layers(model.features(pictures))
    expected = paper_logits(latent, model.prototype_vectors, model.last_layer.weight)
    torch.testing.assert_close(found.logits.double(), expected, rtol=2e-6, atol=1e-5)
    chosen = torch.tensor([0, 1, 1])
    sums = model.contributions(found, chosen).sum(1)
    torch.testing.assert_close(sums, found.logits[range(3), chosen], rtol=2e-6, atol=1e-5)
    named = latent[torch.arange(3)[:, None], :, found.rows, found.columns]
    torch.testing.assert_close((named - model.prototype_vectors).square().sum(2), found.distances)


def test_the_training_loss_passes_a_gradient_check():
    model, pictures = random_model(0)
    model, labels = model.double(), torch.tensor([0, 1, 2])

    def loss(pictures, *_parameters):  # gradcheck moves the parameters in place
        return training.loss(model, model.features(pictures), labels)

    assert torch.autograd.gradcheck(loss, (pictures.double().requires_grad_(), *model.parameters()))


def test_a_push_toward_one_patch_gives_distinct_prototypes():
    pixels = np.random.default_rng(0).integers(0, 256, (36, 24, 24, 3), np.uint8)
    model, labels = colour_model(pixels, [0] * 10 + [3] * 10), squares(36)[1]
    maps = model.features(encoded(pixels))
    stages.push(model, lambda rows: maps[rows], labels)
    assert len(model.prototype_vectors.unique(dim=0)) == 20
    distances = model.match(maps).distances
    assert distances.amin(0).max() < 1e-10
    assert labels[distances.argmin(0)].tolist() == model.owners.tolist()


def test_a_class_gets_no_more_prototypes_than_it_has_different_pictures():
    pixels = squares(6)[0][[0, 0, 0, 0, 3, 4]]
    model = colour_model(squares(6)[0], [0, 0, 0, 3, 3, 3])
    maps = model.features(encoded(pixels))
    stages.push(model, lambda rows: maps[rows], np.array([0, 0, 0, 0, 1, 1]))
    assert model.owners.tolist() == [0, 1, 1]


def test_joint_training_ends_on_patches_and_leaves_the_random_state():
    pixels, labels = squares(36)
    pictures, recipe = encoded(pixels), Recipe(warm_epochs=1, joint_epochs=2, mirror=True)
    with training.seeded(0):
        model = training.new_model(small_network(4), 16, 2, recipe)
    start, state = model.features[0].weight.clone(), torch.get_rng_state()
    training.fit(model, lambda rows: pictures[rows], labels, recipe)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(start, model.features[0].weight)
    alone = torch.cat([model.explain(picture[None]).distances for picture in pictures])
    assert alone.amin(0).sqrt().max() < 1e-5


def test_joint_training_keeps_the_statistics_of_a_trained_batch_norm():
    pixels, labels = squares(36)
    pictures, recipe = encoded(pixels), Recipe(warm_epochs=1, joint_epochs=1)
    backbone = small_network(4)
    backbone(pictures)
    before = [tensor.clone() for tensor in backbone.buffers()]
    training.fit(training.new_model(backbone, 16, 2, recipe), pictures.__getitem__, labels, recipe)
    torch.testing.assert_close(list(backbone.buffers()), before, rtol=0, atol=0)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (1e3, 0), (0.01, 1)])
def test_the_defaults_learn_from_features_of_any_scale(scale, offset):
    (maps, labels), (test_maps, test_labels) = (
        (offset + scale * nn.AvgPool2d(4)(encoded(pixels)), labels)
        for pixels, labels in (squares(120), squares(60, seed=1))
    )
    recipe = Recipe(joint_epochs=0, zoom=False)
    model = training.new_model(nn.Identity(), 3, 2, recipe)
    training.fit(model, maps.__getitem__, labels, recipe)
    assert np.mean(model(test_maps).argmax(1).numpy() == test_labels) >= 0.95


def test_folding_the_scaling_into_the_weights_changes_no_score():
    model, pictures = random_model(0)
    before = model(pictures)
    with starting.standardised(model, model.features(pictures).detach()):
        scaled = model(pictures)
    assert not torch.allclose(scaled, before)
    torch.testing.assert_close(model(pictures), scaled)


@pytest.mark.parametrize("mirror", [False, True])
def test_a_view_is_a_window_of_the_picture_and_is_mirrored_only_on_request(mirror):
    rows, columns = torch.meshgrid(torch.arange(40.0), torch.arange(60.0), indexing="ij")
    pictures = torch.stack([rows / 39, columns / 59]).repeat(200, 1, 1, 1)
    seen = views.varied(pictures, Recipe(mirror=mirror), np.random.default_rng(0))
    heights, widths = (seen[:, :, -1, -1] - seen[:, :, 0, 0]).T
    areas = heights * widths.abs()
    assert 0.38 < areas.min() < 0.45 < 0.9 < areas.max() <= 1
    assert (widths < 0).float().mean() == pytest.approx(mirror / 2, abs=0.1 * mirror)


def test_a_class_without_pictures_is_refused():
    model, pictures = random_model(0)
    with pytest.raises(InputError, match="class 2 has no training pictures"):
        training.fit(model, lambda rows: pictures[rows], np.array([0, 1, 1]), Recipe())


def test_the_head_is_the_penalised_optimum_within_its_signs(monkeypatch):
    rng = np.random.default_rng(0)
    labels, ownership = np.arange(300) % 3, np.eye(3, dtype=bool)
    similarities = rng.normal(1.5 * np.eye(3)[labels], 1)
    monkeypatch.setattr(stages, "_L1", 0)
    peer = LogisticRegression(C=1 / (300 * stages._RIDGE), fit_intercept=False, tol=1e-10)
    expected = peer.fit(similarities, labels).coef_
    np.testing.assert_allclose(
        stages.fit_head(similarities, labels, ownership), expected, atol=1e-3
    )
    # Where the data asks for the opposite signs, the weights stop at zero.
    assert not stages.fit_head(-similarities, labels, ownership).any()


def test_purity_and_pruning_by_hand():
    labels, owners = np.array([0] * 6 + [1] * 6 + [2]), np.array([0, 1, 1, 2])
    ranks = [[0, 1, 6, 7, 8, 2], [0, 1, 2, 3, 4, 6], [0, 1, 2, 3, 6, 7], [12, 0, 1, 2, 3, 4]]
    similarities = np.zeros((13, 4))
    for prototype, rows in enumerate(ranks):
        similarities[rows, prototype] = [6, 5, 4, 3, 2, 1]
    purity = stages.purity(similarities, labels, owners)
    np.testing.assert_allclose(purity, [3 / 6, 1 / 6, 2 / 6, 1])
    assert stages.sparing_each_class(purity >= 0.5, purity, owners).tolist() == [1, 0, 1, 1]


def test_sparsity_and_near_copies_by_hand():
    support = np.array([[0.05, 0.6, 0.35], [0.3, 0.3, 0.4], [0, 0, 0]])
    assert needed(support).tolist() == [[0, 1, 1], [1, 1, 1], [0, 0, 0]]
    first, second = np.random.default_rng(0).random((2, 50))
    columns = np.stack([first, second, 2 * first + 1, np.ones(50)], 1)
    assert near_copies(columns).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("side", [2, 3, 7, 14])
def test_matches_at_random_places_are_rarely_called_background(side):
    cells = np.random.default_rng(side).integers(side, size=(1000, 2, 12))
    assert np.mean([edge_place(*at, side, side) != "" for at in cells]) < 0.02
    assert edge_place(np.full(12, side - 1), np.zeros(12, int), side, side) == "bottom left"


def test_the_paired_interval_covers_the_true_change():
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, (400, 100), p=[0.04, 0.01, 0.95])  # gained, lost, right in both
    changes = [accuracy_change(kind != 0, kind != 1, None) for kind in kinds]
    assert np.mean([change.low <= 0.03 <= change.high for change in changes]) >= 0.95
    assert np.mean([change.value for change in changes]) == pytest.approx(0.03, abs=0.005)
