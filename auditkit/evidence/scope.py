"""What the audit covered and assumed, stored as ``scope.json``."""

from pydantic import Field

from auditkit.evidence.base import FORMAT_VERSION, Case, Record, Slug


class Scope(Record):
    format_version: int = FORMAT_VERSION
    classes: list[str]
    amount: str | None = Field(default=None, exclude_if=lambda amount: amount is None)
    """What a regression predicts. It has no classes."""
    positive: str | None
    positive_label: str | None = None
    """As the data writes it, whatever the vocabulary."""
    threshold: float | None
    columns: list[str]
    """The model's input columns, for a table."""
    assumptions: list[str]
    methods: list[Slug]
    """Those that left a record, in order."""
    skipped: list[str]
    """Those that the audit file turned off."""
    chosen_cases: dict[Case, str]
    """The decisions that are explained, each with why it was chosen."""
    personal: bool
    """Whether examples stay in the annex."""
    seed: int
    names: dict[str, str] = {}
    """The vocabulary's names for columns and concepts."""
