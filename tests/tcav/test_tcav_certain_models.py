import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from tcav_kit import about

from subjects import audit_with


@pytest.mark.parametrize("is_input", [True, False])
@pytest.mark.parametrize("weight", [1.0, 0.0])
def test_certainty_on_the_test_cases_does_not_clear_a_forbidden_concept(weight, is_input):
    rng = np.random.default_rng(0)
    labels = np.arange(4000) % 2
    table = pd.DataFrame({"clear": 2.0 * labels - 1, "flag": rng.integers(2, size=4000) * 1.0})
    model = LogisticRegression().fit(table, labels)
    model.coef_, model.intercept_ = np.array([[8.0, weight]]), np.zeros(1)
    table["y"] = labels
    table["site"] = np.where(rng.random(4000) < 0.05, 1 - table["flag"], table["flag"])
    flagged = {"column": "flag" if is_input else "site", "min": 0.5}
    settings = {"concepts": {"flagged": flagged}, "forbidden": ["flagged"]}
    evidence = audit_with("tcav", model, table[:3000], table[3000:], settings=settings).evidence
    assert abs(evidence["tcav"].metrics["leading_effect.flagged"].value) < 0.01
    assert bool(about(evidence["tcav"], "forbidden_concept")) == (weight > 0 and is_input)
    assert bool(evidence["tcav"].untested) == (weight > 0 and not is_input)
