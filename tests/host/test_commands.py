import json
import os
import shutil
import stat
import subprocess
import sys

import pandas as pd
import pytest

import auditkit
from projects import cli, command, install_plugin, method_source, pdf_text, write_audit_file


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    environment = os.environ | {"AUDITKIT_HOME": str(folder / "home")}
    arguments = command("demo", "tabular", "--out", "dossier")
    ran = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return folder / "dossier", folder / "home" / "key" / "personal.pem", ran


def test_the_demo_is_signed_with_a_new_private_key_and_verifies(demo):
    dossier, certificate, ran = demo
    key = certificate.with_suffix(".p12")
    assert f"Made a personal key: {key}" in ran.stderr
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert "\x1b" not in ran.stdout + ran.stderr
    model = dossier / "annex" / "inputs" / "model.skops"
    assert cli("verify", dossier, "--trust", certificate, "--model", model).code == 0
    poppler = subprocess.run(["pdfsig", dossier / "dossier.pdf"], capture_output=True, text=True)
    assert "Signature is Valid" in poppler.stdout
    assert "Total document signed" in poppler.stdout


def test_a_byte_changed_in_any_file_is_named(demo, tmp_path):
    copy = shutil.copytree(demo[0], tmp_path / "copy")
    for path in [path for path in copy.rglob("*") if path.is_file()]:
        content = bytearray(original := path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
        ran = cli("verify", copy, "--trust", demo[1])
        assert (ran.code, path.name in ran.out) == (1, True), path
        path.write_bytes(original)


def test_the_demo_reproduces_and_an_altered_figure_does_not(demo, tmp_path):
    copy = shutil.copytree(demo[0], tmp_path / "copy")
    audit_file = copy / "annex" / "inputs" / "audit.toml"
    assert cli("reproduce", copy, audit_file).code == 0
    evidence = json.loads((copy / "evidence" / "performance.json").read_text())
    evidence["metrics"]["auc"]["value"] += 0.001
    evidence["procedure"]["arithmetic"] = "bfloat16"
    (copy / "evidence" / "performance.json").write_text(json.dumps(evidence))
    ran = cli("reproduce", copy, audit_file)
    assert (ran.code, "performance.metrics.auc.value: was" in ran.out) == (1, True)
    assert "performance worked differently. arithmetic: was 'bfloat16'" in ran.out


def test_another_process_gives_byte_identical_evidence(demo, tmp_path):
    again = auditkit.check(demo[0] / "annex/inputs/audit.toml", tmp_path / "out", cache=False)
    first = auditkit.read_dossier(demo[0]).manifest.files
    evidence = {name: digest for name, digest in first.items() if name.startswith("evidence/")}
    assert len(evidence) > 8
    assert evidence.items() <= again.manifest.files.items()


def imported_by(*arguments):
    timed = [sys.executable, "-X", "importtime", *command(*arguments)[1:]]
    ran = subprocess.run(timed, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}


def test_a_whole_audit_of_a_table_imports_no_torch(project, tmp_path):
    pytest.importorskip("sklearn", minversion="1.9")  # with 1.8, the libraries import it themselves
    write_audit_file(project.parent, run={}, data={"groups": ["sex"]})
    modules = imported_by("check", project, "--out", tmp_path / "out")
    assert "pandas" in modules
    assert "torch" not in modules
    assert len(auditkit.read_dossier(tmp_path / "out").judgement.families) == 4


@pytest.mark.parametrize("arguments", ["--help", "verify {0} --trust {1}", "diff {0} {0}"])
def test_reading_a_dossier_imports_neither_torch_nor_a_plugin(demo, arguments):
    modules = imported_by(*arguments.format(*demo).split())
    assert "auditkit.cli" in modules
    assert not {name for name in modules if name == "torch" or name.startswith("auditkit_")}


def test_three_signatures_and_the_last_step_before_deployment(project, keys, tmp_path):
    out = tmp_path / "out"
    assert cli("run", project, "--out", out, "--key", keys / "author.p12").code == 0
    trust = [part for path in keys.glob("*.pem") for part in ("--trust", path)]
    gate = ["verify", out, *trust, "--model", project.parent / "model.skops"]
    gate += ["--require", f"approver={keys / 'approver.pem'}"]
    for role in ("reviewer", "approver"):
        assert cli(*gate).code == 1
        signing = ["--role", role, "--key", keys / f"{role}.p12", "--decision", "approve"]
        assert cli("sign", out, *signing, *trust, "--comment", f"Seen by the {role}").code == 0
    assert cli(*gate).code == 0
    assert "Seen by the approver" in pdf_text(out / "dossier.pdf")
    shutil.rmtree(out / "annex")
    assert "withheld or erased" in cli(*gate).out


@pytest.mark.parametrize(("least", "code"), [(0.5, 0), (0.9999, 1), (0.95, 3)])
def test_exit_codes(project, tmp_path, least, code):
    write_audit_file(project.parent, rules=[{"metric": "performance.auc", "min": least}])
    assert cli("check", project, "--out", tmp_path / "out").code == code


def test_no_run_overwrites_a_signed_dossier_or_other_files(demo, project, tmp_path):
    for verb in ("run", "check"):
        assert "never overwritten" in cli(verb, project, "--out", demo[0]).error
        assert "not empty" in cli(verb, project, "--out", project.parent).error
    out = tmp_path / "nightly"
    assert [cli("check", project, "--out", out).code for _ in range(2)] == [0, 0]
    (out / "notes.txt").write_text("mine")
    assert "not empty" in cli("check", project, "--out", out).error


def test_a_failed_rendering_leaves_nothing_and_costs_no_second_computation(
    project, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("auditkit.press.write_pdf", lambda *_: 1 / 0)
        assert cli("run", project, "--out", tmp_path / "new" / "out").code == 3
    assert not list((tmp_path / "new").iterdir())
    assert auditkit.run(project, tmp_path / "new" / "out").manifest.cached == ["performance"]


@pytest.mark.parametrize(
    "stop",
    [
        "os.kill(os.getppid(), signal.SIGTERM) or time.sleep(60)",
        "os.kill(os.getppid(), signal.SIGKILL) or time.sleep(60)",
        "os._exit(0)",
    ],
)
def test_a_killed_run_leaves_no_dossier_and_resumes(project, site, tmp_path, stop):
    body = f'return ({stop}) if os.getenv("STOP") else Result(answer="")'
    install_plugin(site, "stops", method_source("stops", body))
    write_audit_file(project.parent, run={"only": ["performance", "stops"]})
    arguments = command("check", project, "--out", tmp_path / "out", "--json", tmp_path / "v.json")
    assert subprocess.run(arguments, env=os.environ | {"STOP": "1"}).returncode not in (0, 1, 2)
    assert not list(tmp_path.glob("*out*"))
    assert json.loads((tmp_path / "v.json").read_text()) == {"verdict": None}
    assert auditkit.check(project, tmp_path / "out").manifest.cached[0] == "performance"


def test_explain_gives_reasons_that_really_pushed_toward_a_refusal(project, tmp_path):
    words = {"income": {"name": "salary", "unit": "k", "reason": "Income too low"}}
    write_audit_file(project.parent, run={}, vocabulary={"refusal": "high", "columns": words})
    table = pd.read_csv(project.parent / "test.csv")
    # The class "high" goes with a low income and a large debt, so this debt speaks against it.
    row = table[table.debt < -0.5].income.idxmin()
    page = tmp_path / "one.html"
    ran = cli("explain", project, "--case", f"test:{row}", "--json", "--html", page)
    (decision,) = json.loads(ran.out)["decisions"]
    assert (decision["decision"], decision["versus"]) == ("high", "low")
    assert decision["principal_reasons"][0] == "Income too low"
    assert "debt" not in decision["principal_reasons"]
    assert decision["against"][0]["about"] == "debt"
    assert {"cases", "influence", "shap"} <= decision["grounds"].keys()
    assert "Income too low" in page.read_text()
    assert (
        f"salary is {table.income[row]:.10g} k"
        in cli("explain", project, "--case", f"test:{row}").out
    )


def test_several_cases_are_each_explained_as_they_are_alone(project):
    write_audit_file(project.parent, run={"only": ["shap", "cases"]})
    alone = [cli("explain", project, "--case", case).out for case in ("test:5", "train:2")]
    assert cli("explain", project, "--case", "test:5", "--case", "train:2").out == "\n".join(alone)


def test_a_dossier_past_the_limits_is_refused(demo, tmp_path):
    copy = shutil.copytree(demo[0], tmp_path / "copy")
    copy.joinpath(*"abcdefghijklmnopq").mkdir(parents=True)
    assert "16 folders deep" in cli("verify", copy, "--trust", demo[1]).error
    os.truncate(copy / "dossier.pdf", 600 << 20)
    assert "512 MiB" in cli("verify", copy, "--trust", demo[1]).error
