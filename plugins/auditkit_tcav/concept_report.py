"""What the dossier says about the named concepts."""

import math
from itertools import combinations

from auditkit import stats, wording
from auditkit.plugin import Check, Estimate, Examination, Finding, Metric, Result, Subject
from auditkit_tcav.concept_exhibits import concept_exhibits, quoted, worst_fits
from auditkit_tcav.concept_procedure import limits, procedure
from auditkit_tcav.effects import UNKNOWN, Size, Trial
from auditkit_tcav.reliance import Conclusion, conclude, trial_sizes
from auditkit_tcav.settings import TcavContext, TcavSettings
from auditkit_tcav.study import Study
from auditkit_tcav.swaps import find_swaps

_CONFOUNDED_FROM = 0.9
_CONCEPTS_LABELLED = 4
_NAMED_IN_THE_ANSWER = 3


def report_concepts(context: TcavContext, study: Study) -> Result:
    subject, conclusions = context.subject, conclude(context, study)
    fits, pictures = worst_fits(subject, study)
    relied_on = sum(conclusion.state == "relied on" for conclusion in conclusions)
    whole = Result(
        answer=_answer(subject, conclusions),
        metrics={"concepts_relied_on": Metric(value=relied_on, label="Named concepts relied on")},
        checks=[_check(context.settings, study, conclusions)],
        limits=limits(subject, study),
        procedure=procedure(context, study),
        inputs=study.pool.digests,
        exhibits=[*concept_exhibits(subject, study, conclusions), *fits],
        pictures=pictures,
    )
    parts = [_concept(context, study, conclusion) for conclusion in conclusions]
    parts += [_sizes(context, study, conclusions), _scores(subject, study)]
    return sum([*parts, _confounding(context, study), _examples(subject, study)], whole)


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


def _concept(context: TcavContext, study: Study, conclusion: Conclusion) -> Result:
    name, shown = conclusion.concept, quoted(context.subject, conclusion.concept)
    is_forbidden, findings, note = name in context.settings.forbidden, [], ""
    if conclusion.state == "relied on":
        findings.append(_reliance(context, study, conclusion))
    elif conclusion.why:
        note = f"Reliance on {shown} is neither shown nor ruled out: {conclusion.why}."
        findings.append(
            Finding(
                code="tcav.untested_concept",
                severity="info",
                message=note,
                action="Give more and clearer examples or more test cases, or name other layers.",
                about=[name],
            )
        )
    was_tested = conclusion.state != "not tested"
    cases = study.trials[name].cases if name in study.trials else study.cases
    examination = Examination(
        sought=f"Reliance on {shown}",
        covers=["relies_on_concept", "concepts_relied_on", *["forbidden_concept"] * is_forbidden],
        about=[name],
        cases=cases if was_tested else None,
        extent=("partial" if note else "full") if was_tested else "none",
        note=note,
        required=is_forbidden,
    )
    return Result(findings=findings, examined=[examination])


def _reliance(context: TcavContext, study: Study, conclusion: Conclusion) -> Finding:
    subject, name = context.subject, conclusion.concept
    is_forbidden = name in context.settings.forbidden
    action = "Ask a domain expert whether the concept is a sound reason for this class."
    if is_forbidden:
        action = "Remove the concept from the training data, or balance it across the classes, and "
        action += "train again."
    if conclusion.size is not None:
        does = _measured(context, name, study.trials[name], conclusion.size)
    else:
        assert conclusion.reading is not None
        score = conclusion.reading.score
        does = (
            f"inside the model, it pushes {'toward' if score.cosine > 0 else 'away from'} "
            f"“{subject.class_name(score.position)}” (p = {wording.number(score.p_value, 2)}); "
            "how far is not measured"
        )
    return Finding(
        code="tcav.forbidden_concept" if is_forbidden else "tcav.relies_on_concept",
        severity="critical" if is_forbidden else "info",
        message=f"The model relies on the {'forbidden ' if is_forbidden else ''}concept "
        f"{quoted(subject, name)}: {does}.",
        action=action,
        about=[name],
        metrics=[f"effect_size.{name}"] if name in study.trials else [],
    )


