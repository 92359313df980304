"""Influence through a network's layers, against one-case loops and a dense Gauss-Newton matrix."""

import copy

import numpy as np
import pytest
import torch
from influence_kit import (
    blobs,
    effects,
    exported,
    first_targets,
    inputs,
    inside,
    label_log_odds,
    mlp,
    seeded,
    table,
    tensors,
    trained,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from auditkit import InputError
from auditkit_influence.choice import estimator_for
from auditkit_influence.layers.curvature import curvature_probes
from auditkit_influence.layers.estimator import tap_layers
from subjects import audit_with

ALL = {"layers": "all"}


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.out = nn.Linear(24, 24), nn.Linear(24, 3)

    def forward(self, x):
        return self.out(self.shared(self.shared(x).tanh()).tanh())


class Attends(nn.Module):
    """Its forward pass branches on the mask, so it cannot be vectorised."""

    def __init__(self, batch_first):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(4, 2, 6, batch_first=batch_first)
        self.out, self.batch_first = nn.Linear(4, 3), batch_first

    def forward(self, x):
        tokens = x.unflatten(1, (6, 4))
        mask = (tokens[..., 0] > 1) & (torch.arange(6) > 0)
        tokens = tokens if self.batch_first else tokens.transpose(0, 1)
        mixed = self.block(tokens, src_key_padding_mask=mask) if mask.any() else self.block(tokens)
        return self.out(mixed[:, 0] if self.batch_first else mixed[0])


class Folded(nn.Module):
    """Cases share an axis with their parts, and one layer's rows belong to no case."""

    def __init__(self):
        super().__init__()
        self.part, self.table, self.out = nn.Linear(8, 2), nn.Linear(2, 2), nn.Linear(6, 3)

    def forward(self, x):
        parts = self.part(x.reshape(-1, 8)).tanh().view(-1, 3, 2)
        return self.out((parts + self.table(x.new_ones(3, 2))).flatten(1))


def convolutional(*layers, shape):
    body = nn.Sequential(nn.Unflatten(1, shape), *layers, nn.Flatten())
    return body.append(nn.Linear(body(torch.zeros(2, 24)).shape[1], 3))


NETWORKS = {
    "in-place ReLU": lambda: mlp(24, 6, 3, inplace=True),
    "batch norm and dropout": lambda: nn.Sequential(
        nn.Linear(24, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3, bias=False)
    ),
    "used twice": Twice,
    "grouped": lambda: convolutional(
        nn.Conv2d(4, 6, 2, padding=(1, 0), groups=2), nn.Tanh(), shape=(4, 2, 3)
    ),
    "strided": lambda: convolutional(
        nn.Conv1d(2, 3, 3, 2, 2, dilation=2, padding_mode="reflect"), shape=(2, 12)
    ),
    "five dimensions": lambda: convolutional(
        nn.Conv3d(2, 2, (2, 1, 2), padding="same"), shape=(2, 2, 2, 3)
    ),
    "attention": lambda: Attends(batch_first=True),
    "attention, cases second": lambda: Attends(batch_first=False),
    "folded": Folded,
}


def oracle(module, names, train, test, damping):
    """A dense Gauss-Newton matrix, from one case at a time in evaluation mode."""
    module = copy.deepcopy(module).eval()
    parameters = [module.get_parameter(name).requires_grad_() for name in names]

    def gradient(value):
        return torch.cat(
            [g.ravel() for g in torch.autograd.grad(value, parameters, retain_graph=True)]
        )

    curvature, losses = 0, []
    for x, y in zip(*tensors(train), strict=True):
        [logits] = module(x[None])
        jacobian, p = torch.stack([gradient(z) for z in logits]), logits.detach().softmax(0)
        curvature += jacobian.T @ (p.diag() - p.outer(p)) @ jacobian / len(train)
        losses.append(gradient(nn.functional.cross_entropy(logits, y)))
    wanted = [
        gradient(label_log_odds(module(x[None]), y[None])[0])
        for x, y in zip(*tensors(test[:3]), strict=True)
    ]
    solved = torch.linalg.solve(
        curvature + damping * torch.eye(len(curvature)), torch.stack(wanted).T
    )
    return (torch.stack(losses) @ solved).T.numpy() / len(train)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", NETWORKS)
def test_scores_equal_a_loop_over_single_cases(name, monkeypatch):
    monkeypatch.setattr("auditkit_influence.layers.estimator._TOLERANCE", 1e-8)
    train, test = blobs(12, 24, 3)
    module = seeded(NETWORKS[name]).double().train()
    next(module.parameters()).requires_grad_(False)
    before = copy.deepcopy(module.state_dict())

    def action(context):
        estimator = estimator_for(context)
        covered = [p for layer in estimator.tapped.layers.values() for p in layer.parameters]
        return (
            estimator.effects(first_targets(context, 3)),
            list(dict.fromkeys(covered)),
            estimator.scope,
        )

    scores, covered, scope = inside(
        action, module, train, test, ALL | {"estimator": "cg", "damping": 0.5}
    )
    left_out = [p for p, _ in module.named_parameters() if p not in covered]
    is_norm = name == "batch norm and dropout"
    assert left_out == [
        p
        for p, _ in module.named_parameters()
        if "norm" in p or "table" in p or (is_norm and p[0] == "1")
    ]
    assert all(repr(p) in scope.procedure["Parameters left out"] for p in left_out)
    np.testing.assert_allclose(scores, oracle(module, covered, train, test, 0.5), atol=1e-7)
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["in-place ReLU", "grouped", "used twice"])
def test_ekfac_is_the_exact_diagonal_in_an_orthogonal_basis(name):
    train, test = blobs(15, 24, 3)
    module = seeded(NETWORKS[name]).double()

    def action(context):
        estimator = estimator_for(context)
        curvature, own = estimator.curvature, estimator.own().self_influence
        curvature.probes = curvature.rough_probes
        for layer, basis in curvature.bases.items():
            axes = {
                n: estimator.tapped.zeros(x.shape[0], 1, *x.shape[1:])
                for n, x in estimator.tapped.layers.items()
            }
            axes[layer][-1, 0, -1, -2] = 1
            axes[layer] = basis.out_of(axes[layer])
            along = (curvature.product(axes)[layer] * axes[layer]).sum()
            assert float(along) == pytest.approx(1 / float(curvature.inverses[layer][-1, -1, -2]))
        targets = estimator._train
        np.testing.assert_allclose(
            own, -15 * targets.doubt() * estimator.effects(targets).diagonal()
        )

    inside(action, module, train, test, ALL)


