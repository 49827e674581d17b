"""A picture as lines of text. Plotext draws the frames; the words around them are wrapped as in every report."""

from collections.abc import Iterator
from typing import Any

import plotext  # type: ignore[import-untyped]

from fwl_cli.records.picture import Axis, BinMeans, Chart, Density, Picture, Scatter
from fwl_cli.report.formats.terminal import to_terminal
from fwl_cli.report.layout import Line
from fwl_cli.report.plot import words
from fwl_cli.report.plot.ticks import shortened, ticks, ticks_across

_HEIGHT = 15
_FRAME_LINES = 3  # its top, its bottom and the numbers below
_DASHES = "Dashes mark the interval of the FWL slope, where it is wider than the line."
_MARKS, _LINE = "blue+", "red+"


def to_text(picture: Picture, width: int, colour: bool) -> str:
    def prose(*lines: Line) -> str:
        return to_terminal([[line for line in lines if line.text]], width, colour)

    parts = [prose(Line(words.heading(picture), "strong"), Line(words.sample(picture)))]
    for labels, drawing in _panels(picture, width):
        title = Line(", ".join(filter(None, [labels.title, labels.figures])), "strong")
        axes = Line("   ".join(f"{arrow} {name}" for arrow, name in (("↑", labels.y), ("→", labels.x)) if name))
        frame = "".join(line.rstrip() + "\n" for line in drawing.string(colorless=not colour).splitlines())
        parts.append(prose(title, axes) + frame + prose(Line(labels.outside, "quiet")))
    notes = [*words.notes(picture, shows_weights=False), _DASHES if picture.relations else ""]
    parts.append(prose(*(Line(note, "quiet") for note in notes)))
    return "\n".join(filter(None, parts))


def _panels(picture: Picture, width: int) -> Iterator[tuple[words.Labels, Any]]:
    """The residuals are drawn once, with their line, since a screen holds few panels."""
    model = picture.result.model
    for relation in picture.relations:
        yield words.raw_labels(model, relation), _scatter(relation.raw, width, with_interval=False)
        yield words.residual_labels(model, relation), _scatter(relation.residual, width, with_interval=True)
    for chart in picture.charts:
        yield words.chart_labels(model, chart), _upright(chart, width) if chart.upright else _listed(chart, width)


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
