import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import skops.io

import auditkit
from auditkit.evidence.store import CASE_KEYS_FILE, contributions_file, to_npy
from auditkit.plugin import Estimate, Finding, Metric, Result
from auditkit.policy.baseline import Baseline
from auditkit.policy.pairing import paired_errors
from projects import (
    cli,
    install_plugin,
    make_method,
    method_source,
    plugin_of,
    write_audit_file,
    write_project,
)

IDLE_WAIVER = {
    "metric": "performance.auc",
    "reason": "Pilot",
    "owner": "Risk",
    "expires": "2020-01-01",
}


@pytest.fixture(scope="module")
def signed(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("baseline")
    return auditkit.run(write_project(folder), folder / "signed", key=keys / "author.p12").folder


def against(project, baseline, keys, *options):
    trust = ["--trust", keys / "author.pem", "--trust", keys / "reviewer.pem"]
    return cli(
        "check", project, "--out", project.parent / "out", "--baseline", baseline, *trust, *options
    )


def blunt(project, factor):
    path = project.parent / "model.skops"
    model = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    model[-1].coef_ *= factor
    skops.io.dump(model, path)


def test_the_same_model_passes_and_a_worse_one_fails(project, signed, keys, tmp_path):
    same = against(project, signed, keys)
    assert (same.code, "Compared case by case with the baseline" in same.out) == (0, True)
    blunt(project, 0.3)
    reports = ["--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md"]
    ran = against(project, signed, keys, *reports)
    assert ran.code == 1
    assert "performance.log_loss went from" in ran.out
    assert "(case by case)" in ran.out
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure")) >= 2
    assert (tmp_path / "s.md").read_text().splitlines()[1] == "## Screening: fail"
    assert "worse     performance.log_loss" in cli("diff", signed, project.parent / "out").out


@pytest.mark.parametrize(("share", "how"), [(1, "case by case"), (0.4, "by intervals only")])
def test_only_the_same_cases_are_paired_in_any_order_or_format(project, signed, keys, share, how):
    cases = pd.read_csv(project.parent / "test.csv")
    cases.sample(frac=share, random_state=0).to_parquet(
        project.parent / "test.parquet", index=False
    )
    ran = against(write_audit_file(project.parent, data={"test": "test.parquet"}), signed, keys)
    assert (ran.code, how in ran.out) == (0, True)
    blunt(project, 0.6)
    assert against(project, signed, keys).code == (share == 1)


def test_cases_that_both_tests_share_are_paired_with_the_right_noise():
    rng, scores, reported = np.random.default_rng(0), [], []
    for _ in range(300):
        level = rng.normal(size=500)
        old, new = level[:400], (level + rng.normal(scale=0.1, size=500))[50:]
        files = [
            {CASE_KEYS_FILE: to_npy(keys), contributions_file("m", "x"): to_npy(values)}
            for keys, values in [(np.arange(400), old), (np.arange(50, 500), new)]
        ]
        reported.append(paired_errors(files[0].get, files[1].get, False)("m", "x"))
        scores.append(new.mean() - old.mean())
    assert np.mean(reported) == pytest.approx(np.std(scores), rel=0.1)


def test_the_first_releases_dossier_shows_no_change_that_is_only_ours():
    stored = auditkit.read_dossier(Path(__file__).parents[1] / "signing/stored/format-1/dossier")
    old = stored.evidence["performance"]
    today = old.model_copy(
        update={"examined": [], "unexamined": [*old.unexamined, "performance.extreme_errors"]}
    )
    now = replace(stored, evidence=stored.evidence | {"performance": today})
    assert auditkit.diff(stored, now).changes == []


def test_a_proven_fall_must_also_matter_unless_the_policy_says_otherwise(project):
    def fell(tolerance):
        def metrics(value):
            return {"metrics": {"x": Metric(value=value, better="higher", tolerance=0.01)}}

        policy = {"min_methods": 0} | tolerance
        return [changes(project, metrics(0.9), metrics(v), policy=policy)[0] for v in (0.895, 0.88)]

    assert fell({}) == ["pass", "fail"]
    assert fell({"tolerance": 0}) == ["fail", "fail"]


def test_an_altered_untrusted_rejected_or_unapproved_baseline_is_refused(project, signed, keys):
    copy = shutil.copytree(signed, project.parent / "copy")
    start = ["check", project, "--out", project.parent / "out", "--baseline", copy]
    assert "go together" in cli(*start).error
    assert "verification" in cli(*start, "--trust", keys / "approver.pem").error
    assert (
        "approver"
        in against(project, copy, keys, "--require", f"approver={keys}/approver.pem").error
    )
    reviewer = auditkit.load_key(keys / "reviewer.p12")
    auditkit.sign(
        copy, "reviewer", reviewer, "reject", [keys / "author.pem", keys / "reviewer.pem"]
    )
    assert "rejected" in against(project, copy, keys).error
    (copy / "evidence" / "performance.json").write_text("{}")
    assert "evidence/performance.json: changed" in against(project, copy, keys).error


def test_an_expired_waiver_stops_the_job(project, tmp_path):
    rules = [{"metric": "performance.auc", "min": 0.9999}]
    for expires, code in [("2999-01-01", 0), ("2020-01-01", 1)]:
        waiver = {
            "metric": "performance.auc",
            "reason": "Pilot",
            "owner": "Risk",
            "expires": expires,
        }
        write_audit_file(project.parent, rules=rules, waivers=[waiver])
        assert cli("check", project, "--out", tmp_path / "out").code == code


@pytest.mark.parametrize(
    ("body", "sections", "code"),
    [
        ('return Result(answer="")', {}, 0),
        ("raise RuntimeError", {}, 3),
        ("sys.exit(0)", {}, 3),
        ('return Result(answer="", metrics={"x": Metric(value=float("nan"))})', {}, 3),
        ('return Result(answer="")', {"methods": {"absent": {}}}, 2),
        ('return Result(answer="")', {"waivers": [IDLE_WAIVER]}, 3),
    ],
)
def test_no_mishap_exits_0(project, site, body, sections, code):
    install_plugin(site, "own", method_source("own", body))
    write_audit_file(project.parent, run={"only": ["performance", "own"]}, **sections)
    assert cli("check", project, "--out", site / "out").code == code


def test_a_stale_report_is_not_left_behind(project, tmp_path):
    arguments = ["check", project, "--out", tmp_path / "out", "--junit", tmp_path / "j.xml"]
    assert cli(*arguments).code == 0
    project.write_text("broken")
    assert cli(*arguments).code == 2
    assert ElementTree.parse(tmp_path / "j.xml").find("testsuite").get("errors") == "1"


def changes(project, before, after, **sections):
    def options(fields):
        return {
            "plugins": [
                plugin_of(make_method("m", lambda _: Result(answer="", **fields), findings=["x"]))
            ]
        }

    write_audit_file(project.parent, run={"only": ["performance", "m"]}, **sections)
    baseline = Baseline(auditkit.check(project, project.parent / "old", **options(before)), True)
    judgement = auditkit.evaluate(project, baseline=baseline, **options(after)).judgement
    return judgement.verdict, [(c.kind, c.effect) for c in judgement.comparison.changes]


def warned(*about, **fields):
    fault = Finding(code="m.x", severity="warning", message="", action="", about=about, **fields)
    return {"findings": [fault]}


def sized(value, is_raised=True):
    """A fault whose size is measured."""
    metrics = {"size": Metric(value=value, standard_error=0.01)}
    return {"metrics": metrics} | (warned(metrics=["size"]) if is_raised else {})


def of_group(name, value):
    metrics = {f"size.region={name}": Metric(value=value, standard_error=0.01)}
    return {"metrics": metrics} | warned(name, metrics=list(metrics))


def measured(value):
    return {
        "metrics": {"x": Metric(value=value, low=value - 0.05, high=value + 0.05, better="higher")}
    }


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, warned("age"), ("fail", [("finding", "worse")])),
        (warned("age"), warned("age"), ("pass", [])),
        (warned("age"), warned("age", "sex"), ("fail", [("finding", "worse")])),
        (warned("age"), {}, ("pass", [("finding", "better")])),
        (sized(0.09, False), sized(0.11), ("pass", [("finding", "changed")])),
        (sized(0.11), sized(0.09, False), ("pass", [("finding", "changed")])),
        (sized(0.05, False), sized(0.11), ("fail", [("finding", "worse")])),
        (sized(0.11), sized(0.13), ("pass", [])),
        (sized(0.11), sized(0.2), ("fail", [("metric", "worse")])),
        (sized(0.01, False), sized(0.09, False), ("pass", [])),
        (of_group("N", 0.2), of_group("North", 0.2), ("pass", [("finding", "changed")] * 2)),
        (
            of_group("N", 0.2),
            of_group("North", 0.4),
            ("fail", [("finding", "worse"), ("finding", "changed")]),
        ),
        ({}, sized(0.11), ("inconclusive", [("finding", "undecided")])),
        # Two errors of 0.05 add up to 0.0707, and to 0.0809 with half of the false-alarm rate.
        (measured(0.8), measured(0.72), ("pass", [])),
        (measured(0.8), measured(0.719), ("fail", [("metric", "worse")])),
        (measured(0.8), measured(0.9), ("pass", [("metric", "better")])),
        (measured(0.8), {}, ("inconclusive", [("metric", "undecided")])),
        ({}, {"reliance": {"sex": Estimate(value=0.05)}}, ("pass", [])),
        (
            {},
            {"reliance": {"sex": Estimate(value=0.3)}},
            ("inconclusive", [("reliance", "undecided")]),
        ),
    ],
)
def test_changes_since_a_baseline(project, before, after, expected):
    assert changes(project, before, after) == expected


