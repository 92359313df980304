"""How numbers and counts are written for readers."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from auditkit.evidence.exhibits import Estimate


def number(value: float, digits: int = 3) -> str:
    """At least `digits` significant figures. A share below 1 is never rounded up to 1."""
    if not isinstance(value, int) and abs(abs(value) - 1) < 1e-12:
        value = round(value, 11)  # a sum of shares can miss 1 by a rounding error
    size = abs(value)
    if isinstance(value, int) or size == 0 or (size >= 10**digits and size < 1e12):
        text = f"{value:,.0f}" if value else "0"
    elif size < 1e-4 or size >= 1e12:
        text = f"{value:.{digits - 2}e}"
    else:
        decimals = max(digits - 1 - math.floor(math.log10(size)), 0)
        while size < 1 and round(size, decimals) == 1 and decimals < 6:
            decimals += 1
        text = f"{value:.{decimals}f}"
    return text.replace("-", "−")


def estimate(measured: "Estimate", digits: int = 3) -> str:
    """Such as "0.760 (0.701 to 0.812)"."""
    if measured.low is None or measured.high is None:
        exact = measured.value
        return number(int(exact) if exact.is_integer() else exact, digits)
    value = number(measured.value, digits)
    return f"{value} ({number(measured.low, digits)} to {number(measured.high, digits)})"


def count(amount: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 case" or "1,200 cases"."""
    return f"{amount:,} {singular if amount == 1 else plural or singular + 's'}"


def percent(share: float) -> str:
    """Such as "7.6%". Only none is written as 0%, and only all as 100%."""
    decimals = 0 if share in (0, 1) else 1
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100) and decimals < 6:
        decimals += 1
    return f"{100 * share:.{decimals}f}%"


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot move a cursor or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
