"""A picture as one PNG, SVG or PDF page: a heading, a row of panels for each relation, the charts and the notes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO

from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fwl_cli.frozen import frozen
from fwl_cli.records.picture import Chart, Curve, Picture, Relation, Wording
from fwl_cli.records.request import Model
from fwl_cli.report.plot import words
from fwl_cli.report.plot.curve_panels import MOST_COLUMNS, draw_curve
from fwl_cli.report.plot.panels import (
    CHARACTERS_AN_INCH,
    draw_chart,
    draw_origin,
    draw_scatter,
    draw_slope,
    side_width,
    wrapped,
)
from fwl_cli.report.plot.style import QUIET, cover_characters, paper_style
from fwl_cli.report.views.specifications import tested

# In inches.
_WIDE, _NARROW, _MARGIN = 9.0, 6.5, 0.12
_ROW, _PANEL, _NAME = 3.2, 2.25, 0.22
_CURVE, _ITEM = 2.5, 0.17
_HEADING_LINE, _NOTE_LINE = 0.18, 0.145
_SHORT_NAME = 12  # characters
_UNDATED: dict[str, dict[str, str | None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@frozen()
class Image:
    data: bytes
    missing: str  # characters that no installed font has


def to_image(picture: Picture, format: str) -> Image:
    with paper_style():
        figure, stream = compose(picture), BytesIO()
        missing = cover_characters(figure)
        _fix_layout(figure)
        figure.savefig(stream, format=format, metadata=_UNDATED.get(format))
    # Whatever shows an SVG brings its own fonts.
    return Image(stream.getvalue(), "" if format == "svg" else missing)


def _fix_layout(figure: Figure) -> None:
    """The layout solver's last digits vary from run to run, and an SVG's ids are made from them."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    for axes in figure.axes:
        left, bottom, width, height = (round(share, 5) for share in axes.get_position().bounds)
        axes.set_position((left, bottom, width, height))


def compose(picture: Picture) -> Figure:
    if picture.curves:
        return _compose_curves(picture, picture.curves)
    model, relations, charts = picture.result.model, picture.relations, picture.charts
    width = max([_WIDE if relations or len(charts) > 1 else _NARROW, *(_row_width(model, r) for r in relations)])
    columns = _columns(charts)
    chart_rows = [charts[row * columns :][:columns] for row in range(math.ceil(len(charts) / columns))]
    heights = [_ROW] * len(relations) + [max(map(_chart_height, row)) for row in chart_rows]
    figure = _page(picture, width, sum(heights))
    # Six columns divide into the panels of every row, whether it has one, two or three.
    grid = figure.add_gridspec(len(heights), 6, height_ratios=[height - 0.8 for height in heights])
    for row, relation in enumerate(relations):
        _draw_relation(figure, [grid[row, first : first + 2] for first in (0, 2, 4)], model, relation, picture.wording)
    span = 6 // columns
    for row, members in enumerate(chart_rows, len(relations)):
        for column, chart in enumerate(members):
            axes = figure.add_subplot(grid[row, column * span : (column + 1) * span])
            labels = words.chart_labels(model, chart).worded(picture.wording)
            if len(charts) == 1 and not relations and (not model.by or chart.across == ", ".join(model.by)):
                labels = replace(labels, title="")  # The heading says it.
            draw_chart(axes, chart, labels, (width / columns - 0.7, heights[row] - 0.6))
    return figure


def _compose_curves(picture: Picture, curves: Sequence[Curve]) -> Figure:
    model, columns = picture.result.model, 1 if len(curves) == 1 else 2
    rows, width = math.ceil(len(curves) / columns), _NARROW if columns == 1 else 1.2 * _WIDE
    heights = [_CURVE, _ITEM * (len(model.items) + 0.5)]
    figure = _page(picture, width, rows * (sum(heights) + 0.9))
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=heights * rows)
    for place, curve in enumerate(curves):
        row, column = divmod(place, columns)
        labels = words.curve_labels(model, curve).worded(picture.wording)
        if len(curves) == 1 and not model.by and "=" not in curve.subject:
            labels = replace(labels, title="")  # The heading says it.
        top, items = (figure.add_subplot(grid[2 * row + part, column]) for part in (0, 1))
        draw_curve(top, items, curve, labels, tested(model), (width / columns - 1, _CURVE))
    return figure


def _row_width(model: Model, relation: Relation) -> float:
    """Long names and numbers widen the page, so that the panels keep room for their titles."""
    raw = side_width(relation.raw, words.raw_labels(model, relation), _PANEL)
    residual = side_width(relation.residual, words.residual_labels(model, relation), _PANEL)
    return raw + 2 * residual + 3 * (_PANEL + 2 * _MARGIN)


def _columns(charts: Sequence[Chart]) -> int:
    """Three where they fill the rows or the charts are many, unless long names need the room."""
    names = [name for chart in charts if not chart.upright for name in (chart.levels.names or {}).values()]
    is_roomy = max(map(len, names), default=0) <= _SHORT_NAME
    return 1 if len(charts) == 1 else 3 if is_roomy and (len(charts) in (3, 6) or len(charts) > 8) else 2


def _chart_height(chart: Chart) -> float:
    return _ROW if chart.upright else max(1.8, 1.0 + _NAME * len(chart.entries))


def _page(picture: Picture, width: float, panels_height: float) -> Figure:
    room = (width - 2 * _MARGIN) * CHARACTERS_AN_INCH
    heading = wrapped(words.heading(picture), 1.05 * room, 5)
    sentences = " ".join(words.notes(picture, shows_weights=True))
    paragraphs = [*words.samples(picture), *words.curve_notes(picture, MOST_COLUMNS), sentences]
    notes = "\n".join(wrapped(text, 1.42 * room, 60) for text in paragraphs if text)
    top = 2 * _MARGIN * bool(heading) + _HEADING_LINE * len(heading.splitlines())
    bottom = 1.5 * _MARGIN * bool(notes) + _NOTE_LINE * len(notes.splitlines())
    height = top + panels_height + bottom
    layout = ConstrainedLayoutEngine(
        w_pad=_MARGIN, h_pad=0.09, wspace=0, hspace=0, rect=(0, bottom / height, 1, panels_height / height)
    )
    figure = Figure((width, height), layout=layout)
    figure.text(_MARGIN / width, 1 - _MARGIN / height, heading, fontsize=10, va="top")
    figure.text(_MARGIN / width, _MARGIN / height, notes, fontsize=7.5, color=QUIET, va="bottom", linespacing=1.35)
    return figure


def _draw_relation(
    figure: Figure, places: Sequence[SubplotSpec], model: Model, relation: Relation, wording: Wording
) -> None:
    raw, bare, fitted = (figure.add_subplot(place) for place in places)
    labels = words.residual_labels(model, relation).worded(wording)
    draw_scatter(raw, relation.raw, words.raw_labels(model, relation).worded(wording), _PANEL)
    if relation.raw.slope:
        draw_slope(raw, relation.raw.slope, with_interval=False)
    unfitted = replace(labels, title="Residuals", figures=words.removed(model, relation))
    for axes, own in ((bare, unfitted), (fitted, labels)):
        draw_scatter(axes, relation.residual, own, _PANEL)
        draw_origin(axes)
    if relation.residual.slope:
        draw_slope(fitted, relation.residual.slope, with_interval=True)