def test_pairing_sees_a_shift_that_the_intervals_hide_exactly_when_a_t_test_does(project):
    from scipy.stats import ttest_rel

    rng = np.random.default_rng(0)
    old, outcomes = rng.normal(size=120), set()
    for shift in np.linspace(0, 0.04, 8):
        new = old - shift + rng.normal(scale=0.1, size=120)
        before, after = (measured(v.mean()) | {"contributions": {"x": v}} for v in (old, new))
        verdict, _ = changes(project, before, after)
        assert (verdict == "fail") == (ttest_rel(old, new).statistic > 2.2414)
        outcomes.add(verdict)
    assert outcomes == {"pass", "fail"}


@pytest.mark.parametrize(
    "code", ["data.drift", "performance.not_reproduced", "shap.forbidden_feature"]
)
def test_a_rule_on_a_finding_that_was_not_looked_for_is_not_met(project, code):
    write_audit_file(
        project.parent, run={"only": [code.partition(".")[0]]}, rules=[{"finding": code}]
    )
    project.write_text(project.read_text().replace('train = "train.csv"', ""))
    assert auditkit.evaluate(project).judgement.rules[0].outcome == "undecided"


def test_testing_on_the_training_data_cannot_pass(project):
    write_audit_file(project.parent, data={"test": "train.csv"}, run={"only": ["data"]})
    assert "The test data is the training data." in auditkit.evaluate(project).judgement.doubts


