"""Read the linear head from a logistic model."""

from typing import Any

from sklearn.linear_model import LogisticRegression

from auditkit.plugin import LinearHead


def linear_head(classifier: Any) -> LinearHead | None:
    if not isinstance(classifier, LogisticRegression):
        return None
    bias = classifier.intercept_ if classifier.fit_intercept else None
    return LinearHead(classifier.coef_, bias)
