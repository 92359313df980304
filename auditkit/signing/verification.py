"""Verification, in the numbered steps of docs/signatures.md. It fetches nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from asn1crypto.x509 import Certificate

from auditkit.errors import InputError, suggestion
from auditkit.evidence.listing import is_plain_file
from auditkit.evidence.manifest import PDF_FILE
from auditkit.signing import files
from auditkit.signing.certificates import fingerprint, name_of, read_certificates
from auditkit.signing.report import Verification
from auditkit.signing.revocation import read_revocation_lists
from auditkit.signing.signed_pdf import NotIntact, read_signed_pdf
from auditkit.signing.statement import ROLES, Signature, broken_rule
from auditkit.signing.trust import Trust

MOST_PDF_BYTES = 512 << 20


@dataclass(frozen=True)
class Demands:
    """What the caller asks beyond an intact dossier from trusted signers."""

    model: Path | None
    code: Sequence[Path]
    required: Mapping[str, Certificate]


_NO_DEMANDS = Demands(None, (), {})


def verify(
    path: Path,
    trust: Sequence[Path],
    model: Path | None = None,
    require: Mapping[str, Path] | None = None,
    *,
    timestamp_trust: Sequence[Path] = (),
    crls: Sequence[Path] = (),
    code: Sequence[Path] = (),
) -> Verification:
    """Check a dossier's folder, or its PDF alone.

    `trust` names the certificates of signers or of their CAs. `model` must be the audited file or
    folder. `require` names, by role, the very certificate that must have approved.
    `timestamp_trust` is trusted for timestamps alone, and `crls` are revocation lists.
    `code` names the folders that hold the model's own modules, if those are not beside it.
    A fault in the dossier is a problem in the result; a fault in these arguments is an InputError.
    """
    required = {role: _required(role, Path(file)) for role, file in (require or {}).items()}
    trusted = read_trust(trust, timestamp_trust, crls, required.values())
    folders = [Path(folder) for folder in code]
    if folders and model is None:
        raise InputError("the folder of a model's code needs the model too: name it with --model")
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"there is no folder of code at {folder}")
    demands = Demands(None if model is None else Path(model), folders, required)
    return read_and_verify(Path(path), trusted, demands)[1]


def read_trust(
    trust: Sequence[Path],
    timestamp_trust: Sequence[Path],
    crls: Sequence[Path],
    required: Iterable[Certificate] = (),
) -> Trust:
    trusted = Trust(
        signers=[*_certificates(trust), *required],
        authorities=_certificates(timestamp_trust),
        revocations=[found for file in crls for found in read_revocation_lists(Path(file))],
    )
    if not trusted.signers:
        raise InputError("name at least one certificate to trust")
    return trusted


def read_and_verify(
    path: Path, trust: Trust, demands: Demands = _NO_DEMANDS
) -> tuple[bytes, Verification]:
    """Also return the PDF, so that a sign-off covers the very bytes that were verified."""
    try:
        for what, named in (("dossier", path), ("model", demands.model)):
            if named and not (named.is_dir() or named.is_file()):
                raise InputError(f"there is no {what} at {named}")
        document = path if path.is_file() else path / PDF_FILE
        if path.is_dir() and not is_plain_file(document):
            return b"", Verification([f"{PDF_FILE}: missing, or not a plain file"])
        if document.stat().st_size > MOST_PDF_BYTES:
            raise InputError(f"{document} is past the limit of {MOST_PDF_BYTES >> 20} MiB")
        pdf = document.read_bytes()
        return pdf, check_pdf(path, pdf, trust, demands)
    except OSError as error:
        return b"", Verification([f"{error.filename or path}: cannot be read ({error.strerror})"])


def check_pdf(path: Path, pdf: bytes, trust: Trust, demands: Demands = _NO_DEMANDS) -> Verification:
    """Run the steps on the dossier at `path`, with `pdf` as its document."""
    report, required = Verification(), demands.required
    file = PDF_FILE if path.is_dir() else path.name

    # Steps 1 to 3: the PDF is readable, its signatures hold, and nothing else changed it.
    try:
        signed = read_signed_pdf(pdf)
    except NotIntact as fault:
        report.problems.append(f"{file}: {fault}")
        return report
    if signed.ends_unsigned:
        report.notes.append(f"{file}: ends with validation data that no timestamp covers, unused")

    # Step 4: a certificate that the caller named vouches for every signer, and none is revoked.
    signatures = trust.check(signed, file, report)
    if not report.problems:
        report.manifest, report.signatures = signed.manifest, signatures

    # Step 5: the signatures keep the sign-off rules.
    for position, signature in enumerate(signatures):
        if rule := broken_rule(signatures[:position], signature, signed.manifest.verdict):
            report.problems.append(f"{file}: {rule}")

    # Step 6: the folder holds the manifest's files, unchanged, and no others.
    if path.is_dir():
        files.check_files(path, signed.manifest, signed.manifest_bytes, report)
    else:
        report.notes.append(f"{file}: checked alone, without the evidence files or the annex")

    # Step 7: the model is the audited one.
    if demands.model:
        files.check_model(demands.model, signed.manifest.model, demands.code, report)

    # Step 8: each required certificate approved, its approval lasts, and nobody rejected.
    for signature in signatures:
        _check_decision(signature, required, file, report)
    for role in required:
        if all(signature.role != role for signature in signatures):
            report.problems.append(f"{file}: the {role} has not signed")
    return report


def _check_decision(
    signature: Signature, required: Mapping[str, Certificate], file: str, report: Verification
) -> None:
    role, statement = signature.role, signature.statement
    if role in required and signature.fingerprint != fingerprint(required[role]):
        report.problems.append(
            f"{file}: the {role} signed with another certificate ({signature.name!r}) "
            f"than the required one ({name_of(required[role])!r})"
        )
    if statement.decision == "reject":
        found = report.problems if required else report.notes
        found.append(f"{file}: the {role} rejected this dossier")
    if statement.expired:
        found = report.problems if role in required else report.notes
        found.append(f"{file}: the {role}'s approval expired after {statement.valid_until}")


def _certificates(paths: Sequence[Path]) -> list[Certificate]:
    return [certificate for path in paths for certificate in read_certificates(Path(path))]


def _required(role: str, path: Path) -> Certificate:
    if role not in ROLES:
        raise InputError(f"there is no role {role!r}; {suggestion(role, ROLES)}")
    # In a file with a chain, the signer's own certificate comes first.
    return read_certificates(path)[0]
