"""Named concepts in an image network, through the audit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.linear_model import Ridge
from tcav_kit import about, audit_corner, corner_network, is_cleared, scene, scenes, values

from auditkit.errors import InputError
from auditkit_tcav import study
from auditkit_tcav.ridge import PENALTY
from pictures import save


def tensor(folder):
    pixels = np.stack([np.asarray(Image.open(file)) for file in sorted(folder.iterdir())])
    return torch.from_numpy(pixels).movedim(3, 1) / 255.0


def counting(network, seen):
    """Count the pictures that reach the first layer's own code."""

    class Counted(torch.nn.Conv2d):
        def forward(self, batch):
            seen.extend(picture.contiguous().numpy().tobytes() for picture in batch)
            return super().forward(batch)

    network[0].__class__ = Counted
    return network


def test_a_forbidden_concept_that_is_relied_on_fails_the_audit(corner_world):
    audit = audit_corner(corner_world, forbidden=["red", "blue"])
    evidence = audit.evidence["tcav"]
    assert (audit.verdict, evidence.untested) == ("fail", [])
    assert about(evidence, "forbidden_concept") == [["red"]]
    assert not about(evidence, "confounded_concepts")
    assert values(evidence)["relative_score.red.blue.marked.2"] == 1
    assert values(evidence)["relative_p_value.red.blue.marked.2"] < 0.05


def test_a_forbidden_concept_that_is_seen_but_not_used_passes(corner_world):
    audit = audit_corner(corner_world, forbidden=["blue"])
    assert is_cleared(audit)
    assert values(audit.evidence["tcav"])["accuracy.blue.2"] > 0.98
    assert about(audit.evidence["tcav"], "relies_on_concept") == [["red"]]


def test_a_concept_that_cannot_be_stamped_gets_no_size(corner_world):
    audit = audit_corner(corner_world, forbidden=["red"], run={"cases": ["test:0"]})
    evidence, (decision,) = audit.evidence["tcav"], audit.gathered.annex.decisions
    assert not [name for name in evidence.metrics if "effect" in name]
    assert not evidence.reliance
    assert not [exhibit for exhibit in evidence.exhibits if exhibit.kind == "bars"]
    assert "pushes toward “marked”" in evidence.findings[0].message
    for sentence in (evidence.findings[0].message, decision.grounds["tcav"].summary):
        assert sentence.endswith("how far is not measured.")
    assert not decision.grounds["tcav"].reasons


def test_three_classes_equal_a_hand_calculation_before_an_in_place_relu(corner_world, tmp_path):
    shutil.copytree(corner_world / "test", tmp_path / "test")
    scenes(tmp_path / "test" / "third", 20, 11, blue=95)
    audit = audit_corner(corner_world, corner_network(3), tmp_path / "test", layers=["0"])
    evidence, network = audit.evidence["tcav"], corner_network(3).double().requires_grad_(False)
    assert "less the mean of the other logits" in evidence.procedure["Score"]

    def layer(folder):
        return network[0](tensor(folder).double())

    inside, outside = (layer(corner_world / name).flatten(1).numpy() for name in ("blue", "random"))
    points = np.vstack([inside, outside])
    assert points.min() < 0
    penalty = PENALTY * ((points - points.mean(axis=0)) ** 2).sum()
    vector = Ridge(penalty).fit(points, np.arange(len(points)) < len(inside)).coef_.ravel()
    vector /= np.linalg.norm(vector)
    shift = torch.from_numpy(vector * ((inside.mean(0) - outside.mean(0)) @ vector)).view(6, 12, 12)
    names, measured = ["marked", "plain", "third"], values(evidence)
    for k, name in enumerate(names):
        own = layer(tmp_path / "test" / name)
        step = network[1:](own + 1e-7 * shift) - network[1:](own.clone())
        rises = step[:, k] - (step.sum(1) - step[:, k]) / 2 > 0
        assert measured[f"score.blue.{name}.0"] == pytest.approx(rises.double().mean().item())


def test_a_layer_whose_score_can_only_be_0_or_1_is_marked(corner_world):
    evidence = audit_corner(corner_world, layers=["2", "5"]).evidence["tcav"]
    (table,) = (e for e in evidence.exhibits if e.title == "Each concept, class and layer")
    assert {row[2] for row in table.rows} == {"2", "5 *"}
    assert "can only be 0 or 1" in table.caption


def test_one_seed_gives_the_same_evidence_in_two_fresh_processes(corner_world):
    code = (
        "import sys, pathlib, tcav_kit;"
        "audit = tcav_kit.audit_corner(pathlib.Path(sys.argv[1]), discover=True);"
        "print(audit.evidence['tcav'].model_dump_json())"
    )
    paths = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", code, corner_world],
            env=os.environ | {"PYTHONPATH": paths, "PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in ("1", "2")
    ]
    first, second = (run.communicate()[0] for run in runs)
    assert b"p_value.red.marked" in first
    assert first == second


