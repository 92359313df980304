import numpy as np
import pytest

from attribution_kit import Formula, attribute, normal_table


@pytest.mark.parametrize("seed", range(4))
def test_reliance_on_a_column_of_rare_huge_values_does_not_depend_on_luck(seed):
    train, test = normal_table(200, 2), normal_table(1000, 2, seed + 1)
    train["x1"], test["x1"] = 0.0, 40.0 * (np.arange(1000) % 100 == 0)
    model = Formula(lambda table: table["x0"] + table["x1"])
    evidence = attribute("lime", model, train, test, cases=(), seed=seed)[0]
    exact = np.array([np.abs(test.x0 - train.x0.mean()).mean(), test.x1.mean()])
    assert evidence.reliance["x1"].value == pytest.approx(exact[1] / exact.sum(), abs=0.04)
    assert evidence.metrics["importance.x0"].value == pytest.approx(exact[0], rel=0.1)
