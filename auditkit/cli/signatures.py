"""The commands that make keys, sign, verify and renew."""

import os
import sys
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from auditkit.cli.terminal import say
from auditkit.errors import InputError
from auditkit.wording import printable

if TYPE_CHECKING:
    from auditkit.signing import Key, Signature, Verification

Trust = Annotated[
    list[Path] | None,
    typer.Option(metavar="C.pem", help="The certificate of a signer or of a CA. Repeatable."),
]
TimestampTrust = Annotated[
    list[Path] | None,
    typer.Option(metavar="C.pem", help="A certificate trusted for timestamps alone. Repeatable."),
]
RevocationLists = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A CA's revocation list. Repeatable.")
]


class Role(StrEnum):
    reviewer = "reviewer"
    approver = "approver"


class Decision(StrEnum):
    approve = "approve"
    reject = "reject"


def keygen(
    name: Annotated[str, typer.Option(help="The person or team that will sign.")],
    out: Annotated[Path, typer.Option(metavar="K.p12", help="Where to write the key.")],
) -> None:
    """Make a signing key, and its certificate K.pem for whoever verifies."""
    from auditkit.signing import generate_key
    from auditkit.signing.certificates import fingerprint, read_certificates
    from auditkit.signing.passwords import PASSWORD_VARIABLE

    password = os.environ.get(PASSWORD_VARIABLE)
    if password is None and sys.stdin.isatty():
        password = typer.prompt(
            "Password for the key (empty for none)",
            default="",
            show_default=False,
            hide_input=True,
            confirmation_prompt=True,
            err=True,
        )
    certificate = generate_key(name, out, password)
    say(f"Key:         {out} (keep it to yourself)")
    say(f"Certificate: {certificate} (give it to whoever verifies)")
    say(f"SHA-256:     {fingerprint(read_certificates(certificate)[0])}")
    if not password:
        say(f"The key is not encrypted. To encrypt a new key, set {PASSWORD_VARIABLE}.")


def sign(
    dossier: Annotated[Path, typer.Argument(help="The dossier's folder.")],
    role: Annotated[Role, typer.Option(help="The reviewer signs first, then the approver.")],
    key: Annotated[
        Path, typer.Option(metavar="K.p12", help="A PKCS#12 or PEM key, or a pkcs11: URI.")
    ],
    decision: Annotated[Decision, typer.Option(help="Nothing can follow a rejection.")],
    trust: Trust = None,
    comment: Annotated[
        str, typer.Option(help="Signed and shown. Needed to approve a verdict other than pass.")
    ] = "",
    valid_until: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The approval's last day, in UTC."),
    ] = None,
    timestamp_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An RFC 3161 timestamp authority.")
    ] = None,
    timestamp_trust: TimestampTrust = None,
    crl: RevocationLists = None,
) -> None:
    """Verify a dossier, then add a reviewer's or an approver's decision to it."""
    from auditkit import signing

    trusted = _named(trust, {})
    try:
        result = signing.sign(
            dossier,
            role.value,
            open_key(key),
            decision.value,
            trusted,
            comment=comment,
            valid_until=valid_until.date() if valid_until else None,
            timestamp_url=timestamp_url,
            timestamp_trust=timestamp_trust or [],
            crls=crl or [],
        )
    except signing.NotVerified as error:
        _fail(f"{dossier} did not pass verification, and was not signed.", error.verification)
    say(f"Signed:   {dossier}, as {role.value}")
    _show(result)


def verify(
    dossier: Annotated[Path, typer.Argument(help="A dossier's folder, or its PDF alone.")],
    trust: Trust = None,
    model: Annotated[
        Path | None, typer.Option(help="A model file or folder that must be the audited one.")
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=C.pem", help="Demand an unexpired approval by this very certificate."
        ),
    ] = None,
    timestamp_trust: TimestampTrust = None,
    crl: RevocationLists = None,
    code: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Where the model's own modules are. Repeatable."),
    ] = None,
) -> None:
    """Check that a dossier is intact and who signed it. Exits 0 only if it is, and is trusted."""
    from auditkit import signing

    required = requirements(require or [])
    result = signing.verify(
        dossier,
        _named(trust, required),
        model,
        required,
        timestamp_trust=timestamp_trust or [],
        crls=crl or [],
        code=code or [],
    )
    if not result.ok:
        _fail(f"{dossier} did not pass verification.", result)
    say(f"Verified: {dossier} is intact, and its signers are trusted.")
    if model:
        say(f"Model:    {model} is the audited one")
    _show(result)
    if "approver" in required:
        say("May ship: yes, the required approver's approval is in force.")
    else:
        say("May ship: not checked; that takes --require approver=C.pem")


