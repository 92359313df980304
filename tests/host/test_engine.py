import json
import sys
from pathlib import Path

import jsonschema
import pytest

import auditkit
from auditkit.engine.rule_checks import matches
from auditkit.evidence.schemas import schemas
from auditkit.plugin import Check, Finding, Metric, Result
from projects import cli, install_plugin, make_method, method_source, plugin_of, write_audit_file


def evaluate(project, *methods):
    write_audit_file(project.parent, run={"only": [method.name for method in methods]})
    return auditkit.evaluate(project, plugins=[plugin_of(*methods)])


def crash(context):
    raise KeyError(context.test.ids[0])


def test_a_crash_is_recorded_and_the_other_methods_finish(project):
    audit = evaluate(project, make_method("one"), make_method("two", crash), make_method("three"))
    assert [record.status for record in audit.evidence.values()] == ["ok", "error", "ok"]
    assert audit.verdict == "inconclusive"
    secret = audit.subject.test.ids[0]
    assert secret in audit.gathered.annex.errors["two"]
    assert secret not in audit.evidence["two"].model_dump_json() + audit.judgement.model_dump_json()


@pytest.mark.parametrize(
    "run",
    [
        lambda context: sys.exit(0),
        lambda context: None,
        lambda context: Result(answer="", metrics={"x": Metric(value=float("nan"))}),
        lambda context: Result(answer="", arrays={"objects": [object()]}),
        lambda context: context.outputs(context.test).probabilities.fill(0),
        lambda context: Result(
            answer="", findings=[Finding(code="other.x", severity="info", message="", action="")]
        ),
        lambda context: Result(
            answer="",
            findings=[
                Finding(code="m.x", severity="info", message="", action="", cases=["test:999"])
            ],
        ),
    ],
)
def test_a_faulty_method_cannot_pass(project, run):
    audit = evaluate(project, make_method("m", run))
    assert (audit.evidence["m"].status, audit.verdict) == ("error", "inconclusive")


def test_a_failed_check_makes_evidence_unreliable(project):
    result = Result(answer="", checks=[Check(name="sum", passed=False, message="")])
    assert (
        evaluate(project, make_method("m", lambda _: result)).evidence["m"].status == "unreliable"
    )


def test_a_named_method_that_lacks_its_needs_says_why_and_blocks_a_pass(project):
    audit = evaluate(project, make_method("m", needs=["images"]))
    assert audit.evidence["m"].answer == "It works on images only."
    assert audit.verdict == "inconclusive"


BROKEN = {
    "raises": ("import no_such_module", "no_such_module"),
    "exits": ("raise SystemExit(0)", "SystemExit"),
    "repeats": (method_source("performance"), "already provides"),
    "future": (method_source("future") + "AUDITKIT_API = 2", "plugin API 2"),
    "misspelt": (
        method_source("misspelt").replace("auditkit_methods", "auditkit_method"),
        "unknown hook",
    ),
    "bare": (method_source("bare").replace("@hookimpl", ""), "@hookimpl"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_is_named_and_breaks_nothing_else(project, site, name, caplog):
    source, cause = BROKEN[name]
    install_plugin(site, name, source)
    (line,) = [line for line in cli("plugins").out.splitlines() if line.startswith(f"  {name} ")]
    assert cause in line
    assert auditkit.evaluate(project).verdict == "pass"
    assert name in caplog.text
    write_audit_file(project.parent, methods={name: {}})
    assert cause in cli("check", project, "--out", site / "out").error


def test_a_third_party_method_runs_only_when_named(project, site):
    install_plugin(site, "extra", method_source("extra"))
    others = auditkit.evaluate(project).setup.plan.skipped
    write_audit_file(project.parent, run={"skip": others})
    assert list(auditkit.evaluate(project).evidence) == ["performance"]
    write_audit_file(project.parent, run={"skip": others}, methods={"extra": {}})
    assert set(auditkit.evaluate(project).evidence) == {"performance", "extra"}


def test_time_limits_stop_hung_and_dying_methods_and_change_no_evidence(project, site):
    plain = auditkit.evaluate(project).evidence["performance"]
    install_plugin(site, "hangs", method_source("hangs", "time.sleep(600)"))
    install_plugin(site, "dies", method_source("dies", "os._exit(0)"))
    limits = {"hangs": 0.2, "dies": 300, "performance": 300}
    write_audit_file(project.parent, run={"only": list(limits), "time_limits": limits})
    assert cli("check", project, "--out", site / "out").code == 3
    evidence = auditkit.read_dossier(site / "out").evidence
    assert "time limit" in evidence["hangs"].answer
    assert evidence["dies"].status == "error"
    assert evidence["performance"] == plain


def test_stored_records_fit_the_published_schemas(project, tmp_path):
    published = Path(__file__).parents[2] / "docs" / "schemas"
    for name, schema in schemas().items():
        assert json.loads((published / name).read_text()) == schema, "run `make schemas`"
    write_audit_file(project.parent, run={})
    out = auditkit.check(project, tmp_path / "out").folder
    files = {file: file.stem for file in [*out.glob("*.json"), out / "annex" / "annex.json"]}
    files |= dict.fromkeys(out.glob("evidence/*.json"), "evidence")
    assert len(files) > 10
    for file, kind in files.items():
        jsonschema.validate(json.loads(file.read_text()), schemas()[f"{kind}.schema.json"])


def test_only_a_star_is_special_in_a_metrics_name():
    patterns = ["importance.smoker?", "importance.dose[mg]", "effect.*"]
    assert all(matches(name, patterns) for name in [*patterns[:2], "effect.a.b"])
    assert not any(matches(name, patterns) for name in ["importance.smokers", "importance.dosem"])
