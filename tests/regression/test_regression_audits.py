"""A regression from its files to its dossier."""

import json
import re
from types import SimpleNamespace

import pytest
import skops.io
from regression_kit import NEW, TEST, TRAIN, X, audit
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import auditkit
from auditkit import explanation, init, signing
from auditkit.cli.app import app
from auditkit.errors import InputError
from auditkit.plugin import Method, Result, hookimpl

RIDGE = Ridge().fit(X, TRAIN.y)


@pytest.fixture
def audit_file(tmp_path):
    skops.io.dump(RIDGE, tmp_path / "model.skops")
    for name, table in [("train", TRAIN), ("test", TEST)]:
        table.astype({"age": int, "sex": int}).assign(y=table.y + 0.5).to_csv(
            tmp_path / f"{name}.csv", sep=";", decimal=",", index=False
        )
    files = [tmp_path / name for name in ("model.skops", "test.csv", "train.csv", "audit.toml")]
    assert init(*files[:2], train=files[2], out=files[3]).fault is None
    return files[3]


@pytest.mark.parametrize("model", [RIDGE, GradientBoostingRegressor(n_estimators=30)], ids=str)
def test_a_whole_audit_passes_and_speaks_of_amounts(model):
    rules = [{"metric": "performance.r_squared", "min": 0.1}]
    result = audit(model.fit(X, TRAIN.y), run={}, data={"groups": ["sex"]}, rules=rules)
    assert result.verdict == "pass"
    reliable = {name: e for name, e in result.evidence.items() if e.status == "ok"}
    assert reliable.keys() >= {"performance", "subgroups", "data", "robustness", "shap", "lime"}
    assert len({evidence.family for evidence in reliable.values()} - {None}) >= 3
    said = [e.model_dump_json(exclude={"settings"}) for e in reliable.values()]
    said += [
        g.model_dump_json() for d in result.gathered.annex.decisions for g in d.grounds.values()
    ]
    assert not re.findall(r".{30}(?:probabilit|log-odds|runner-up)", " ".join(said))
    errors = abs(model.predict(NEW) - TEST.y)
    first = result.gathered.annex.decisions[0]
    assert (first.case, first.chosen_as) == (f"test:{errors.argmax()}", "the largest error")


def test_init_and_the_decimal_comma(audit_file):
    assert "positive" not in audit_file.read_text()
    with audit_file.open("a") as file:
        file.write("[run]\nonly = []\n")
    assert list(auditkit.evaluate(audit_file).subject.test.labels) == list(TEST.y + 0.5)


def test_the_cache_keeps_the_training_amounts(audit_file, monkeypatch):
    monkeypatch.setenv("AUDITKIT_CACHE", str(audit_file.parent / "cache"))
    monkeypatch.setenv("AUDITKIT_CACHE_MB", "100")

    def influence(top):
        audit_file.write_text(f"{text}\n[methods.influence]\ntop = {top}\n")
        return auditkit.evaluate(audit_file, cache=True).gathered

    text = audit_file.read_text() + '[run]\nonly = ["influence"]\n'
    first, second = influence(5), influence(4)
    assert (first.cached, second.cached) == ([], ["train predictions"])
    assert second.annex.decisions[0].versus == first.annex.decisions[0].versus


def test_explain(audit_file, tmp_path):
    command = ["explain", str(audit_file), "--case", "test:0", "--html", str(tmp_path / "a.html")]
    said = CliRunner().invoke(app, command).output
    predicted, average = RIDGE.predict(NEW)[0], RIDGE.predict(X).mean()
    assert f"predicts {predicted:.0f} rather than its average of {average:.0f}." in said
    assert "probability" not in (tmp_path / "a.html").read_text()
    with pytest.raises(InputError, match="remove --versus"):
        explanation.explain(audit_file, "test:0", "high")


def test_the_dossier(audit_file, tmp_path):
    signing.generate_key("Model Risk Team", tmp_path / "key.p12")
    auditkit.run(audit_file, tmp_path / "out", key=signing.load_key(tmp_path / "key.p12"))
    assert json.loads((tmp_path / "out/scope.json").read_text())["amount"] == "y"
    assert "Predicts an amount: y" in (tmp_path / "out/dossier.html").read_text()
    [annex] = (tmp_path / "out/annex").glob("*.html")
    assert "Probability" not in annex.read_text()


@pytest.mark.parametrize(
    "sections",
    [
        {"model_spec": {"positive": "1"}},
        {"model_spec": {"threshold": 0.5}},
        {"data": {"labels": {"1": "2"}}},
        {"vocabulary": {"refusal": "no"}},
    ],
)
def test_keys_for_classes_are_refused(sections):
    with pytest.raises(InputError, match=r"remove .*has no classes"):
        audit(RIDGE, **sections)


@pytest.mark.parametrize("cell", [None, "many", float("inf")])
def test_a_target_that_is_no_amount_is_refused_by_row(cell):
    test = TEST.astype({"y": object})
    test.loc[4, "y"] = cell
    with pytest.raises(InputError, match="data row 5"):
        audit(RIDGE, test=test)


def test_a_method_that_declares_nothing_is_not_applicable():
    class Old(Method):
        name, title, question = "old", "Old", "Which class?"

        def run(self, context):
            return Result(answer="The first.")

    config = {"system": {"name": "Test"}, "data": {"target": "y"}, "run": {"only": ["old"]}}
    plugin = SimpleNamespace(auditkit_methods=hookimpl(lambda: [Old()]))
    evidence = auditkit.evaluate(config, model=RIDGE, test=TEST, plugins=[plugin]).evidence["old"]
    assert (evidence.status, "predicts an amount" in evidence.answer) == ("not_applicable", True)
