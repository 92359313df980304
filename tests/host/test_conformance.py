import importlib
import runpy
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import auditkit
from auditkit.engine.registry import discover
from auditkit.plugin import Curve, Metric, NotApplicable, Result, Series, Table
from auditkit.testing import ConformanceError, check_method, specimens
from projects import cli, make_method, pdf_text

CALLS = count()


# tests/protopnet has the subject that the one left out needs.
@pytest.mark.parametrize("name", [name for name in discover().methods if name != "protopnet"])
def test_every_built_in_method_conforms(name):
    check_method(discover().methods[name])


def result(value=1.0, **fields):
    return Result(
        **{"answer": "", "limits": ["Few."], "metrics": {"x": Metric(value=value)}} | fields
    )


def changes_the_data(context):
    context.test.inputs.frame.iloc[0, 0] = 0.0
    return result()


def changes_the_model(context):
    context.subject.model.network.module.train()
    return result()


def refuses(context):
    raise NotApplicable("Never.")


def case_and_class(context):
    row = [context.test.case(0), context.subject.class_name(context.test.labels[0])]
    return result(exhibits=[Table(title="T", columns=["case", "label"], rows=[row])])


HUGE = Series(label="s", x=[0, 1], y=[-1.7e308, 1.7e308])
BROKEN = [
    ("valid evidence", lambda context: result(float("nan"))),
    ("valid evidence", lambda context: result(metrics={"undeclared": Metric(value=1)})),
    ("valid evidence", lambda context: result(metrics={"share": Metric(value=40)})),
    ("same seed", lambda context: result(next(CALLS))),
    ("batch size", lambda context: result(context.subject.model.batch_size)),
    ("untouched", changes_the_data),
    ("untouched", changes_the_model),
    ("untouched", lambda context: result(0 * np.random.rand())),  # noqa: NPY002
    ("not_applicable", lambda context: result(len(context.subject.model.trees.leaves))),
    ("not_applicable", lambda context: result(metrics={})),
    ("not_applicable", refuses),
    ("privacy", lambda context: result(answer=f"See {context.test.ids[3]}.")),
    ("privacy", lambda context: result(context.test.table.debt[3])),
    ("privacy", lambda context: result(arrays={"a": 3 * context.test.inputs.frame.to_numpy()})),
    ("privacy", case_and_class),
    (
        "renders",
        lambda context: result(exhibits=[Curve(title="", x_axis="", y_axis="", series=[HUGE])]),
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("check", "run"), BROKEN)
def test_each_check_catches_its_broken_plugin(check, run):
    subjects = {"network": specimens()["table network"]}
    method = make_method("broken", run, metrics=["x", "share"], shares=["share"])
    with pytest.raises(ConformanceError) as caught:
        check_method(method, subjects=subjects)
    assert caught.value.checks == {check}


def install(package, site):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, package], check=True)
    importlib.invalidate_caches()


def test_a_new_plugin_installs_and_passes_its_own_test(tmp_path, site):
    assert cli("plugins", "new", "close_calls", "--out", tmp_path / "new").code == 0
    install(tmp_path / "new", site)
    assert "runs with [methods.close_calls]" in cli("plugins").out
    runpy.run_path(str(tmp_path / "new" / "test_close_calls.py"))["test_conforms"]()
    assert "already installed" in cli("plugins", "new", "shap").error


def test_the_captum_example_conforms_and_gets_a_chapter_in_a_signed_dossier(tmp_path, site, keys):
    example = Path(__file__).parents[2] / "examples" / "captum_plugin"
    install(shutil.copytree(example, tmp_path / "example"), site)
    network, name = specimens()["table network"], "integrated_gradients"
    check_method(discover().methods[name])
    audit_file = {"system": {"name": "T"}, **network.sections, "run": {"only": [name]}}
    given = {"model": network.model, "test": network.test, "key": keys / "author.p12"}
    out = auditkit.run(audit_file, tmp_path / "out", **given).folder
    assert auditkit.verify(out, [keys / "author.pem"]).ok
    assert "The column with the largest mean effect is income" in pdf_text(out / "dossier.pdf")