@pytest.mark.parametrize("classes", [2, 3, 30])
def test_probes_factor_the_softmax_curvature(classes):
    p = (
        torch.tensor(
            np.random.default_rng(0).normal(size=(5, classes)) * [[1], [1], [9], [90], [900]]
        )
        .softmax(1)
        .numpy()
    )
    probes = curvature_probes(p, np.eye(classes - 1)[:, None])
    expected = p[:, :, None] * (np.eye(classes) - p[:, None])
    np.testing.assert_allclose(np.einsum("sni,snj->nij", probes, probes), expected, atol=1e-14)


@pytest.mark.parametrize("estimator", ["ekfac", "cg", "lissa"])
def test_batch_size_and_in_place_relu_make_no_difference(estimator):
    train, test = blobs(classes=3)
    settings = ALL | {"estimator": estimator, "damping": 0.3}
    scores = effects(mlp(classes=3).double(), train, test, settings, run={"batch_size": 200})
    for size in (50, 7):
        again = effects(
            mlp(classes=3, inplace=True).double(), train, test, settings, run={"batch_size": size}
        )
        np.testing.assert_allclose(again, scores, atol=1e-9)


def test_float32_convolutions_agree_with_float64_in_any_batches():
    train, test = blobs(60, 24, 3)
    module = seeded(lambda: convolutional(nn.Conv2d(1, 3, 2), nn.Tanh(), shape=(1, 4, 6)))
    scores = effects(module, train, test, ALL, run={"batch_size": 7})
    np.testing.assert_allclose(
        scores, effects(module.double(), train, test, ALL), atol=1e-3 * np.abs(scores).max()
    )


