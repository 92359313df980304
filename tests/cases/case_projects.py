"""Small audits on disk, as a reviewer has them."""

import numpy as np
import pandas as pd
import skops.io
import tomli_w

import auditkit
from auditkit.plugin import open_context
from auditkit_cases.casebase import build_case_base, retrieve
from auditkit_cases.revise import revise
from subjects import fit_pipeline

INPUTS = ["income", "debts", "job", "owner"]


def loans(size, first=0):
    """Made by arithmetic alone, so that the stored library finds the same cases for ever."""
    n = np.arange(first, first + size)
    table = pd.DataFrame(
        {
            "applicant": [f"A{number}" for number in n],
            "customer": 1000 + n,
            "income": np.where(n % 17 == 12, np.nan, n * 37 % 101 + n / 1000),
            "debts": n * 5 % 7,
            "job": np.array(["cook", "clerk", "pilot"])[n % 3],
            "owner": n % 4 == 0,
        }
    )
    return table.assign(credit=np.where(table["income"] - 6 * table["debts"] > 25, "good", "bad"))


class Project:
    def __init__(self, folder, model, data, settings=None):
        self.folder, self.path = folder, folder / "audit.toml"
        self.library = folder / "case-library.sqlite"
        self.config = {
            "system": {"name": "Test"},
            "model": model,
            "data": data,
            "run": {"only": ["cases"]},
            "methods": {"cases": settings or {}},
        }
        self.save()

    def save(self, **tables):
        for split, table in tables.items():
            table.to_csv(self.folder / f"{split}.csv", index=False)
        self.path.write_text(tomli_w.dumps(self.config))

    def context(self):
        return open_context(self.path, "cases")

    def revise(self, case, outcome, note="Repaid in full"):
        return revise(self.context(), case, outcome, note, "Credit Review Desk")

    def audit(self, *cases, **options):
        self.config["run"] |= {"cases": list(cases)} if cases else {}
        self.save()
        audit = auditkit.evaluate(self.path, **options)
        assert not audit.gathered.annex.errors, audit.gathered.annex.errors
        return audit

    def ruled(self):
        """The outcome of every reviewed case, by where it is now."""
        base = self.context().shared(build_case_base)
        return {f"{s}:{row}": e.review.outcome for (s, row), e in base.rulings.by_case.items()}

    def precedents(self, case, count=5):
        """Each as its split, row and outcome."""
        context = self.context()
        data, row = context.subject.locate(case)
        found, base = (
            retrieve(context, data, np.array([row]), count),
            context.shared(build_case_base),
        )
        classes = context.subject.task.classes
        return [
            (base.locate(at)[0].split, base.locate(at)[1], classes[base.outcomes[at]])
            for at in found.positions[found.exists]
        ]


def loan_project(folder, train=None, test=None, classifier=None, settings=None, **data):
    train, test = loans(120) if train is None else train, loans(60, 120) if test is None else test
    model = fit_pipeline(train[INPUTS], train["credit"], classifier)
    skops.io.dump(model, folder / "model.skops")
    data = {"train": "train.csv", "test": "test.csv", "target": "credit"} | data
    project = Project(folder, {"path": "model.skops"}, data, settings)
    project.save(train=train, test=test)
    return project
