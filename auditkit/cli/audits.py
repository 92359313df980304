"""The commands that audit."""

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from auditkit.cli import EXIT_CODES
from auditkit.cli.background import in_background
from auditkit.cli.signatures import (
    RevocationLists,
    TimestampTrust,
    Trust,
    open_key,
    requirements,
)
from auditkit.cli.terminal import progress, say
from auditkit.errors import InputError

if TYPE_CHECKING:
    from auditkit.evidence.store import Dossier
    from auditkit.policy.baseline import Baseline
    from auditkit.signing import Key

AuditFile = Annotated[Path, typer.Argument(metavar="audit.toml", help="The audit file.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]
KeyFile = Annotated[
    Path | None,
    typer.Option("--key", metavar="K.p12", help="The author's key. Default: your personal key."),
]
BaselineFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="An earlier dossier to judge changes against.")
]
Require = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=C.pem", help="Demand this approval on the baseline."),
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.")]
UseCache = Annotated[bool, typer.Option(help="Reuse results whose inputs have not changed.")]


def run(
    audit_file: AuditFile,
    out: Out,
    key: KeyFile = None,
    timestamp_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An RFC 3161 timestamp authority.")
    ] = None,
    baseline: BaselineFolder = None,
    trust: Trust = None,
    require: Require = None,
    timestamp_trust: TimestampTrust = None,
    crl: RevocationLists = None,
    cache: UseCache = True,
    cluster: Cluster = None,
) -> None:
    """Audit a model and write a signed dossier. Exits 0 on pass, 1 on fail, 3 if inconclusive."""
    with in_background() as start:
        _refuse_early(audit_file, out)
        earlier = _baseline(baseline, trust, require, timestamp_trust, crl)
        signer, certificate = author_key(key)
        records = start(partial(_record, audit_file, earlier, cache, cluster))
        from auditkit.press import Press

        press = Press(audit_file, signer, timestamp_url)
        dossier = press.publish(records(), out, progress())
    conclude(dossier, certificate)


def check(
    audit_file: AuditFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or an earlier check's.")],
    baseline: BaselineFolder = None,
    trust: Trust = None,
    require: Require = None,
    timestamp_trust: TimestampTrust = None,
    crl: RevocationLists = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the verdict.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a summary.")] = None,
    cache: UseCache = True,
    cluster: Cluster = None,
) -> None:
    """The same as run, without the documents and the signature: the gate for a scheduled job."""
    with in_background() as start:
        from auditkit.evidence.store import to_json
        from auditkit.policy import reports
        from auditkit.staging import write_dossier

        _blank_reports({"junit": junit, "json": json, "markdown": markdown}, out)
        _refuse_early(audit_file, out)
        earlier = _baseline(baseline, trust, require, timestamp_trust, crl)
        records = start(partial(_record, audit_file, earlier, cache, cluster))
        dossier = write_dossier(records(), out)
    _write(junit, reports.junit(dossier))
    _write(json, to_json(dossier.judgement))
    _write(markdown, reports.markdown(dossier).encode())
    conclude(dossier, None)


def cache(clear: Annotated[bool, typer.Option("--clear", help="Erase it.")] = False) -> None:
    """Say where the cache is and how large, or erase it. It holds personal data."""
    from auditkit.engine.cache import Cache

    store = Cache()
    if clear:
        store.clear()
    size = sum(path.stat().st_size for path in store.folder.glob("*"))
    say(f"{store.folder}: {size / 2**20:.1f} MB of at most {store.limit >> 20} MB")


def author_key(path: Path | None) -> "tuple[Key, Path]":
    """The key to sign with, and where its certificate should be."""
    from auditkit.signing import personal_key

    if path is not None:
        return open_key(path), path.with_suffix(".pem")
    own = personal_key()
    say(f"{'Made a' if own.created else 'Signing with your'} personal key: {own.path}", err=True)
    return own.key, own.certificate


def conclude(dossier: "Dossier", certificate: Path | None) -> NoReturn:
    """Print the verdict, and exit with its code."""
    from auditkit.dossier.overview import not_examined

    judgement = dossier.judgement
    changes = judgement.comparison.changes if judgement.comparison else []
    say(f"{judgement.headline.upper()}: {judgement.summary}")
    for word, lines in {
        "fails": judgement.failures,
        "doubt": judgement.doubts,
        "met": [rule.explanation for rule in judgement.rules if rule.outcome == "met"],
        "waived": [fault for waiver in judgement.waivers for fault in waiver.waived],
        "changed": [c.message for c in changes if c.effect in ("better", "changed")],
        "warning": judgement.warnings,
        "left out": not_examined(dossier),
        "assumed": dossier.scope.assumptions,
    }.items():
        for line in lines:
            say(f"  {word:<9}{line}")
    if judgement.comparison and not judgement.comparison.baseline_approved:
        say("  note     The baseline is signed, but has no approval in force.")
    if dossier.annex and dossier.annex.errors:
        say(f"Errors:   {dossier.folder / 'annex' / 'annex.json'}")
    if certificate is None:
        say(f"Evidence: {dossier.folder}")
    else:
        trusted = str(certificate) if certificate.exists() else "CERTIFICATE.pem"
        say(f"Dossier:  {dossier.folder / 'dossier.pdf'}")
        say(f"Verify:   auditkit verify {shlex.join([str(dossier.folder), '--trust', trusted])}")
    raise typer.Exit(EXIT_CODES[judgement.verdict])


def _record(
    audit_file: Path, baseline: "Baseline | None", cache: bool, cluster: str | None
) -> dict[str, bytes]:
    from auditkit.recording import record

    return record(
        audit_file,
        {"baseline": baseline, "cache": cache, "cluster": cluster, "progress": progress()},
    )


def _blank_reports(paths: dict[str, Path | None], out: Path) -> None:
    """Whatever happens next, even a refusal, last night's must not be taken for tonight's."""
    from auditkit.policy import reports
    from auditkit.staging import check_report_file

    named = {kind: path for kind, path in paths.items() if path is not None}
    if len({path.resolve() for path in named.values()}) < len(named):
        raise InputError("--junit, --json and --markdown need a file each")
    blanks = {
        "junit": reports.junit_without_verdict(),
        "json": b'{"verdict": null}\n',
        "markdown": reports.MARKDOWN_WITHOUT_VERDICT,
    }
    refusals = []
    for kind, path in named.items():
        try:
            check_report_file(path, reports.MARKS[kind], out)
            _write(path, blanks[kind])
        except InputError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _refuse_early(audit_file: Path, out: Path) -> None:
    """The commonest mistakes, without waiting for the engine to load."""
    from auditkit.config import read_config
    from auditkit.staging import check_destination

    read_config(audit_file)
    check_destination(out)


def _baseline(
    folder: Path | None,
    trust: list[Path] | None,
    require: list[str] | None,
    timestamp_trust: list[Path] | None,
    crls: list[Path] | None,
) -> "Baseline | None":
    if (folder is None) != (not trust and not require):
        raise InputError("--baseline and --trust go together: a baseline is verified before use")
    if folder is None:
        return None
    from auditkit.baselines import open_baseline

    required = requirements(require or [])
    return open_baseline(folder, trust or [], required, timestamp_trust or [], crls or [])


def _write(path: Path | None, content: bytes) -> None:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
