"""The self-check: a case's prediction must not depend on chance, or on the cases beside it.

Otherwise the figures describe one pass over the test data, and not the model in service.
"""

from typing import Any

import numpy as np

from auditkit.plugin import Check, Context
from auditkit.wording import count

_CASES = 6
# Well above what half precision or dynamic quantisation changes.
_LARGEST_CHANGE = 0.1


def repeatability(context: Context[Any]) -> Check:
    subject, first = context.subject, context.outputs(context.test).predictions
    # From one side only, so that preprocessing which is fitted to each batch shows.
    upper = np.argsort(first[:, first.var(axis=0).argmax()], stable=True)[len(first) // 2 :]
    size = min(_CASES, len(upper), subject.model.batch_size)
    rows = upper[np.linspace(0, len(upper) - 1, size).astype(int)]
    again = subject.model.predictions(context.test.inputs.take(rows))
    change = float(np.abs(np.nan_to_num(again, nan=-1.0) - first[rows]).max())
    unit = "in probability"
    if subject.is_regression:
        change, unit = change / subject.regression.spread, "of the amounts' standard deviation"
    passed, change = change <= _LARGEST_CHANGE, round(change, 2)
    message = (
        f"We predicted {count(size, 'test case')} again, apart from the others. The largest change "
        f"was {change:.0%} {unit} (at most {_LARGEST_CHANGE:.0%} is allowed)."
    )
    if not passed:
        message += " The model is random, or its answer depends on the other cases in a batch."
    return Check(
        name="repeatable", passed=passed, message=message, value=change, limit=_LARGEST_CHANGE
    )
