import numpy as np
import pandas as pd
import pytest

from attribution_kit import Formula, FormulaLoader, attribute, normal_table
from auditkit.errors import InputError
from subjects import audit_with

QUICK = {"cases": 10, "samples": 400}


def forbid(method, model, table, names, **options):
    settings = QUICK | {"forbidden": names}
    return attribute(method, model, None, table, cases=[], settings=settings, **options)[0]


@pytest.mark.parametrize("method", ["shap", "lime"])
def test_a_forbidden_column_in_use_fails_the_audit(method):
    table, settings = normal_table(200, 3), QUICK | {"forbidden": ["x1", "x2"]}
    model = Formula(lambda t: t.x0 + t.x1)
    audit = audit_with(method, model, None, table, settings=settings, plugins=[FormulaLoader()])
    [finding] = audit.evidence[method].findings
    assert (finding.code, finding.about) == (f"{method}.forbidden_feature", ["x1"])
    assert audit.verdict == "fail"
    assert audit.evidence[method].untested == []
    assert audit.evidence[method].metrics["forbidden.x2"].high == 0


@pytest.mark.parametrize(
    "use",
    [lambda t: 1e-3 * t.x1, lambda t: t.x1 * (t.x0 > 3), lambda t: 1.0 * (t.x1 == 99)],
    ids=["faint", "in a corner", "for one value in 30,000"],
)
def test_a_small_use_is_still_a_use(use):
    table = normal_table(30_000, 2).assign(x1=np.arange(30_000) % 2)
    table.loc[17, "x1"] = 99
    assert forbid("shap", Formula(lambda t: t.x0 + use(t)), table, ["x1"]).findings


@pytest.mark.parametrize(
    ("table", "score"),
    [
        (normal_table(200, 2).assign(x1=1.0), lambda t: t.x0 + t.x1),
        (normal_table(20, 2), lambda t: t.x0),
        (normal_table(200, 2), lambda t: t.x0 + np.random.default_rng().normal(0, 1e-3, len(t))),
        (normal_table(200, 2), lambda t: t.x0 - t.x0.mean()),
    ],
    ids=["one value", "few cases", "a noisy model", "unreliable evidence"],
)
def test_what_cannot_be_settled_is_untested(table, score):
    evidence = forbid("shap", Formula(score), table, ["x1"])
    assert (evidence.untested, evidence.findings) == (["x1"], [])


def test_a_column_that_the_model_is_not_given_is_cleared():
    spec = {"columns": ["x0"]}
    evidence = forbid("shap", Formula(lambda t: t.x0), normal_table(20, 2), ["x1"], model_spec=spec)
    assert (evidence.untested, evidence.findings) == ([], [])


def test_a_misspelt_column_is_refused():
    with pytest.raises(InputError, match=r"no column 'x11'; did you mean 'x1'\?"):
        forbid("lime", Formula(lambda t: t.x0), normal_table(20, 2), ["x11"])


def test_a_forbidden_word_is_tested_even_where_no_text_holds_it():
    table = pd.DataFrame({"text": [f"he shed line {n}" for n in range(40)], "y": [0, 1] * 20})
    model = Formula(lambda texts: [2.0 * ("she" in text.split()) for text in texts])
    evidence = forbid("shap", model, table, ["she", "he"], data={"text": "text"})
    assert [finding.about for finding in evidence.findings] == [["she"]]
    assert evidence.metrics["forbidden.she"].value == pytest.approx(1 / (1 + np.exp(-2)) - 0.5)
    assert evidence.untested == []
