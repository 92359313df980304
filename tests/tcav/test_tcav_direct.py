"""Changed columns, stamped marks and cases compared within a class, against the real thing."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from tcav_kit import about, audit_corner, corner_network, is_cleared, scene

from auditkit_tcav.gaps import _gap
from pictures import save
from subjects import audit_with


def forbid(model, table, condition, **sections):
    settings = {"concepts": {"c": condition}, "forbidden": ["c"], "permutations": 99}
    half = len(table) // 2
    return audit_with("tcav", model, table[:half], table[half:], settings=settings, **sections)


def is_blamed(audit):
    return about(audit.evidence["tcav"], "forbidden_concept") == [["c"]]


def linear(inputs, labels, *weights):
    model = LogisticRegression().fit(inputs, labels)
    model.coef_, model.intercept_ = np.array([weights], float), np.zeros(1)
    return model


def staff(seed, rows=1600):
    """Women have the longer service, and the past decisions held their sex against them."""
    rng = np.random.default_rng(seed)
    woman = rng.integers(2, size=rows)
    inputs = pd.DataFrame(
        {"service": rng.normal(woman), "x": rng.normal(size=rows), "woman": woman}
    )
    return inputs, (rng.logistic(size=rows) < inputs @ [1.2, 1, -1.2]).astype(int)


WOMAN = {"column": "woman", "equals": 1}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_perceptron_is_blamed_for_an_input_column_only_if_it_has_weight_on_it(seed):
    inputs, labels = staff(seed)
    model = MLPClassifier((12,), max_iter=40, learning_rate_init=0.01, random_state=seed)
    model.fit(inputs, labels)
    audit = forbid(model, inputs.assign(y=labels), WOMAN)
    promoted = inputs[800:][labels[800:] == 1]
    cost = np.diff([model.predict_proba(promoted.assign(woman=w))[:, 0].mean() for w in (0, 1)])
    assert is_blamed(audit)
    assert audit.evidence["tcav"].metrics["effect.c.0"].value == pytest.approx(cost[0], abs=1e-5)
    assert audit.evidence["tcav"].findings[0].metrics == ["effect_size.c"]
    model.coefs_[0][2] = 0
    blind = forbid(model, inputs.assign(y=labels), WOMAN)
    assert is_cleared(blind)
    assert blind.evidence["tcav"].answer == "No reliance was found on “c”."


def test_a_column_is_changed_in_a_model_without_layers():
    inputs, labels = staff(0)
    forest = RandomForestClassifier(10, min_samples_leaf=10, random_state=0).fit(inputs, labels)
    assert is_blamed(forbid(forest, inputs.assign(y=labels), WOMAN))


def test_rises_and_falls_from_one_column_do_not_cancel():
    inputs, labels = staff(0)

    def model(table):
        return 0.5 + 0.2 * (table["woman"] - 0.5) * np.sign(table["x"])

    labels = np.random.default_rng(1).integers(2, size=len(labels))
    spec = {"columns": ["woman", "x"], "classes": ["0", "1"]}
    evidence = forbid(model, inputs.assign(y=labels), WOMAN, model_spec=spec).evidence["tcav"]
    assert abs(evidence.metrics["leading_effect.c"].value) < 0.03
    assert evidence.reliance["c"].value == pytest.approx(0.2)
    assert "up or down by 20.0 " in evidence.findings[0].message


@pytest.mark.parametrize("named", [{"column": "a", "equals": 1}, {"column": "area", "equals": "a"}])
def test_a_one_hot_code_is_changed_as_a_whole(named):
    rng = np.random.default_rng(0)
    area = pd.Series(rng.choice(list("abc"), 600))
    inputs = pd.get_dummies(area, dtype=int).assign(x=rng.normal(size=600))
    labels = (inputs["x"] > 0).astype(int)
    audit = forbid(linear(inputs, labels, 0, 1, 1, 2), inputs.assign(area=area, y=labels), named)
    assert is_blamed(audit)
    assert audit.evidence["tcav"].metrics["log_odds_effect.c.0"].value == pytest.approx(1)


def test_a_few_cases_do_not_clear_a_column():
    inputs, labels = staff(0, rows=80)
    audit = forbid(linear(inputs, labels, 1, 1, 0), inputs.assign(y=labels), WOMAN)
    assert audit.evidence["tcav"].extent("forbidden_concept") == "partial"


def test_a_changed_column_explains_a_decision_exactly():
    inputs, labels = staff(0)
    table = inputs.assign(y=labels, service=-5.0)
    cases = [f"test:{np.argmax(table['woman'][800:] == value)}" for value in (1, 0)]
    audit = forbid(linear(inputs, labels, 1, 1, -0.7), table, WOMAN, run={"cases": cases})
    pushes = [each.grounds["tcav"].reasons[0].value for each in audit.gathered.annex.decisions]
    assert pushes == pytest.approx([0.7, 0])


def clinics(seed, trace, agreement=0.85, rows=3000):
    """The site follows the label, and is no input. It raises the input `glare` by `trace`."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    site = np.where(rng.random(rows) < agreement, labels, 1 - labels)
    inputs = pd.DataFrame({"sign": rng.normal(3 * labels - 1.5), "glare": rng.normal(trace * site)})
    return inputs, inputs.assign(site=site, y=labels)


