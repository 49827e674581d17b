"""The renderers put the picture's numbers where their axes say."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from fwl_cli.analyses.plot.gather import FOR_FILE, gather
from fwl_cli.analyses.plot.relations import Marking
from fwl_cli.records.picture import Axis
from fwl_cli.report.plot.image import compose
from fwl_cli.report.plot.style import paper_style
from fwl_cli.report.plot.text import to_text
from fwl_cli.report.plot.ticks import ticks, ticks_across
from tests.frames import reading, request_for


def picture_of(data, marking=FOR_FILE, **options):
    with reading(data):
        return gather(request_for("frame", **{"y": "y", "treat": "x"} | options), marking)


def figure_of(picture):
    with paper_style():
        figure = compose(picture)
        figure.draw_without_rendering()
    return figure


def groups(slopes):
    x, wobble = np.tile([-1.0, -1, 1, 1], len(slopes)), np.tile([-0.1, 0.1], 2 * len(slopes))
    return {"x": x, "y": np.repeat(list(slopes.values()), 4) * x + wobble, "g": np.repeat(list(slopes), 4)}


def test_three_panels_hold_the_rows_and_the_lines():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 50))
    x, y = x + z, x - 3 * z + noise
    raw, bare, fitted = figure_of(picture_of({"x": x, "y": y, "z": z}, controls="z")).axes
    net = [column - np.polyval(np.polyfit(z, column, 1), z) for column in (x, y)]
    for axes, columns in ((raw, (x, y)), (bare, net), (fitted, net)):
        np.testing.assert_allclose(sorted(axes.collections[0].get_offsets().tolist()), sorted(np.c_[*columns].tolist()))
    for axes, columns in ((raw, (x, y)), (fitted, net)):
        line = np.polyfit(*columns, 1)
        np.testing.assert_allclose(np.polyfit(*axes.lines[-1].get_data(), 1), line, atol=1e-9)
        assert float(axes.get_title("left").split()[-1].replace("−", "-")) == pytest.approx(line[0], abs=1e-3)
    assert [axes.get_xlabel() for axes in (raw, bare, fitted)] == ["x", "x, residual", "x, residual"]
    assert (len(bare.collections), len(fitted.collections)) == (1, 2)  # the band


def test_a_density_is_darkest_where_the_rows_are():
    x, y = np.random.default_rng(0).exponential(size=(2, 4000))
    axes = figure_of(picture_of({"x": x, "y": -y}, Marking(10, density=True))).axes[0]
    axes.figure.set_layout_engine("none")
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    reds = np.asarray(canvas.buffer_rgba())[::-1, :, 0]
    places = axes.transData.transform([(0.2, -0.3), (0.2, -6), (6, -0.3)]).astype(int)
    crowded, *sparse = reds[places[:, 1], places[:, 0]]
    assert crowded < 120 < min(sparse)


def test_each_estimate_is_beside_its_name():
    slopes = {"north": 1.0, "east": 3.0, "south": -2.0}
    picture = picture_of(groups(slopes), by="g")
    (axes,) = figure_of(picture).axes
    names = {tick.get_position()[1]: tick.get_text() for tick in axes.get_yticklabels()}
    assert {names[y]: x for x, y in axes.lines[1].get_xydata()} == pytest.approx(slopes)
    lines = to_text(picture, 80, colour=False).splitlines()
    columns = {line.split("┤")[0].strip(): line.index("●") for line in lines if "●" in line}
    zero, one = (lines[-1].index(f" {number}") + 1 for number in "01")
    assert {name: (column - zero) / (one - zero) for name, column in columns.items()} == pytest.approx(slopes, abs=0.25)


def test_long_names_and_numbers_stay_on_the_page():
    y, x = "household income after taxes and transfers, " * 3 + "in cents", "YEARS OF COMPLETED SCHOOLING " * 4 + "A"
    columns = np.random.default_rng(0).normal(size=(2, 50)) * [[1e9], [1e-7]]
    figure = figure_of(picture_of(dict(zip((y, x), columns, strict=True)), y=(y,), treat=(x,)))
    texts = [*figure.texts, *(t for axes in figure.axes for t in (*axes.texts, axes.xaxis.label, axes.yaxis.label))]
    assert all(figure.bbox.contains(*corner) for text in texts for corner in text.get_window_extent().get_points())


@pytest.mark.parametrize(
    ("low", "high"),
    [(-0.31, 0.42), (1e9 + 0.1, 1e9 + 0.9), (-3e-12, 9e-12), (1987.6, 2011.2), (2e15, 9e15), (5, 5.001)],
)
@pytest.mark.parametrize("most", [5, 7])
def test_a_tick_is_labelled_with_its_own_value(low, high, most):
    found = ticks(Axis(low, high), most)
    assert 2 <= len(found) <= most
    for value, text in found.items():
        assert low <= value <= high and abs(float(text.replace(",", "")) - value) < 1e-4 * (high - low)


@pytest.mark.parametrize("axis", [Axis(1.7e12 - 5400, 1.7e12 + 5500), Axis(-0.07, 0.05)])
def test_a_narrow_axis_keeps_two_whole_numbers(axis):
    found = ticks_across(axis, 12, 7, 6)
    assert len(found) == 2 and [float(text.replace(",", "")) for text in found.values()] == pytest.approx(list(found))
