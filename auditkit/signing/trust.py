"""Verification step 4: whether a certificate that the caller named vouches for a signer.

A certificate is judged at the earliest date by which its signature is proved to have existed. The
last archive timestamp is judged today, and each that counts dates all that comes before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from asn1crypto.x509 import Certificate

from auditkit.errors import listing
from auditkit.signing.certificates import (
    Untrusted,
    common_name,
    may_issue,
    name_of,
    public_key,
)
from auditkit.signing.paths import check_path
from auditkit.signing.report import Renewal, Verification
from auditkit.signing.revocation import RevocationList, check_revocation
from auditkit.signing.signed_pdf import ArchiveTimestamp, IntactSignature, SignedPdf
from auditkit.signing.statement import Signature, now
from auditkit.signing.timestamps import Timestamp, unfit_for_timestamps


@dataclass(frozen=True)
class _Proof:
    """What the archive timestamps after some point of the PDF establish."""

    existed_by: datetime
    lasts_until: datetime | None = None
    certificates: Sequence[Certificate] = ()
    lists: Sequence[RevocationList] = ()


@dataclass(frozen=True)
class Trust:
    signers: Sequence[Certificate]
    authorities: Sequence[Certificate] = ()
    """Trusted for timestamps alone."""
    revocations: Sequence[RevocationList] = ()

    def check(self, signed: SignedPdf, file: str, report: Verification) -> list[Signature]:
        """Return the signatures, each dated by its timestamp if that is trusted."""
        # OpenSSL marks a person's self-signed certificate as a CA's, and states no key usage.
        keys = [public_key(intact.signature.certificate) for intact in signed.signatures]
        issuers = [
            named
            for named in self.signers
            if may_issue(named) and (named.key_usage_value or public_key(named) not in keys)
        ]
        issuers_of_time = [*issuers, *filter(may_issue, self.authorities)]
        judge = _Judge(self, issuers, issuers_of_time, file, report)
        proof, signatures = _Proof(now()), []
        for entry in reversed(signed.entries):
            if isinstance(entry, ArchiveTimestamp):
                proof = judge.archive(entry, proof)
            else:
                signatures.append((entry, proof))
        return [judge.signature(*pair) for pair in reversed(signatures)]


@dataclass(frozen=True)
class _Judge:
    trust: Trust
    issuers: Sequence[Certificate]
    issuers_of_time: Sequence[Certificate]
    file: str
    report: Verification

    def archive(self, entry: ArchiveTimestamp, later: _Proof) -> _Proof:
        timestamp = entry.timestamp
        proof = replace(
            later,
            certificates=[*later.certificates, *entry.certificates],
            lists=[*later.lists, *entry.lists],
        )
        what = f"the archive timestamp of {timestamp.time:%Y-%m-%d}"
        if (end := self._timestamp(timestamp, proof, what)) is None:
            return later
        self.report.renewals.insert(0, Renewal(timestamp.time, name_of(timestamp.certificate)))
        return replace(
            proof,
            existed_by=min(later.existed_by, timestamp.time),
            lasts_until=max(end, later.lasts_until or end),
        )

    def signature(self, intact: IntactSignature, proof: _Proof) -> Signature:
        signature, ends = intact.signature, [proof.lasts_until]
        what = f"the {signature.role}'s timestamp"
        if intact.timestamp and (end := self._timestamp(intact.timestamp, proof, what)):
            signature = replace(signature, time=intact.timestamp.time, timestamped=True)
            ends.append(end)
        # A signer's own clock proves nothing: a stolen, expired key could claim any date.
        moment = signature.time if signature.timestamped else proof.existed_by
        certificate, chain = signature.certificate, [*intact.chain, *proof.certificates]
        try:
            ends.append(check_path(certificate, chain, self.trust.signers, self.issuers, moment))
            self._revocation(certificate, [*self.trust.signers, *chain], proof, moment)
        except Untrusted as fault:
            self.report.problems.append(
                f"{self.file}: the {signature.role}'s certificate ({signature.name!r}) {fault}"
            )
        else:
            last = max(filter(None, ends))
            self.report.renew_by = min(last, self.report.renew_by or last)
        return signature

    def _revocation(
        self, signer: Certificate, known: Sequence[Certificate], proof: _Proof, moment: datetime
    ) -> None:
        named = self.trust.revocations
        unchecked = check_revocation(signer, known, named, proof.lists, moment)
        # Whoever names revocation lists means every signer to be checked, up to today if its
        # certificate still lasts.
        for link, as_of in unchecked:
            if named and link is signer and (as_of is None or signer.not_valid_after >= now()):
                raise Untrusted(
                    f"is covered by none of the revocation lists: name the list and the "
                    f"certificate of {common_name(signer.issuer)!r}"
                )
        for as_of in dict.fromkeys(as_of for _, as_of in unchecked):
            names = listing(name_of(link) for link, date in unchecked if date == as_of)
            extent = f"checked only up to {as_of:%Y-%m-%d}" if as_of else "not checked"
            self.report.notes.append(f"{self.file}: revocation was {extent} for {names}")

    def _timestamp(self, timestamp: Timestamp, proof: _Proof, what: str) -> datetime | None:
        """When the authority's certificate ends, or None if the timestamp does not count."""
        authority, chain = timestamp.certificate, [*timestamp.chain, *proof.certificates]
        trusted = [*self.trust.signers, *self.trust.authorities]
        moment = max(proof.existed_by, timestamp.time)
        try:
            if fault := unfit_for_timestamps(timestamp):
                raise Untrusted(fault)
            end = check_path(
                authority, chain, trusted, self.issuers_of_time, moment, "--timestamp-trust"
            )
            # A revocation cannot undo a timestamp that a later authority had already covered.
            before = moment if proof.lasts_until else None
            lists = self.trust.revocations
            check_revocation(authority, [*trusted, *chain], lists, proof.lists, moment, before)
        except Untrusted as untrusted:
            self.report.notes.append(
                f"{self.file}: {what} does not count, because the certificate of "
                f"{name_of(authority)!r} {untrusted}"
            )
            return None
        return end
