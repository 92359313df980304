"""Where a key's password comes from, and the error when it does not open the key."""

from auditkit.errors import InputError

PASSWORD_VARIABLE = "AUDITKIT_KEY_PASSWORD"


class PasswordError(InputError):
    """The key's password is missing or wrong."""

    def __init__(self, key: object, password: str | None) -> None:
        super().__init__(
            f"wrong password for the key {key}"
            if password
            else f"the key {key} needs a password: set {PASSWORD_VARIABLE}"
        )
