"""Write an audit to disk: its records, then its documents and the author's signature."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Unpack

from auditkit import kernels, signing
from auditkit.dossier.pages import Branding, Pages
from auditkit.dossier.pdf import require_weasyprint, write_pdf
from auditkit.engine.progress import Progress
from auditkit.engine.registry import DISTRIBUTION
from auditkit.engine.workbench import AuditFile, Setup, set_up
from auditkit.errors import InputError
from auditkit.evaluation import Audit, Options, conduct
from auditkit.evidence import store
from auditkit.evidence.base import Record
from auditkit.evidence.clauses import Compliance
from auditkit.evidence.manifest import ANNEX_FOLDER, HTML_FILE, MANIFEST_FILE, PDF_FILE, Manifest
from auditkit.evidence.scope import Scope
from auditkit.evidence.store import Dossier
from auditkit.signing.passwords import PASSWORD_VARIABLE
from auditkit.staging import check_destination, staged
from auditkit.statements import read_compliance
from auditkit.subject.data import Rows
from auditkit.subject.files import existing

ANNEX_PAGE = f"{ANNEX_FOLDER}/annex.html"
_RECORDED_PACKAGES = (DISTRIBUTION, "torch", "numpy", "scipy", "pandas", "scikit-learn")


@dataclass(frozen=True)
class _Signer:
    key: signing.Key
    branding: Branding
    timestamp_url: str | None


def run(
    audit_file: AuditFile,
    out: str | PathLike[str],
    *,
    key: signing.Key | str | PathLike[str] | None = None,
    timestamp_url: str | None = None,
    attachments: Mapping[str, bytes] | None = None,
    **options: Unpack[Options],
) -> Dossier:
    """Audit a model and write a signed dossier into the new folder `out`.

    Without a `key`, it signs with the personal key, which it makes on first use. `attachments`
    are further files for the annex. The options are those of `auditkit.evaluate`.
    """
    setup, compliance = _prepare(audit_file, Path(out), options)
    signer = _Signer(_open(key), _branding(setup), timestamp_url)
    require_weasyprint()
    audit = conduct(setup, {"cache": True, **options})
    with (options.get("progress") or Progress()).stage("Writing and signing the dossier"):
        return _publish(audit, compliance, Path(out), attachments or {}, signer)


def check(audit_file: AuditFile, out: str | PathLike[str], **options: Unpack[Options]) -> Dossier:
    """The same as `run`, without the documents and the signature."""
    setup, compliance = _prepare(audit_file, Path(out), options)
    return _publish(conduct(setup, {"cache": True, **options}), compliance, Path(out), {}, None)


def _prepare(audit_file: AuditFile, out: Path, options: Options) -> tuple[Setup, Compliance]:
    check_destination(out)
    setup = set_up(audit_file, options.get("plugins", ()))
    return setup, read_compliance(setup.config.dossier, setup.folder, setup.registry.clause_maps)


def _open(key: signing.Key | str | PathLike[str] | None) -> signing.Key:
    if key is None:
        return signing.personal_key().key
    if isinstance(key, signing.Key):
        return key
    return signing.load_key(Path(key), os.environ.get(PASSWORD_VARIABLE))


def _branding(setup: Setup) -> Branding:
    spec = setup.config.dossier
    if spec.logo and Path(spec.logo).suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg"):
        raise InputError("dossier.logo must be a PNG, JPEG or SVG file")
    return Branding(
        existing(setup.folder, spec.logo, "dossier.logo") if spec.logo else None,
        existing(setup.folder, spec.templates, "dossier.templates") if spec.templates else None,
    )


def _publish(
    audit: Audit,
    compliance: Compliance,
    out: Path,
    attachments: Mapping[str, bytes],
    signer: _Signer | None,
) -> Dossier:
    records: dict[str, Record] = {
        MANIFEST_FILE: _manifest(audit),
        store.SCOPE_FILE: _scope(audit),
        store.VERDICT_FILE: audit.judgement,
        store.CLAUSES_FILE: compliance,
        store.ANNEX_FILE: audit.gathered.annex,
    } | {store.evidence_file(name): record for name, record in audit.evidence.items()}
    files = {name: store.to_json(record) for name, record in records.items()}
    files |= {f"{ANNEX_FOLDER}/attached/{name}": content for name, content in attachments.items()}
    with staged(out) as folder:
        for name, content in (files | audit.gathered.files).items():
            store.write_file(folder, name, content)
        dossier = store.read_dossier(folder)
        pages = signer and Pages(dossier, signer.branding)
        if pages:
            store.write_file(folder, HTML_FILE, pages.main(printed=False).encode())
            store.write_file(folder, ANNEX_PAGE, pages.annex().encode())
        manifest = dossier.manifest.model_copy(update={"files": signing.list_files(folder)})
        store.write_file(folder, MANIFEST_FILE, store.to_json(manifest))
        if signer and pages:
            store.write_file(folder, PDF_FILE, _signed_pdf(pages, manifest, signer))
    return replace(dossier, folder=out, manifest=manifest)


def _signed_pdf(pages: Pages, manifest: Manifest, signer: _Signer) -> bytes:
    roles = {f"signature-{role}": role for role in signing.ROLES}
    pdf, boxes = write_pdf(pages, store.to_json(manifest), roles)
    fields = {roles[anchor]: signing.FieldBox(*box) for anchor, box in boxes.items()}
    return signing.sign_as_author(pdf, fields, signer.key, signer.timestamp_url)


def _manifest(audit: Audit) -> Manifest:
    return Manifest(
        verdict=audit.verdict,
        system=audit.setup.config.system.name,
        created=datetime.now(UTC).replace(microsecond=0),
        model=audit.subject.identity,
        data={split: data.identity for split, data in audit.subject.splits.items()},
        environment={name: version(name) for name in _RECORDED_PACKAGES}
        | {
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "device": audit.setup.config.run.device,
            "kernels": kernels.backend(),
        },
        seconds=audit.gathered.seconds,
        cached=audit.gathered.cached,
    )


def _scope(audit: Audit) -> Scope:
    subject, config = audit.subject, audit.setup.config
    task, inputs, words = subject.task, subject.test.inputs, subject.words
    return Scope(
        classes=[subject.class_name(position) for position in range(len(task.classes))],
        positive=None if task.positive is None else subject.class_name(task.positive),
        threshold=task.threshold,
        columns=list(inputs.frame.columns) if isinstance(inputs, Rows) else [],
        assumptions=list(subject.assumptions),
        methods=list(audit.evidence),
        skipped=audit.setup.plan.skipped,
        chosen_cases={d.case: d.chosen_as for d in audit.gathered.annex.decisions},
        personal=config.data.personal,
        seed=config.run.seed,
        names={name: words.column(name) for name in words.columns} | words.concepts,
    )
