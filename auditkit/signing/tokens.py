"""Keys that stay on a PKCS#11 token, named by an RFC 7512 URI."""

import re
from typing import TYPE_CHECKING
from urllib.parse import unquote

from asn1crypto.x509 import Certificate
from pyhanko.sign import Signer

from auditkit.errors import InputError, first_line, suggestion
from auditkit.extras import require_extra
from auditkit.signing.passwords import PASSWORD_VARIABLE, PasswordError

if TYPE_CHECKING:
    from pkcs11 import Session, Token

TOKEN_SCHEME = "pkcs11:"
ATTRIBUTES = ("token", "object", "module-path")
EXAMPLE = "pkcs11:token=LABEL;object=LABEL?module-path=/path/to/module.so"


def token_signer(uri: str, pin: str | None) -> Signer:
    """The key and its certificate share one label. The token's CA certificates are the chain."""
    label, key_label, module = _parse(uri)
    pkcs11 = require_extra("pkcs11", "pkcs11")
    from pyhanko.sign.pkcs11 import PKCS11Signer

    try:
        tokens = {token.label: token for token in pkcs11.lib(module).get_tokens() if token.label}
        if label not in tokens:
            raise InputError(f"there is no token {label!r}; {suggestion(label, tokens)}")
        if not pin:
            raise PasswordError(uri, pin)
        session = _log_in(tokens[label], pin)
        certificate = PKCS11Signer(session, cert_label=key_label).signing_cert
        stored = session.get_objects({pkcs11.Attribute.CLASS: pkcs11.ObjectClass.CERTIFICATE})
        others = [Certificate.load(found[pkcs11.Attribute.VALUE]) for found in stored]
    except (pkcs11.PinIncorrect, pkcs11.PinLenRange) as error:
        raise PasswordError(uri, pin) from error
    except pkcs11.PKCS11Error as error:
        raise InputError(f"cannot use the key {uri}: {first_line(error)}") from error
    # Every token can sign a digest with ECDSA, but not every token can hash first.
    return PKCS11Signer(
        session,
        signing_cert=certificate,
        key_label=key_label,
        ca_chain=[other for other in others if other.ca],
        use_raw_mechanism=certificate.public_key.algorithm == "ec",
    )


def _log_in(token: "Token", pin: str) -> "Session":
    from pkcs11 import UserAlreadyLoggedIn

    try:
        return token.open(user_pin=pin)
    except UserAlreadyLoggedIn:  # one login serves all of a process's sessions
        return token.open()


def _parse(uri: str) -> list[str]:
    parts = re.split("[;?&]", uri.removeprefix(TOKEN_SCHEME))
    given = {name: unquote(value) for name, _, value in (part.partition("=") for part in parts)}
    if given.keys() != set(ATTRIBUTES):
        # The URI may hold a PIN, so the message does not repeat it.
        raise InputError(f"name a token's key as {EXAMPLE}, with the PIN in {PASSWORD_VARIABLE}")
    return [given[name] for name in ATTRIBUTES]
