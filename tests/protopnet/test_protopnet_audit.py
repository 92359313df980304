import io

import numpy as np
import pytest
import torch
from PIL import Image
from protopnet_kit import COLOURS, SIDE, audit, colour_model, encoded, squares
from torch import nn

import auditkit
from auditkit.errors import InputError
from auditkit_protopnet import boxes

TRAIN, TEST = squares(72), squares(30, seed=1)


def failed(evidence):
    return [check.name for check in evidence.checks if not check.passed]


def inside_box(done, example):
    """The pixels that a reader of the annex sees within an example's box."""
    picture = Image.open(io.BytesIO(done.gathered.annex_files[example.picture]))
    return np.asarray(picture.crop([round(e * picture.width) for e in example.box])).reshape(-1, 3)


def colour_in_box(done, example):
    pixels = inside_box(done, example).astype(int)
    return np.abs(COLOURS - pixels[pixels.std(1).argmax()]).sum(1).argmin()


def test_the_picture_beside_each_score_is_that_prototypes_patch_after_pruning():
    model = colour_model(TRAIN[0])
    model.keep(torch.tensor([False, True, True, True, False, True]))
    cases = ["test:1", "test:2", "test:3", "test:5"]
    done = audit(model, TRAIN, TEST, cases=cases)
    assert done.evidence["protopnet"].status == "ok"
    shown = [e for s in done.gathered.annex.exhibits["protopnet"][0].shelves for e in s.examples]
    assert sorted((e.note[:11], e.case, colour_in_box(done, e)) for e in shown) == [
        (f"Prototype {n}", f"train:{n}", n) for n in (1, 2, 3, 5)
    ]
    for number, decision in zip((1, 2, 3, 5), done.gathered.annex.decisions, strict=True):
        grounds = decision.grounds["protopnet"]
        this, that = grounds.exhibits[0].shelves[0].examples
        assert grounds.reasons[0].about.startswith(f"prototype {number} ")
        assert (colour_in_box(done, this), colour_in_box(done, that)) == (number, number)
        odds = np.log(decision.probability / decision.versus_probability)
        assert grounds.complete
        assert sum(reason.value for reason in grounds.reasons) == pytest.approx(odds, abs=1e-4)
        *terms, score = grounds.exhibits[1].rows
        logit = model(encoded(TEST[0][[number]])).max().item()
        assert sum(row[1] * row[2] for row in terms) == pytest.approx(logit, abs=1e-4)
        assert score[3] == pytest.approx(logit, abs=1e-4)


def test_auditing_twice_gives_the_same_evidence_and_changes_no_weight():
    model = colour_model(TRAIN[0]).train()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    first, second = (audit(model, TRAIN, TEST) for _ in range(2))
    assert first.evidence == second.evidence
    assert first.gathered.files == second.gathered.files
    assert model.training
    for module in (model, first.subject.model.network.module):
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    evidence = first.evidence["protopnet"]
    assert (evidence.status, evidence.findings, first.judgement.families) == (
        "ok",
        [],
        ["protopnet"],
    )
    assert [exhibit.kind for exhibit in evidence.exhibits] == ["bars"] * 2 + ["annexed"] * 2


def test_ten_prototypes_on_one_patch_are_flagged_with_the_distinct_count():
    model, test = colour_model(TRAIN[0], [1] * 10 + [4] * 10), tuple(part[1::3] for part in TRAIN)
    evidence = audit(model, TRAIN, test).evidence["protopnet"]
    assert evidence.metrics["distinct"].value == 2
    (warning,) = (f for f in evidence.findings if f.code == "protopnet.weak_prototypes")
    assert "Only 2 of 20 prototypes are distinct" in warning.message
    assert not warning.spoils_test
    assert [evidence.metrics[name].value for name in warning.metrics] == pytest.approx([0.9])


def test_impure_and_unused_prototypes_are_named():
    model = colour_model(TRAIN[0], [0, 1, 2, 3, 4, 5, 30, 33])
    model.owners[7] = 0
    model.last_layer.weight.data[:, 6] = 0
    evidence = audit(model, TRAIN, TEST).evidence["protopnet"]
    assert [finding.about for finding in evidence.findings] == [["prototype 7"], ["prototype 6"]]
    assert evidence.metrics["accuracy_change_without_weak"].value == 0


@pytest.mark.parametrize("fault", ["chance", "chance on test only", "not pushed", "one class"])
def test_prototypes_are_withheld_where_they_show_nothing(fault):
    model, (pixels, labels), check = colour_model(TRAIN[0]), TEST, "beats_chance"
    if fault == "chance":
        model.last_layer.weight.data[:] = torch.tensor([[1.0], [0.0]])
    elif fault == "chance on test only":
        labels = np.random.default_rng(0).permutation(labels)
    elif fault == "one class":
        pixels, labels = pixels[labels == 0], labels[labels == 0]
    else:
        model.prototype_vectors.data[2] += 0.01
        check = "prototypes_are_patches"
    done = audit(model, TRAIN, (pixels, labels))
    evidence = done.evidence["protopnet"]
    assert (evidence.status, failed(evidence), evidence.exhibits) == ("unreliable", [check], [])
    assert not done.judgement.families
    assert evidence.extent("weak_prototypes") == "none"
    assert not any(decision.grounds for decision in done.gathered.annex.decisions)