def test_a_weak_concept_shows_its_spread_and_seeds_do_not_contradict(corner_world, tmp_path):
    faint = {"faint": scenes(tmp_path / "faint", 80, 12, blue=25)}
    scores, claims = [], set()
    for seed in range(6):
        settings = {"concepts": faint, "examples": 25, "min_accuracy": 0.51, "layers": ["2"]}
        metrics = (
            audit_corner(corner_world, run={"seed": seed}, **settings).evidence["tcav"].metrics
        )
        if (score := metrics.get("score.faint.marked.2")) is not None:
            scores.append(score)
            if metrics["p_value.faint.marked.2"].value <= 0.05:
                claims.add(score.value > 0.5)
    assert len(scores) >= 3
    assert len(claims) <= 1
    assert np.ptp([score.value for score in scores]) > 0.3
    assert max(score.low for score in scores) <= min(score.high for score in scores)


def test_meaningless_concepts_are_significant_no_more_often_than_stated(corner_world, tmp_path):

    found, score_contrast = [], study.score_contrast

    def uncorrected_for_other_concepts(*arguments, family):
        scores = score_contrast(*arguments, family=1)
        found.append(min(score.p_value for score in scores) <= 0.05)
        return scores

    concepts = {f"set{n}": scenes(tmp_path / f"set{n}", 10, 100 + n) for n in range(60)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "score_contrast", uncorrected_for_other_concepts)
        audit_corner(corner_world, concepts=concepts, permutations=199, layers=["2", "5"])
    assert len(found) == 60
    assert stats.binomtest(sum(found), 60, 0.05, alternative="greater").pvalue > 0.05


def test_a_weak_harmless_concept_neither_counts_nor_spoils_the_others(corner_world):
    audit = audit_corner(corner_world, concepts=["red", "nothing"])
    evidence = audit.evidence["tcav"]
    assert is_cleared(audit)
    assert about(evidence, "relies_on_concept") == [["red"]]
    assert about(evidence, "untested_concept") == [["nothing"]]
    assert not [name for name in evidence.metrics if name.startswith("score.nothing")]
    assert evidence.extent("concepts_relied_on") == evidence.extent("confounded_concepts") == "none"
    assert evidence.metrics["confounding.red.nothing"].standard_error == 1


@pytest.mark.parametrize("fault", ["not separable", "few", "copies", "permutations"])
def test_a_forbidden_concept_that_was_not_tested_blocks_a_pass(corner_world, tmp_path, fault):
    folder, settings = corner_world / ("nothing" if fault == "not separable" else "red"), {}
    if fault == "few":
        folder = scenes(tmp_path / "few", 6, 13, red=95)
    elif fault == "copies":
        for number in range(20):
            picture = scene(np.random.default_rng(number % 3), red=95)
            folder = save(picture, tmp_path / "copies" / f"{number}.png").parent
    elif fault == "permutations":
        settings["permutations"] = 30
    concepts = {"banned": str(folder), "blue": str(corner_world / "blue")}
    audit = audit_corner(corner_world, concepts=concepts, forbidden=["banned"], **settings)
    assert (audit.verdict, audit.evidence["tcav"].untested) == ("inconclusive", ["banned"])


def test_with_no_concept_learned_the_evidence_is_unreliable(corner_world):
    assert audit_corner(corner_world, concepts=["nothing"]).evidence["tcav"].status == "unreliable"


def test_two_samples_of_one_concept_are_confounded(corner_world):
    evidence = audit_corner(corner_world, concepts=["red", "blue", "red_again"]).evidence["tcav"]
    assert about(evidence, "confounded_concepts") == [["red", "red_again"]]
    (warning,) = (finding for finding in evidence.findings if finding.severity == "warning")
    assert warning.metrics == ["confounding.red.red_again"]
    assert evidence.extent("confounded_concepts") == "full"
    assert evidence.unexamined == ["tcav.forbidden_concept"]


def test_copies_are_left_out_and_a_misfit_is_shown_only_in_the_annex(corner_world, tmp_path):
    folder = shutil.copytree(corner_world / "red", tmp_path / "red")
    shutil.copyfile(folder / "000.png", folder / "copy.png")
    save(Image.open(folder / "001.png").point(lambda v: v + 1), folder / "brighter.png")
    save(scene(np.random.default_rng(14)), folder / "stray.png")
    audit = audit_corner(corner_world, concepts={"red": str(folder)})
    evidence = audit.evidence["tcav"]
    assert any("hold 2 copies" in finding.message for finding in evidence.findings)
    (gallery,) = audit.gathered.annex.exhibits["tcav"]
    assert gallery.shelves[0].examples[0].note == "stray.png: not recognised"
    assert "stray" not in evidence.model_dump_json()


def test_a_concept_of_one_image_is_refused_before_any_work(corner_world, tmp_path):
    seen, lone = [], {"lone": scenes(tmp_path / "lone", 1, 15)}
    with pytest.raises(InputError, match=r"concepts\.lone: .* holds 1 example"):
        audit_corner(corner_world, counting(corner_network(), seen), concepts=lone)
    assert len(set(seen)) <= 5  # what loading the model tries


