"""The results as Markdown tables."""

from collections import Counter

from scipy.stats import binomtest

from defects.kinds import HARD, KINDS, PLAN, Kind
from defects.outcomes import TWIN_NAME


def report(results: list[dict]) -> str:
    by_kind = {key: [r for r in results if r["kind"] == key] for key in PLAN}
    header = ["Defect", "Strength", "Caught", "Twins with that finding", "Twins with any warning"]
    tables = [
        _table(header, [_summary(PLAN[key], by_kind[key]) for key in keys if by_kind[key]])
        for keys in (KINDS, HARD)
    ]
    details = [_details(PLAN[key], found) for key, found in by_kind.items() if found]
    tables.append(_table(["Defect", "Caught, by data set", "Weaker strengths"], details))
    tables.append(_warnings([r for key in KINDS for r in by_kind[key]]))
    faults = Counter(
        f"`{method}` was `{status}` ({result['kind']}, {strength}, {result['source']})"
        for result in results
        for strength, outcome in result["outcomes"].items()
        for method, status in (outcome["faults"].items() if outcome else ())
    )
    lines = [f"- {times} × {fault}" for fault, times in faults.items()]
    lines.append(f"- Commits: {', '.join(sorted({r['commit'] for r in results}))}")
    lines.append(f"- Processor time: {sum(r['seconds'] for r in results):.0f} s")
    return "\n\n".join([*tables, "\n".join(lines)])


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _share(results: list[dict], strength: str, key: str = "raised", interval: bool = True) -> str:
    outcomes = [result["outcomes"][strength] for result in results]
    planted = [outcome for outcome in outcomes if outcome]
    hits = sum(bool(outcome[key]) for outcome in planted)
    text = f"{hits}/{len(planted)}"
    if interval and planted:
        low, high = binomtest(hits, len(planted)).proportion_ci()
        text += f" ({100 * low:.0f}–{100 * high:.0f}%)"
    if len(planted) < len(outcomes):
        text += f", {len(outcomes) - len(planted)} not planted"
    return text


def _summary(kind: Kind, results: list[dict]) -> list[str]:
    full = kind.full[0]
    twins = _share(results, TWIN_NAME), _share(results, TWIN_NAME, "warnings")
    return [kind.name, full, _share(results, full), *twins]


def _details(kind: Kind, results: list[dict]) -> list[str]:
    full, *weaker = kind.strengths
    by_source = [
        f"{source.name} {_share(own, full, interval=False)}"
        for source in kind.sources
        if (own := [result for result in results if result["source"] == source.name])
    ]
    by_strength = [f"{name}: {_share(results, name)}" for name in weaker]
    return [kind.name, "; ".join(by_source), "; ".join(by_strength)]


def _warnings(results: list[dict]) -> str:
    rows, names = [], sorted({result["source"] for result in results})
    groups = {name: [result for result in results if result["source"] == name] for name in names}
    for name, own in (groups | {"All": results}).items():
        twins = [twin for result in own if (twin := result["outcomes"][TWIN_NAME])]
        codes = Counter(code for twin in twins for code in twin["warnings"]).most_common()
        listed = ", ".join(f"`{code}` {times}" for code, times in codes)
        rows.append([name, _share(own, TWIN_NAME, "warnings", interval=False), listed])
    return _table(["Data set", "Twins with any warning", "Warnings"], rows)
