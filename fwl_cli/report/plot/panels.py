"""One scatter or one chart, on Matplotlib's axes."""

import re
import textwrap
from unicodedata import east_asian_width

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm

from fwl_cli.records.picture import SINCE, BinMeans, Chart, Density, Points, Scatter, Slope
from fwl_cli.report.formats.escape import plain
from fwl_cli.report.plot.style import FAINT, LINE, MARKS, QUIET
from fwl_cli.report.plot.ticks import shortened, ticks, ticks_across
from fwl_cli.report.plot.words import Labels

CHARACTERS_AN_INCH = 13  # at the size of a label, with some to spare for capitals
# The lightest shade is still visible, so that a cell with one row differs from an empty one.
_SHADES = LinearSegmentedColormap.from_list("density", ["#dce9f5", "#7fb0d8", MARKS, "#12385c"])
_TICKS = 7
_LARGEST_POINT = 400.0  # in square points


def wrapped(text: str, characters: float, most_lines: int = 3) -> str:
    """`characters` of lower case fit on a line. Capitals are wider, and East Asian scripts wider still."""
    text = plain(text)
    sizes = [1.8 if east_asian_width(mark) in "WF" else 1.3 if mark.isupper() else 1 for mark in text]
    width = max(int(characters * len(sizes) / (sum(sizes) or 1)), 8)
    return "\n".join(textwrap.wrap(shortened(text, width * most_lines), width, break_on_hyphens=False))


def _signed(figures: str) -> str:
    """With a minus sign in place of the hyphen before a number."""
    return re.sub(r"(?<!\S)-(?=\d)", "−", figures)


def side_width(scatter: Scatter, labels: Labels, inches: float) -> float:
    """Roughly the inches that the label and the numbers take, left of the axes."""
    lines = len(wrapped(labels.y, inches * CHARACTERS_AN_INCH).splitlines())
    return 0.15 * lines + max(map(len, ticks(scatter.y, _TICKS).values()), default=0) / CHARACTERS_AN_INCH


def draw_scatter(axes: Axes, scatter: Scatter, labels: Labels, inches: float) -> None:
    match scatter.marks:
        case Points() as points:
            _draw_points(axes, points)
        case BinMeans(x, y):
            axes.scatter(x, y, s=np.clip(600 / len(x), 4, 24), color=MARKS, linewidths=0, zorder=4)
        case Density(weights):
            extent = (scatter.x.low, scatter.x.high, scatter.y.low, scatter.y.high)
            cells = np.ma.masked_equal(weights, 0)
            axes.imshow(
                cells, _SHADES, PowerNorm(0.5, 0, 1), aspect="auto", interpolation="none", origin="lower", extent=extent
            )
    room = int(inches * CHARACTERS_AN_INCH)
    set_ticks(axes, ticks_across(scatter.x, room, _TICKS, room // 2), ticks(scatter.y, _TICKS))
    axes.set(xlim=(scatter.x.low, scatter.x.high), ylim=(scatter.y.low, scatter.y.high))
    label_axes(axes, labels, inches, inches)


def _draw_points(axes: Axes, points: Points) -> None:
    """The more there are, the smaller and fainter."""
    count = max(len(points.x), 1)
    size, alpha = np.clip(220 / count**0.5, 4, 22), float(np.clip(10 / count**0.5, 0.25, 0.8))
    if points.weights is not None:
        size = np.maximum(points.weights * min(1.5 * size, _LARGEST_POINT / points.weights.max()), 1)
    axes.scatter(points.x, points.y, s=size, color=MARKS, alpha=alpha, linewidths=0, zorder=2)


def draw_slope(axes: Axes, slope: Slope, *, with_interval: bool) -> None:
    if with_interval:
        axes.fill_between(slope.x, slope.low, slope.high, color=LINE, alpha=0.22, linewidth=0, zorder=3)
    axes.plot(slope.x, slope.y, color=LINE, linewidth=1.5, linestyle="-" if with_interval else (0, (4, 2)), zorder=3)


def draw_origin(axes: Axes) -> None:
    axes.axhline(0, color=FAINT, linewidth=0.6, zorder=-1)
    axes.axvline(0, color=FAINT, linewidth=0.6, zorder=-1)


def draw_chart(axes: Axes, chart: Chart, labels: Labels, inches: tuple[float, float]) -> None:
    found = [(entry.position, each.coef, *each.ends) for entry in chart.entries if (each := entry.estimate)]
    references = [entry.position for entry in chart.entries if entry.estimate is None]
    positions, coefs, lows, highs = zip(*found, strict=True)
    order = 1 if chart.upright else -1
    size = float(np.clip(40 / len(found) ** 0.5, 1, 5))
    (axes.axhline if chart.upright else axes.axvline)(0, color=QUIET, linewidth=0.7, linestyle=(0, (4, 3)), zorder=1)
    (axes.vlines if chart.upright else axes.hlines)(positions, lows, highs, color=MARKS, linewidth=size / 4, alpha=0.8)
    axes.plot(*(positions, coefs)[::order], "o", color=MARKS, markersize=size)
    axes.plot(*(references, [0] * len(references))[::order], "o", color=MARKS, markerfacecolor="white", markersize=5)
    levels, values, room = chart.levels, chart.values, int(inches[0] * CHARACTERS_AN_INCH)
    if chart.upright:
        if chart.across == SINCE and levels.low < -0.5:
            axes.axvline(-0.5, color=FAINT, linewidth=0.8, zorder=0)
        set_ticks(axes, ticks_across(levels, room, 40), ticks(values, 8))
        axes.set(xlim=(levels.low, levels.high), ylim=(values.low, values.high))
    else:
        names = {place: shortened(name, room // 2) for place, name in ticks(levels, len(chart.entries)).items()}
        set_ticks(axes, ticks_across(values, room - max(map(len, names.values())), 8), names)
        axes.set(xlim=(values.low, values.high), ylim=(levels.high, levels.low))
    label_axes(axes, labels, *inches)


def set_ticks(axes: Axes, across: dict[float, str], up: dict[float, str]) -> None:
    axes.set_xticks(list(across), list(map(_signed, across.values())))
    axes.set_yticks(list(up), list(map(_signed, up.values())))


def label_axes(axes: Axes, labels: Labels, width: float, height: float) -> None:
    room = width * CHARACTERS_AN_INCH
    axes.set_xlabel(wrapped(labels.x, room))
    axes.set_ylabel(wrapped(labels.y, height * CHARACTERS_AN_INCH))
    if labels.figures:  # These titles are short, and hold no name.
        title, pad = _signed(labels.title), 19
        axes.annotate(_signed(labels.figures), (0, 1), (0, 5), "axes fraction", "offset points", size=8, va="bottom")
    else:
        title, pad = wrapped(labels.title, 0.9 * room), 8
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold", pad=pad, y=1)
    if labels.outside:
        note = wrapped(labels.outside, 1.3 * room)
        axes.annotate(
            note, (0.5, 0), (0, -3), axes.xaxis.label, "offset points", fontsize=7.5, color=QUIET, ha="center", va="top"
        )