def test_batches_as_tuples_and_dictionaries(tmp_path):
    class Split(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp()

        def forward(self, left, right):
            return self.body(torch.cat([left, right], 1))

    (tmp_path / "forms.py").write_text(
        "import torch\n"
        "def pair(frame): return torch.tensor(frame.to_numpy()).split([2, 3], 1)\n"
        "def named(frame): return dict(zip(['left', 'right'], pair(frame)))\n"
    )
    train, test = blobs(40)
    scores = effects(mlp(), train, test, ALL)
    for form in ("pair", "named"):
        encode = {"encode": f"{tmp_path}/forms.py:{form}"}
        np.testing.assert_allclose(
            effects(Split(), train, test, ALL, model_spec=encode), scores, atol=1e-6
        )


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_padding_in_a_transformer_counts_for_nothing(kind, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "vocab_size": 9,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(
        kind, intermediate_size=8, initializer_range=0.5, **sizes
    )
    module = seeded(
        lambda: transformers.AutoModelForSequenceClassification.from_config(config)
    ).double()
    (tmp_path / "tokens.py").write_text(
        "import torch\n"
        "def encode(frame):\n"
        "    ids = torch.tensor(frame.to_numpy()).long()\n"
        "    ids = ids[:, : (ids > 0).sum(1).max()]\n"
        "    return {'input_ids': ids, 'attention_mask': (ids > 0).long()}\n"
    )
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 9, (16, 6)) * (np.arange(6) < rng.integers(2, 7, (16, 1)))
    frame, spec = table(tokens, np.arange(16) % 2), {"encode": f"{tmp_path}/tokens.py:encode"}
    padded, alone = (
        effects(module, frame, frame, ALL, model_spec=spec, run={"batch_size": size})
        for size in (16, 1)
    )
    np.testing.assert_allclose(padded, alone, atol=1e-6 * np.abs(alone).max())
    layers = inside(
        lambda context: tap_layers(context).layers, module, frame, frame, ALL, model_spec=spec
    )
    assert len(layers) == {"bert": 8, "gpt2": 5}[kind]


def test_named_layers():
    train, test = blobs(12, 24, 3)
    module = seeded(NETWORKS["attention"]).double()
    covered = inside(
        lambda c: list(tap_layers(c).layers), module, train, test, {"layers": ["*.linear?", "out"]}
    )
    assert covered == ["block.linear1.weight", "block.linear2.weight", "out.weight"]
    with pytest.raises(InputError, match=r"did you mean 'block\.linear1'"):
        effects(module, train, test, {"layers": ["block.linaer1"]})
    with pytest.raises(InputError, match="covers a linear head only"):
        effects(module, train, test, ALL | {"estimator": "exact"})


def test_targets_are_done_in_chunks(monkeypatch):
    train, test = blobs(40)
    scores = effects(mlp(), train, test, ALL, amount=7)
    monkeypatch.setattr("auditkit_influence.layers.estimator._FLOATS_IN_ALL_TARGETS", 150)
    np.testing.assert_allclose(effects(mlp(), train, test, ALL, amount=7), scores, atol=1e-6)


def test_a_very_wide_layer_finishes(monkeypatch):
    monkeypatch.setattr("auditkit_influence.layers.curvature._WIDEST_EIGENBASIS", 2000)
    train, test = blobs(30)
    audit = audit_with("influence", mlp(hidden=3000), train, test, settings=ALL)
    assert audit.evidence["influence"].status == "ok"


def test_a_curvature_that_will_not_decompose_names_its_layer(monkeypatch):
    def refuse(matrix):
        raise torch.linalg.LinAlgError("no convergence")

    train, test = blobs(30)
    scores = effects(mlp(), train, test, ALL)
    with monkeypatch.context() as patch:
        patch.setattr(torch.linalg, "eigh", refuse)
        evidence = audit_with("influence", mlp(), train, test, settings=ALL).evidence["influence"]
    assert (evidence.status, evidence.exhibits) == ("unreliable", [])
    assert "0.weight cannot be decomposed" in evidence.answer
    assert "leave it out" in evidence.answer
    # Nothing of the broken fit is left for the next run to pick up.
    assert np.array_equal(effects(mlp(), train, test, ALL), scores)


def test_a_network_without_a_head_is_traced_through_its_layers():
    train, test = blobs(60)
    module = trained(mlp().append(nn.Tanh()), train)
    evidence = audit_with("influence", module, train, test).evidence["influence"]
    assert evidence.procedure["Estimator"].startswith("EK-FAC")
    assert "not checked against retraining" in evidence.answer


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("classes", "hidden", "activation"),
    [(2, (6, 4), "relu"), (3, (5,), "logistic"), (3, (), "tanh")],
)
def test_scikit_learns_mlp_is_a_network_with_a_head(classes, hidden, activation):
    train, test = blobs(80, classes=classes)
    classifier = MLPClassifier(
        hidden, activation, max_iter=50, learning_rate_init=0.05, random_state=0
    )
    model = make_pipeline(StandardScaler(), classifier).fit(inputs(train), train["y"])

    def action(context):
        outputs, network = context.outputs(context.test), context.subject.model.network
        theirs = network.outputs(inputs(test))
        np.testing.assert_allclose(
            theirs.probabilities, model.predict_proba(inputs(test)), atol=1e-12
        )
        np.testing.assert_allclose(outputs.logits, theirs.logits, atol=1e-12)
        np.testing.assert_allclose(outputs.embeddings, theirs.embeddings, atol=1e-12)

    inside(action, model, train, test)
    for settings in ({}, ALL):
        assert (
            audit_with("influence", model, train, test, settings=settings)
            .evidence["influence"]
            .status
            == "ok"
        )


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_fused_product_equals_the_general_one(outputs, monkeypatch):
    monkeypatch.setattr("auditkit.kernels._twins.network_hvp", None)  # no falling back to autograd
    train, test = blobs(40, classes=max(outputs, 2))
    module = seeded(
        lambda: nn.Sequential(nn.Linear(5, 4, bias=False), nn.Tanh(), nn.Linear(4, outputs))
    )

    def action(context):
        estimator = estimator_for(context)
        curvature, layers = estimator.curvature, estimator.tapped.layers
        vectors = seeded(
            lambda: {n: torch.randn(1, 2, *x.shape[1:]).double() for n, x in layers.items()}
        )
        fused, general = (
            dict(way.products(vectors, np.arange(40)))
            for way in (curvature.perceptron, curvature.probes)
        )
        torch.testing.assert_close(fused, general)
        assert not any(p.requires_grad for p in estimator.tapped.network.module.parameters())

    inside(action, module.double(), train, test, ALL)


class ThroughNumpy(nn.Module):
    def forward(self, x):
        return torch.from_numpy(np.tanh(x.numpy()))


def test_chosen_decisions_go_through_all_layers_or_say_that_they_do_not(monkeypatch):
    train, test = blobs(80)
    module = trained(mlp(), train)

    def traced(model=module, settings=None, **run):
        audit = audit_with("influence", model, train, test, settings=settings, run=run)
        return audit.evidence["influence"], exported(audit, "influential_cases")

    evidence, listed = traced()
    assert "traced through all layers" in evidence.answer
    assert listed.equals(traced(settings=ALL)[1])
    assert {check.name for check in evidence.checks} >= {"refits_shown", "refits_random"}
    assert not any(limit.startswith("Only") for limit in evidence.limits)
    opaque = nn.Sequential(module[0], ThroughNumpy(), module[2])
    assert "through the last layer alone" in traced(opaque)[0].answer

    monkeypatch.setattr("auditkit_influence.cost.QUICK", 0)
    evidence, listed = traced()
    assert "through the last layer alone" in evidence.answer
    assert listed.equals(traced(settings={"layers": "head"})[1])
    assert "traced through all layers" in traced(cases=["test:0"])[0].answer
