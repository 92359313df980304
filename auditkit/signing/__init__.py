"""Keys, PAdES signatures on the dossier's PDF, and verification."""

import logging
import warnings

with warnings.catch_warnings():
    # pyHanko imports DSA, which cryptography deprecates and auditkit never accepts.
    warnings.filterwarnings("ignore", message="DSA is deprecated")
    from auditkit.signing.keys import Key, load_key
    from auditkit.signing.new_keys import PersonalKey, generate_key, personal_key
    from auditkit.signing.pades import FieldBox, sign_as_author
    from auditkit.signing.passwords import PasswordError
    from auditkit.signing.renewal import renew
    from auditkit.signing.report import Renewal, Verification
    from auditkit.signing.sign_off import NotVerified, sign
    from auditkit.signing.statement import ROLES, Signature
    from auditkit.signing.verification import verify

# pyHanko logs a traceback for faults that we report in one line.
for _library in ("pyhanko", "pyhanko_certvalidator"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

__all__ = [
    "ROLES",
    "FieldBox",
    "Key",
    "NotVerified",
    "PasswordError",
    "PersonalKey",
    "Renewal",
    "Signature",
    "Verification",
    "generate_key",
    "load_key",
    "personal_key",
    "renew",
    "sign",
    "sign_as_author",
    "verify",
]
