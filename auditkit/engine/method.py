"""What a method declares."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from auditkit.engine.result import Explanation, Result
from auditkit.evidence.base import Record
from auditkit.subject.subject import Subject
from auditkit.subject.task import TaskKind

if TYPE_CHECKING:
    from auditkit.engine.context import Context

Need = Literal["train", "table", "images", "embeddings", "linear_head", "gradients"]


class Settings(Record):
    """The base of a method's ``[methods.<name>]`` table. Unknown keys are errors."""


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
    of_positive: ClassVar[Collection[str]] = ()
    """The metrics that change with the positive class. While that is assumed, no rule is judged."""
    scores_decisions: ClassVar[bool] = False
    """Whether a spoiled test flatters its results. Its rules must then hold on the other cases."""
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
        """For a method that returns no `examined`: those of `findings` that it cannot look for."""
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
