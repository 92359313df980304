"""The commands that compare a dossier with another, or with a fresh computation."""

from pathlib import Path
from typing import Annotated

import typer

from auditkit import wording
from auditkit.cli import EXIT_CODES
from auditkit.cli.audits import AuditFile
from auditkit.cli.terminal import progress, say

_MOST_DIFFERENCES = 40


def diff(
    old: Annotated[Path, typer.Argument(help="The earlier folder, from run or check.")],
    new: Annotated[Path, typer.Argument(help="The later one.")],
) -> None:
    """Show what changed between two audits, beyond noise. It verifies neither."""
    from auditkit import baselines
    from auditkit.evidence.store import read_dossier

    before, after = read_dossier(old), read_dossier(new)
    say(f"Verdict: {before.verdict} -> {after.verdict}")
    changes = baselines.diff(before, after).changes
    for change in changes:
        say(f"  {change.effect:<10}{change.message}")
    if all(change.kind == "subject" for change in changes):
        say("  No metric, finding or reliance changed beyond its noise.")
    rows = [
        (f"{method}.{name}", wording.estimate(earlier.metrics[name]), wording.estimate(metric))
        for method, record in after.evidence.items()
        if (earlier := before.evidence.get(method)) and earlier.status == record.status == "ok"
        for name, metric in record.metrics.items()
        if metric.label and name in earlier.metrics and earlier.metrics[name] != metric
    ]
    if rows:
        say("Measures that moved at all:")
    for name, was, now in rows:
        say(f"  {name:<{max(len(row[0]) for row in rows)}}  {was} -> {now}")


def reproduce(
    dossier: Annotated[Path, typer.Argument(help="A folder from run or check.")],
    audit_file: AuditFile = Path("audit.toml"),
    tolerance: Annotated[
        float, typer.Option(min=0, help="How far numbers may differ, absolutely or relatively.")
    ] = 1e-4,
) -> None:
    """Recompute a dossier's evidence from the model and data. Exits 1 if anything differs."""
    from auditkit import reproduction

    differences = reproduction.reproduce(dossier, audit_file, tolerance, progress=progress())
    if not differences:
        say(f"Reproduced: all the evidence in {dossier} agrees within {tolerance:g}.")
        return
    if all(difference.endswith(reproduction.UNFINISHED) for difference in differences):
        say("INCONCLUSIVE: the evidence could not all be computed again.")
        for difference in differences:
            say(f"  {difference}")
        raise typer.Exit(EXIT_CODES["inconclusive"])
    say(f"NOT REPRODUCED: {wording.count(len(differences), 'difference')} beyond {tolerance:g}.")
    for difference in differences[:_MOST_DIFFERENCES]:
        say(f"  {difference}")
    if len(differences) > _MOST_DIFFERENCES:
        say(f"  and {len(differences) - _MOST_DIFFERENCES:,} more")
    raise typer.Exit(1)
