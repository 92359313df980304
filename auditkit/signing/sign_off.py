"""The reviewer's and the approver's signatures."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import cast, get_args

from auditkit.errors import InputError, suggestion
from auditkit.evidence.manifest import PDF_FILE
from auditkit.signing.keys import Key
from auditkit.signing.pades import add_signature
from auditkit.signing.report import Verification
from auditkit.signing.signed_pdf import NotIntact, read_signed_pdf
from auditkit.signing.statement import ROLES, Decision, Signature, Statement, broken_rule, now
from auditkit.signing.verification import read_and_verify, read_trust


class NotVerified(InputError):
    """The dossier failed verification, so it was left as it was."""

    def __init__(self, verification: Verification) -> None:
        super().__init__(f"the dossier did not pass verification: {verification.problems[0]}")
        self.verification = verification


def sign(
    folder: Path,
    role: str,
    key: Key,
    decision: str,
    trust: Sequence[Path],
    *,
    comment: str = "",
    valid_until: date | None = None,
    timestamp_url: str | None = None,
    timestamp_trust: Sequence[Path] = (),
    crls: Sequence[Path] = (),
) -> Verification:
    """Verify a dossier, and add a decision to its PDF. On any error the PDF stays as it was.

    Returns what verification found, with the new signature last.
    """
    folder = Path(folder)
    statement = _statement(role, decision, comment, valid_until)
    if folder.is_file():
        raise InputError(f"a sign-off covers the evidence too: name the folder, not {folder}")
    pdf, found = read_and_verify(folder, read_trust(trust, timestamp_trust, crls))
    if found.problems or found.manifest is None:
        raise NotVerified(found)
    new = Signature(statement, key.certificate, now())
    if rule := broken_rule(found.signatures, new, found.manifest.verdict):
        raise InputError(rule)
    signed = add_signature(pdf, statement, key, timestamp_url)
    try:
        new = read_signed_pdf(signed).signatures[-1].signature
    except NotIntact as fault:  # as when a token holds a certificate for some other key
        raise InputError(f"this key makes a signature that does not verify: {fault}") from fault
    replace_pdf(folder / PDF_FILE, pdf, signed)
    return replace(found, signatures=[*found.signatures, new], renew_by=None)


def _statement(role: str, decision: str, comment: str, valid_until: date | None) -> Statement:
    for given, known in ((role, ROLES[1:]), (decision, get_args(Decision))):
        if given not in known:
            raise InputError(f"cannot sign with {given!r}; {suggestion(given, known)}")
    comment = " ".join(comment.split())
    # Persian and the Indic scripts need the two joiners. Other hidden characters could mislead.
    if not comment.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise InputError("the comment holds a control character, which no page can show")
    statement = Statement(
        role=role, decision=cast(Decision, decision), comment=comment, valid_until=valid_until
    )
    if statement.expired:
        raise InputError(f"the approval would have expired already, after {valid_until}")
    return statement


def replace_pdf(path: Path, old: bytes, new: bytes) -> None:
    """The draft is also a lock, so that of two signers at once neither erases the other."""
    draft = path.with_name(f"{path.name}.signing")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise InputError(f"cannot write {draft}: {error.strerror}") from error
    try:
        with file:
            shutil.copymode(path, draft)
            file.write(new)
            file.flush()
            os.fsync(file.fileno())
        if path.read_bytes() != old:
            raise InputError(f"{path} changed while it was being signed: read it, and sign again")
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
