"""Inputs from which a person's group can be told."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from auditkit import stats, wording
from auditkit.grouping import Group, Grouping
from auditkit.plugin import Context, Estimate, Finding, Indices, Rows, Subject, listing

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


def find_proxies(context: Context[Any], grouping: Grouping, judged: stats.Flags) -> list[Proxy]:
    """The five inputs that say most about this attribute, or all that say much; strongest first."""
    splits = [data for data in (context.test, context.subject.train) if data is not None]
    frames = [data.inputs.frame for data in splits if isinstance(data.inputs, Rows)]
    if not frames or not judged.any() or len(grouping.groups) < 2:
        return []
    assert grouping.train_codes is not None
    codes = np.concatenate([grouping.codes, grouping.train_codes])
    rng = context.rng("proxies")
    rows = np.sort(rng.permutation(len(codes))[:_MOST_CASES])
    people = None
    if context.test.people is not None:
        people = np.concatenate([data.people for data in splits if data.people is not None])[rows]
    codes, folds = codes[rows], stats.person_folds(len(rows), people, rng)
    frame = pd.concat(frames, ignore_index=True).take(rows)
    names = [name for name in frame.columns if name != grouping.columns[0]]
    screen = partial(_best_group, codes=codes, folds=folds, judged=judged)
    best = context.map(screen, [frame[name] for name in names], "Looking for proxies")
    tail, found = stats.TAIL / max(len(names) * judged.sum(), 1), []
    for rank, at in enumerate(np.argsort([-area for area, _ in best], stable=True)):
        area, group = best[at]
        if rank >= 5 and area < context.settings.proxy_auc:
            break
        scores, cells = stats.column_scores(frame[names[at]], codes, folds)
        if auc := stats.auc(scores[cells, group], codes == group, people):
            sure = auc.estimate(tail).low or 0.0
            attribute = grouping.columns[0]
            found.append(Proxy(names[at], attribute, grouping.groups[group], auc.estimate(), sure))
    return found


def _best_group(
    column: pd.Series, codes: Indices, folds: Indices, judged: stats.Flags
) -> tuple[float, int]:
    areas = stats.column_aucs(column, codes, folds)
    areas[~judged[: len(areas)]] = 0
    return float(areas.max()), int(areas.argmax())


def proxy_findings(subject: Subject, stand_ins: list[Proxy]) -> list[Finding]:
    """One for each attribute."""
    words, inputs, findings = subject.words, subject.test.inputs, []
    for attribute in dict.fromkeys(proxy.attribute for proxy in stand_ins):
        top, *others = (proxy for proxy in stand_ins if proxy.attribute == attribute)
        also = listing([words.column(proxy.column) for proxy in others], 3)
        findings.append(
            Finding(
                code="subgroups.proxy",
                severity="warning",
                message=f"The input “{words.column(top.column)}” alone tells the group "
                f"“{top.group.shown}” from everyone else, with an AUC of "
                f"{wording.estimate(top.auc, 2)}"
                + (f"; {also} can also stand in for {words.column(attribute)}." if others else "."),
                action="See how much the model relies on such an input. Remove it, or record why "
                "it is needed although it reveals the group.",
                about=[*(proxy.column for proxy in (top, *others)), attribute],
            )
        )
    if isinstance(inputs, Rows) and (used := [g for g in subject.test.groups if g in inputs.frame]):
        findings.append(
            Finding(
                code="subgroups.direct_input",
                severity="info",
                message=f"The model is given {', '.join(f'“{words.column(g)}”' for g in used)} "
                "directly as input.",
                action="Confirm that this is lawful and needed for the intended use.",
                about=used,
            )
        )
    return findings
