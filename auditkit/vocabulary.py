"""The ``[vocabulary]`` table: the words in which domain experts want to read the results."""

from typing import Any

from auditkit.evidence.base import Record


class ColumnWords(Record):
    name: str | None = None
    unit: str | None = None
    reason: str | None = None
    """How to state the column as a reason for a refusal: "Too many recent missed payments"."""


class Vocabulary(Record):
    columns: dict[str, ColumnWords] = {}
    classes: dict[str, str] = {}
    concepts: dict[str, str] = {}
    refusal: str | None = None
    """The class that means a refusal, for which principal reasons are given."""

    def column(self, column: str) -> str:
        words = self.columns.get(column)
        return words.name if words and words.name else column

    def unit(self, column: str) -> str | None:
        return self.columns.get(column, ColumnWords()).unit

    def reason(self, column: str) -> str:
        words = self.columns.get(column)
        return words.reason if words and words.reason else self.column(column)

    def class_name(self, name: str) -> str:
        return self.classes.get(name, name)

    def concept(self, name: str) -> str:
        return self.concepts.get(name, name)

    def value(self, column: str, value: Any) -> str:
        """A cell as its owner would write it, with its unit. This is personal."""
        import pandas as pd

        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "(missing)"
        text = f"{value:.10g}" if isinstance(value, float) else str(value).strip()
        return f"{text} {unit}" if (unit := self.unit(column)) else text
