"""Whether the model uses a forbidden column or word: change it alone, and watch the output.

This is a direct experiment. It does not lean on sampled attributions, whose noise could hide a
small use or invent one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.attribution.outliers import ordinary_rows
from auditkit.attribution.report import at_least_zero
from auditkit.attribution.scores import Scorer, natural_scorer
from auditkit.attribution.solver import LEAST_CASES, NEGLIGIBLE, AttributionSettings
from auditkit.attribution.tables import Pool, input_columns, reference, sample_rows
from auditkit.attribution.texts import score_texts, whole_word
from auditkit.engine.context import Context
from auditkit.engine.result import Result
from auditkit.errors import InputError, suggestion
from auditkit.evidence.exhibits import Estimate
from auditkit.evidence.records import Examination, Finding, Metric
from auditkit.subject.arrays import Floats, Indices
from auditkit.subject.subject import Subject

_ROWS_A_SPLIT = 10_000
_LEAST_SWAPS = 4_000
_ROWS_TO_CLEAR_A_COLUMN = 100
_TEXTS_EDITED = 300
_CASES_CITED = 5


@dataclass(frozen=True)
class Trial:
    """`used` is None where the test could not tell."""

    used: bool | None
    account: str
    effect: Estimate | None = None
    cases: list[str] = field(default_factory=list)


def validate_forbidden(subject: Subject, names: list[str], method: str) -> None:
    key = f"methods.{method}.forbidden"
    if names and subject.kind == "image":
        raise InputError(f"{key} takes columns or words; for pictures, forbid a concept in tcav")
    columns = [str(column) for column in subject.test.table.columns]
    for name in names:
        if subject.kind == "table" and name not in columns:
            raise InputError(f"{key}: there is no column {name!r}; {suggestion(name, columns)}")
        if not name.strip():
            raise InputError(f"{key} holds an empty word")


def try_forbidden(context: Context[Any], method: str) -> Result:
    settings: AttributionSettings = context.settings
    names = list(dict.fromkeys(settings.forbidden))
    attempt = _try_column if context.subject.kind == "table" else _try_word
    trials = context.map(lambda name: attempt(context, name), names, "Forbidden features")
    parts = [_report(context.subject, method, *pair) for pair in zip(names, trials, strict=True)]
    return sum(parts, Result(examined=[]))


def _report(subject: Subject, method: str, name: str, trial: Trial) -> Result:
    is_table = subject.kind == "table"
    shown = f"column “{subject.words.column(name)}”" if is_table else f"word “{name}”"
    metrics, findings = {}, []
    if trial.effect is not None:
        changed = subject.unit if subject.is_regression else "probability"
        label = f"Change in {changed} from the forbidden {shown}"
        metrics[f"forbidden.{name}"] = Metric(**trial.effect.model_dump(), label=label)
    answer = f"No use of the forbidden {shown} was found."
    if trial.used is None:
        answer = f"The forbidden {shown} could not be settled: {trial.account}."
    elif trial.used:
        answer = f"It uses the forbidden {shown}."
        findings.append(
            Finding(
                code=f"{method}.forbidden_feature",
                severity="critical",
                message=f"The model uses the forbidden {shown}: {trial.account}.",
                action="Retrain without it, and look for features that stand in for it.",
                cases=trial.cases,
                about=[name],
                metrics=list(metrics),
            )
        )
    examination = Examination(
        sought=f"Use of the forbidden {shown}",
        covers=["forbidden_feature"],
        about=[name],
        extent="partial" if trial.used is None else "full",
        note=answer if trial.used is None else "",
        required=True,
    )
    return Result(
        answer=answer,
        metrics=metrics,
        findings=findings,
        examined=[examination],
        procedure={f"forbidden {shown}": trial.account},
    )


def _try_column(context: Context[Any], column: str) -> Trial:
    """Give each case another value that occurs, rare values as often as common ones."""
    subject, rng = context.subject, context.rng(f"forbidden/{column}")
    if column not in input_columns(subject):
        return Trial(False, "it is not an input of the model, though others may stand in for it")
    test, other = subject.test, reference(subject)
    rows = ordinary_rows(context, test, _ROWS_A_SPLIT, rng)
    others = ordinary_rows(context, other, _ROWS_A_SPLIT, rng)
    # A value too rare for the sample must still be tried.
    extra = []
    for data in subject.splits.values():
        usable = ordinary_rows(context, data, len(data), rng)
        firsts = usable[~data.table[column].take(usable).duplicated().to_numpy()]
        extra.append(data.inputs.take(rng.permutation(firsts)[:1000]))
    # The whole model is run: a column is not cleared on our reading of its pipeline.
    donated = pd.concat([other.inputs.take(others), *extra])
    pool = Pool(test.inputs.take(rows), donated, encodes_once=False)
    at = pool.columns.index(column)
    codes = pool.codes[:, at]
    holders = np.unique(codes, return_index=True)[1]
    if len(holders) < 2:
        return Trial(None, "it has the same value in every case")

    tried = len(rows) + (len(others) if other is not test else 0)
    own = np.tile(np.arange(tried), -(-_LEAST_SWAPS // tried))
    donors = holders[(codes[own] + rng.integers(1, len(holders), len(own))) % len(holders)]
    keep = np.broadcast_to(np.arange(len(pool.columns)) != at, (len(own), len(pool.columns)))
    scorer = natural_scorer(subject, context.outputs(test))
    before, again, after = (pool.scores(scorer, own, rest, keep) for rest in (own, own, donors))
    if _moved(before, again).any():
        return Trial(None, "the model gives different scores for the same case")

    change = np.abs(scorer.predictions(after) - scorer.predictions(before)).max(axis=1)
    on_test = own < len(rows)
    by_case = np.bincount(own[on_test], change[on_test]) / np.bincount(own[on_test])
    effect = at_least_zero(stats.mean(by_case, None if test.people is None else test.people[rows]))
    if not (moved := _moved(before, after)).any():
        account = f"changing it alone moved no score in {wording.count(tried, 'case')}"
        if tried < _ROWS_TO_CLEAR_A_COLUMN:
            return Trial(None, f"{account}, and {_ROWS_TO_CLEAR_A_COLUMN} are needed", effect)
        return Trial(False, account, effect)
    affected = f"{len(np.unique(own[moved])):,} of {tried:,} cases"
    if subject.is_regression:
        account = f"changing it alone moved the prediction in {affected}"
    else:
        decisions = [subject.task.decide(scorer.predictions(side)) for side in (before, after)]
        flipped = decisions[0] != decisions[1]
        account = (
            f"changing it alone moved the score in {affected} "
            f"and the decision in {len(np.unique(own[flipped])):,}"
        )
    cited = np.argsort(-by_case, kind="stable")[:_CASES_CITED]
    return Trial(True, account, effect, [test.case(rows[i]) for i in sorted(cited) if by_case[i]])


def _moved(before: Floats, after: Floats) -> stats.Flags:
    size = 1 + np.abs(before).max(axis=1)
    moved: stats.Flags = np.abs(after - before).max(axis=1) > NEGLIGIBLE / 10 * size
    return moved


def _try_word(context: Context[Any], word: str) -> Trial:
    """Any edit moves a network a little, so a word is in use only if it pushes one way."""
    test, rng, pattern = context.test, context.rng(f"forbidden/{word}"), whole_word(word)
    texts = test.inputs.take(np.arange(len(test)))
    holds = np.array([pattern.search(text) is not None for text in texts])

    def add(text: str) -> str:
        words = text.split(" ")
        words.insert(rng.integers(min(len(words), 50) + 1), word)
        return " ".join(words)

    edits: dict[str, tuple[stats.Flags, Callable[[str], str]]] = {
        "removing it from": (holds, lambda text: pattern.sub("", text)),
        "adding it to": (~holds, add),
    }
    measured: list[tuple[Estimate, str]] = []
    for verb, (fitting, edit) in edits.items():
        rows = np.flatnonzero(fitting)[sample_rows(int(fitting.sum()), _TEXTS_EDITED, rng)]
        if len(rows if test.people is None else np.unique(test.people[rows])) >= LEAST_CASES:
            size = _push(context, rows, [edit(texts[row]) for row in rows])
            account = (
                f"{verb} {len(rows):,} texts moved a probability by {wording.estimate(size, 2)}"
            )
            measured.append((size, f"{account} on average"))
    if not measured:
        return Trial(None, "there are too few texts")
    limit = context.settings.word_tolerance
    used = [pair for pair in measured if (pair[0].low or 0) > limit]
    size, account = max(used or measured, key=lambda pair: pair[0].high or 0)
    verdict = True if used else (False if (size.high or 0) <= limit else None)
    return Trial(verdict, f"{account}, against a tolerance of {limit:g}", size)


def _push(context: Context[Any], rows: Indices, edited: list[str]) -> Estimate:
    """The size of the mean change in the probability of the class that moves most."""
    test, before = context.test, context.outputs(context.test).probabilities[rows]
    scorer = Scorer(context.subject.model, False, before.shape[1])
    changes = scorer.predictions(score_texts(scorer, edited)) - before
    change = changes[:, np.abs(changes.mean(axis=0)).argmax()]
    people = None if test.people is None else test.people[rows]
    return at_least_zero(stats.mean(change if change.mean() >= 0 else -change, people))