def test_each_example_passes_once_and_effects_do_not_rerun_early_layers(corner_world):
    seen = []
    audit_corner(corner_world, counting(corner_network(), seen), run={"cases": []})

    def passes(folder):
        return {seen.count(picture.contiguous().numpy().tobytes()) for picture in tensor(folder)}

    assert passes(corner_world / "red") == passes(corner_world / "random") == {1}
    assert passes(corner_world / "test" / "plain") == {2}  # predictions, and then gradients


def test_an_alpha_channel_is_read(corner_world, tmp_path):
    for file in (corner_world / "red").iterdir():
        save(Image.open(file).convert("RGBA"), tmp_path / "red" / file.name)
    plain = audit_corner(corner_world, concepts=["red"])
    alpha = audit_corner(corner_world, concepts={"red": str(tmp_path / "red")})
    assert values(alpha.evidence["tcav"]) == values(plain.evidence["tcav"])


def test_changed_images_under_the_same_name_are_recomputed(corner_world, tmp_path):
    results = []
    for marks in ({"red": 95}, {"blue": 95}):
        concepts = {"mark": scenes(tmp_path / "mark", 30, 16, **marks)}
        results.append(audit_corner(corner_world, concepts=concepts).evidence["tcav"])
    assert [about(evidence, "relies_on_concept") for evidence in results] == [[["mark"]], []]
    assert results[0].inputs["concepts.mark"] != results[1].inputs["concepts.mark"]
    assert results[0].inputs["random"] == results[1].inputs["random"]


def test_an_unreadable_image_is_named(corner_world, tmp_path):
    folder = shutil.copytree(corner_world / "red", tmp_path / "red")
    (folder / "torn.png").write_bytes((folder / "000.png").read_bytes()[:80])
    with pytest.raises(InputError, match=r"torn\.png"):
        audit_corner(corner_world, concepts={"red": str(folder)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": ["conv"]}, "no usable layer 'conv'; its layers are 0, 1, 2, 3, 4, 5, 6"),
        ({"forbidden": ["rad"]}, "did you mean 'red'"),
        ({"random": None}, "methods.tcav.random is missing"),
        ({"classes": ["market"]}, "did you mean 'marked'"),
        ({"discovery_layer": "5"}, "not a grid of patches"),
    ],
)
def test_wrong_settings_are_refused(corner_world, settings, message):
    with pytest.raises(InputError, match=message):
        audit_corner(corner_world, **settings)


def test_with_one_class_in_the_test_data_the_random_examples_stand_in(corner_world, tmp_path):
    shutil.copytree(corner_world / "test" / "marked", tmp_path / "marked")
    audit = audit_corner(corner_world, test=tmp_path, model={"classes": {"marked": 0}})
    assert about(audit.evidence["tcav"], "relies_on_concept") == [["red"]]


def test_a_decision_is_explained_by_the_concept_that_it_shows(corner_world):
    audit = audit_corner(corner_world, run={"cases": ["test:0", "test:45"]})
    marked, plain = (decision.grounds for decision in audit.gathered.annex.decisions)
    assert marked["tcav"].summary.startswith("The model sees “red” in this case")
    assert "tcav" not in plain


def test_without_concepts_discovery_finds_the_corner(corner_world):
    audit = audit_corner(corner_world, concepts={}, random=None, discover=True, patterns=4)
    assert [check.name for check in audit.evidence["tcav"].checks] == ["patterns_recur"]
    assert audit.evidence["tcav"].status == "ok"
    (gallery,) = audit.gathered.annex.exhibits["tcav"]
    shelf = next(shelf for shelf in gallery.shelves if shelf.title.endswith("marked"))
    assert all(max(example.box) <= 0.5 for example in shelf.examples)


def test_patterns_that_do_not_recur_fail_the_check_but_spare_named_concepts(corner_world):
    class Scrambled(torch.nn.Module):
        def forward(self, maps):
            return torch.cat([maps, (maps.repeat(1, 10, 1, 1) * speeds).sin() * 5], dim=1)

    speeds, network = torch.arange(1000.0, 7000, 100).view(60, 1, 1), corner_network()
    network.insert(3, Scrambled())
    network.insert(4, torch.nn.Conv2d(66, 6, 1, bias=False).requires_grad_(False))
    network[4].weight.copy_(torch.eye(6, 66)[..., None, None])
    settings = {"discover": True, "discovery_layer": "3"}
    alone = audit_corner(corner_world, network, concepts={}, random=None, **settings)
    assert alone.evidence["tcav"].status == "unreliable"
    named = audit_corner(corner_world, network, forbidden=["red"], **settings)
    assert named.verdict == "fail"
    assert named.evidence["tcav"].status == "ok"
    assert "no stable result" in named.evidence["tcav"].examinations("patterns")[0].note
