"""The `robustness` method."""

from pydantic import Field, PositiveInt

from auditkit import wording
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Examination,
    Exhibit,
    Finding,
    Method,
    NotApplicable,
    Result,
    Settings,
    Table,
)
from auditkit_robustness.outcomes import Outcome, answers, measure_outcome, quality
from auditkit_robustness.pictures import picture_changes
from auditkit_robustness.tables import table_changes
from auditkit_robustness.terms import Terms, terms_for
from auditkit_robustness.texts import text_changes
from auditkit_robustness.trials import Trials, run_trials

_OF_TABLES = ("noise", "missing", "blank")
_NAMES = (*_OF_TABLES, "blur", "contrast", "compression", "typos", "case", "punctuation")
_MOST_CONTROL_ERROR = 0.01
_MOST_OF_ONE_DECISION = 0.5
_ENDS = {"value", "low", "high"}
_UNMOVED = {
    "noise": "The numbers are too coarse for the noise to move many, so it was hardly tested.",
    "missing": "The data has few gaps or none, so a missing value was hardly tested.",
}


class RobustnessSettings(Settings):
    cases: PositiveInt | None = None
    """How many test cases to change. The default is as many as the model's size allows."""
    tolerance: float = Field(default=0.1, gt=0, lt=1)
    """The share of decisions that a change must flip for a warning."""
    noise: float = Field(default=0.05, gt=0)
    """For tables: the size of the noise, as a share of each column's spread."""
    bfloat16: bool = Field(default=False, exclude=True)
    """Accepted, and has no effect."""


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
        *(f"shift_rate.{name}" for name in _OF_TABLES),
        *(f"decision_flip_rate.{name}" for name in _NAMES),
    )
    shares = ("*flip_rate*", "shift_rate*")
    findings = ("fragile",)

    def run(self, context: Context[RobustnessSettings]) -> Result:
        test, kind = context.test, context.subject.kind
        left_out: list[str] = []
        if kind == "table":
            changes, left_out = table_changes(context)
        else:
            changes = picture_changes() if kind == "image" else text_changes()
        if not any(change.reach for change in changes):
            raise NotApplicable(" ".join([*left_out, *(_UNMOVED[c.name] for c in changes)]))
        trials = run_trials(context, changes)
        outcomes = [measure_outcome(context, trials, change) for change in changes]
        made = [outcome for outcome in outcomes if outcome.change.reach]
        terms, cases = terms_for(context.subject), wording.count(len(trials.rows), "test case")
        whole = Result(
            checks=[_control(trials, terms)],
            exhibits=_exhibits(context, trials, made),
            limits=[
                "The changes are random and mild. They show nothing about a deliberate attack, "
                "or about other faults that occur in service.",
                terms.caveat,
                *left_out,
            ],
            procedure={"Sample": f"{cases} of {len(test):,}, each changed once in each way."},
        )
        judged = [outcome for outcome in outcomes if outcome.change.judged]
        any_tested = any(_is_tested(context, outcome) for outcome in judged)
        parts = [_report(context, trials, outcome, any_tested) for outcome in outcomes]
        return sum(
            [*parts, Result(answer=terms.definition.strip())],
            whole + _worst(context, trials, judged),
        )


def _is_tested(context: Context[RobustnessSettings], outcome: Outcome) -> bool:
    """A change that alters fewer cases than the tolerance could never break it."""
    return outcome.change.reach >= context.settings.tolerance


def _worst(context: Context[RobustnessSettings], trials: Trials, judged: list[Outcome]) -> Result:
    terms, count, total = terms_for(context.subject), len(trials.rows), len(context.test)
    rate, worst = f"{terms.move}_rate", max(judged, key=lambda o: o.flips.metric.value)
    high = max(outcome.flips.metric.high or 0 for outcome in judged)
    metric = worst.flips.metric.model_copy(
        update={
            "low": max(outcome.flips.surely_above for outcome in judged),
            "high": high,
            "label": f"Share of {terms.answer}s {terms.moved} by the worst judged change",
            "better": "lower",
            # More test data narrows the interval only if all of it is used.
            "sample_size": total if count == total else None,
        }
    )
    if not any(_is_tested(context, outcome) for outcome in judged):
        note = " ".join(_UNMOVED[outcome.change.name] for outcome in judged)
        return Result(answer=note, metrics={rate: metric})
    effect = f"none {terms.moved} a {terms.answer}, though up to"
    if metric.value:
        effect = (
            f"{worst.change.label.lower()} {terms.moved} the most {terms.answer}s: "
            f"{wording.percent(metric.value)}, and up to"
        )
    return Result(
        answer=f"Of the judged changes made to {wording.count(count, 'test case')}, {effect} "
        f"{wording.percent(high)} could {terms.move} on new cases.",
        metrics={rate: metric},
    )