def test_a_baseline_with_another_positive_class_blocks_a_pass(project, signed, keys):
    write_audit_file(project.parent, model={"positive": "high"})
    ran = against(project, signed, keys)
    assert (ran.code != 0, "was 'low' and is now 'high'" in ran.out) == (True, True)


def test_dropping_what_the_baseline_looked_for_is_no_improvement(project, tmp_path):
    shap = {"run": {"only": ["shap"]}}
    write_audit_file(project.parent, methods={"shap": {"forbidden": ["income"]}}, **shap)
    old = auditkit.check(project, tmp_path / "old")
    write_audit_file(project.parent, **shap)
    judgement = auditkit.evaluate(project, baseline=Baseline(old, True)).judgement
    assert (old.verdict, judgement.verdict) == ("fail", "inconclusive")
    assert [change.message for change in judgement.comparison.changes] == [
        "The baseline looked for 'shap.forbidden_feature', and this audit could not.",
        "shap has other settings than in the baseline: 'forbidden'.",
    ]


def test_a_dropped_rule_and_another_systems_baseline_are_told(project, tmp_path):
    rules = [{"metric": "performance.auc", "min": 0.5}]
    write_audit_file(project.parent, system={"name": "Pricing"}, rules=rules)
    old = auditkit.check(project, tmp_path / "old")
    new = auditkit.check(write_audit_file(project.parent), tmp_path / "new")
    assert [change.name for change in auditkit.diff(old, new).changes] == ["system", "rules"]


def test_a_shift_in_reliance_between_columns_is_seen(project, tmp_path):
    write_audit_file(project.parent, run={"only": ["shap"]}, rules=[])
    baseline = Baseline(auditkit.check(project, tmp_path / "old"), True)
    blunt(project, np.array([0.01, 1, 10, 1, 1, 1]))
    judgement = auditkit.evaluate(project, baseline=baseline).judgement
    assert judgement.verdict == "inconclusive"
    assert {"income", "age"} <= {change.name for change in judgement.comparison.changes}


def test_a_report_replaces_only_an_earlier_report(project, signed, tmp_path):
    start = ["check", project, "--out", tmp_path / "out"]
    assert "not an earlier report" in cli(*start, "--markdown", project.parent / "test.csv").error
    assert "inside a dossier" in cli(*start, "--json", signed / "verdict.json").error
    reports = ["--junit", tmp_path / "j", "--json", tmp_path / "v", "--markdown", tmp_path / "m"]
    assert [cli(*start, *reports).code for _ in range(2)] == [0, 0]
    (tmp_path / "out" / "annex" / "annex.json").write_text("my notes")
    assert "not empty" in cli(*start).error
    without_pdf = shutil.copytree(signed, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pdf"))
    assert "not empty" in cli("check", project, "--out", without_pdf).error
