"""Exhibits: typed data that a method hands over and the host draws."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from auditkit.evidence.base import Case, Record, Slug


class Estimate(Record):
    """A number, with its 95% interval where there is sampling error."""

    value: float
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _interval_is_whole(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("an interval needs both low and high")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("low is above high")
        return self


class BaseExhibit(Record):
    title: str
    """Always printed in the main document, so it holds nothing personal."""
    caption: str = ""
    """How to read the exhibit."""
    personal: bool = False
    """Holds a case's values, label or attributions, or gives them away: it goes to the annex."""
    cases: list[Case] = []
    """Cases that the annex should show in full beside it."""
    detail: bool = False
    """Printed among the details at the back, not in the method's chapter."""


class Table(BaseExhibit):
    kind: Literal["table"] = "table"
    columns: list[str]
    rows: list[list[str | int | float | Estimate | None]]
    export: Slug | None = None
    """Also write it as ``annex/<method>/<export>.csv``. The documents then show its first rows."""

    @model_validator(mode="after")
    def _rows_fit(self) -> Self:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("every row needs one cell for each column")
        if self.export and not self.personal:
            raise ValueError("an exported table lives in the annex: mark it personal")
        return self


class Bar(Estimate):
    label: str


class Bars(BaseExhibit):
    """Horizontal bars from zero, in the order given."""

    kind: Literal["bars"] = "bars"
    axis: str
    bars: list[Bar]


class Series(Record):
    label: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    style: Literal["line", "points", "both"] = "line"

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        given = [values for values in (self.y, self.low, self.high) if values is not None]
        if len(given) == 2 or any(len(values) != len(self.x) for values in given):
            raise ValueError("x, y and, if given, both low and high must be equally long")
        return self


class Curve(BaseExhibit):
    """Lines or points on two axes."""

    kind: Literal["curve"] = "curve"
    x_axis: str
    y_axis: str
    series: list[Series]
    diagonal: str | None = None
    """Draw the line y = x, with this label."""
    log_x: bool = False


class Example(Record):
    """One item of a gallery: a case, a picture from `Result.pictures`, or both."""

    case: Case | None = None
    picture: str | None = None
    note: str = ""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom of a region to outline, as shares of the picture's size."""

    @model_validator(mode="after")
    def _shows_something(self) -> Self:
        if self.case is None and self.picture is None:
            raise ValueError("an example needs a case or a picture")
        return self


class Shelf(Record):
    """Examples shown side by side."""

    title: str
    examples: list[Example]


class Gallery(BaseExhibit):
    """Cases, shown by their row values, picture or text, with their label and id."""

    kind: Literal["gallery"] = "gallery"
    personal: Literal[True] = True
    shelves: list[Shelf]


class Annexed(Record):
    """What stays in the evidence when an exhibit moves to the annex."""

    kind: Literal["annexed"] = "annexed"
    title: str
    cases: list[Case]
    """Sorted, so that their order says nothing."""


Exhibit = Annotated[Table | Bars | Curve | Gallery, Field(discriminator="kind")]
PublicExhibit = Annotated[Table | Bars | Curve | Annexed, Field(discriminator="kind")]


def cases_in(exhibit: Exhibit) -> set[str]:
    shelves = exhibit.shelves if isinstance(exhibit, Gallery) else []
    return {*exhibit.cases, *(e.case for shelf in shelves for e in shelf.examples if e.case)}
