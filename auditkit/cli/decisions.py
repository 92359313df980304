"""The command that explains single decisions."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from auditkit import wording
from auditkit.cli import EXIT_CODES
from auditkit.cli.audits import AuditFile
from auditkit.cli.terminal import progress, say

if TYPE_CHECKING:
    from auditkit.evidence.annex import Annex, Decision, StatedReason


def explain(
    audit_file: AuditFile,
    case: Annotated[
        list[str], typer.Option(metavar="test:7", help="A split and a position from 0. Repeatable.")
    ],
    versus: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The alternative. Default: the runner-up.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")] = False,
) -> None:
    """Say why the model decided a case as it did. The output is personal data."""
    from auditkit import explanation
    from auditkit.staging import check_report_file

    if html is not None:
        check_report_file(html, b'content="auditkit"', html)
    explained = explanation.explain(audit_file, case, versus, progress=progress())
    if html is not None:
        html.parent.mkdir(parents=True, exist_ok=True)
        html.touch(mode=0o600)
        html.write_text(explained.to_html(), encoding="utf-8")
    if json:
        typer.echo(explained.to_json())
    else:
        for position, decision in enumerate(explained.annex.decisions):
            if position:
                say()
            _show(decision, explained.annex)
    for method, error in explained.annex.errors.items():
        say(f"error: {method} did not finish: {error.strip().splitlines()[-1]}", err=True)
    if explained.annex.errors:
        raise typer.Exit(EXIT_CODES["inconclusive"])


def _show(decision: "Decision", annex: "Annex") -> None:
    details = annex.cases[decision.case]
    named = f"{decision.case}{f' ({details.id})' if details.id else ''}"
    if decision.probability is None or decision.versus_probability is None:
        headings = "Away from the average", "Back toward the average"
        say(
            f"{named}: the model predicts {decision.decision} rather than its average of "
            f"{decision.versus}. The recorded amount is {details.label}."
        )
    else:
        headings = f"For {decision.decision}", f"For {decision.versus}"
        say(
            f"{named}: the model decides {decision.decision} (probability "
            f"{wording.number(decision.probability, 2)}) rather than {decision.versus} "
            f"({wording.number(decision.versus_probability, 2)}). "
            f"The recorded label is {details.label}."
        )
    if decision.rule:
        say(decision.rule)
    if decision.reasons_from:
        unit = decision.grounds[decision.reasons_from].unit
        _section(headings[0], [_reason(r, unit) for r in decision.reasons])
        _section(headings[1], [_reason(r, unit) for r in decision.against])
    numbered = [f"{n}. {reason}" for n, reason in enumerate(decision.principal_reasons, 1)]
    _section("Principal reasons for the refusal", numbered)
    for method, grounds in decision.grounds.items():
        failed = [check.message for check in grounds.checks if not check.passed]
        lines = [grounds.summary, *failed]
        for exhibit in grounds.exhibits:
            for shelf in exhibit.shelves if exhibit.kind == "gallery" else []:
                cases = [e.case for e in shelf.examples if e.case and e.case != decision.case]
                named = ", ".join(f"{case} ({annex.cases[case].label})" for case in cases)
                lines += [f"{shelf.title}: {named}"] if cases else []
        _section(f"{decision.titles[method]}{' (UNRELIABLE)' if failed else ''}", lines)


def _reason(reason: "StatedReason", unit: str) -> str:
    value = "" if reason.shown is None else f" is {reason.shown}"
    return f"{reason.name}{value}: {wording.estimate(reason, 2)} {unit}"


def _section(title: str, paragraphs: list[str]) -> None:
    if paragraphs:
        say()
        say(title)
    for paragraph in paragraphs:
        for line in textwrap.wrap(paragraph, 100, initial_indent="  ", subsequent_indent="    "):
            say(line)
