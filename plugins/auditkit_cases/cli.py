"""``auditkit cases``: revise outcomes, and look after the case library."""

import json
from pathlib import Path
from typing import Annotated

import typer

from auditkit import wording
from auditkit.plugin import open_context
from auditkit_cases import library
from auditkit_cases.revise import revise
from auditkit_cases.rulings import LIBRARY, Rulings, gather_rulings
from auditkit_cases.settings import library_path

app = typer.Typer(
    help="Revise the outcomes of cases, and retain them as precedents for later audits.",
    no_args_is_help=True,
)

AuditFile = Annotated[Path, typer.Argument(help="The audit.toml.")]


@app.command("revise")
def revise_case(
    audit: AuditFile,
    case: Annotated[str, typer.Option(help="Such as train:12 or test:7.")],
    outcome: Annotated[str, typer.Option(help="The class that it should have.")],
    note: Annotated[str, typer.Option(help="Why.")],
    by: Annotated[str, typer.Option(help="Who reviewed it.")],
) -> None:
    """Correct or confirm a case's outcome. The data files stay as they are."""
    context = open_context(audit, "cases")
    entry = revise(context, case, outcome, note, by)
    review = entry.review
    change = (
        "confirmed as"
        if review.outcome == review.recorded
        else f"revised from {review.recorded!r} to"
    )
    typer.echo(
        f"Entry {entry.number} in {library_path(context)}: {case} {change} {review.outcome!r}."
    )
    if others := [
        name for name in _cases_of(gather_rulings(context), entry.number) if name != case
    ]:
        typer.echo(
            f"It also covers {wording.count(len(others), 'identical case')}, such as {others[0]}. "
            "A column of unique ids, named in [data] id, tells cases apart."
        )


@app.command("list")
def list_entries(
    audit: AuditFile,
    as_json: Annotated[bool, typer.Option("--json", help="With each case's content.")] = False,
) -> None:
    """Show every entry, and where its case is in today's data."""
    context = open_context(audit, "cases")
    rulings, entries = gather_rulings(context), library.read(library_path(context))
    in_force = {entry.number for entry in rulings.by_case.values()}
    listed = []
    for entry in entries:
        cases = _cases_of(rulings, entry.number)
        status = (
            "in the data" if cases else "retained" if entry.number in in_force else "superseded"
        )
        status = "does not fit this audit" if entry.number in rulings.unused else status
        listed.append(
            {"entry": entry.number, "status": status, "cases": cases} | entry.review.model_dump()
        )
        if not as_json:
            review = entry.review
            typer.echo(
                f"{entry.number}. {', '.join(cases[:3]) or status}: {review.recorded!r} → "
                f"{review.outcome!r}, by {review.by!r} on {review.at[:10]}: {review.note!r}"
            )
    if as_json:
        typer.echo(json.dumps(listed, indent=2))
    elif not entries:
        typer.echo(f"{library_path(context)} holds no reviews.")


@app.command()
def erase(
    audit: AuditFile,
    entry: Annotated[int, typer.Option(help="Its number in the list.")],
) -> None:
    """Remove an entry, with its copy of the case. Any earlier ruling on the case applies again."""
    path = library_path(open_context(audit, "cases"))
    library.erase(path, entry)
    typer.echo(f"Entry {entry} is erased from {path}.")


def _cases_of(rulings: Rulings, number: int) -> list[str]:
    return [
        f"{split}:{row}"
        for (split, row), entry in rulings.by_case.items()
        if entry.number == number and split != LIBRARY
    ]
