import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline

from attribution_kit import Formula, attribute, effects, failed, normal_table
from auditkit.plugin import Trees, TreeShap

COLUMNS = [f"x{at}" for at in range(5)]


def fitted(classifier, classes=2):
    table = normal_table(400, 5)
    table["y"] = np.digitize(table.x0 * table.x1 + table.x2, [0, 1][: classes - 1])
    return classifier.fit(table[COLUMNS][:360], table.y[:360]), table[:360], table[360:]


def forest():
    return RandomForestClassifier(10, max_depth=5, random_state=0)


@pytest.mark.parametrize(
    ("classifier", "classes", "unit"),
    [
        (forest(), 2, "probability"),
        (forest(), 3, "difference in probability"),
        (GradientBoostingClassifier(n_estimators=20, random_state=0), 2, "log-odds"),
    ],
)
def test_values_equal_the_shap_packages_tree_explainer(classifier, classes, unit):
    import shap

    model, train, test = fitted(classifier, classes)
    evidence, grounds = attribute("shap", model, train, test, [f"test:{row}" for row in range(6)])
    theirs = shap.TreeExplainer(model).shap_values(test[COLUMNS])
    orders = np.argsort(-model.predict_proba(test[COLUMNS]), axis=1, kind="stable")
    truth = []
    for values, (decided, rival, *_) in zip(theirs, orders, strict=True):
        if values.ndim == 1:
            truth.append(values if decided else -values)
        else:
            truth.append(values[:, decided] - (values[:, rival] if classes > 2 else 0))
    assert evidence.status == "ok"
    for said, values in zip(grounds, truth, strict=False):
        assert said.unit == unit
        np.testing.assert_allclose(effects(said, COLUMNS), values, atol=1e-4)
    sizes = [evidence.metrics[f"importance.{column}"].value for column in COLUMNS]
    np.testing.assert_allclose(sizes, np.abs(truth).mean(axis=0), atol=1e-4)


def test_trees_behind_a_step_that_mixes_columns_are_sampled():
    model, train, test = fitted(make_pipeline(PCA(3), forest()))
    evidence, _ = attribute("shap", model, train, test, settings={"cases": 10, "samples": 2000})
    assert evidence.status == "ok"
    assert evidence.procedure["solver"].startswith("sampled")


class OneStump(Trees):
    count, scale, shap_cost = 1, "log-odds", 1.0

    def leaves(self, batch):
        return (batch[["x0"]] > 0).to_numpy(int)

    def shap(self, batch):
        values = np.zeros((*batch.shape, 2))
        values[:, 0, 1] = np.sign(batch.x0)
        return TreeShap(values, np.zeros(2))


@pytest.mark.parametrize(("second_stump", "failures"), [(0, []), (0.01, ["sum"])])
def test_values_must_add_up_to_the_models_real_score(second_stump, failures):
    model = Formula(lambda t: np.sign(t.x0) + second_stump * np.sign(t.x1))
    model.trees = OneStump()
    assert failed(attribute("shap", model, None, normal_table(30, 2))[0]) == failures


class StumpWithALibrary(OneStump):
    library = "Stumps"

    def __init__(self, moved):
        self.moved = moved

    def library_shap(self, batch):
        found = self.shap(batch)
        found.values[:, :, 1] += [-self.moved, self.moved]
        return found


@pytest.mark.parametrize(("moved", "failures"), [(0, []), (0.01, ["agreement"])])
def test_values_that_add_up_must_also_be_the_librarys(moved, failures):
    model = Formula(lambda t: np.sign(t.x0))
    model.trees = StumpWithALibrary(moved)
    assert failed(attribute("shap", model, None, normal_table(30, 2))[0]) == failures
