"""Inputs from which a person's group can be told."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.grouping import Group, Grouping
from auditkit.plugin import (
    Context,
    Estimate,
    Examination,
    Finding,
    Indices,
    Metric,
    Result,
    Rows,
    Subject,
    Table,
)
from auditkit_subgroups.coverage import coverage, listed
from auditkit_subgroups.gaps import Study
from auditkit_subgroups.groups import judged

_MOST_CASES = 20_000
_MARGIN = 0.1


@dataclass(frozen=True)
class Proxy:
    column: str
    attribute: str
    group: Group
    """The group that the column tells apart best."""
    auc: Estimate
    surely_above: float
    """The lower end of the AUC, corrected for all the pairs of column and group."""

    def reaches(self, auc: float) -> bool:
        return self.auc.value >= auc and self.surely_above >= max(auc - _MARGIN, 0.5)


@dataclass(frozen=True, eq=False)
class Sample:
    """The cases of both splits in which proxies are sought."""

    frame: pd.DataFrame
    rows: Indices
    people: Indices | None
    folds: Indices


def stand_ins(context: Context[Any], study: Study) -> Result:
    subject = context.subject
    if not isinstance(subject.test.inputs, Rows):
        return Result(
            limits=["Whether the inputs themselves reveal a person's group was not tested."]
        )
    sample = _sample(context, study.columns)
    found = [_find_proxies(context, sample, g, judged(g, study.min_people)) for g in study.columns]
    proxies = [proxy for part in found for proxy in part]
    strong = [proxy for proxy in proxies if proxy.reaches(context.settings.proxy_auc)]
    examined = [
        Examination(
            sought=f"A single input that stands in for {study.name(grouping)}",
            covers=["proxy", "proxy_auc", f"proxy_auc.{grouping.columns[0]}"],
            about=list(grouping.columns),
            cases=len(sample.rows),
            **asdict(coverage(study, grouping, study.errors)),
        )
        for grouping in study.columns
    ]
    answer = ""
    if strong:
        inputs = wording.count(len({proxy.column for proxy in strong}), "input")
        answer = f"{inputs} can stand in for a group."
    elif proxies:
        scope = "" if all(each.extent == "full" for each in examined) else " that could be judged"
        answer = f"No single input was found to stand in for a group{scope}."
        if any(column in sample.frame for column in subject.test.groups):
            answer = f"{answer[:-1]}, though the model is given some groups directly."
    return Result(
        answer=answer,
        metrics=_metrics(proxies),
        findings=_findings(subject, strong),
        examined=examined,
        exhibits=[_table(subject, proxies)] if proxies else [],
        limits=["Inputs were tested as stand-ins one at a time. Several together may reveal more."],
    ) + _direct_inputs(subject, subject.test.inputs.frame)


def _sample(context: Context[Any], groupings: Sequence[Grouping]) -> Sample:
    """The cases are first sorted by what they hold, so that the order of rows plays no part."""
    splits = [data for data in (context.test, context.subject.train) if data is not None]
    frames = [data.inputs.frame for data in splits if isinstance(data.inputs, Rows)]
    frame = pd.concat(frames, ignore_index=True)
    codes = [_codes(grouping) for grouping in groupings]
    # A group enters by its size, so that its name plays none either.
    contents = [np.bincount(each)[each] for each in codes]
    for name in (name for name in frame.columns if name not in context.test.groups):
        numbers = stats.numbers_in(frame[name])
        contents.append(frame[name] if numbers is None else numbers.astype(np.float32))
    keys = [
        *codes,
        pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(contents))), index=False).to_numpy(),
    ]
    people = None
    if context.test.people is not None:
        people = np.concatenate([data.people for data in splits if data.people is not None])
        keys.insert(-1, np.bincount(people, keys[-1] >> 32)[people])
    rng = context.rng("proxies")
    rows = np.lexsort(keys)[np.sort(rng.permutation(len(frame))[:_MOST_CASES])]
    people = None if people is None else pd.factorize(people[rows])[0]
    return Sample(frame.take(rows), rows, people, stats.person_folds(len(rows), people, rng))


def _codes(grouping: Grouping) -> Indices:
    assert grouping.train_codes is not None
    return np.concatenate([grouping.codes, grouping.train_codes])


def _find_proxies(
    context: Context[Any], sample: Sample, grouping: Grouping, judged: stats.Flags
) -> list[Proxy]:
    """The five inputs that say most about this attribute, or all that say much; strongest first."""
    if not judged.any() or len(grouping.groups) < 2:
        return []
    # Numbered as they occur: in the order of their names, rounding would settle ties by name.
    codes, groups = pd.factorize(_codes(grouping)[sample.rows])
    frame, folds, judged = sample.frame, sample.folds, judged[groups]
    names = [name for name in frame.columns if name != grouping.columns[0]]
    screen = partial(_best_group, codes=codes, folds=folds, judged=judged)
    best = context.map(screen, [frame[name] for name in names], "Looking for proxies")
    tail, found = stats.TAIL / max(len(names) * judged.sum(), 1), []
    for rank, at in enumerate(np.argsort([-area for area, _ in best], stable=True)):
        area, group = best[at]
        if rank >= 5 and area < context.settings.proxy_auc - _MARGIN:
            break
        scores, cells = stats.column_scores(frame[names[at]], codes, folds)
        if auc := stats.auc(scores[cells, group], codes == group, sample.people):
            sure = auc.estimate(tail).low or 0.0
            attribute = grouping.columns[0]
            found.append(
                Proxy(names[at], attribute, grouping.groups[groups[group]], auc.estimate(), sure)
            )
    return found


def _best_group(
    column: pd.Series, codes: Indices, folds: Indices, judged: stats.Flags
) -> tuple[float, int]:
    areas = stats.column_aucs(column, codes, folds)
    areas[~judged] = 0
    return float(areas.max()), int(areas.argmax())


def _metrics(proxies: Sequence[Proxy]) -> dict[str, Metric]:
    if not proxies:
        return {}
    metrics = {"proxy_auc": _strongest(proxies, "AUC of the strongest stand-in for a group")}
    for attribute in dict.fromkeys(proxy.attribute for proxy in proxies):
        own = [proxy for proxy in proxies if proxy.attribute == attribute]
        metrics[f"proxy_auc.{attribute}"] = _strongest(own)
        metrics |= {f"proxy_auc.{attribute}.{proxy.column}": _strongest([proxy]) for proxy in own}
    return metrics


def _strongest(proxies: Sequence[Proxy], label: str | None = None) -> Metric:
    return Metric(
        value=max(proxy.auc.value for proxy in proxies),
        low=max(proxy.surely_above for proxy in proxies),
        high=max(proxy.auc.high or 0 for proxy in proxies),
        label=label,
    )


def _findings(subject: Subject, stand_ins: list[Proxy]) -> list[Finding]:
    """One for each attribute."""
    words, findings = subject.words, []
    for attribute in dict.fromkeys(proxy.attribute for proxy in stand_ins):
        top, *others = (proxy for proxy in stand_ins if proxy.attribute == attribute)
        also = listed([words.column(proxy.column) for proxy in others], "inputs")
        findings.append(
            Finding(
                code="subgroups.proxy",
                severity="warning",
                message=f"The input “{words.column(top.column)}” alone tells the group "
                f"“{top.group.shown}” from everyone else, with an AUC of "
                f"{wording.estimate(top.auc, 2)}"
                + (
                    f"; {also} can also stand in for “{words.column(attribute)}”."
                    if others
                    else "."
                ),
                action="See how much the model relies on such an input. Remove it, or record why "
                "it is needed although it reveals the group.",
                about=[*(proxy.column for proxy in (top, *others)), attribute],
                metrics=[
                    f"proxy_auc.{attribute}",
                    *(f"proxy_auc.{attribute}.{proxy.column}" for proxy in (top, *others)),
                ],
            )
        )
    return findings


def _direct_inputs(subject: Subject, inputs: pd.DataFrame) -> Result:
    columns = list(dict.fromkeys(subject.test.groups))
    sought = Examination(sought="A group given as an input", covers=["direct_input"], about=columns)
    if not (used := [column for column in columns if column in inputs]):
        return Result(examined=[sought])
    finding = Finding(
        code="subgroups.direct_input",
        severity="info",
        message=f"The model is given {', '.join(f'“{subject.words.column(g)}”' for g in used)} "
        "directly as input.",
        action="Confirm that this is lawful and needed for the intended use.",
        about=used,
    )
    return Result(findings=[finding], examined=[sought])


def _table(subject: Subject, proxies: Sequence[Proxy]) -> Table:
    strongest = sorted(proxies, key=lambda proxy: -proxy.auc.value)[:8]
    return Table(
        title="The inputs that say most about a group",
        caption="How well each input alone tells the group from everyone else: an AUC of 0.5 is "
        "guessing, and 1 is certainty.",
        columns=["Input", "Group", "AUC"],
        rows=[[subject.words.column(p.column), p.group.shown, p.auc] for p in strongest],
        detail=True,
    )
