"""A picture as lines of text. Plotext draws the frames; the words around them are wrapped as in every report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import plotext  # type: ignore[import-untyped]
from rich.cells import cell_len

from fwl_cli.records.picture import Axis, BinMeans, Chart, Curve, Density, Picture, Scatter
from fwl_cli.report.formats.escape import plain
from fwl_cli.report.formats.terminal import to_terminal
from fwl_cli.report.layout import Line
from fwl_cli.report.plot import words
from fwl_cli.report.plot.ticks import ranks, shortened, ticks, ticks_across
from fwl_cli.report.views.specifications import tested

_HEIGHT = 15
_FRAME_LINES = 3  # its top, its bottom and the numbers below
_DASHES = "Dashes mark the interval of the residuals' slope, where it is wider than the line."
_SHADES = "·░▒▓█"
_MARKS, _LINE = "blue+", "red+"


def to_text(picture: Picture, width: int, colour: bool) -> str:
    def prose(*lines: Line) -> str:
        return to_terminal([[line for line in lines if line.text]], width, colour)

    parts = [prose(Line(words.heading(picture), "strong"), *map(Line, words.samples(picture)))]
    for usual, drawings in _panels(picture, width):
        labels = usual.worded(picture.wording)
        title = Line(", ".join(filter(None, [labels.title, labels.figures])), "strong")
        axes = Line("   ".join(f"{arrow} {name}" for arrow, name in (("↑", labels.y), ("→", labels.x)) if name))
        lines = [line for drawing in drawings for line in drawing.string(colorless=not colour).splitlines()]
        frame = "".join(line.rstrip() + "\n" for line in lines if line.strip())
        parts.append(prose(title, axes) + frame + prose(Line(labels.outside, "quiet")))
    room = min((_curve_room(curve, width) for curve in picture.curves), default=0)
    notes = [*words.curve_notes(picture, room), *words.notes(picture, shows_weights=False)]
    notes += [_DASHES] * bool(picture.relations and picture.wording.footnote)
    if picture.curves:
        notes.insert(
            0,
            f"● {tested(picture.result.model)}   ○ not significant"
            + "   □ no item   ◆ every item" * picture.curves[0].ranked,
        )
    parts.append(prose(*(Line(note, "quiet") for note in notes)))
    return "\n".join(filter(None, parts))


def _panels(picture: Picture, width: int) -> Iterator[tuple[words.Labels, list[Any]]]:
    """The residuals are drawn once, with their line, since a screen holds few panels."""
    model = picture.result.model
    for relation in picture.relations:
        yield words.raw_labels(model, relation), [_scatter(relation.raw, width, with_interval=False)]
        yield words.residual_labels(model, relation), [_scatter(relation.residual, width, with_interval=True)]
    for chart in picture.charts:
        yield words.chart_labels(model, chart), [_upright(chart, width) if chart.upright else _listed(chart, width)]
    for curve in picture.curves:
        yield words.curve_labels(model, curve), _curve(curve, width)


def _scatter(scatter: Scatter, width: int, *, with_interval: bool) -> Any:
    marks, slope = scatter.marks, scatter.slope
    assert not isinstance(marks, Density), "a terminal is given a sample"
    canvas = _Canvas(scatter.x, scatter.y, ticks(scatter.y, 5), width, _HEIGHT)
    if not isinstance(marks, BinMeans):
        canvas.draw(marks.x, marks.y, "braille", _MARKS)
    if slope:
        for end in (slope.low, slope.high) if with_interval else ():
            canvas.draw(slope.x, end, "-", _LINE, joined=True)
        canvas.draw(slope.x, slope.y, "hd", _LINE, joined=True)
    if isinstance(marks, BinMeans):
        canvas.draw(marks.x, marks.y, "●", _MARKS)
    return canvas.figure.build()


def _upright(chart: Chart, width: int) -> Any:
    canvas = _Canvas(chart.levels, chart.values, ticks(chart.values, 6), width, _HEIGHT + 4)
    _draw_entries(canvas, chart)
    return canvas.figure.build()


def _listed(chart: Chart, width: int) -> Any:
    """One line for each entry, whose positions count from 0."""
    count = len(chart.entries)
    names = {place: shortened(name, width // 3) for place, name in ticks(chart.levels, count).items()}
    canvas = _Canvas(chart.values, Axis(-0.5, count - 0.5), names, width, count + _FRAME_LINES)
    canvas.figure.ruler("y").direction(-1)
    _draw_entries(canvas, chart)
    return canvas.figure.build()


def _draw_entries(canvas: "_Canvas", chart: Chart) -> None:
    order, bar, zero = (1, "│", "┈") if chart.upright else (-1, "─", "┊")
    values = chart.values

    def draw(positions: list[float], heights: list[float], mark: str, colour: str | None, joined: bool = False) -> None:
        x, y = (positions, heights)[::order]
        canvas.draw(x, y, mark, colour, joined=joined)

    if values.low < 0 < values.high:
        draw([chart.levels.low, chart.levels.high], [0, 0], zero, None, joined=True)
    found = [(entry.position, entry.estimate) for entry in chart.entries if entry.estimate]
    for position, each in found:
        draw([position] * 2, [max(each.ends[0], values.low), min(each.ends[1], values.high)], bar, _MARKS, joined=True)
    draw([position for position, _ in found], [each.coef for _, each in found], "●", _MARKS)
    references = [entry.position for entry in chart.entries if entry.estimate is None]
    draw(references, [0] * len(references), "○", _MARKS)


def _curve_sides(curve: Curve, width: int) -> list[dict[float, str]]:
    """The labels left of the curve and of its grid, padded alike so that their columns line up."""
    items = {float(row): shortened(plain(item), width // 4) for row, item in enumerate(curve.items)}
    sides = [ticks(curve.values, 6), items]
    longest = max(cell_len(name) for side in sides for name in side.values())
    return [{at: " " * (longest - cell_len(name)) + name for at, name in side.items()} for side in sides]


def _curve_room(curve: Curve, width: int) -> int:
    return width - cell_len(_curve_sides(curve, width)[1][0]) - 2


def _curve(curve: Curve, width: int) -> list[Any]:
    count, values, (numbers, items) = len(curve.coef), curve.values, _curve_sides(curve, width)
    pooled = curve.pooled(_curve_room(curve, width))
    columns, starts = np.arange(len(pooled.low)), pooled.edges.astype(int)

    def column_of(place: float) -> int:
        return int(np.searchsorted(pooled.edges, place, side="right")) - 1

    canvas = _Canvas(Axis(-0.5, len(columns) - 0.5, {}), values, numbers, width, _HEIGHT)
    if values.low < 0 < values.high:
        canvas.draw([-0.5, len(columns) - 0.5], [0, 0], "┈", None, joined=True)
    for column, low, high in zip(columns, pooled.low, pooled.high, strict=True):
        canvas.draw([column] * 2, [max(low, values.low), min(high, values.high)], "│", _MARKS, joined=True)
    middles = (starts[:-1] + starts[1:]) // 2
    middles[[0, -1]] = 0, count - 1  # so that the lowest and the highest are drawn
    for mark, shown in (("●", curve.significant[middles]), ("○", ~curve.significant[middles])):
        canvas.draw(columns[shown], curve.coef[middles[shown]], mark, _MARKS)
    for _, mark, place in curve.landmarks("□◆") if curve.ranked else ():
        canvas.draw([column_of(place)], [curve.coef[place]], mark, _LINE)
    top = canvas.figure.build()
    below = {float(column_of(place - 1)): name for place, name in ranks(count, curve.ranked).items()}
    rows = Axis(-0.5, len(items) - 0.5)
    canvas = _Canvas(Axis(-0.5, len(columns) - 0.5, below), rows, items, width, len(items) + _FRAME_LINES)
    canvas.figure.ruler("y").direction(-1)
    shades = np.rint(pooled.included * (len(_SHADES) - 1))
    for shade, mark in enumerate(_SHADES):
        down, across = np.nonzero(shades == shade)
        canvas.draw(across, down, mark, None)
    return [top, canvas.figure.build()]


class _Canvas:
    """Plotext's one figure, cleared. It works in single precision, so it is handed shares of the axes."""

    def __init__(self, x: Axis, y: Axis, names: dict[float, str], width: int, height: int) -> None:
        self.figure, self.x, self.y = plotext.figure, x, y
        plotext.terminal.limit(False, False)
        self.figure.clear()
        self.figure.theme("colorless").plot_size(width, height)
        room = width - max(map(len, names.values()), default=0) - 2
        for name, axis, labels in (("x", x, ticks_across(x, room, 40 if x.names else 9)), ("y", y, names)):
            ruler = self.figure.ruler(name).lim(0, 1).alignment(lim="edge")
            ruler.ticks(_shares(labels, axis), list(labels.values()))

    def draw(self, x: Any, y: Any, mark: str, colour: str | None, *, joined: bool = False) -> None:
        if len(x):
            marker = plotext.marker(mark, pixel=plotext.pixel(foreground=colour))
            signal = self.figure.signal(_shares(x, self.x), _shares(y, self.y), marker=marker)
            self.figure.draw(signal.lines(joined))


def _shares(values: Any, axis: Axis) -> list[float]:
    return [float((value - axis.low) / (axis.high - axis.low)) for value in values]
