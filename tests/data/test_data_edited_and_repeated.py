"""Test cases that are edited training cases, repeat each other, or belong to nobody known."""

import numpy as np
import pandas as pd
import pytest
from data_audits import audit_of, found, named, split
from sklearn.ensemble import RandomForestClassifier

import auditkit
from auditkit.evidence.store import affected_file, read_array

INPUTS = [f"x{at}" for at in range(6)]


def sample(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 6)), columns=INPUTS)
    return table.assign(y=(table["x0"] + rng.logistic(size=rows) > 0).astype(int))


def coarse(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.poisson(3, size=(rows, 3)), columns=[*"abc"]).assign(
        y=rng.integers(2, size=rows)
    )


TRAIN, FRESH = sample(800, 0), sample(600, 1)
SEEN = TRAIN[:600]
EDITED = {
    "rounded": SEEN.round(1),
    "jittered": SEEN + FRESH.assign(y=0) / 12,
    "two columns new": SEEN.assign(x4=FRESH["x4"], x5=FRESH["x5"]),
    "a fifth of them": pd.concat([(SEEN + FRESH.assign(y=0) / 12)[:120], FRESH[120:]]),
}


def outcome(test, least):
    model = RandomForestClassifier(20, random_state=0).fit(TRAIN[INPUTS], TRAIN["y"])
    config = {
        "system": {"name": "Test"},
        "data": {"target": "y"},
        "run": {"only": ["performance", "data"]},
        "rules": [{"metric": "performance.auc", "min": least}],
    }
    audit = auditkit.evaluate(config, model=model, train=TRAIN, test=test.astype({"y": int}))
    return audit.judgement.rules[0].outcome


@pytest.mark.parametrize("edit", EDITED)
def test_edited_training_rows_meet_no_rule(edit):
    assert outcome(EDITED[edit], 0.55) == "undecided"


def test_exact_copies_leave_the_honest_rows_usable():
    assert outcome(pd.concat([SEEN, FRESH]), 0.55) == "met"


def test_nearness_grows_beyond_its_noise_in_any_order_of_the_rows():
    def nearness(train, test):
        return audit_of(train, test.astype({"y": int})).evidence["data"].metrics["too_near"]

    honest, spoiled = nearness(TRAIN, FRESH), nearness(TRAIN, EDITED["a fifth of them"])
    assert spoiled.value - honest.value > 3 * np.hypot(
        honest.standard_error, spoiled.standard_error
    )
    assert nearness(TRAIN[::-1], FRESH[::-1]) == honest


def test_noisy_training_pictures_spoil_the_whole_test(data_folder):
    from test_data_pictures_and_texts import audit_pictures

    arrays = np.load(data_folder / "retinamnist.npz")
    pictures, labels = arrays["train_images"][:500], arrays["train_labels"][:500, 0]
    noise = np.random.default_rng(0).normal(0, 25, pictures[:150].shape)
    noisy = (pictures[:150] + noise).clip(0, 255).astype(np.uint8)
    finding = audit_pictures((pictures, labels), (noisy, labels[:150]))["data.overlap"]
    assert finding.about == ["nearness"]


@pytest.mark.parametrize("train", [None, TRAIN])
def test_all_but_one_of_each_repeated_row_is_set_aside(train):
    test = pd.concat([FRESH[:200], FRESH[:50], FRESH[:50]])
    audit = audit_of(train, test)
    at = audit.evidence["data"].findings.index(*found(audit, "data.repeated_cases"))
    marked = read_array(audit.gathered.files[affected_file("data", at)])
    np.testing.assert_array_equal(marked, test.duplicated())


def test_repeating_the_test_rows_settles_no_rule():
    assert outcome(FRESH[:60], 0.65) == outcome(pd.concat([FRESH[:60]] * 20), 0.65) == "undecided"


def test_repeated_rows_are_no_evidence_of_a_leak_or_of_drift():
    findings = audit_of(TRAIN, pd.concat([FRESH[:30]] * 40)).evidence["data"].findings
    assert [finding.code for finding in findings] == ["data.repeated_cases"]


@pytest.mark.parametrize("rows", [300, 5000])
def test_coarse_rows_repeat_by_chance_unless_the_table_was_multiplied(rows):
    test = coarse(rows, 0)
    assert test.duplicated().mean() > 0.1
    assert not found(audit_of(*split(test)), "data.repeated_cases")
    assert not found(audit_of(None, test), "data.repeated_cases")
    tripled = audit_of(None, pd.concat([test] * 3))
    assert tripled.evidence["data"].metrics["repeats"].value == pytest.approx(2 / 3)


def test_one_persons_repeats_are_already_allowed_for():
    test = pd.concat([FRESH.assign(who=FRESH.index)] * 2)
    assert not found(audit_of(None, test, person="who"), "data.repeated_cases")


@pytest.mark.parametrize(
    ("blank", "where", "extent"), [(6, 1, "full"), (580, 1, "partial"), (80, 0, "partial")]
)
def test_blank_persons_make_the_search_for_shared_people_partial(blank, where, extent):
    splits = [t.assign(who=[f"{len(t)}-{at}" for at in t.index]) for t in (TRAIN, FRESH)]
    splits[where].loc[: blank - 1, "who"] = np.resize([None, "N/A"], blank)
    audit = audit_of(*splits, person="who")
    record = audit.evidence["data"]
    assert record.extent("overlap") == record.extent("person_overlap") == extent
    assert not named(audit, "data.overlap")
