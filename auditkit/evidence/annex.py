"""The annex: exhibits and case details that are personal data."""

from auditkit.evidence.base import FORMAT_VERSION, Case, Record
from auditkit.evidence.exhibits import Estimate, Exhibit
from auditkit.evidence.records import Check


class CaseDetails(Record):
    id: str | None = None
    """The case's id, or its file name."""
    label: str
    decision: str
    """The class decided on, or the amount predicted."""
    probability: float | None
    """What the model gives to the class that it decided on. None for an amount."""
    values: dict[str, str] = {}
    text: str | None = None
    picture: str | None = None
    """A path within the annex."""


class Reason(Estimate):
    """Something that pushed a decision: above zero toward it, below zero toward the alternative.

    In a regression, above zero raises the predicted amount.
    """

    about: str
    """A column or concept under its own name, a word, or a region."""


class Grounds(Record):
    """What one method says about one decision. All of it is personal."""

    summary: str
    """One or two plain sentences."""
    reasons: list[Reason] = []
    unit: str = ""
    """What the reasons are measured in, such as "log-odds"."""
    complete: bool = False
    """Whether the reasons add up to the model's own output. Only such reasons justify a refusal."""
    exhibits: list[Exhibit] = []
    checks: list[Check] = []
    """If one fails, these grounds are shown as unreliable and their reasons are not used."""

    @property
    def reliable(self) -> bool:
        return all(check.passed for check in self.checks)


class StatedReason(Reason):
    name: str
    """In the team's vocabulary."""
    shown: str | None
    """The case's value, for a column."""


class Decision(Record):
    """Why the model decided one case as it did, rather than for an alternative."""

    case: Case
    chosen_as: str
    decision: str
    probability: float | None
    """None for a regression: `decision` is then its amount, and `versus` its average one."""
    versus: str
    versus_probability: float | None
    rule: str = ""
    """The threshold in words, where there is one: the decision need not be the likelier class."""
    reasons: list[StatedReason]
    """The few that pushed hardest toward the decision, each beyond its sampling error."""
    against: list[StatedReason]
    """The one that pushed hardest the other way."""
    reasons_from: str | None
    principal_reasons: list[str]
    """For a refusal: up to four, each of which pushed toward it."""
    grounds: dict[str, Grounds]
    """By method."""
    titles: dict[str, str]


class Annex(Record):
    """Stored as ``annex/annex.json``."""

    format_version: int = FORMAT_VERSION
    exhibits: dict[str, list[Exhibit]] = {}
    """By method, in the order of the `annexed` entries in its evidence."""
    decisions: list[Decision] = []
    cases: dict[Case, CaseDetails] = {}
    errors: dict[str, str] = {}
    """The traceback of each method that crashed. It may quote the data."""
