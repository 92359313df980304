"""Is a head at the optimum of the given data? Only cases that it was fitted to put it there."""

from dataclasses import dataclass

from scipy import special

from auditkit.plugin import Check
from auditkit.wording import number

_SHOWN_UP_TO, _REFUTED_ABOVE = 0.1, 0.7
_CHANCE = 0.01


@dataclass(frozen=True)
class Optimum:
    """With much data, a model lies near the exact fit even of cases that it never saw.

    But their gradient g is a sum of unrelated terms, so ``gᵀH⁻¹g`` is about their total
    self-influence or more, whereas a fit leaves none of it.
    """

    unfitted_share: float
    """The first, over the second."""
    freedom: float
    """The effective number of parameters. With few, unseen cases can cancel by chance."""
    gap: float
    """How far the outputs are from those of the exact fit."""
    largest_gap: float

    @property
    def is_near(self) -> bool:
        return self.gap <= self.largest_gap and self.unfitted_share <= _REFUTED_ABOVE

    @property
    def shows_fit(self) -> bool:
        freedom = max(self.freedom, 1)
        chance = special.chdtr(freedom, freedom * max(self.unfitted_share, 0))
        return bool(self.is_near and self.unfitted_share <= _SHOWN_UP_TO and chance <= _CHANCE)

    def check(self, name: str, gap_in_words: str) -> Check:
        """For a model whose solver is known to seek the optimum."""
        message = (
            f"{gap_in_words} What is left to learn from this data scores "
            f"{number(self.unfitted_share, 2)}, where unseen data scores about 1 or more "
            f"(at most {_REFUTED_ABOVE})."
        )
        if not self.is_near:
            message += (
                " The model was trained on other data or with case weights, or it stopped early."
            )
        return Check(
            name=name, passed=self.is_near, message=message, value=self.gap, limit=self.largest_gap
        )
