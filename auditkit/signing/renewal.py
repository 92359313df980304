"""Archive timestamps (PAdES B-LTA), which keep signatures verifiable after certificates end."""

from collections.abc import Sequence
from pathlib import Path

from asn1crypto.x509 import Certificate

from auditkit.errors import InputError
from auditkit.evidence.manifest import PDF_FILE
from auditkit.signing.certificates import issued
from auditkit.signing.pades import add_archive_timestamp
from auditkit.signing.report import Verification
from auditkit.signing.sign_off import NotVerified, replace_pdf
from auditkit.signing.signed_pdf import IntactSignature, read_signed_pdf
from auditkit.signing.timestamps import Authority
from auditkit.signing.verification import check_pdf, read_and_verify, read_trust


def renew(
    folder: Path,
    timestamp_url: str,
    trust: Sequence[Path],
    *,
    timestamp_trust: Sequence[Path] = (),
    crls: Sequence[Path] = (),
) -> Verification:
    """Verify a dossier, and add an archive timestamp. On any error the PDF stays as it was.

    The certificates and revocation lists that bear on its signatures go into the PDF first.
    Returns the verification of the renewed dossier.
    """
    folder, authority = Path(folder), Authority(timestamp_url)
    if folder.is_file():
        raise InputError(f"a renewal checks the evidence too: name the folder, not {folder}")
    trusted = read_trust(trust, timestamp_trust, crls)
    pdf, found = read_and_verify(folder, trusted)
    if not found.ok:
        raise NotVerified(found)
    signed, sample = read_signed_pdf(pdf), authority.sample()
    carried = [sample.certificate, *sample.chain]
    for entry in signed.entries:
        if isinstance(entry, IntactSignature):
            carried += [entry.signature.certificate, *entry.chain]
        if entry.timestamp:
            carried += [entry.timestamp.certificate, *entry.timestamp.chain]
    certificates = _with_issuers(carried, [*trusted.signers, *trusted.authorities])
    lists = [one.fields for one in trusted.revocations if any(map(one.signed_by, certificates))]
    renewed = add_archive_timestamp(pdf, authority, certificates, lists)
    result = check_pdf(folder, renewed, trusted)
    if not result.ok:
        raise InputError(f"the renewed dossier would not verify: {result.problems[0]}")
    if len(result.renewals) <= len(found.renewals):
        # Archive timestamps are judged from the last, so the first note is about this one.
        raise InputError(f"the dossier was not renewed: {result.notes[0]}")
    replace_pdf(folder / PDF_FILE, pdf, renewed)
    return result


def _with_issuers(carried: list[Certificate], named: Sequence[Certificate]) -> list[Certificate]:
    """A file of trusted certificates may hold hundreds that have no part in this dossier."""
    found = list({certificate.sha256: certificate for certificate in carried}.values())
    for certificate in found:
        known = {other.sha256 for other in found}
        found += [one for one in named if one.sha256 not in known and issued(one, certificate)]
    return found
