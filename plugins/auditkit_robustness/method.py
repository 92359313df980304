"""The `robustness` method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from auditkit import stats, wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Estimate,
    Exhibit,
    Finding,
    Indices,
    Method,
    Metric,
    NotApplicable,
    Result,
    Settings,
    Table,
)
from auditkit_robustness.change import Change
from auditkit_robustness.pictures import picture_changes
from auditkit_robustness.tables import table_changes
from auditkit_robustness.terms import FAR, Terms, terms_for
from auditkit_robustness.texts import text_changes
from auditkit_robustness.trials import Trials, run_trials

_NAMES = ("noise", "missing", "blur", "contrast", "compression", "typos", "case", "punctuation")
_MOST_CONTROL_ERROR = 0.01
_MOST_OF_A_RARE_DECISION = 0.5
_CASES_NAMED = 10


class RobustnessSettings(Settings):
    cases: PositiveInt | None = None
    """How many test cases to change. The default is as many as the model's size allows."""
    tolerance: float = Field(default=0.1, gt=0, lt=1)
    """The share of decisions that a change must flip for a warning."""
    noise: float = Field(default=0.05, gt=0)
    """For tables: the size of the noise, as a share of each column's spread."""
    bfloat16: bool = True
    """Let a large image network decide the clear cases in bfloat16, and close ones in float32."""


@dataclass(frozen=True, eq=False)
class Outcome:
    change: Change
    flips: Estimate
    surely_above: float
    """The lower end of `flips`, corrected for the number of changes."""
    quality: Estimate | None
    finding: Finding | None


class Robustness(Method[RobustnessSettings]):
    name = "robustness"
    position = 20
    title = "Robustness"
    question = "Do the decisions hold when the input changes a little, as it does in practice?"
    settings = RobustnessSettings
    regression_question = "Do the predictions hold when the input changes a little?"
    tasks = ("classification", "regression")
    metrics = (
        "flip_rate",
        *(f"flip_rate.{name}" for name in _NAMES),
        "shift_rate",
        "shift_rate.noise",
        "shift_rate.missing",
    )
    shares = ("flip_rate*", "shift_rate*")
    findings = ("fragile",)

    def run(self, context: Context[RobustnessSettings]) -> Result:
        test, kind = context.test, context.subject.kind
        left_out: list[str] = []
        if kind == "table":
            changes, left_out = table_changes(context)
        else:
            changes = picture_changes() if kind == "image" else text_changes()
        if not changes:
            raise NotApplicable(" ".join(left_out))
        trials = run_trials(context, changes)
        outcomes = [_outcome(context, trials, change) for change in changes]
        judged = [outcome for outcome in outcomes if outcome.change.judged] or outcomes
        worst = max(judged, key=lambda outcome: outcome.flips.value)
        cases = wording.count(len(trials.rows), "test case")
        terms = terms_for(context.subject)
        rate = f"{terms.move}_rate"
        metrics = {
            rate: Metric(
                value=worst.flips.value,
                low=max(outcome.surely_above for outcome in judged),
                high=max(outcome.flips.high or 0 for outcome in judged),
                label=f"Share of {terms.answer}s {terms.moved} by the worst judged change",
                better="lower",
                # More test data narrows the interval only if all of it is used.
                sample_size=len(test) if len(trials.rows) == len(test) else None,
            )
        }
        metrics |= {f"{rate}.{o.change.name}": Metric(**o.flips.model_dump()) for o in outcomes}
        effect = f"none {terms.moved} a {terms.answer}, though up to"
        if worst.flips.value:
            effect = (
                f"{worst.change.label.lower()} {terms.moved} the most {terms.answer}s: "
                f"{wording.percent(worst.flips.value)}, and up to"
            )
        aside = "".join(
            f" {o.change.label} is not judged; it {terms.moved} {wording.percent(o.flips.value)}."
            for o in outcomes
            if o not in judged
        )
        return Result(
            answer=f"Of the {'judged' if aside else 'small'} changes made to {cases}, {effect} "
            f"{wording.percent(metrics[rate].high or 0)} could {terms.move} on new cases."
            f"{aside}{terms.definition}",
            metrics=metrics,
            findings=[outcome.finding for outcome in outcomes if outcome.finding],
            checks=[_control(trials, terms)],
            exhibits=_exhibits(context, trials, outcomes),
            limits=[
                "The changes are random and mild. They show nothing about a deliberate attack, "
                "or about other faults that occur in service.",
                terms.caveat,
                *left_out,
            ],
            procedure={"Sample": f"{cases} of {len(test):,}, each changed once in each way."}
            | _describe_screen(trials),
        )


