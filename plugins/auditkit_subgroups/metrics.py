"""The widest gaps and the strongest proxy, as metrics for rules."""

from collections.abc import Collection, Mapping, Sequence
from math import ceil

import numpy as np

from auditkit import stats
from auditkit.grouping import Group, Grouping
from auditkit.plugin import Metric
from auditkit_subgroups.gaps import judged
from auditkit_subgroups.measures import Measure, widest_gap
from auditkit_subgroups.proxies import Proxy

LABELS = {
    "error_rate_gap": "Widest gap in error rate",
    "false_negative_rate_gap": "Widest gap in false negative rate",
    "false_positive_rate_gap": "Widest gap in false positive rate",
    "selection_rate_gap": "Widest gap in selection rate",
    "selection_rate_ratio": "Lowest selection rate over the highest",
    "mean_error_gap": "Widest gap in mean absolute error",
    "bias_gap": "Widest gap in predicted less recorded",
}


def gap_metrics(
    groupings: Sequence[Grouping],
    found: Mapping[str, Measure],
    min_people: int,
    withheld: Collection[Group],
) -> dict[str, Metric]:
    metrics = {}
    for name, label in LABELS.items():
        rate, _, form = name.rpartition("_")
        if (measure := found.get(rate)) is None:
            continue
        by_name, ceilings = {}, []
        for grouping in groupings:
            members, compared = grouping.members(), np.flatnonzero(judged(grouping, min_people))
            gap = widest_gap(measure, [members[at] for at in compared], ratio=form == "ratio")
            shown = [members[at] for at in compared if grouping.groups[at] not in withheld]
            if gap and measure.tells_classes and len(shown) < len(compared):
                # The exact gap would give a withheld rate away, but rules must still allow for it.
                ceilings.append(ceil(10 * stats.ends(gap)[1]) / 10)
                if gap := widest_gap(measure, shown):
                    gap = gap.model_copy(update={"high": max(stats.ends(gap)[1], ceilings[-1])})
            if gap:
                by_name[f"{name}.{grouping.columns[0]}"] = gap.model_dump()
        if not by_name:
            continue
        worst, size = min if form == "ratio" else max, len(measure.values)
        overall = {
            end: worst(gap[end] for gap in by_name.values()) for end in ("value", "low", "high")
        }
        overall["high"] = max([overall["high"], *ceilings])
        metrics[name] = Metric(
            **overall,
            label=label,
            sample_size=size,
            better=None if rate == "selection_rate" else "lower",
        )
        metrics |= {key: Metric(**gap, sample_size=size) for key, gap in by_name.items()}
    return metrics


def proxy_metric(proxies: Sequence[Proxy]) -> dict[str, Metric]:
    if not proxies:
        return {}
    strongest = Metric(
        value=max(proxy.auc.value for proxy in proxies),
        low=max(proxy.surely_above for proxy in proxies),
        high=max(proxy.auc.high or 0 for proxy in proxies),
        label="AUC of the strongest stand-in for a group",
    )
    return {"proxy_auc": strongest}
