import numpy as np
import pandas as pd
import pytest
from case_projects import INPUTS, loan_project, loans
from scipy.spatial.distance import cdist
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from auditkit.engine.progress import Progress
from auditkit.engine.workbench import load, set_up
from auditkit.similarity import ColumnSpace
from auditkit.similarity.sensitivity import column_weights
from auditkit_cases import casebase
from auditkit_cases.casebase import build_case_base, retrieve
from auditkit_cases.exhibits import accuracy_by_backing
from subjects import audit_with, fit_pipeline, german_credit


def context_of(model, train, test, settings=None, **data):
    setup = set_up(
        {
            "system": {"name": "Test"},
            "data": {"target": "y"} | data,
            "run": {"only": ["cases"]},
            "methods": {"cases": settings or {}},
        }
    )
    return load(setup, Progress(), model, train, test).context(setup.plan.steps[0])


def found_rows(context, count=5, outcome=None):
    found = retrieve(context, context.test, np.arange(len(context.test)), count, outcome)
    return context.shared(build_case_base).rows[found.positions], found.distances


def numbers(size, seed, width=6, offset=0.0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(size, width))
    labels = points[:, 0] + rng.normal(size=size) > 0
    return pd.DataFrame(points + offset).add_prefix("x").assign(y=labels.astype(int))


def inputs(table):
    return table.drop(columns=["y", "person"], errors="ignore")


@pytest.mark.parametrize(("size", "offset"), [(3, 0), (17, 0), (333, 0), (1000, 500)])
def test_retrieval_equals_brute_force(monkeypatch, size, offset):
    monkeypatch.setattr(casebase, "_SHARD", 200)
    train, test = numbers(size, 0, offset=offset), numbers(150, 1, offset=offset)
    train["person"], test["person"] = np.arange(size) % 7, np.arange(150) % 9
    model = DummyClassifier().fit(inputs(test), test["y"])
    context = context_of(model, train, test, {"view": "embedding"}, person="person")
    truth = cdist(*(inputs(table).astype("float32") for table in (test, train)))
    truth[np.equal.outer(test["person"].to_numpy(), train["person"].to_numpy())] = np.inf
    rows, distances = found_rows(context, 3)
    assert distances == pytest.approx(np.sort(truth)[:, :3], rel=1e-5)
    assert (rows == truth.argsort()[:, :3])[np.isfinite(distances)].all()
    nearest_other = np.where(train["y"] == 1, truth, np.inf).min(axis=1)
    assert found_rows(context, 1, outcome=1)[1][:, 0] == pytest.approx(nearest_other, rel=1e-5)


def test_columns_count_by_their_effect_and_many_categories_are_exact():
    rng = np.random.default_rng(0)
    table = numbers(700, 0, 2).assign(code=rng.integers(60, size=700).astype(str))
    table["y"] = (table["x0"] + table["code"].astype(int) % 2 * 2 > 1).astype(int)
    train, test = table[:600], table[600:]
    context = context_of(fit_pipeline(inputs(train), train["y"]), train, test)
    space = ColumnSpace(context.subject)
    weights = column_weights(context, space, context.train)
    assert weights["x0"] > 20 * weights["x1"]
    scales = np.sqrt([weights["x0"], weights["x1"]])
    points = [
        space.points(d, np.arange(len(d)))[:, :2] * scales for d in (context.test, context.train)
    ]
    differ = np.not_equal.outer(test["code"].to_numpy(), train["code"].to_numpy())
    truth = np.sqrt(cdist(*points, "sqeuclidean") + weights["code"] * differ)
    assert found_rows(context)[1] == pytest.approx(np.sort(truth)[:, :5], rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(20, random_state=0),
        GradientBoostingClassifier(n_estimators=300, max_depth=2),
    ],
)
@pytest.mark.filterwarnings("ignore:X has feature names")  # from the oracle's own call
def test_trees_compare_by_shared_leaves(model):
    train, test = numbers(200, 0), numbers(40, 1)
    model.fit(inputs(train), train["y"])
    leaves = [model.apply(inputs(table)).reshape(len(table), -1) for table in (test, train)]
    truth = np.sort(cdist(*leaves, "hamming"))[:, :5]
    assert found_rows(context_of(model, train, test))[1] == pytest.approx(truth)


def test_ties_do_not_favour_the_outcome_that_is_listed_first():
    train, test = numbers(2000, 0).sort_values("y"), numbers(100, 1)
    stump = DecisionTreeClassifier(max_depth=1).fit(inputs(train), train["y"])
    audit = audit_with("cases", stump, train, test, settings={"precedents": 25})
    assert audit.evidence["cases"].metrics["agreement"].value > 0.9


