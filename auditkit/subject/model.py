"""The interface that model loaders implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from auditkit.evidence.manifest import ModelIdentity
from auditkit.subject.arrays import Batch, Floats, Indices, Matrix
from auditkit.subject.head import LinearHead
from auditkit.subject.task import TaskKind
from auditkit.subject.trees import Trees

if TYPE_CHECKING:
    from auditkit.subject.network import Network


@dataclass(frozen=True)
class Column:
    """What a model expects in one input column. Anything unknown is left at its default."""

    numeric: bool = False
    categories: tuple[Any, ...] | None = None
    """The values that it was trained on, where it treats the column as unordered."""
    text: bool = False
    """Whether it takes the cells as text, even where they look like numbers."""


@dataclass(frozen=True, eq=False)
class Outputs:
    probabilities: Floats
    """``[cases, classes]`` in float64. A regression has no classes, so no columns here."""
    logits: Floats | None = None
    """``[cases, classes]``, whose softmax is `probabilities`; None for a model without them."""
    embeddings: Matrix | None = None
    """What the last stage sees: a linear head's input, or a pipeline's encoded columns."""
    activations: Mapping[str, Any] = field(default_factory=dict)
    """A tensor for each layer of a network that was asked for."""
    amounts: Floats | None = None
    """What a regression predicts: ``[cases]`` in float64."""

    @property
    def predictions(self) -> Floats:
        """For code that serves both tasks: the probabilities, or the amounts as one column."""
        return self.probabilities if self.amounts is None else self.amounts[:, None]

    def subset(self, rows: Indices) -> "Outputs":
        arrays = {key: value for key, value in vars(self).items() if key != "activations"}
        return Outputs(**{key: value[rows] for key, value in arrays.items() if value is not None})


@dataclass(frozen=True, eq=False)
class Encoding:
    """A first stage each of whose outputs reads one column, so rows can be mixed after it."""

    encode: Callable[[Batch], Any]
    """Gives an array or a sparse matrix of numbers."""
    origins: Indices
    """The input column of each encoded one."""
    cells: int
    """About how many numbers it stores for a row."""
    rest: "Model"
    """Takes what `encode` gives."""


class Model(ABC):
    """A trained model. Loaders set the attributes that they know."""

    identity: ModelIdentity
    task: TaskKind = "classification"
    """A model that cannot tell takes it from ``[model] task``. A regression uses `from_amounts`."""
    classes: Sequence[Any] | None = None
    """In the order of the outputs."""
    positive: Any = None
    threshold: float | None = None
    """With `positive`, a decision rule that is stored in the model itself.

    Without `classes`, `positive` is the number of an output.
    """
    columns: Mapping[str, Column] | None = None
    """A table model's inputs, in order."""
    input_width: int | None = None
    """The number of input columns, for a table model that does not know their names."""
    default_column: Column = Column()
    """What such a model expects in each of them."""
    head: LinearHead | None = None
    trees: Trees | None = None
    """For a tree ensemble, also at the end of a pipeline."""
    encoding: Encoding | None = None
    batch_size: int = 8192
    assumptions: Sequence[str] = ()
    """What the loader had to assume. Page one prints these."""
    honours: Collection[str] = ()
    """Which of ``[model] rounds`` and ``categories`` it applies. Any other model refuses them."""

    @property
    def network(self) -> "Network | None":
        """The same function as a torch network, for methods that need gradients."""
        return None

    def delegate(self, adopt: Callable[[object], "Model | None"]) -> "Model":
        """Called once after adoption. `adopt` offers a part of the model to the other loaders."""
        return self

    def stored_name(self, column: str) -> str:
        """How `columns` would spell a column of the data, in a format that alters names."""
        return column

    def prepare(self, sample: Batch) -> None:  # noqa: B027
        """Called once, with a few test cases, before any other use."""

    @abstractmethod
    def outputs(self, batch: Batch) -> Outputs: ...

    def brief_outputs(self, batch: Batch) -> Outputs:
        """`outputs`, for a caller that needs no embeddings."""
        return self.outputs(batch)

    def probabilities(self, batch: Batch) -> Floats:
        return self.outputs(batch).probabilities

    def predictions(self, batch: Batch) -> Floats:
        """`Outputs.predictions`."""
        if self.task == "regression":
            return self.outputs(batch).predictions
        return self.probabilities(batch)
