"""No method crashes on amounts that are few, constant, perfect or mostly zero."""

import pytest
from regression_kit import audit, made_up, true_function
from sklearn.linear_model import Ridge

TRAIN, TEST = made_up(120, 1), made_up(70)
ODD = {
    "one test case": (TRAIN, TEST[:1]),
    "no training data": (None, TEST),
    "constant": (TRAIN.assign(y=3.0), TEST.assign(y=3.0)),
    "perfect": (TRAIN.assign(y=true_function), TEST.assign(y=true_function)),
    "mostly zero": tuple(table.assign(y=(table.y - 3).clip(0)) for table in (TRAIN, TEST)),
}


@pytest.mark.parametrize("name", ODD)
def test_every_method_copes(name):
    train, test = ODD[name]
    fitted = TRAIN if train is None else train
    model = Ridge(1e-9).fit(fitted[list("abc")], fitted.y)
    rules = [{"metric": "performance.mae", "max": 100}]
    result = audit(model, train, test, run={}, data={"groups": ["g"]}, rules=rules)
    assert not result.gathered.annex.errors
    shows_skill = name in ("no training data", "perfect")
    assert (result.verdict == "pass") == shows_skill
    performance = result.evidence["performance"]
    assert (performance.status == "ok" and not performance.doubts) == shows_skill
