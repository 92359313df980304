"""What a method returns."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from auditkit.evidence.annex import Grounds
from auditkit.evidence.base import Slug
from auditkit.evidence.exhibits import Exhibit
from auditkit.evidence.records import Account, Examination, Finding


class Result(Account):
    """What `Method.run` returns. The engine adds digests, settings and status.

    Each part of a method can return one of its own, and ``+`` joins them in order.
    """

    answer: str = ""
    """The answer to the method's question in a sentence or two, or why there is none."""
    examined: list[Examination] | None = None
    """What was looked for. A rule on a finding is met only if it is recorded here.

    None is for a method in one piece. It stands for all of `Method.findings` in all the test
    cases, but for those that `Method.unexamined` gives.
    """
    describes_data_only: bool = False
    """True if any model would get the same evidence. It then counts toward no family."""
    exhibits: list[Exhibit] = Field(default_factory=list)
    """The most telling first."""
    arrays: Mapping[Slug, Any] = Field(default_factory=dict)
    """numpy arrays that give no row away."""
    annex_arrays: Mapping[Slug, Any] = Field(default_factory=dict)
    """Those that might, such as each case's loss."""
    contributions: Mapping[Slug, Any] = Field(default_factory=dict)
    """For a metric: one number a test case, whose mean varies from sample to sample as it does.

    They go to the annex, and let two audits on the same cases be compared case by case.
    """
    pictures: Mapping[str, Any] = Field(default_factory=dict)
    """PIL images that gallery examples refer to by name. They go to the annex."""

    def __add__(self, other: "Result") -> "Result":
        return Result.model_construct(
            **{key: _join(key, own, getattr(other, key)) for key, own in self}
        )

    def __radd__(self, start: Literal[0]) -> "Result":
        """So that `sum` needs no start."""
        return self


def _join(key: str, first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, bool):
        return first or second
    if isinstance(first, str):
        return f"{first} {second}".strip()
    if isinstance(first, list):
        return first + second
    if repeated := first.keys() & second.keys():
        raise ValueError(f"two parts of a result both have {min(repeated)!r} in their {key}")
    return {**first, **second}


class SpoiledTest(Finding):
    """A fault that flatters the test results, such as copies of training cases, or a leak.

    Unless it is waived, a rule on those results must also hold without the affected cases.
    """

    spoils_test: bool = True
    affected: Any = Field(default=None, exclude=True)
    """One flag for each test case. None if it affects them all."""


class Explanation(Grounds):
    """What `Method.explain` returns."""

    pictures: Mapping[str, Any] = Field(default_factory=dict)