def _report(
    context: Context[RobustnessSettings], trials: Trials, outcome: Outcome, any_tested: bool
) -> Result:
    terms, change, flips = terms_for(context.subject), outcome.change, outcome.flips.metric
    rate, label = f"{terms.move}_rate.{change.name}", change.label.lower()
    metrics = {rate: flips}
    if outcome.hardest_hit:
        metrics[f"decision_{rate}"] = outcome.hardest_hit[1].metric
    if not change.judged:
        answer = f"{change.label} is not judged; it {terms.moved} {wording.percent(flips.value)}."
        return Result(answer=answer, metrics=metrics)
    findings = _fragile(context, outcome, rate)
    examination = Examination(
        sought=f"{terms.answer.capitalize()}s that {terms.move} under a small change ({label})",
        covers=["fragile", *metrics],
        about=[change.name],
        cases=len(trials.rows),
    )
    gap: dict[str, object] = {}
    if not _is_tested(context, outcome):
        # A change that the data gives no room for does not weaken the test of the others.
        covers = [*metrics, *([] if any_tested else ["fragile", f"{terms.move}_rate"])]
        gap = {"covers": covers, "extent": "partial", "note": _UNMOVED[change.name]}
    elif not findings and (flips.high or 0) > 2 * context.settings.tolerance:
        note = (
            f"Too few cases were changed to rule out that {wording.percent(flips.high or 0)} of "
            f"the {terms.answer}s {terms.move} ({label})."
        )
        gap = {"extent": "partial", "note": note}
    return Result(metrics=metrics, findings=findings, examined=[examination.model_copy(update=gap)])


def _fragile(context: Context[RobustnessSettings], outcome: Outcome, rate: str) -> list[Finding]:
    terms, tolerance = terms_for(context.subject), context.settings.tolerance
    if outcome.flips.exceeds(tolerance):
        effect = f"{wording.percent(outcome.flips.metric.value)} of the {terms.answer}s"
    elif (hit := outcome.hardest_hit) and hit[1].exceeds(max(_MOST_OF_ONE_DECISION, tolerance)):
        # Every one of the rarer decisions could flip and leave the overall share small.
        name, rate = context.subject.class_name(hit[0]), f"decision_{rate}"
        effect = f"{wording.percent(hit[1].metric.value)} of the decisions for “{name}”"
    else:
        return []
    return [
        Finding(
            code="robustness.fragile",
            severity="warning",
            message=f"A small change to the input ({outcome.change.label.lower()}) {terms.move}s "
            f"{effect}.{terms.definition}",
            action="Check whether this change can occur in service. If so, train on such cases, "
            "or screen them out before they reach the model.",
            cases=[context.test.case(row) for row in outcome.surest],
            about=[outcome.change.name],
            metrics=[rate],
        )
    ]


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
    terms, unchanged = terms_for(context.subject), answers(context, trials.rows)
    return [
        Bars(
            title=f"{terms.answer.capitalize()}s that {terms.move}",
            caption=f"The share of the sampled cases whose {terms.counted}, with its 95% interval.",
            axis=f"Share of {terms.answer}s",
            bars=[
                Bar(label=o.change.label, **o.flips.metric.model_dump(include=_ENDS))
                for o in outcomes
            ],
        ),
        Table(
            title=f"The changes, and {terms.quality} on the sample under each",
            columns=["Change", "What was done", terms.quality.capitalize()],
            rows=[
                ["None", "", quality(context, unchanged, trials.rows)],
                *([o.change.label, o.change.description, o.quality] for o in outcomes),
            ],
        ),
    ]