def _measured(context: TcavContext, name: str, trial: Trial, size: Size) -> str:
    how = "adding its words" if trial.kind == "words" else "stamping its mark"
    if trial.kind == "swap":
        columns = context.shared(find_swaps)[name].columns
        how = f"changing only {' and '.join(map(context.subject.words.column, columns))} to have it"
    change = _toward_limit(size)
    value, low, high = (
        math.exp(min(number, 700)) if size.kind == "odds" else 100 * number
        for number in (change.value, *stats.ends(change))
    )
    amount = wording.estimate(Estimate(value=value, low=low, high=high))
    if size.kind == "either way":
        return f"{how} moves a case's probability up or down by {amount} percentage points"
    target = f"“{context.subject.class_name(size.position)}”"
    cases = f"in cases of {'that class' if size.kind == 'own' else 'other classes'}"
    what, by = ("probability", f"{amount} percentage points")
    if size.kind == "odds":
        what, by = "odds", f"a factor of {amount}"
    if trial.kind == "gap":
        way = "higher" if size.limit > 0 else "lower"
        return (
            f"it shows in the inputs, and {cases} the model puts the {what} of {target} {way} "
            f"with it than without it, by {by}"
        )
    return (
        f"{how} {'raises' if size.limit > 0 else 'lowers'} the {what} of {target}, {cases}, by {by}"
    )


def _sizes(context: TcavContext, study: Study, conclusions: list[Conclusion]) -> Result:
    """Only a trial gives a size. A move along a vector can be several times the real effect."""
    subject, metrics, reliance = context.subject, {}, {}
    measured = [c.concept for c in conclusions if c.size is not None]
    found = {name: trial_sizes(context, study.trials[name]) for name in measured}
    for rank, name in enumerate(sorted(found, key=lambda name: -abs(found[name][0].change.value))):
        trial = study.trials[name]
        known = [s for s in found[name] if s.kind != "odds" and s.change != UNKNOWN]
        if not known:
            continue
        target = subject.class_name(known[0].position)
        label = f"Probability of “{target}” with {quoted(subject, name)}, less that without"
        metrics[f"leading_effect.{name}"] = Metric(
            **known[0].change.model_dump(), label=label if rank < _CONCEPTS_LABELLED else None
        )
        largest = max(map(_toward_limit, known), key=lambda change: change.value)
        metrics[f"effect_size.{name}"] = Metric(**largest.model_dump())
        if trial.kind != "gap" or study.is_learned(name):
            reliance[name] = largest
        for effect in trial.effects:
            key = f"{name}.{subject.task.classes[effect.position]}"
            if effect.in_others != UNKNOWN:
                metrics[f"effect.{key}"] = Metric(**effect.in_others.model_dump())
            if effect.log_odds is not None:
                metrics[f"log_odds_effect.{key}"] = Metric(**effect.log_odds.model_dump())
    return Result(metrics=metrics, reliance=reliance)


def _toward_limit(size: Size) -> Estimate:
    value, (low, high) = size.change.value, stats.ends(size.change)
    return size.change if size.limit > 0 else Estimate(value=-value, low=-high, high=-low)


def _scores(subject: Subject, study: Study) -> Result:
    metrics, classes = {}, subject.task.classes
    for name, vectors in study.vectors.items():
        for layer, vector in vectors.items():
            metrics[f"accuracy.{name}.{layer}"] = Metric(**vector.accuracy.model_dump())
    for reading in study.readings:
        if reading.counts:  # so that no rule can pass on a concept that was not learned
            score = reading.score
            key = f"{reading.concept}.{classes[score.position]}.{score.layer}"
            metrics[f"score.{key}"] = Metric(**score.share.model_dump())
            metrics[f"p_value.{key}"] = Metric(value=score.p_value)
    for pair in study.comparisons:
        key = f"{pair.first}.{pair.second}.{classes[pair.score.position]}.{pair.score.layer}"
        metrics[f"relative_score.{key}"] = Metric(**pair.score.share.model_dump())
        metrics[f"relative_p_value.{key}"] = Metric(value=pair.score.p_value)
    return Result(metrics=metrics)