SITE = {"column": "site", "equals": 1}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("trace", "weight"), [(0, 1), (3, 0)])
def test_a_site_that_follows_the_label_is_cleared_unless_its_trace_is_used(seed, trace, weight):
    inputs, table = clinics(seed, trace, rows=8000)
    audit = forbid(linear(inputs, table["y"], 3, weight), table, SITE)
    assert is_cleared(audit)
    accuracy = audit.evidence["tcav"].metrics["accuracy.c.embedding"].value
    assert accuracy == pytest.approx(special.ndtr(trace / 2), abs=0.06)


def test_a_site_whose_trace_is_used_is_caught_with_its_real_effect():
    inputs, table = clinics(0, trace=3)
    model = linear(inputs, table["y"], 3, 1)
    audit = forbid(model, table, SITE)
    healthy = clinics(1, trace=0, rows=100_000)[1].query("y == 0")[["sign", "glare"]]
    real = np.diff([model.predict_proba(healthy + np.array([0, by]))[:, 1].mean() for by in (0, 3)])
    effect = audit.evidence["tcav"].metrics["effect.c.1"]
    assert is_blamed(audit)
    assert effect.low < real[0] < effect.high


def test_a_site_that_is_the_label_can_be_neither_blamed_nor_cleared():
    inputs, table = clinics(0, trace=3, agreement=1)
    audit = forbid(linear(inputs, table["y"], 3, 1), table, SITE)
    assert not is_blamed(audit)
    assert "no class has enough test cases" in audit.evidence["tcav"].doubts[0]


@pytest.mark.parametrize("bias", [1.5, 6])
def test_biased_labels_do_not_put_the_blame_on_a_model_that_cannot_see_the_column(bias):
    rng = np.random.default_rng(0)
    inputs, woman = pd.DataFrame({"x": rng.normal(size=4000)}), rng.integers(2, size=4000)
    labels = (rng.logistic(size=4000) < 3 * inputs["x"] - bias * (woman - 0.5)).astype(int)
    audit = forbid(linear(inputs, labels, 2), inputs.assign(woman=woman, y=labels), WOMAN)
    assert not is_blamed(audit)
    assert bias > 2 or is_cleared(audit)


def test_the_interval_of_a_gap_holds_where_a_few_errors_drive_it():
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        strata = rng.integers(2, size=300)
        inside = rng.random(300) < np.where(strata, 0.25, 0.05)
        gap = _gap(rng.beta(0.05, 1 - 0.5 * strata), strata, inside, ~inside, None, is_share=True)
        held.append(gap.low < 0 < gap.high)
    assert np.mean(held) >= 0.95


def stamp(picture):
    pixels = np.array(picture)
    pixels[1:3, :3] = (200, 0, 0)
    return Image.fromarray(pixels)


def marked(folder, count, seed, share=1.0, **more):
    rng = np.random.default_rng(seed)
    for number in range(count):
        picture = scene(rng, **more)
        save(stamp(picture) if number < share * count else picture, folder / f"{number:03}.png")
    return str(folder)


def logits(pictures):
    with torch.no_grad():
        return corner_network()(torch.from_numpy(np.stack(pictures)).movedim(3, 1) / 255.0)


def test_the_effect_of_a_mark_is_that_of_really_stamping_it(corner_world, tmp_path):
    marked(tmp_path / "test" / "marked", 30, 1, red=30)
    marked(tmp_path / "test" / "plain", 80, 2, share=0.25)
    concepts, run = {"c": marked(tmp_path / "mark", 30, 3)}, {"cases": ["test:30", "test:100"]}
    audit = audit_corner(
        corner_world, None, tmp_path / "test", run, concepts=concepts, forbidden=["c"]
    )
    rng = np.random.default_rng(4)
    fresh = [scene(rng) for _ in range(2000)]
    before, after = logits(fresh), logits([stamp(picture) for picture in fresh])
    real = (after.softmax(1) - before.softmax(1))[:, 0].mean().item()
    evidence = audit.evidence["tcav"]
    assert is_blamed(audit)
    for effect in (evidence.metrics["leading_effect.c"], evidence.reliance["c"]):
        assert effect.low < real < effect.high < effect.low + 0.05
    assert evidence.examinations("forbidden_concept")[0].cases == 60
    with_it, without = (d.grounds["tcav"].reasons[0].value for d in audit.gathered.annex.decisions)
    gain = (after - before) @ torch.tensor([1.0, -1])
    assert (abs(with_it), without) == pytest.approx((gain.mean().item(), 0), rel=0.25)


@pytest.mark.parametrize("red", [0, 60])
def test_a_site_of_pictures_is_blamed_only_for_a_trace_of_its_own(tmp_path, red):
    rng, rows = np.random.default_rng(0), []
    for number in range(240):
        label = number % 2
        site = label if rng.random() < 0.8 else 1 - label
        picture = scene(rng, red=60 * (1 - label) + red * site)
        rows.append((str(save(picture, tmp_path / f"{number}.png")), label, site))
    pd.DataFrame(rows, columns=["path", "y", "site"]).to_csv(tmp_path / "test.csv", index=False)
    settings = {"concepts": {"c": SITE}, "forbidden": ["c"], "discover": False, "permutations": 99}
    data = {"test": str(tmp_path / "test.csv"), "image": "path"}
    audit = audit_with("tcav", corner_network(), None, None, settings=settings, data=data)
    assert is_blamed(audit) == bool(red)


def test_a_mark_that_is_only_part_of_a_concept_does_not_stand_for_it(corner_world, tmp_path):
    concepts = {"c": marked(tmp_path / "both", 30, 3, blue=95)}
    evidence = audit_corner(corner_world, concepts=concepts).evidence["tcav"]
    assert "score.c.marked.2" in evidence.metrics
    assert "leading_effect.c" not in evidence.metrics
