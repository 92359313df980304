"""The evidence record that each method leaves."""

from typing import Annotated, Literal, get_args

from pydantic import JsonValue, StringConstraints

from auditkit.evidence.base import FORMAT_VERSION, Case, Record, Slug
from auditkit.evidence.exhibits import Estimate, PublicExhibit

Status = Literal["ok", "unreliable", "not_applicable", "error"]
Severity = Literal["info", "warning", "critical"]
Extent = Literal["full", "partial", "none"]


class Metric(Estimate):
    """A number that a rule can be set on."""

    label: str | None = None
    """Its name in the dossier. Without one it is recorded, but not printed."""
    sample_size: int | None = None
    """The number of cases in the split, where more of them would narrow the interval."""
    better: Literal["higher", "lower"] | None = None
    """If set, a move the other way since a baseline, beyond noise, fails the audit."""
    standard_error: float | None = None
    """Its noise from sample to sample, for a baseline, where the interval does not give that."""
    tolerance: float = 0
    """The least change since a baseline that matters. Another training seed brings smaller ones."""
    measures_skill: bool = False
    """Whether a rule on it says how well the model must perform. A pass needs such a rule."""


class Finding(Record):
    code: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*\.[a-z][a-z0-9_]*$")]
    """Stable, and starts with the method's name: ``performance.miscalibrated``."""
    severity: Severity
    """A warning needs both statistical support and a size that matters."""
    message: str
    """One plain sentence."""
    action: str
    """What to do next."""
    cases: list[Case] = []
    about: list[str] = []
    """The columns, concepts or groups that it concerns."""
    metrics: list[str] = []
    """The method's metrics that measure its size: larger is worse, unless their `better` differs.

    Against a baseline, it is a regression only if one of them is worse beyond noise. A finding that
    names none is taken as a fact that chance plays no part in, and is one if it is new.
    """
    spoils_test: bool = False
    """Whether it flatters the test results, as copies of training cases do."""


class Examination(Record):
    """One fault that a method looked for, and whether it could have seen it."""

    sought: str
    """In a few words for readers: "Test cases copied from training"."""
    covers: list[str]
    """The findings and metrics that rest on it, without the method's name."""
    about: list[str] = []
    """The columns, concepts or groups that it looked in."""
    cases: int | None = None
    """How many cases it looked at. With 0, its note is kept off page one."""
    extent: Extent = "full"
    """`full` if it could have seen a fault of the size that matters.

    `partial` evidence can break a rule, and never meet one. With `none`, it could not look.
    """
    note: str = ""
    """A whole sentence on whom or what it leaves out, and why."""
    required: bool = False
    """Whether a pass rests on it even without a rule, as for something forbidden."""


class Check(Record):
    """A test of the method on this model. If one fails, the evidence is unreliable."""

    name: Slug
    passed: bool
    message: str
    """What was compared, the result, and what was required."""
    value: float | None = None
    limit: float | None = None


class Account(Record):
    """What a method says about a subject. None of it may be personal."""

    answer: str
    """The answer to the method's question in a sentence or two, or why there is none."""
    metrics: dict[str, Metric] = {}
    findings: list[Finding] = []
    checks: list[Check] = []
    reliance: dict[str, Estimate] = {}
    """How much the model leans on each column or concept, as a share or a change in probability."""
    limits: list[str] = []
    """What this evidence does not show."""
    procedure: dict[str, str] = {}
    """What was done, beyond the settings: the solver chosen, sample sizes, sign conventions."""
    inputs: dict[str, str] = {}
    """Digests of what the method read besides the model and data, such as concept sets."""


class Evidence(Account):
    """One method's record, stored as ``evidence/<method>.json``."""

    format_version: int = FORMAT_VERSION
    method: Slug
    status: Status
    title: str
    question: str
    family: Slug | None
    """The family of explanation method that it counts toward, if any."""
    scores_decisions: bool = False
    """Whether a spoiled test flatters its results."""
    version: str
    """The version of the package that provides the method."""
    model_digest: str | None
    data_digests: dict[str, str]
    seed: int
    settings: dict[str, JsonValue]
    """The settings in effect, defaults included."""
    examined: list[Examination] = []
    """What it looked for. The next three fields are derived from this."""
    unexamined: list[str] = []
    """Codes of findings that it did not look for. A rule on one is never met."""
    untested: list[str] = []
    """Forbidden features or concepts that were not reliably tested."""
    doubts: list[str] = []
    """Sentences on what a pass rests on and the data could not settle. Any blocks a pass."""
    exhibits: list[PublicExhibit] = []
    arrays: list[Slug] = []
    """Each is stored as ``evidence/<method>/<name>.npy``."""

    def examinations(self, name: str) -> list[Examination]:
        """Those that cover a finding or metric, named without the method."""
        return [each for each in self.examined if name in each.covers]

    def extent(self, name: str) -> Extent:
        """That of its weakest examination. A metric needs none: it is its own record."""
        extents = [each.extent for each in self.examinations(name)]
        if not extents:
            return "full" if name in self.metrics else "none"
        return max(extents, key=get_args(Extent).index)


class Retest(Record):
    """Evidence from the test cases that no fault spoils. It is judged, and not stored."""

    left_out: int
    kept: int
    evidence: dict[str, Evidence] = {}
