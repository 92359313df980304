"""How often the decisions are right, overall and class by class."""

from dataclasses import dataclass

import numpy as np

from auditkit import stats, wording
from auditkit.plugin import (
    Estimate,
    Examination,
    Finding,
    Floats,
    Indices,
    Result,
    Subject,
    Table,
    listing,
)

LEAST_CASES_SHOWN = 10
_MOST_CLASSES_IN_A_GRID = 10
_MOST_ROWS = 25


@dataclass(frozen=True, eq=False)
class Decisions:
    subject: Subject
    made: Indices

    @property
    def labels(self) -> Indices:
        return self.subject.test.labels

    def right_among(self, chosen: stats.Flags) -> Estimate | None:
        return self._share(self.made == self.labels, chosen)

    def _share(self, hits: stats.Flags, chosen: stats.Flags) -> Estimate | None:
        people = self.subject.test.people
        if not chosen.any():
            return None
        return stats.share(hits[chosen], None if people is None else people[chosen])

    def rates(self, positive: int) -> dict[str, Estimate | str]:
        """Each rate of one class against the rest, or the reason why it has no value."""
        is_so, said_so = self.labels == positive, self.made == positive
        name, agree = f"“{self.subject.class_name(positive)}”", is_so == said_so
        among = {
            "sensitivity": (is_so, f"no test case is {name}"),
            "specificity": (~is_so, f"every test case is {name}"),
            "positive_predictive_value": (said_so, f"the model never decides {name}"),
            "negative_predictive_value": (~said_so, f"the model always decides {name}"),
        }
        return {rate: self._share(agree, rows) or why for rate, (rows, why) in among.items()}

    def contributions(self) -> dict[str, Floats]:
        """Numbers for each case whose mean has the same sampling error as the rate."""
        rates = {"accuracy": (self.made == self.labels, np.ones(len(self.made), bool))}
        if (positive := self.subject.task.positive) is not None:
            is_so, said_so = self.labels == positive, self.made == positive
            rates |= {
                "sensitivity": (said_so, is_so),
                "specificity": (~said_so, ~is_so),
                "positive_predictive_value": (is_so, said_so),
                "negative_predictive_value": (~is_so, ~said_so),
            }
        return {
            name: rows * (hits - hits[rows].mean()) / rows.mean()
            for name, (hits, rows) in rates.items()
            if rows.any()
        }

    def one_decision(self) -> Result:
        examination = Examination(
            sought="One decision for all cases", covers=["one_decision"], cases=len(self.made)
        )
        others = (self.labels != self.made[0]).sum()
        if len(np.unique(self.made)) > 1 or others < LEAST_CASES_SHOWN:
            return Result(examined=[examination])
        rates = self.contributions()
        finding = Finding(
            code="performance.one_decision",
            severity="warning",
            message=f"The model decides “{self.subject.class_name(self.made[0])}” for all "
            f"{len(self.made):,} test cases, so its decisions tell no cases apart.",
            action="Set [model] threshold to the one used in service, or choose one from the "
            "cost of each kind of error.",
            metrics=[name for name in ("accuracy", "sensitivity", "specificity") if name in rates],
        )
        return Result(examined=[examination], findings=[finding])

    def never_decided(self) -> Result:
        """With two classes, or one decision, `one_decision` has said it."""
        classes, name = len(self.subject.classes), self.subject.class_name
        examination = Examination(
            sought="A class that is never decided", covers=["never_decided"], cases=len(self.made)
        )
        if classes == 2:
            return Result()
        cases, decided = (np.bincount(each, minlength=classes) for each in (self.labels, self.made))
        missed = np.flatnonzero((cases >= LEAST_CASES_SHOWN) & (decided == 0))
        if not len(missed) or np.count_nonzero(decided) == 1:
            return Result(examined=[examination])
        finding = Finding(
            code="performance.never_decided",
            severity="warning",
            message=f"The model never decides {listing(map(name, missed), 4)}, so it is wrong "
            f"about all {cases[missed].sum():,} such test cases.",
            action="If these cases matter, give the class a threshold of its own in [model], or "
            "more weight in training.",
            about=[self.subject.classes[at] for at in missed],
            metrics=["accuracy"],
        )
        return Result(examined=[examination], findings=[finding])

    def confusion(self) -> Table:
        """A grid for a few classes; the commonest mix-ups for many."""
        name, classes = self.subject.class_name, len(self.subject.task.classes)
        pairs, counts = np.unique(self.labels.astype(int) * classes + self.made, return_counts=True)
        if classes <= _MOST_CLASSES_IN_A_GRID:
            grid = np.bincount(pairs, counts, classes**2).astype(int).reshape(classes, classes)
            return Table(
                title="Decisions against the true class",
                caption="Numbers of test cases. Each further column is a decision of the model.",
                columns=["True class", *(f"Decided “{name(at)}”" for at in range(classes))]
                if classes <= 3
                else ["True class", *map(name, range(classes))],
                rows=[[name(at), *row] for at, row in enumerate(grid.tolist())],
                detail=classes > 5,
            )
        mixed = [
            (*divmod(pairs[at], classes), counts[at]) for at in np.argsort(-counts, stable=True)
        ]
        rows = [(true, made, n) for true, made, n in mixed if true != made][:10]
        return Table(
            title="The commonest errors",
            caption="" if rows else "The model made no error on the test cases.",
            columns=["True class", "Decision", "Test cases"],
            rows=[[name(true), name(made), int(n)] for true, made, n in rows],
            detail=True,
        )

    def by_class(self) -> list[Table]:
        counts = np.bincount(self.labels)
        found = np.bincount(self.labels, self.made == self.labels)
        enough = np.flatnonzero(counts >= LEAST_CASES_SHOWN)
        shown = enough[np.argsort(found[enough] / counts[enough], stable=True)][:_MOST_ROWS]
        if not len(shown):
            return []
        caption = (
            "Found: the share of the class that the model recognised (sensitivity). Right: the "
            "share of its decisions for the class that were correct. Weakest first."
        )
        if hidden := np.count_nonzero(counts) - len(shown):
            caption += (
                f" Not shown: {wording.count(int(hidden), 'class', 'classes')} with better results "
                f"or fewer than {LEAST_CASES_SHOWN} test cases."
            )
        return [
            Table(
                title="Results by class",
                caption=caption,
                columns=["Class", "Test cases", "Found", "Right"],
                rows=[
                    [
                        self.subject.class_name(at),
                        int(counts[at]),
                        self.right_among(self.labels == at),
                        self.right_among(self.made == at),
                    ]
                    for at in shown
                ],
                detail=len(shown) <= 5 or len(shown) > _MOST_CLASSES_IN_A_GRID,
            )
        ]
