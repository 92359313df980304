"""What a method declares, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import Field

from auditkit.evidence.annex import Grounds
from auditkit.evidence.base import Record, Slug
from auditkit.evidence.exhibits import Exhibit
from auditkit.evidence.records import Account
from auditkit.subject.subject import Subject
from auditkit.subject.task import TaskKind

if TYPE_CHECKING:
    from auditkit.engine.context import Context

Need = Literal["train", "table", "images", "embeddings", "linear_head", "gradients"]


class Settings(Record):
    """The base of a method's ``[methods.<name>]`` table. Unknown keys are errors."""


class Result(Account):
    """What `Method.run` returns. The engine adds digests, settings and status."""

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


class Explanation(Grounds):
    """What `Method.explain` returns."""

    pictures: Mapping[str, Any] = Field(default_factory=dict)


SettingsType = TypeVar("SettingsType", bound=Settings)


class Method(ABC, Generic[SettingsType]):
    name: ClassVar[str]
    title: ClassVar[str]
    question: ClassVar[str]
    family: ClassVar[str | None] = None
    """Set by explanation methods. The verdict counts the families with reliable evidence."""
    position: ClassVar[int] = 100
    """Chapters are printed from the lowest up. The built-in methods lie between 10 and 90."""
    settings: ClassVar[type[Settings]] = Settings
    metrics: ClassVar[Collection[str]] = ()
    """The names of its metrics, which may hold ``*``. Rules are checked against them up front."""
    shares: ClassVar[Collection[str]] = ()
    """Those that cannot exceed 1. A rule that is written in percent for one is refused."""
    findings: ClassVar[Collection[str]] = ()
    """The codes that it can raise, without its own name. Rules and waivers are checked likewise."""
    uses_train: ClassVar[bool] = True
    """False promises that the training data makes no difference, which spares the cache."""
    on_request: ClassVar[bool] = False
    """True keeps it out of every audit whose file does not name it."""
    needs: ClassVar[Collection[Need]] = ()
    """Where the subject lacks one, the engine records `not_applicable` and says why."""
    tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    """What it was written for. For any other task it is `not_applicable`."""
    regression_question: ClassVar[str | None] = None
    """In place of `question`, where that speaks of classes or decisions."""

    def hint(self, subject: Subject) -> str | None:
        """A few lines of TOML for ``auditkit init`` to write, commented out, for this subject."""
        return None

    def possible_metrics(self, context: "Context[SettingsType]") -> Collection[str]:
        """`metrics`, with each ``*`` spelt out as far as the subject and settings allow."""
        return self.metrics

    def unexamined(self, context: "Context[SettingsType]") -> Collection[str]:
        """Those of `findings` that it cannot look for with this subject and these settings."""
        return ()

    def validate(self, context: "Context[SettingsType]") -> None:
        """Raise `InputError` for settings that do not fit the subject. Runs before any work."""

    @abstractmethod
    def run(self, context: "Context[SettingsType]") -> Result:
        """Gather the evidence, or raise `NotApplicable`.

        Leave the model, the data and the global random state as they are.
        """

    def explain(
        self, context: "Context[SettingsType]", case: str, versus: int
    ) -> Explanation | None:
        """Say why the model decided `case` as it did, rather than for the class `versus`.

        It may be called with or without `run` before it; `context.shared` keeps what both need.
        """
        return None

    def explain_amount(self, context: "Context[SettingsType]", case: str) -> Explanation | None:
        """`explain` for a regression. A reason above zero raises the predicted amount."""
        return None


AnyMethod = Method[Any]