def _describe_screen(trials: Trials) -> dict[str, str]:
    if trials.margin is None:
        return {}
    margin = wording.number(trials.margin, 2)
    return {
        "Arithmetic": f"bfloat16. Every flip, and every decision within {margin} log-odds of one, "
        f"was made again in float32 ({wording.count(len(trials.errors), 'picture')}). Rounding had "
        "moved none of those by more. Larger rounding in another picture could hide a flip."
    }


def _share(
    context: Context[RobustnessSettings], hits: stats.Flags, rows: Indices, tail: float = stats.TAIL
) -> Estimate:
    people = context.test.people
    return stats.share(hits, None if people is None else people[rows], tail)


def _answers(context: Context[RobustnessSettings], rows: Indices) -> NDArray[Any]:
    read = context.amounts if context.subject.is_regression else context.decisions
    return read(context.test)[rows]


def _quality(
    context: Context[RobustnessSettings], answers: NDArray[Any], rows: Indices
) -> Estimate | None:
    """Accuracy, or the mean absolute error, which has no value if an answer is lacking."""
    recorded, people = context.test.labels[rows], context.test.people
    if not context.subject.is_regression:
        return _share(context, answers == recorded, rows)
    if np.isnan(answers).any():
        return None
    return stats.mean_size(np.abs(answers - recorded), None if people is None else people[rows])


def _outcome(context: Context[RobustnessSettings], trials: Trials, change: Change) -> Outcome:
    subject, test, rows = context.subject, context.test, trials.rows
    before, after = _answers(context, rows), trials.decisions[change.name]
    terms, tail = terms_for(subject), stats.TAIL / len(trials.decisions)
    if subject.is_regression:
        severity = np.nan_to_num(np.abs(after - before), nan=np.inf)
        flipped = severity > FAR * subject.regression.spread
    else:
        severity = subject.task.confidence(context.outputs(test).probabilities[rows])
        flipped = before != after

    def is_many(among: stats.Flags, limit: float) -> bool:
        if not among.any():
            return False
        share = _share(context, flipped[among], rows[among], tail)
        return share.value >= limit and (share.low or 0) >= limit / 2

    flips, everyone = _share(context, flipped, rows), np.ones(len(rows), bool)
    tolerance, effect = context.settings.tolerance, None
    if is_many(everyone, tolerance):
        effect = f"{wording.percent(flips.value)} of the {terms.answer}s"
    elif len(subject.classes) == 2:
        # Every one of the rarer decisions could flip and leave the overall share small.
        rarer = np.bincount(before, minlength=2).argmin()
        if is_many(before == rarer, max(_MOST_OF_A_RARE_DECISION, tolerance)):
            lost = wording.percent(flipped[before == rarer].mean())
            effect = f"{lost} of the decisions for “{subject.class_name(rarer)}”"
    finding = None
    if effect and change.judged:
        surest = np.sort(rows[flipped][np.argsort(-severity[flipped], stable=True)[:_CASES_NAMED]])
        finding = Finding(
            code="robustness.fragile",
            severity="warning",
            message=f"A small change to the input ({change.label.lower()}) {terms.move}s "
            f"{effect}.{terms.definition}",
            action="Check whether this change can occur in service. If so, train on such cases, "
            "or screen them out before they reach the model.",
            cases=[test.case(row) for row in surest],
            about=[change.name],
        )
    sure = _share(context, flipped, rows, tail).low or 0
    return Outcome(change, flips, sure, _quality(context, after, rows), finding)


def _control(trials: Trials, terms: Terms) -> Check:
    return Check(
        name="unchanged_cases",
        passed=trials.control_error <= _MOST_CONTROL_ERROR,
        message=f"For {wording.count(trials.control_cases, 'case')} sent through again unchanged, "
        f"the {terms.outputs} moved by up to {trials.control_error:.3f}{terms.output_unit}. Above "
        f"{_MOST_CONTROL_ERROR}, a {terms.move} could not be put down to a change.",
        value=round(trials.control_error, 6),
        limit=_MOST_CONTROL_ERROR,
    )


def _exhibits(
    context: Context[RobustnessSettings], trials: Trials, outcomes: list[Outcome]
) -> list[Exhibit]:
    terms, unchanged = terms_for(context.subject), _answers(context, trials.rows)
    return [
        Bars(
            title=f"{terms.answer.capitalize()}s that {terms.move}",
            caption=f"The share of the sampled cases whose {terms.counted}, with its 95% interval.",
            axis=f"Share of {terms.answer}s",
            bars=[Bar(label=o.change.label, **o.flips.model_dump()) for o in outcomes],
        ),
        Table(
            title=f"The changes, and {terms.quality} on the sample under each",
            columns=["Change", "What was done", terms.quality.capitalize()],
            rows=[
                ["None", "", _quality(context, unchanged, trials.rows)],
                *([o.change.label, o.change.description, o.quality] for o in outcomes),
            ],
        ),
    ]
