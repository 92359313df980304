"""Render an audit's records, and sign the result as author. This needs no torch."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from auditkit import signing
from auditkit.config import AuditFile, DossierSpec, open_audit_file
from auditkit.dossier.pages import Branding, Pages
from auditkit.dossier.pdf import write_pdf
from auditkit.engine.progress import Progress
from auditkit.errors import InputError
from auditkit.evidence import store
from auditkit.evidence.manifest import ANNEX_FOLDER, HTML_FILE, PDF_FILE
from auditkit.evidence.store import Dossier
from auditkit.signing.passwords import PASSWORD_VARIABLE
from auditkit.signing.timestamps import Authority
from auditkit.staging import seal, staged
from auditkit.subject.files import existing
from auditkit.typesetting import require_weasyprint

ANNEX_PAGE = f"{ANNEX_FOLDER}/annex.html"


class Press:
    """Making one checks the key, logo, Pango and timestamp authority before the long work."""

    def __init__(
        self,
        audit_file: AuditFile,
        key: signing.Key | str | PathLike[str] | None,
        timestamp_url: str | None = None,
    ) -> None:
        config, folder = open_audit_file(audit_file)
        self._branding = _branding(config.dossier, folder)
        if key is None:
            key = signing.personal_key().key
        elif not isinstance(key, signing.Key):
            key = signing.load_key(Path(key), os.environ.get(PASSWORD_VARIABLE))
        self._key, self._timestamp_url = key, timestamp_url
        require_weasyprint()
        if timestamp_url:
            Authority(timestamp_url).sample()

    def publish(self, files: Mapping[str, bytes], out: Path, progress: Progress | None) -> Dossier:
        roles = {f"signature-{role}": role for role in signing.ROLES}
        with (
            (progress or Progress()).stage("Writing and signing the dossier"),
            staged(files, out) as draft,
        ):
            pages = Pages(draft, self._branding)
            store.write_file(draft.folder, HTML_FILE, pages.main(printed=False).encode())
            store.write_file(draft.folder, ANNEX_PAGE, pages.annex().encode())
            dossier = seal(draft, out)
            pdf, boxes = write_pdf(pages, store.to_json(dossier.manifest), roles)
            fields = {roles[anchor]: signing.FieldBox(*box) for anchor, box in boxes.items()}
            signed = signing.sign_as_author(pdf, fields, self._key, self._timestamp_url)
            store.write_file(draft.folder, PDF_FILE, signed)
        return dossier


def _branding(spec: DossierSpec, folder: Path) -> Branding:
    if spec.logo and Path(spec.logo).suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg"):
        raise InputError("dossier.logo must be a PNG, JPEG or SVG file")
    return Branding(
        existing(folder, spec.logo, "dossier.logo") if spec.logo else None,
        existing(folder, spec.templates, "dossier.templates") if spec.templates else None,
    )
