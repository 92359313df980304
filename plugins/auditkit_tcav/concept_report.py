"""What the dossier says about the named concepts."""

import math
from collections.abc import Iterator

from auditkit import wording
from auditkit.plugin import Check, Examination, Finding, Metric, Result, Subject
from auditkit_tcav.concept_exhibits import concept_exhibits, quoted, worst_fits
from auditkit_tcav.reliance import RARE_BELOW, Conclusion, conclude, moves_probability, shift
from auditkit_tcav.settings import TcavContext, TcavSettings
from auditkit_tcav.study import Reading, Study

_CONFOUNDED_FROM = 0.9
_CONCEPTS_LABELLED = 4
_NAMED_IN_THE_ANSWER = 3


def report_concepts(context: TcavContext, study: Study) -> Result:
    subject, settings = context.subject, context.settings
    conclusions = conclude(study, settings)
    fits, pictures = worst_fits(subject, study)
    return Result(
        answer=_answer(subject, conclusions),
        metrics=_metrics(subject, study, conclusions),
        reliance={c.concept: shift(c.reading) for c in conclusions if c.reading is not None},
        findings=list(_findings(subject, settings, study, conclusions)),
        checks=[_check(settings, study, conclusions)],
        limits=_limits(subject, study),
        procedure=_procedure(settings, study),
        examined=[
            Examination(
                sought=f"Reliance on {quoted(subject, c.concept)}",
                covers=["relies_on_concept", *["forbidden_concept"] * is_forbidden],
                about=[c.concept],
                extent="partial" if c.why else "full",
                required=is_forbidden,
            )
            for c in conclusions
            for is_forbidden in [c.concept in settings.forbidden]
        ],
        inputs=study.pool.digests,
        exhibits=[*concept_exhibits(subject, settings, study, conclusions), *fits],
        pictures=pictures,
    )


def _names(subject: Subject, conclusions: list[Conclusion]) -> str:
    names = [quoted(subject, c.concept) for c in conclusions[:_NAMED_IN_THE_ANSWER]]
    if more := len(conclusions) - len(names):
        names.append(wording.count(more, "more concept"))
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _answer(subject: Subject, conclusions: list[Conclusion]) -> str:
    openings = {
        "relied on": "The model relies on {}.",
        "small effect": "The model responds to {}, but by too little to count as reliance.",
        "no reliance found": "No reliance was found on {}.",
        "unsettled": "The evidence on {} settles nothing.",
        "not tested": "No reliable test was possible for {}.",
    }
    groups = {state: [c for c in conclusions if c.state == state] for state in openings}
    return " ".join(
        openings[state].format(_names(subject, group)) for state, group in groups.items() if group
    )


def _metrics(subject: Subject, study: Study, conclusions: list[Conclusion]) -> dict[str, Metric]:
    relied_on = sum(conclusion.state == "relied on" for conclusion in conclusions)
    metrics = {"concepts_relied_on": Metric(value=relied_on, label="Named concepts relied on")}
    leading = [(c.concept, c.reading) for c in conclusions if c.reading is not None]
    leading.sort(key=lambda pair: -abs(shift(pair[1]).value))
    for rank, (name, reading) in enumerate(leading):
        label = f"Effect of {quoted(subject, name)} on {_class(subject, reading)}"
        metrics[f"leading_effect.{name}"] = Metric(
            **shift(reading).model_dump(), label=label if rank < _CONCEPTS_LABELLED else None
        )
    for name, vectors in study.vectors.items():
        for layer, vector in vectors.items():
            metrics[f"accuracy.{name}.{layer}"] = Metric(**vector.accuracy.model_dump())
    classes = subject.task.classes
    for reading in study.readings:
        if reading.counts:  # so that no rule can pass on a concept that was not learned
            score = reading.score
            key = f"{reading.concept}.{classes[score.position]}.{score.layer}"
            metrics |= {
                f"score.{key}": Metric(**score.share.model_dump()),
                f"effect.{key}": Metric(**reading.effect.model_dump()),
                f"log_odds_effect.{key}": Metric(**reading.log_odds_effect.model_dump()),
                f"p_value.{key}": Metric(value=score.p_value),
            }
    for pair in study.comparisons:
        key = f"{pair.first}.{pair.second}.{classes[pair.score.position]}.{pair.score.layer}"
        metrics[f"relative_score.{key}"] = Metric(**pair.score.share.model_dump())
        metrics[f"relative_p_value.{key}"] = Metric(value=pair.score.p_value)
    return metrics | {
        f"cosine.{p.first}.{p.second}": Metric(value=p.cosine) for p in study.likenesses
    }


def _class(subject: Subject, reading: Reading) -> str:
    return f"“{subject.class_name(reading.score.position)}”"