def test_misplaced_boxes_fail_the_occlusion_test(monkeypatch):
    true_pull = boxes._pull

    def misplaced(*arguments):
        winner, pull = true_pull(*arguments)
        return winner, pull.roll((SIDE // 2, SIDE // 2), (0, 1))

    monkeypatch.setattr(boxes, "_pull", misplaced)
    done = audit(colour_model(TRAIN[0]), TRAIN, TEST)
    assert failed(done.evidence["protopnet"]) == ["boxes"]
    gallery = done.gathered.annex.exhibits["protopnet"][0]
    assert not any(example.box for shelf in gallery.shelves for example in shelf.examples)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_box_is_credited_with_little_where_another_place_matches_as_well(copies):
    pixels = TEST[0].copy()
    if copies == 2:
        pixels[:, :4, :4] = COLOURS[np.arange(len(pixels)) % 6, None, None]
        pixels[:, 4:, 4:] = 120
        pixels[:, -4:, -4:] = pixels[:, :4, :4]
    evidence = audit(colour_model(TRAIN[0]), TRAIN, (pixels, TEST[1])).evidence["protopnet"]
    whole, covered, alone, blank = (bar.value for bar in evidence.exhibits[1].bars)
    assert alone == pytest.approx(whole)
    if copies == 1:
        assert covered == pytest.approx(blank, rel=0.2)
        assert evidence.metrics["box_effect"].value > 0.7
    else:
        assert covered == pytest.approx(whole)
        assert evidence.answer.endswith("removes 0% of that similarity.")


def test_a_prototype_of_the_other_class_is_not_said_to_look_alike():
    done = audit(colour_model(TRAIN[0]), TRAIN, TEST, cases=["test:0"])
    best, *_, rival = done.gathered.annex.decisions[0].grounds["protopnet"].exhibits[0].shelves
    assert best.examples[1].note.startswith("looks like prototype 0")
    assert rival.examples[1].note.startswith("is compared with prototype")
    assert ["weak match" in shelf.title for shelf in (best, rival)] == [False, True]


def test_prototypes_that_a_small_change_reorders_are_unstable():
    model = colour_model(TRAIN[0], range(72))
    evidence = audit(model, TRAIN, TRAIN).evidence["protopnet"]
    assert "protopnet.unstable" in [finding.code for finding in evidence.findings]


def plain_network():
    """It decides by the most red and the most blue or green that it sees."""
    network = nn.Sequential(
        *(nn.AvgPool2d(4), nn.Conv2d(3, 3, 1, bias=False), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(3, 2, bias=False)),
    )
    network[1].weight.data[..., 0, 0] = 5 * torch.tensor([[1.0, 0, -1], [-1, 0, 1], [-1, 1, 0]])
    network[5].weight.data = torch.tensor([[1.0, 0, 0], [0, 1, 1]])
    return network


def test_an_ordinary_model_gets_no_protopnet_evidence_and_no_alternative_unasked():
    run = {"only": ["protopnet"]}
    done = auditkit.evaluate(
        {"system": {"name": "Test"}, "run": run}, model=plain_network(), train=TRAIN, test=TEST
    )
    assert done.evidence["protopnet"].status == "not_applicable"
    assert "protopnet_alternative" not in [*done.evidence, *done.setup.plan.skipped]


def test_the_alternative_is_measured_but_never_counts_as_an_explanation():
    done = audit(plain_network(), TRAIN, TEST, "protopnet_alternative", {"epochs": 60})
    evidence = done.evidence["protopnet_alternative"]
    accuracy, change = (evidence.metrics[name].value for name in ("accuracy", "accuracy_change"))
    assert (evidence.status, evidence.family, done.judgement.families) == ("ok", None, [])
    assert accuracy >= 0.9
    assert change == pytest.approx(accuracy - 1)
    assert not any(decision.grounds for decision in done.gathered.annex.decisions)
    with pytest.raises(InputError, match="'5' gives no feature map"):
        audit(plain_network(), TRAIN, TEST, "protopnet_alternative", {"layer": "5"})


def test_an_alternative_that_learns_nothing_is_unreliable():
    blank = np.full_like(TRAIN[0], 128), TRAIN[1]
    done = audit(plain_network(), blank, TEST, "protopnet_alternative", {"epochs": 1})
    assert failed(done.evidence["protopnet_alternative"]) == ["learned"]