def test_metrics_and_finding_equal_those_of_a_nearest_neighbour_classifier():
    train, test = numbers(500, 0, 2), numbers(300, 1, 2)
    model = LogisticRegression().fit(inputs(train), train["y"])
    votes = KNeighborsClassifier(5).fit(inputs(train), train["y"]).predict_proba(inputs(test))
    decisions = (model.predict_proba(inputs(test))[:, 1] >= 0.3).astype(int)
    evidence = audit_with(
        "cases",
        model,
        train,
        test,
        settings={"view": "embedding"},
        model_spec={"positive": 1, "threshold": 0.3},
    ).evidence["cases"]
    reused = votes[:, 1] >= 0.3
    assert evidence.metrics["agreement"].value == pytest.approx(np.mean(reused == decisions))
    assert evidence.metrics["precedent_accuracy"].value == pytest.approx(
        np.mean(reused == test["y"])
    )
    (finding,) = evidence.findings
    assert (finding.code, finding.severity) == ("cases.contradicts_precedent", "info")
    against = np.flatnonzero(votes[np.arange(300), decisions] == 0)
    assert set(finding.cases) == {f"test:{row}" for row in against}


def test_a_copy_in_the_training_data_is_no_precedent():
    train = numbers(200, 0).round(3).assign(x5=np.arange(200))
    test = train[:50].astype({"x5": float})
    model = LogisticRegression().fit(inputs(train), train["y"])
    for recorded in (train, None):
        rows, _ = found_rows(context_of(model, recorded, test))
        assert not (rows == np.arange(50)[:, None]).any()


def test_in_a_coarse_table_equal_rows_are_precedents_but_the_case_itself_is_not():
    table = (numbers(300, 0, 2) > 0).astype(int)
    rows, distances = found_rows(
        context_of(LogisticRegression().fit(inputs(table), table["y"]), None, table)
    )
    assert not distances.any()
    assert not (rows == np.arange(300)[:, None]).any()


def test_the_same_id_is_no_precedent_even_with_other_values(tmp_path):
    test = loans(60).assign(debts=lambda table: table["debts"] + 0.001)
    assert loan_project(tmp_path, test=test).precedents("test:7")[0][1] == 7
    assert 7 not in [
        row for _, row, _ in loan_project(tmp_path, test=test, id="applicant").precedents("test:7")
    ]


def test_one_person_throughout_leaves_nothing_to_say():
    train, test = (numbers(30, seed).assign(person="p") for seed in (0, 1))
    model = LogisticRegression().fit(inputs(train), train["y"])
    audit = audit_with("cases", model, train, test, data={"person": "person"})
    assert audit.evidence["cases"].status == "not_applicable"


def test_a_view_that_is_not_the_models_fails_the_check():
    train, test = (numbers(400, seed) * [1e-3, 1, 1, 1, 1, 1, 1] for seed in (0, 1))
    model = LogisticRegression(C=1e9, solver="newton-cholesky").fit(inputs(train), train["y"])
    statuses = [
        audit_with("cases", model, train, test, settings={"view": view}).evidence["cases"].status
        for view in ("embedding", "columns")
    ]
    assert statuses == ["unreliable", "ok"]


@pytest.mark.parametrize("classifier", [None, RandomForestClassifier(50, random_state=0)])
def test_a_hard_task_is_reliable_and_repeatable(data_folder, classifier):
    subject = german_credit(data_folder, classifier)
    first, second = (audit_with("cases", *subject, "credit") for _ in range(2))
    assert first.evidence["cases"].status == "ok"
    assert first.evidence == second.evidence
    assert first.gathered.annex == second.gathered.annex


@pytest.mark.parametrize(
    ("sizes", "labels"),
    [
        ((3, 20, 20, 20), ["All (20 cases)", "Most (20 cases)", "None or some (23 cases)"]),
        ((20, 0, 20, 1), ["Most or all (21 cases)", "None (20 cases)"]),
    ],
)
def test_no_small_group_can_be_worked_out_from_the_chart(sizes, labels):
    backing = np.repeat([0, 0.4, 0.8, 1], sizes)
    (chart,) = accuracy_by_backing(backing > 0, backing, None)
    assert [bar.label for bar in chart.bars] == labels


def test_sampling_is_recorded():
    train, test = numbers(300, 0), numbers(100, 1)
    model = LogisticRegression().fit(inputs(train), train["y"])
    audit = audit_with("cases", model, train, test, settings={"sample": 50, "most_cases": 200})
    procedure = audit.evidence["cases"].procedure
    assert procedure["Looked up"] == "A random 50 of 100 test cases"
    assert procedure["Searched"] == "A random 200 of 300 training cases"


def test_what_differs_is_what_the_model_really_does_with_each_value():
    train, test = loans(120), loans(60, 120)
    model = fit_pipeline(train[INPUTS], train["credit"])
    audit = audit_with("cases", model, train, test, "credit", run={"cases": ["test:3"]})
    (decision,) = audit.gathered.annex.decisions
    table = decision.grounds["cases"].exhibits[1]
    case, contrast = test[INPUTS][3:4], train.loc[int(table.columns[2].removeprefix("train:"))]
    assert contrast["credit"] == decision.versus
    decided = list(model.classes_).index(decision.decision)
    expected = {
        name: model.predict_proba(case.assign(**{name: contrast[name]}))[0, decided]
        for name in INPUTS
        if case[name].item() != contrast[name]
    }
    assert {row[0]: row[3] for row in table.rows} == pytest.approx(expected)
    assert [row[0] for row in table.rows] == sorted(expected, key=expected.get)