def _findings(
    subject: Subject, settings: TcavSettings, study: Study, conclusions: list[Conclusion]
) -> Iterator[Finding]:
    for conclusion in conclusions:
        name, reading = quoted(subject, conclusion.concept), conclusion.reading
        if conclusion.state == "relied on" and reading is not None:
            yield _reliance(subject, settings, reading)
        elif conclusion.why:
            yield Finding(
                code="tcav.untested_concept",
                severity="info",
                message=f"Reliance on {name} is neither shown nor ruled out: {conclusion.why}.",
                action="Give more and clearer examples or more test cases, or name other layers.",
                about=[conclusion.concept],
            )
        if copies := study.contrasts[conclusion.concept].duplicates:
            yield Finding(
                code="tcav.duplicate_examples",
                severity="info",
                message=f"The examples of {name} hold {wording.count(copies, 'copy', 'copies')}, "
                "which the test left out.",
                action="Replace the copies with new examples.",
                about=[conclusion.concept],
            )
    for pair in study.likenesses:
        if abs(pair.cosine) >= _CONFOUNDED_FROM:
            relation = "the same thing" if pair.cosine > 0 else "opposites"
            yield Finding(
                code="tcav.confounded_concepts",
                severity="warning",
                message=f"The model sees {quoted(subject, pair.first)} and "
                f"{quoted(subject, pair.second)} as nearly {relation} (cosine "
                f"{wording.number(pair.cosine, 2)}), so a result for one may be due to the other.",
                action="Add examples that show one concept without the other.",
                about=[pair.first, pair.second],
            )


def _reliance(subject: Subject, settings: TcavSettings, reading: Reading) -> Finding:
    name, target = quoted(subject, reading.concept), _class(subject, reading)
    is_forbidden = reading.concept in settings.forbidden
    points = f"by {100 * abs(shift(reading).value):.1f} percentage points"
    if not moves_probability(reading, settings):
        factor = wording.number(math.exp(min(reading.log_odds_effect.value, 700)), 2)
        does = f"added to cases of other classes, it multiplies the odds of {target} by {factor}"
    elif reading.effect.value >= 0:
        does = f"added to cases of other classes, it raises the probability of {target} {points}"
    else:
        does = f"added to cases of {target}, it lowers the probability of that class {points}"
    return Finding(
        code="tcav.forbidden_concept" if is_forbidden else "tcav.relies_on_concept",
        severity="critical" if is_forbidden else "info",
        message=f"The model relies on the {'forbidden ' if is_forbidden else ''}concept {name}: "
        f"{does} (p = {wording.number(reading.score.p_value, 2)}).",
        action="Remove the concept from the training data, or balance it across the classes, and "
        "train again."
        if is_forbidden
        else "Ask a domain expert whether the concept is a sound reason for this class.",
        about=[reading.concept],
    )


def _check(settings: TcavSettings, study: Study, conclusions: list[Conclusion]) -> Check:
    """One usable concept is enough: the others are left out, and do not spoil its result."""
    tested = sum(conclusion.state != "not tested" for conclusion in conclusions)
    accuracies = [v.accuracy.value for own in study.vectors.values() for v in own.values()]
    best = f" The best was {wording.number(max(accuracies), 2)}." if accuracies else ""
    return Check(
        name="held_out_accuracy",
        passed=tested > 0,
        message=f"{tested} of {wording.count(len(conclusions), 'concept')} could be tested. A "
        "concept's vector must sort examples that it was not fitted on better than chance, with "
        f"a balanced accuracy of at least {wording.number(settings.min_accuracy, 2)}.{best}",
        value=max(accuracies, default=None),
        limit=settings.min_accuracy,
    )


def _limits(subject: Subject, study: Study) -> list[str]:
    limits = [
        "A concept is whatever sets its examples apart from the others, which may be more than "
        "its name says.",
        "A concept is added along one straight direction inside the model. Reliance that takes "
        "another form, or another layer, is not ruled out.",
        "On a model that is nearly always certain, adding a concept moves probabilities little, "
        "so a small effect can understate reliance.",
        "An effect's interval covers the choice of test cases, not the choice of examples.",
    ]
    if left_out := len(subject.task.classes) - len(study.classes):
        limits.append(f"The test leaves out {wording.count(left_out, 'class', 'classes')}.")
    if study.stand_ins:
        limits.append("For want of test cases of other classes, effects use the random examples.")
    return limits


def _procedure(settings: TcavSettings, study: Study) -> dict[str, str]:
    return {
        "Layers": ", ".join(study.probe.layers),
        "Concept vector": "A ridge classifier between the concept's examples and the others, "
        "scored by five-fold cross-validation",
        "Score": "The share of a class's cases in which its logit, less the mean of the other "
        "logits, rises along the concept vector",
        "Effect": "The mean change in a class's probability, in cases of other classes, when the "
        "layer moves along the concept vector by the gap between the two sets of examples. A "
        "case that already meets a concept's condition is set against itself without the concept",
        "Significance": f"{settings.permutations:,} shuffles of the examples' labels; two-sided, "
        "on the mean cosine and inner product between unit gradients and concept vector; "
        "corrected over layers and classes by the largest statistic, "
        "and over concepts by Bonferroni",
        "Reliance": f"A corrected p-value of at most {settings.significance:g}, and a change in "
        f"probability of at least {settings.min_effect:g} (less in proportion for a class with "
        f"under {RARE_BELOW:.0%} of an even share of the test cases) or a rise in the odds by a "
        f"factor of {settings.min_odds_factor:g}",
        "Test cases used": f"{study.cases:,}, as evenly from each class as the data allows",
    }
