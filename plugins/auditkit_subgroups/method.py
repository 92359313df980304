"""The `subgroups` method."""

from collections.abc import Collection, Sequence
from functools import partial

import pandas as pd
from pydantic import Field

from auditkit import stats, wording
from auditkit.grouping import LEAST_PEOPLE_SHOWN, Group, Grouping, by_column
from auditkit.plugin import (
    Context,
    Exhibit,
    InputError,
    Method,
    NotApplicable,
    Result,
    Settings,
    Subject,
)
from auditkit_subgroups import exhibits, gaps
from auditkit_subgroups.groups import intersections, withheld_groups
from auditkit_subgroups.measures import amount_measures, measures
from auditkit_subgroups.metrics import LABELS, gap_metrics, proxy_metric
from auditkit_subgroups.proxies import find_proxies, proxy_findings


class SubgroupSettings(Settings):
    min_people: int = Field(default=30, ge=LEAST_PEOPLE_SHOWN)
    """A group with fewer people among the test cases is not judged."""
    gap_ratio: float = Field(default=1.25, ge=1)
    """How many times everyone else's rate of errors is large enough to warn of."""
    proxy_auc: float = Field(default=0.8, gt=0.5, le=1)
    bands: dict[str, list[float]] = {}
    """Where to cut a numeric column, as in ``{ age = [25, 62] }``. The default is its quartiles."""
    intersections: bool = True


class Subgroups(Method[SubgroupSettings]):
    name = "subgroups"
    position = 15
    title = "Groups"
    question = "Does the model serve some groups worse, and does any input stand in for a group?"
    tasks = ("classification", "regression")
    settings = SubgroupSettings
    metrics = (*LABELS, *(f"{name}.*" for name in LABELS), "proxy_auc")
    shares = ("*_rate_gap*", "selection_rate_ratio*", "proxy_auc")
    findings = ("gap", "proxy", "direct_input", "selection_differs")

    def possible_metrics(self, context: Context[SubgroupSettings]) -> list[str]:
        return [name.replace("*", group) for name in self.metrics for group in context.test.groups]

    def validate(self, context: Context[SubgroupSettings]) -> None:
        test = context.test
        for column, edges in context.settings.bands.items():
            where = f"methods.subgroups.bands.{column}"
            if column not in test.groups:
                raise InputError(f"{where}: that column is not in [data] groups")
            cells = test.table[column]
            if not pd.api.types.is_numeric_dtype(cells) or stats.numbers_in(cells) is None:
                raise InputError(f"{where}: that column does not hold numbers")
            if not edges or edges != sorted(set(edges)):
                raise InputError(f"{where}: list one or more edges in rising order")
        if not test.groups:
            raise NotApplicable("No groups were named in [data] groups, so none were compared.")

    def unexamined(self, context: Context[SubgroupSettings]) -> list[str]:
        return [] if context.subject.kind == "table" else ["proxy", "direct_input"]

    def run(self, context: Context[SubgroupSettings]) -> Result:
        subject, test, settings = context.subject, context.test, context.settings
        least = settings.min_people
        whole = [by_column(subject, c, settings.bands.get(c)) for c in dict.fromkeys(test.groups)]
        groupings = whole + (intersections(whole, test.people) if settings.intersections else [])
        if subject.is_regression:
            found = amount_measures(subject, context.amounts(test))
        else:
            found = measures(subject, context.outputs(test).probabilities)
        [errors] = [measure for measure in found.values() if measure.is_main]
        tested = [found[name] for name in gaps.TESTED if name in found]
        compare = partial(gaps.compare, measures=tested, min_people=least)
        comparisons = [c for part in context.map(compare, groupings, "Comparing") for c in part]
        if not comparisons:
            raise NotApplicable(
                f"No group has {least} people among the test cases and {LEAST_PEOPLE_SHOWN} "
                "others to compare with."
            )
        worse = [c for c in gaps.supported(comparisons) if c.matters(settings.gap_ratio)]
        proxies = [p for g in whole for p in find_proxies(context, g, gaps.judged(g, least))]
        stand_ins = [proxy for proxy in proxies if proxy.reaches(settings.proxy_auc)]

        withheld = {group for each in groupings for group in withheld_groups(subject, each)}
        shown: list[Exhibit] = [exhibits.error_bars(whole, errors, least)]
        for number, grouping in enumerate([g for g in groupings if len(g.groups) > 1], 1):
            shown += exhibits.group_tables(subject, grouping, found, worse, least, withheld, number)
        shown += [exhibits.proxy_table(subject, proxies)] if proxies else []
        revealing = {proxy.column for proxy in stand_ins}
        return Result(
            answer=_answer(comparisons, worse, len(revealing) if proxies else None),
            metrics=gap_metrics(whole, found, least, withheld) | proxy_metric(proxies),
            findings=[
                *gaps.gap_findings(worse, withheld),
                *proxy_findings(subject, stand_ins),
                *gaps.selection_findings(subject, whole, found, least, withheld),
            ],
            checks=[gaps.shuffle_check(whole, errors, least, context.rng("shuffle"))],
            exhibits=shown,
            limits=_limits(subject, whole, least, withheld),
            procedure={
                "Comparisons": f"{len(comparisons):,}, each of one group against everyone else, "
                "with the chance of any false alarm held to 5% (weighted Holm).",
                "Rare values": f"Those of fewer than {LEAST_PEOPLE_SHOWN} people are pooled; a "
                "pool that small joins the largest group.",
            },
        )


def _answer(
    comparisons: Sequence[gaps.Comparison], worse: Sequence[gaps.Comparison], proxies: int | None
) -> str:
    compared = wording.count(len({c.group for c in comparisons}), "group")
    failing = len({gap.group for gap in worse})
    leaning = "calibration" if comparisons[0].measure.spread is None else "bias"
    answer = (
        f"Of the {compared} compared, {failing or 'none'} {'fare' if failing > 1 else 'fares'} "
        f"clearly and materially worse than everyone else in errors or {leaning}."
    )
    if proxies is None:
        return answer
    if not proxies:
        return f"{answer} No other single input was found to stand in for a group."
    return f"{answer} {wording.count(proxies, 'input')} can stand in for a group."


def _limits(
    subject: Subject, groupings: Sequence[Grouping], min_people: int, withheld: Collection[Group]
) -> list[str]:
    limits = [
        "A gap does not show its cause, and finding none does not show fairness: a small group "
        "can hide a large gap, and the labels may themselves be biased."
    ]
    if unjudged := [
        f"“{subject.words.column(grouping.columns[0])}”"
        for grouping in groupings
        if len(grouping.groups) < 2
        or not gaps.judged(grouping, min_people).all()
        or any(group.value.endswith("rare values)") for group in grouping.groups)
    ]:
        limits.append(
            f"Groups of fewer than {min_people} people are not judged, and do not enter the "
            f"widest gaps. This concerns {', '.join(unjudged)}."
        )
    if blanked := [
        f"“{subject.words.column(grouping.columns[0])}”"
        for grouping in groupings
        if any(group in withheld for group in grouping.groups)
    ]:
        limits.append(
            f"Some groups of {', '.join(blanked)} have under {LEAST_PEOPLE_SHOWN} people in a "
            "class. The widest gaps in false negatives and false positives leave out the groups "
            "whose figures are blank, and may be too small. Their upper ends allow for each "
            "such rate that could be measured."
        )
    limits.append(
        "Inputs were tested as stand-ins one at a time. Several together may reveal more."
        if subject.kind == "table"
        else "Whether the inputs themselves reveal a person's group was not tested."
    )
    return limits
