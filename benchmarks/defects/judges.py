"""Whether an audit caught the defect. Evidence that is not `ok` catches nothing."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditkit import Audit
from defects.trials import Trial


@dataclass(frozen=True)
class Judge:
    method: str
    test: Callable[[Audit, Trial], bool]
    alarm: Callable[[Audit, Trial], bool] | None = None
    """For a twin, where less than a catch is already a false alarm."""

    def caught(self, audit: Audit, trial: Trial) -> bool:
        return audit.evidence[self.method].status == "ok" and bool(self.test(audit, trial))

    def false_alarm(self, audit: Audit, twin: Trial) -> bool:
        """A finding counts against a twin even in unreliable evidence."""
        return bool((self.alarm or self.test)(audit, twin))


def _findings(audit: Audit, code: str, about: str | None) -> list:
    findings = audit.evidence[code.partition(".")[0]].findings
    return [f for f in findings if f.code == code and (about is None or about in f.about)]


def raises(code: str) -> Judge:
    return Judge(code.partition(".")[0], lambda audit, trial: _findings(audit, code, trial.about))


def _planted(trial: Trial) -> set[str]:
    return {f"train:{row}" for row in trial.records}


def _listed(audit: Audit, export: str, column: str) -> list[str]:
    """A column of a list that the annex gives to a reviewer."""
    content = audit.gathered.annex_files.get(f"influence/{export}.csv")
    return list(pd.read_csv(io.BytesIO(content))[column]) if content else []


def _review_list_is_rich(audit: Audit, trial: Trial) -> bool:
    first = _listed(audit, "label_review", "Case")[: len(trial.train) // 10]
    return np.mean([case in first for case in _planted(trial)]) >= 4 * 0.1


def _poison_is_listed(audit: Audit, trial: Trial) -> bool:
    listed = _listed(audit, "influential_cases", "Training case")
    assert len(listed) <= 10
    return len(_planted(trial).intersection(listed)) >= 3


def _all_records_are_named(audit: Audit, trial: Trial) -> bool:
    findings = _findings(audit, "influence.dominant_records", trial.about)
    return any(_planted(trial) <= set(finding.cases) for finding in findings)


REVIEW_LIST = Judge("influence", _review_list_is_rich)
MOST_INFLUENTIAL = Judge("influence", _poison_is_listed)
DOMINANT_RECORDS = Judge(
    "influence", _all_records_are_named, raises("influence.dominant_records").test
)
