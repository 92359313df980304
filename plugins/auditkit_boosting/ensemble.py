"""What the two libraries have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from auditkit.kernels import Tree, TreeSum
from auditkit.plugin import Floats, Indices, InputError, Matrix

Categories: TypeAlias = dict[int, tuple[Any, ...]]
"""By column position, the categories in the order of their codes."""


class Ensemble(ABC):
    """Its methods take numbers, with each category as its code."""

    library: str
    version: str
    digest: str
    names: list[str] | None
    width: int
    classes: Sequence[Any] | None = None
    task: Literal["classification", "regression"] = "classification"
    rounds: int
    """Those that predict."""
    trained_rounds: int
    tree_count: int
    tree_sum: TreeSum | None = None
    """None where there is a `shap_obstacle`, or no tree."""
    shap_remark: str = ""
    shap_obstacle: str | None = None
    one_versus_rest: bool = False
    """Whether each class has a sigmoid of its own, in place of one softmax."""
    assumptions: Sequence[str] = ()
    categories: Categories
    uncoded: dict[int, str]
    """The categorical columns whose codes are unknown, each with the reason."""
    unplaced: Sequence[tuple[Any, ...]] = ()
    """Lists of categories whose column is unknown."""
    numbered: Categories
    """Unordered columns whose values are their own codes."""

    @abstractmethod
    def margins(self, cells: Matrix) -> Floats:
        """``[cases, outputs]`` in log-odds. Two classes may have one output."""

    @abstractmethod
    def amounts(self, cells: Matrix) -> Floats:
        """``[cases, outputs]``: what a regression predicts."""

    @abstractmethod
    def leaves(self, cells: Matrix) -> Indices:
        """From the library, which may number them in another way than `tree_sum`."""

    @abstractmethod
    def contributions(self, cells: Matrix) -> Floats:
        """The library's own SHAP values: ``[cases, outputs, columns + 1]``, the base last."""

    @abstractmethod
    def as_seen(self, cells: Matrix) -> Floats:
        """The numbers that the library compares with its thresholds, NaN where missing."""

    def stored_name(self, column: str) -> str:
        return column

    def settle_rounds(self, trained: int, best: int | None, asked: int | None) -> None:
        if asked is not None and asked > trained:
            raise InputError(f"[model] rounds is {asked}, but the model has only {trained}")
        self.trained_rounds, self.rounds = trained, asked or min(best or trained, trained)
        if not trained:
            raise InputError(f"the {self.library} model has not been trained")

    def settle_trees(self, read: Callable[[], list[Tree]]) -> None:
        if self.tree_count and not self.shap_obstacle:
            try:
                self.tree_sum = TreeSum(read())
            except (ValueError, IndexError) as error:
                raise InputError(f"the {self.library} model is damaged: {error}") from error

    def refuse_objective(self, objective: str) -> InputError:
        return InputError(
            f"the {self.library} model's objective is {objective!r}, which gives neither "
            "probabilities of classes nor an amount; only those can be audited"
        )

    def settle_regression(self, adds_up: bool) -> None:
        """`adds_up` says whether the sum of the trees is the amount itself."""
        self.task, self.shap_remark = "regression", ""
        if not adds_up:
            self.shap_obstacle = "The trees add up on another scale than that of the amount."
