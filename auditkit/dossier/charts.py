"""Chart geometry. Shape and dash tell series apart, so that charts survive a grey printer."""

import io
import re
import textwrap
import warnings
from dataclasses import dataclass
from itertools import cycle

from markupsafe import Markup
from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from auditkit.digests import combined_digest
from auditkit.evidence.exhibits import Bar, Bars, Curve

_COLOURS = ("#1f4e79", "#c55a11", "#2e7d32", "#6a4c93", "#111111", "#00838f")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "X", "P")
_LEAST_SPAN = 1e-6
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in any script
    "text.parse_math": False,  # "$5 to $9" is a label, not a formula
    "font.family": "sans-serif",
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,  # or 1.0001 is drawn as 1, with a note that gets cut off
    "axes.formatter.limits": (-9, 12),
    "axes.edgecolor": "#667080",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e7ec",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class PlacedBar:
    """Positions are percentages of the chart's width."""

    bar: Bar
    zero: float
    left: float
    width: float
    interval: tuple[float, float] | None
    """Its left end and its width."""


def place_bars(chart: Bars) -> list[PlacedBar]:
    ends = [0.0, *(end for b in chart.bars for end in (b.value, b.low, b.high) if end is not None)]
    least, span = min(ends), (max(ends) - min(ends)) or 1.0

    def at(value: float) -> float:
        return (value - least) / span * 100

    def stretch(start: float, end: float) -> tuple[float, float]:
        return round(min(at(start), at(end)), 2), round(abs(at(end) - at(start)), 2)

    return [
        PlacedBar(
            bar,
            round(at(0), 2),
            *stretch(0, bar.value),
            None if bar.low is None or bar.high is None else stretch(bar.low, bar.high),
        )
        for bar in chart.bars
    ]


def draw_curve(curve: Curve) -> Markup:
    """An inline SVG element."""
    settings = _STYLE | {"svg.hashsalt": combined_digest(curve.model_dump())}
    with style.context(["default", settings]), warnings.catch_warnings():
        # Its font only measures the text; the reader's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(6.8, 2.35))
        axes = figure.add_axes((0.09, 0.17, 0.58, 0.8))
        looks = zip(cycle(_COLOURS), cycle(_DASHES), cycle(_MARKERS))
        handles, labels = [], [series.label for series in curve.series]
        for series, (colour, dash, marker) in zip(curve.series, looks, strict=False):
            handles += axes.plot(
                series.x,
                series.y,
                color=colour,
                linestyle="" if series.style == "points" else dash,
                marker="" if series.style == "line" else marker,
                markersize=3.5,
                linewidth=1.3,
            )
            if series.low is not None and series.high is not None:
                axes.vlines(series.x, series.low, series.high, color=colour, linewidth=0.6)
        if curve.diagonal is not None:
            values = [v for series in curve.series for v in (*series.x, *series.y)] or [0, 1]
            ends = [min(values), max(values)]
            handles += axes.plot(ends, ends, ":", color="#667080", linewidth=1, zorder=1)
            labels.append(curve.diagonal)
        low, high = axes.get_ylim()
        if high - low < _LEAST_SPAN * abs(high):  # a flat line, and its rounding errors
            axes.set_ylim(low - abs(low) / 20, high + abs(high) / 20)
        if all(x.is_integer() for series in curve.series for x in series.x):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if curve.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(curve.x_axis)
        axes.set_ylabel(_wrap(curve.y_axis, 36))
        wrapped = [_wrap(label, 26) for label in labels]
        axes.legend(handles, wrapped, loc="upper left", bbox_to_anchor=(1.02, 1))
        content = io.StringIO()
        FigureCanvasSVG(figure).print_svg(content)  # type: ignore[no-untyped-call]
    svg = content.getvalue()
    svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>|<!--.*?-->", "", svg, flags=re.DOTALL)
    svg = re.sub(r'<g id="[\w.]+_\d+"', "<g", svg[svg.index("<svg") :])
    return Markup(re.sub(r"font-family: [^;\"]*", "font-family: 'Noto Sans', sans-serif", svg))


def _wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")
