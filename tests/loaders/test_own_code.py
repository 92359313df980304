"""The user's modules are part of a model's identity, and run from their source."""

import importlib
import os
import pickle
import py_compile
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from loaders_kit import assert_predicts, load
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import auditkit
from auditkit.errors import InputError
from auditkit.signing.files import check_model
from auditkit.signing.report import Verification
from auditkit.subject.files import load_function

X = pd.DataFrame({"debt": np.random.default_rng(0).normal(size=200)})
Y = (X.debt + np.random.default_rng(1).normal(size=200) > 0).to_numpy(int)
SOURCES = {
    "loan_steps.py": (
        "from loan_parts.sign import SIGN\n"
        "def prepare(table):\n"
        "    import loan_late\n"
        "    return table * SIGN * loan_late.SIGN\n"
    ),
    "loan_parts/__init__.py": "",
    "loan_parts/sign.py": "from .deep import SIGN\n",
    "loan_parts/deep.py": "SIGN = +1\n",
    "loan_late.py": "SIGN = +1\n",
}
HELPERS = ["loan_parts/deep.py", "loan_late.py"]


def forget():
    for name in [name for name in sys.modules if name.startswith("loan_")]:
        del sys.modules[name]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    for name, source in (SOURCES | {"loan_unused.py": "raise SystemExit"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    yield folder
    forget()


@pytest.fixture
def trained(project, monkeypatch):
    """A pipeline, whose modules stay imported as they do after training in a notebook."""
    with monkeypatch.context() as patch:
        patch.syspath_prepend(project)
        step = FunctionTransformer(importlib.import_module("loan_steps").prepare)
        pipeline = make_pipeline(step, LogisticRegression()).fit(X, Y)
    joblib.dump(pipeline, project / "m.joblib", compress=3)
    return pipeline


def reverse(path):
    """An edit that Python's bytecode cache cannot see."""
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = path.stat()
    path.write_text(path.read_text().replace("+1", "-1"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def saved(kind, pipeline, folder):
    if kind == "joblib":
        return {"path": "m.joblib", "allow_pickle": True}
    if kind == "pickle":
        (folder / "m.pkl").write_bytes(pickle.dumps(pipeline))
        return {"path": "m.pkl", "allow_pickle": True}
    if kind == "skops":
        skops.io.dump(pipeline, folder / "m.skops")
        return {"path": "m.skops", "trust": ["loan_steps.prepare"]}
    torch.save(pipeline, folder / "m.pt")
    read = f"torch.load({str(folder / 'm.pt')!r}, weights_only=False)"
    (folder / "model.py").write_text(f"import torch\ndef build():\n    return {read}\n")
    return {"factory": "model.py:build", "weights": "m.pt"}


def problems(model, identity, *code):
    check_model(model, identity, code, report := Verification())
    return report.problems


@pytest.mark.parametrize("helper", HELPERS)
@pytest.mark.parametrize("kind", ["joblib", "pickle", "skops", "torch.save in a factory"])
def test_an_edited_helper_makes_another_model(project, trained, kind, helper):
    spec, last = saved(kind, trained, project), trained[-1]
    file = project / spec.get("path", "m.pt")
    before = load(None, X, Y, project, **spec)
    assert_predicts(before, last.predict_proba(X))
    assert before.identity.files.keys() - {"model.py"} == {file.name, *SOURCES}
    assert problems(file, before.identity) == problems(project, before.identity) == []
    reverse(project / helper)
    assert problems(file, before.identity) == [f"{project / helper}: not the file that was audited"]
    after = load(None, X, Y, project, **spec)
    assert_predicts(after, last.predict_proba(-X))
    assert None is not before.identity.digest != after.identity.digest


@pytest.mark.parametrize("helper", HELPERS)
@pytest.mark.parametrize("is_imported", [False, True])
def test_a_function_never_runs_stale_code(project, trained, helper, is_imported):
    if not is_imported:
        forget()
    reverse(project / helper)
    prepare, _ = load_function(project, "loan_steps.py:prepare", "retrain")
    assert prepare(2) == -2


def test_the_callers_own_modules_and_path_are_left_as_they_were(project, trained):
    module, path = sys.modules["loan_steps"], list(sys.path)
    load(None, X, Y, project, path="m.joblib", allow_pickle=True)
    assert (sys.modules["loan_steps"], sys.path) == (module, path)
    assert pickle.loads(pickle.dumps(trained))[0].func is module.prepare
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("loan_unused")


def test_modules_with_computed_names_and_from_other_folders_count(project, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(project)
    (tmp_path / "loan_space").mkdir()  # a package without __init__.py
    (tmp_path / "loan_space" / "link.py").write_text("from scipy.special import expit")
    (tmp_path / "w.txt").write_text("1")
    (tmp_path / "model.py").write_text(
        "import importlib\n"
        "def build():\n"
        "    sign = importlib.import_module('loan_' + 'late').SIGN\n"
        "    return lambda t: importlib.import_module('loan_space.link').expit(sign * t.debt)\n"
    )
    subject = load(None, X, Y, tmp_path, factory="model.py:build", weights="w.txt")
    assert_predicts(subject, expit(X.debt.to_numpy()))
    assert set(subject.identity.files) == {
        "model.py",
        "w.txt",
        "loan_late.py",
        "loan_space/link.py",
    }


def test_code_that_is_missing_or_shadowed_is_refused(project, trained, tmp_path):
    identity = load(None, X, Y, project, path="m.joblib", allow_pickle=True).identity
    (project / "models").mkdir()
    below = (project / "m.joblib").rename(project / "models" / "m.joblib")
    assert problems(below, identity) == []
    apart = below.rename(tmp_path / "m.joblib")
    assert "name the folder with --code" in problems(apart, identity)[0]
    assert problems(apart, identity, project) == []
    (project / "loan_late").mkdir()
    (project / "loan_late" / "__init__.py").write_text("SIGN = -1")
    assert "loan_late/__init__.py: not the file" in problems(apart, identity, project)[0]


def test_a_skops_file_runs_nothing_beside_it_without_trust(project, trained):
    skops.io.dump(trained, project / "m.skops")
    forget()
    with pytest.raises(InputError, match=r"loan_steps\.prepare"):
        load(None, X, Y, project, path="m.skops")
    assert "loan_steps" not in sys.modules


def test_the_cache_and_verification_notice_an_edit_that_keeps_the_predictions(
    project, trained, tmp_path
):
    audit_file = {
        "system": {"name": "Test"},
        "model": {"path": str(project / "m.joblib"), "allow_pickle": True},
        "data": {"target": "y"},
        "run": {"only": ["performance"]},
    }
    given, out = {"test": X.assign(y=Y)}, tmp_path / "dossier"
    trust = [auditkit.generate_key("Team", tmp_path / "team.p12")]
    auditkit.run(audit_file, out, key=tmp_path / "team.p12", **given)
    assert "loan_late.py" in (out / "dossier.html").read_text()
    assert "performance" in auditkit.check(audit_file, tmp_path / "a", **given).manifest.cached
    assert auditkit.verify(out, trust, project / "m.joblib").ok
    ran = tmp_path / "ran"
    (project / "loan_late.py").write_text(f"SIGN = +1\nopen({str(ran)!r}, 'w').close()\n")
    assert not auditkit.verify(out, trust, project / "m.joblib").ok
    assert not Path(ran).exists()
    assert auditkit.check(audit_file, tmp_path / "b", **given).manifest.cached == []


def factory(folder, source, name="model.py", weights="w.txt"):
    """`source` defines `sign()`."""
    start = "import importlib.util, os, runpy, sys\nfrom pathlib import Path\n"
    build = "\ndef build():\n    return lambda table: (sign() * table.debt > 0) * 0.8 + 0.1\n"
    (folder / name).write_text(start + source + build)
    (folder / weights).write_text("1")
    X.assign(y=Y).to_csv(folder / "test.csv", index=False)
    return {
        "system": {"name": "Test"},
        "model": {"factory": f"{folder / name}:build", "weights": str(folder / weights)},
        "data": {"test": str(folder / "test.csv"), "target": "y"},
        "run": {"only": ["performance"]},
    }


def audited(audit_file):
    audit = auditkit.evaluate(audit_file)
    return audit.subject.identity, audit.evidence["performance"].metrics["auc"].value


PARTS = "PARTS = Path(__file__).resolve().parent / 'loan_parts'\n"
WAYS = {
    "spec": PARTS + "spec = importlib.util.spec_from_file_location('x', PARTS / 'deep.py')\n"
    "def sign():\n spec.loader.exec_module(x := importlib.util.module_from_spec(spec))\n"
    " return x.SIGN",
    "runpy": "from runpy import run_path as run\n"
    "sign = lambda: run(os.path.join(os.path.dirname(__file__), 'loan_parts', 'deep.py'))['SIGN']",
    "exec": PARTS + "exec((PARTS / 'deep.py').read_text())\nsign = lambda: SIGN",
    "late path": PARTS + "def sign():\n sys.path.insert(0, str(PARTS))\n import deep\n"
    " return deep.SIGN",
    "early path": PARTS + "sys.path += [str(PARTS)]\ndef sign():\n import deep\n return deep.SIGN",
    "relative": "from .deep import SIGN\nsign = lambda: SIGN",
    "late relative": "def sign():\n from . import deep\n return deep.SIGN",
    "package": "from loan_parts.deep import SIGN\nsign = lambda: SIGN",
}


@pytest.mark.parametrize("way", WAYS)
def test_code_loaded_by_path_or_from_the_factorys_package_counts(project, way):
    name = "model.py" if "__file__" in WAYS[way] else "loan_parts/loan_parts.py"
    audit_file, path = factory(project, WAYS[way], name), list(sys.path)
    before, auc = audited(audit_file)
    assert problems(project / "w.txt", before) == []
    reverse(edited := project / "loan_parts/deep.py")
    assert problems(project / "w.txt", before) == [f"{edited}: not the file that was audited"]
    after, reversed_auc = audited(audit_file)
    assert auc == pytest.approx(1 - reversed_auc) != 0.5
    assert before.digest != after.digest
    assert sys.path == path
    assert not {"deep", "loan_parts"} & sys.modules.keys()


@pytest.mark.parametrize(
    "source",
    [
        "sign = lambda: runpy.run_path(os.environ['LOAN'] + '/loan_late.py')['SIGN']",
        "sign = lambda name='loan_late': importlib.import_module(name).SIGN",
        "def sign(): sys.path.append(os.environ['LOAN']); import loan_late; return loan_late.SIGN",
    ],
)
def test_code_that_is_chosen_at_run_time_is_never_called_checked(project, monkeypatch, source):
    monkeypatch.setenv("LOAN", str(project))
    [problem] = problems(project / "w.txt", audited(factory(project, source))[0])
    assert "not checked" in problem
    assert "model.py, line 3" in problem


def test_a_script_in_a_package_may_still_import_its_neighbours_plainly(project):
    (project / "loan_parts/__init__.py").write_text("raise SystemExit")
    (project / "pandas.py").write_text("raise SystemExit")
    source = "import pandas\ntry: from .deep import SIGN\nexcept ImportError: from deep import SIGN"
    identity, _ = audited(factory(project, source + "\nsign = lambda: SIGN", "loan_parts/m.py"))
    assert identity.files.keys() == {"m.py", "deep.py", "w.txt"}


def test_a_snapshot_beside_the_weights_hides_no_edit(project):
    (snapshot := project / "saved").mkdir()
    source = "from loan_late import SIGN\nsign = lambda: SIGN"
    identity, _ = audited(factory(project, source, weights="saved/w.txt"))
    (snapshot / "loan_late.py").write_text(SOURCES["loan_late.py"])
    (snapshot / "model.py").write_text((project / "model.py").read_text())
    assert problems(snapshot / "w.txt", identity) == []
    reverse(project / "loan_late.py")
    assert "--code" in problems(snapshot / "w.txt", identity)[0]
    assert problems(snapshot / "w.txt", identity, project) != []
    assert problems(snapshot / "w.txt", identity, snapshot) == []


@pytest.mark.parametrize("call", [auditkit.evaluate, lambda file: auditkit.explain(file, "test:0")])
def test_the_caller_gets_back_modules_that_the_model_imports_late(project, trained, call):
    mine = {name: module for name, module in sys.modules.items() if name.startswith("loan_")}
    call(factory(project, "def sign():\n import loan_steps\n return loan_steps.prepare(1)"))
    assert {name: sys.modules[name] for name in mine} == mine
    assert pickle.loads(pickle.dumps(trained))[0].func is mine["loan_steps"].prepare
