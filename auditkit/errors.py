"""The errors that auditkit raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class InputError(Exception):
    """The user's files or settings are wrong. The message is one line that names the cause."""


class NotApplicable(Exception):
    """A method cannot speak about this subject. The message goes into the dossier as it is."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(unknown: str, known: Iterable[str]) -> str:
    """End a message about an unknown name with the nearest known one, or else with the choices."""
    known = list(known)
    if nearest := get_close_matches(unknown, known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"the choices are {listing(known, 20)}" if known else "there are none to choose from"


def first_line(error: BaseException) -> str:
    """Shorten a library's exception to fit in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