def _confounding(context: TcavContext, study: Study) -> Result:
    subject, names = context.subject, list(context.settings.concepts)
    if len(names) < 2:
        return Result()
    # A baseline needs the metric of every pair, so one without vectors is recorded as unknown.
    unknown = Metric(value=0, low=0, high=1, standard_error=1)
    metrics = {f"confounding.{a}.{b}": unknown for a, b in combinations(names, 2)}
    missed, findings = len(metrics) - len(study.likenesses), []
    for pair in study.likenesses:
        key = f"{pair.first}.{pair.second}"
        metrics[f"cosine.{key}"] = Metric(value=pair.cosine)
        metrics[f"confounding.{key}"] = Metric(
            value=abs(pair.cosine), standard_error=pair.standard_error
        )
        if abs(pair.cosine) >= _CONFOUNDED_FROM:
            relation = "the same thing" if pair.cosine > 0 else "opposites"
            findings.append(
                Finding(
                    code="tcav.confounded_concepts",
                    severity="warning",
                    message=f"The model sees {quoted(subject, pair.first)} and "
                    f"{quoted(subject, pair.second)} as nearly {relation} (cosine "
                    f"{wording.number(pair.cosine, 2)}), so one may explain the other's score.",
                    action="Add examples that show one concept without the other.",
                    about=[pair.first, pair.second],
                    metrics=[f"confounding.{key}"],
                )
            )
    note = f"{wording.count(missed, 'pair')} of concepts had no two learned vectors to compare."
    examination = Examination(
        sought="Concepts that the model cannot tell apart",
        covers=["confounded_concepts"],
        about=names,
        extent=("partial" if study.likenesses else "none") if missed else "full",
        note=note if missed else "",
    )
    return Result(metrics=metrics, findings=findings, examined=[examination] * bool(study.probe))


def _examples(subject: Subject, study: Study) -> Result:
    findings = [
        Finding(
            code="tcav.duplicate_examples",
            severity="info",
            message=f"The examples of {quoted(subject, name)} hold "
            f"{wording.count(contrast.duplicates, 'copy', 'copies')}, which the test left out.",
            action="Replace the copies with new examples.",
            about=[name],
        )
        for name, contrast in study.contrasts.items()
        if contrast.duplicates
    ]
    seeks_copies = subject.kind != "table" and study.probe is not None
    examination = Examination(
        sought="Concepts left unsettled" + ", and copies among the examples" * seeks_copies,
        covers=["untested_concept", *["duplicate_examples"] * seeks_copies],
        about=list(study.contrasts),
    )
    return Result(findings=findings, examined=[examination])


def _check(settings: TcavSettings, study: Study, conclusions: list[Conclusion]) -> Check:
    """One usable concept is enough: the others are left out, and do not spoil its result."""
    tested = sum(conclusion.state != "not tested" for conclusion in conclusions)
    message = f"{tested} of {wording.count(len(conclusions), 'concept')} could be tested."
    accuracies = [
        vector.accuracy.value
        for name, own in study.vectors.items()
        if name not in study.trials
        for vector in own.values()
    ]
    if accuracies:
        message += (
            " A concept's vector must sort examples that it was not fitted on better than chance, "
            f"with a balanced accuracy of at least {wording.number(settings.min_accuracy, 2)}. "
            f"The best was {wording.number(max(accuracies), 2)}."
        )
    return Check(
        name="held_out_accuracy",
        passed=tested > 0,
        message=message,
        value=max(accuracies, default=None),
        limit=settings.min_accuracy if accuracies else None,
    )
