"""Each gives one line and exit 2, and leaves nothing behind."""

import pandas as pd
import pytest

from projects import cli, write_audit_file

WAIVER = {"reason": "Known.", "owner": "Model Risk Team", "expires": "2999-01-01"}


def refusal(project):
    out = project.parent / "out"
    ran = cli("check", project, "--out", out)
    assert not out.exists()
    assert "Performance ..." not in ran.err
    return ran.error


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"model": {"path": "gone.skops"}}, "gone.skops"),
        ({"model": {"path": "test.csv"}}, "cannot load test.csv"),
        ({"data": {"test": "gone.csv"}}, "gone.csv"),
        ({"data": {"test": "model.skops"}}, "cannot read model.skops"),
        ({"data": {"target": "outcom"}}, "did you mean 'outcome'"),
        ({"data": {"target": "region"}}, "one of the model's input columns"),
        ({"data": {"groups": ["race"]}}, "no column 'race'"),
        ({"data": {"persn": "id"}}, "unknown key data.persn: did you mean 'person'"),
        ({"system": {"nam": "x"}}, "did you mean 'name'"),
        ({"sistem": {}}, "did you mean 'system'"),
        ({"model": {"positive": "lo"}}, "did you mean 'low'"),
        ({"model": {"threshold": 30}}, "model.threshold"),
        ({"model": {"classes": ["a", "b", "c"]}}, "has 2 classes"),
        ({"model": {"classes": ["Low", "High"]}}, "the model's own order"),
        ({"model": {"classes": {"low": 0, "high": 1}}}, "the model's own order"),
        ({"data": {"separator": "§"}}, "data.separator"),
        ({"data": {"encoding": "cp850"}}, "[data] encoding: 'cp850'"),
        ({"run": {"device": "nonsense"}}, "[run] device"),
        ({"methods": {"shapp": {}}}, "did you mean 'shap'"),
        ({"methods": {"shap": {"forbiden": []}}}, "methods.shap.forbiden: did you mean"),
        ({"rules": [{"metric": "performance.aucc", "min": 0.5}]}, "'performance.auc'"),
        ({"rules": [{"metric": "performance.auc"}]}, "needs min or max"),
        ({"rules": [{"metric": "performance.auc", "min": float("nan")}]}, "finite"),
        ({"rules": [{"finding": "performance.no_skil"}]}, "'performance.no_skill'"),
        ({"rules": [{"metric": "performance.auc", "min": 70}]}, "write 70% as 0.7"),
        ({"rules": [{"metric": "subgroups.error_rate_gap.sex", "max": 5}]}, "write 5% as 0.05"),
        ({"rules": [{"metric": "data.overlap", "max": 1}]}, "write 1% as 0.01"),
        (
            {"run": {"only": ["shap"]}, "rules": [{"metric": "shap.importance.incom", "max": 2}]},
            "did you mean 'shap.importance.income'",
        ),
        (
            {
                "run": {"only": ["subgroups"]},
                "data": {"groups": ["region"]},
                "rules": [{"metric": "subgroups.error_rate_gap.regio", "max": 0.1}],
            },
            "did you mean 'subgroups.error_rate_gap.region'",
        ),
        ({"waivers": [WAIVER | {"finding": "performance.x"}]}, "unknown finding"),
        ({"waivers": [WAIVER | {"metric": "performance.auc", "owner": " "}]}, "waivers.owner"),
        ({"run": {"cases": ["test:120"]}}, "the last one is test:119"),
        ({"vocabulary": {"columns": {"incom": {"name": "x"}}}}, "did you mean 'income'"),
        ({"dossier": {"clauses": ["eu-ai"]}}, "did you mean 'eu-ai-act'"),
    ],
)
def test_a_faulty_audit_file(project, sections, cause):
    write_audit_file(project.parent, **sections)
    assert cause in refusal(project)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda t: t.drop(columns="debt"), "no column 'debt', which the model needs"),
        (lambda t: t.iloc[:0], "holds no cases"),
        (lambda t: t.assign(outcome=t.outcome + "."), '"low." = "low"'),
        (lambda t: t.assign(outcome=t.outcome.mask(t.index == 4)), "data row 5: there is no label"),
        (lambda t: t.assign(debt="a lot"), "needs a number in column 'debt'"),
        (lambda t: t.assign(region=7), "the model was trained on 'east'"),
        (lambda t: t.assign(region=t.region.mask(t.index == 99, "west")), "does not fit test.csv"),
        (lambda t: t.assign(debt=t.debt.mask(t.index == 99)), "does not fit test.csv"),
    ],
)
def test_data_that_does_not_fit_the_model(project, edit, cause):
    path = project.parent / "test.csv"
    edit(pd.read_csv(path)).to_csv(path, index=False)
    assert cause in refusal(project)


def test_a_missing_or_malformed_audit_file(project):
    project.write_text("[system")
    assert "not valid TOML" in refusal(project)
    project.unlink()
    assert "cannot read" in refusal(project)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--case", "test:500"], "no case test:500"),
        (["--case", "7"], "like test:7"),
        (["--case", "test:1", "--versus", "medium"], "no class 'medium'"),
    ],
)
def test_an_unknown_case_or_class(project, options, cause):
    assert cause in cli("explain", project, *options).error
