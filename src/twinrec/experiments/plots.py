"""Drawing a `Plot` as SVG."""

import io
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from twinrec.experiments.page import Plot

# Okabe and Ito's palette, less its yellow. Markers tell the series apart in grey print too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
_MARKERS = "os^Dv<>PXh*"
_STYLE = {
    "font.size": 11,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "svg.fonttype": "none",
    "svg.hashsalt": "twinrec",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}


def draw(plot: Plot, label: str) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # The reader's own fonts draw the text.
        count = len(plot.series)
        has_legend = plot.kind != "intervals" and count > 1
        columns = 2 if max(len(each.label) for each in plot.series) > 12 else 3
        height = 3.2 + has_legend * 0.25 * -(-count // columns)
        figure = Figure(
            (5, 1 + 0.32 * count if plot.kind == "intervals" else height), layout="constrained"
        )
        axes = figure.subplots()
        (_intervals if plot.kind == "intervals" else _lines)(axes, plot)
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if has_legend:
            figure.legend(loc="outside lower center", ncols=columns, fontsize=10)
        if label:
            axes.set_title(label, fontsize=10, color=COLOURS[1])
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _lines(axes: Axes, plot: Plot) -> None:
    for number, series in enumerate(plot.series):
        drawn = axes.errorbar(
            series.x,
            series.y,
            series.margins,
            color=COLOURS[number % len(COLOURS)],
            marker=_MARKERS[number % len(_MARKERS)] if len(series.x) <= 40 else "",
            markersize=8 if plot.kind == "points" else 4,
            linestyle="" if plot.kind == "points" else "-",
            linewidth=1.5,
            capsize=3,
        )
        drawn[0].set_label(series.label)
    if plot.ticks:
        axes.set_xticks(range(len(plot.ticks)), plot.ticks)
    elif plot.kind == "lines":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))


def _intervals(axes: Axes, plot: Plot) -> None:
    """A row for each series, with its one x."""
    for row, series in enumerate(plot.series):
        axes.errorbar(series.x, [row], xerr=series.margins, color=COLOURS[0], marker="o", capsize=4)
    axes.set_yticks(range(len(plot.series)), [series.label for series in plot.series])
    axes.set_ylim(len(plot.series) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