def renew(
    dossier: Annotated[Path, typer.Argument(help="The dossier's folder.")],
    timestamp_url: Annotated[
        str, typer.Option(metavar="URL", help="An RFC 3161 timestamp authority.")
    ],
    trust: Trust = None,
    timestamp_trust: TimestampTrust = None,
    crl: RevocationLists = None,
) -> None:
    """Verify a dossier, then add an archive timestamp, so that it outlives its certificates."""
    from auditkit import signing

    try:
        result = signing.renew(
            dossier,
            timestamp_url,
            _named(trust, {}),
            timestamp_trust=timestamp_trust or [],
            crls=crl or [],
        )
    except signing.NotVerified as error:
        _fail(f"{dossier} did not pass verification, and was not renewed.", error.verification)
    say(f"Renewed:  {dossier}")
    _show(result)


def open_key(path: Path) -> "Key":
    """Load a key with the password from the environment, or else from a prompt."""
    from auditkit.signing import load_key
    from auditkit.signing.passwords import PASSWORD_VARIABLE, PasswordError

    password = os.environ.get(PASSWORD_VARIABLE)
    try:
        return load_key(path, password)
    except PasswordError:
        if password or not sys.stdin.isatty():
            raise
    return load_key(
        path, typer.prompt(printable(f"Password for {path}"), hide_input=True, err=True)
    )


def _named(trust: list[Path] | None, required: dict[str, Path]) -> list[Path]:
    if not trust and not required:
        raise InputError("name the certificate of each signer, or of their CA, with --trust C.pem")
    return trust or []


def requirements(options: list[str]) -> dict[str, Path]:
    required: dict[str, Path] = {}
    for option in options:
        role, _, file = option.partition("=")
        if not file:
            raise InputError(f"--require takes ROLE=C.pem, as in approver=C.pem, not {option!r}")
        if role in required:
            raise InputError(f"--require names {role!r} twice, and a role has one signer")
        required[role] = Path(file).expanduser()
    return required


def _fail(headline: str, result: "Verification") -> NoReturn:
    say(f"FAILED: {headline}")
    for problem in result.problems:
        say(f"  {problem}")
    _show_notes(result)
    raise typer.Exit(1)


def _show(result: "Verification") -> None:
    assert result.manifest is not None
    say(f"System:   {result.manifest.system}")
    is_warned = result.manifest.verdict == "pass" and result.manifest.warnings > 0
    say(f"Verdict:  {result.manifest.verdict}{' with warnings' * is_warned}")
    for signature in result.signatures:
        _show_signature(signature)
    for renewal in result.renewals:
        say(f"Archived: on {renewal.time:%Y-%m-%d %H:%M} UTC, by {renewal.authority}")
    if result.renew_by:
        say(f"Renew by: {result.renew_by:%Y-%m-%d}, when a certificate that it rests on ends")
    _show_notes(result)


def _show_signature(signature: "Signature") -> None:
    clock = "trusted timestamp" if signature.timestamped else "the signer's own clock"
    kind = "self-signed certificate" if signature.self_signed else "certificate"
    say(f"{signature.role.capitalize() + ':':<10}{signature.statement.summary}")
    say(f"          by {signature.name}")
    say(f"          on {signature.time:%Y-%m-%d %H:%M} UTC ({clock})")
    say(f"          {kind} {signature.fingerprint}")
    if signature.statement.comment:
        say(f"          comment: {signature.statement.comment}")


def _show_notes(result: "Verification") -> None:
    for note in result.notes:
        say(f"Note:     {note}")
