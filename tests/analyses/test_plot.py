"""What is gathered for a plot, against dense least squares."""

import pickle
from unittest import mock

import numpy as np
import pytest

from fwl_cli.analyses.plot import preview
from fwl_cli.analyses.plot.gather import FOR_FILE, gather
from fwl_cli.analyses.plot.relations import Marking
from fwl_cli.errors import InputError
from fwl_cli.regression.fitted import Fitted
from tests.frames import reading, request_for, run
from tests.oracle import Dense, dummies

DENSITY, SAMPLE = Marking(10, density=True), Marking(100, density=False)


def binned(count):
    return Marking(10, density=True, bins=count)


def draw(data, marking=FOR_FILE, batch=10**9, held=True, estimates=False, **options):
    with reading(data, batch, held):
        return gather(request_for("frame", **{"y": "y", "treat": "x"} | options), marking, estimates=estimates)


def relation(data, *args, **options):
    (found,) = draw(data, *args, **options).relations
    return found


def sample(n=300):
    rng = np.random.default_rng(5)
    z, i, j, noise = rng.normal(size=(4, n))
    g, h = rng.integers(0, 12, n), rng.integers(0, 5, n)
    x = 50 + z + i + 0.2 * g + rng.normal(size=n)
    v = x + j - z + rng.normal(size=n)
    y = 7 + 2 * x - v + 3 * z + 0.5 * h + noise
    return {"y": y, "x": x, "v": v, "z": z, "i": i, "j": j, "g": g, "h": h, "w": rng.uniform(0.2, 3, n)}


def residual(column, on, weights=None):
    if not on:
        return column
    root, matrix = np.sqrt(np.ones(len(column)) if weights is None else weights), np.column_stack(on)
    return column - matrix @ np.linalg.lstsq(matrix * root[:, None], column * root)[0]


def assert_points(scatter, x, y):
    """In any order."""
    found, wanted = np.argsort(scatter.marks.x), np.argsort(x)
    assert not scatter.outside
    np.testing.assert_allclose(scatter.marks.x[found], x[wanted], atol=1e-6)
    np.testing.assert_allclose(scatter.marks.y[found], y[wanted], atol=1e-6)


def assert_line(scatter, x, y, weights=None, intercept=True):
    """It is the least-squares line of these rows, and its interval's ends have the estimate's slopes."""
    slope = scatter.slope
    fitted = np.polyfit(x, y, 1, w=None if weights is None else np.sqrt(weights)) if intercept else [x @ y / (x @ x), 0]
    np.testing.assert_allclose(slope.y, np.polyval(fitted, slope.x), atol=1e-6)
    rises = [(line[-1] - line[0]) / (slope.x[-1] - slope.x[0]) for line in (slope.y, slope.low, slope.high)]
    assert rises == pytest.approx([slope.estimate.coef, slope.estimate.ci_low, slope.estimate.ci_high])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("batch", [10**9, 37])
def test_points_are_the_rows_and_their_residuals(weighted, batch):
    data = sample()
    weights = data["w"] if weighted else None
    options = {"controls": "z", "absorb": "g h", "weights": "w" if weighted else None, "cluster": "g"}
    found = relation(data, batch=batch, held=False, **options)
    x, y = (residual(data[name], [data["z"], dummies(data["g"]), dummies(data["h"])], weights) for name in "xy")
    for scatter, columns in ((found.raw, (data["x"], data["y"])), (found.residual, (x, y))):
        assert_points(scatter, *columns)
        assert_line(scatter, *columns, weights)
    (fit,) = run(data, batch, held=False, **options).fits
    assert (found.raw.slope.estimate, found.residual.slope.estimate) == (fit.raw["x"], fit.estimate["x"])
    if weighted:
        marks = found.raw.marks
        np.testing.assert_allclose(marks.weights[np.argsort(marks.x)], weights[np.argsort(data["x"])] / weights.mean())


@pytest.mark.parametrize("closeness", [1, 1e-4])
def test_the_other_treatments_are_partialled_out(closeness):
    data = sample()
    data["v"] = data["x"] + closeness * (data["v"] - data["x"])
    ones = np.ones(300)
    for found, other in zip(draw(data, treat="x v", controls="z").relations, "vx", strict=True):
        columns = data[found.term], data["y"]
        raw = [residual(column, [ones, data[other]]) + column.mean() for column in columns]
        net = [residual(column, [ones, data[other], data["z"]]) for column in columns]
        assert_points(found.raw, *raw)
        assert_points(found.residual, *net)
        assert_line(found.residual, *net)


@pytest.mark.parametrize("treat", ["x", "x v"])
def test_with_instruments_the_treatment_is_its_prediction(treat):
    data, ones = sample(), np.ones(300)
    found = draw(data, treat=treat, controls="z", instruments="i j").relations[0]
    instruments, treatments = np.column_stack([data["i"], data["j"]]), [data[name] for name in treat.split()]
    for scatter, controls in ((found.raw, [ones]), (found.residual, [ones, data["z"]])):
        own, *others = (column - residual(column, [*controls, instruments]) for column in treatments)
        x, y = (residual(c, [*controls, *others]) + c.mean() * (scatter is found.raw) for c in (own, data["y"]))
        assert_points(scatter, x, y)
        assert_line(scatter, x, y)
        dense = Dense(data["y"], np.column_stack(treatments), controls, instruments=instruments)
        assert scatter.slope.estimate.coef == pytest.approx(dense.coef[0])


def test_an_instrument_that_needs_the_controls_leaves_the_raw_rows_without_a_line():
    data = sample()
    data["i"] = residual(data["i"], [np.ones(300), data["x"]])
    found = relation(data, controls="z", instruments="i")
    assert found.raw.slope is None and found.residual.slope
    assert_points(found.raw, data["x"], data["y"])


def test_without_an_intercept_nothing_is_centred():
    data = sample()
    found = relation(data, controls="v", no_intercept=True)
    x, y = (residual(data[name], [data["v"]]) for name in "xy")
    for scatter, columns in ((found.raw, (data["x"], data["y"])), (found.residual, (x, y))):
        assert_points(scatter, *columns)
        assert_line(scatter, *columns, intercept=False)


def test_each_outcome_is_drawn_on_its_own_rows_in_the_order_asked():
    data = sample()
    data["v"][:40] = np.nan
    found = draw(data, y="y v j").relations
    assert [each.fit.outcome for each in found] == ["y", "v", "j"]
    assert_points(found[1].raw, data["x"][40:], data["v"][40:])
    assert_points(found[2].raw, data["x"], data["j"])


@pytest.mark.parametrize("reference", ["off", "on"])
def test_two_levels_are_named_on_the_axis_and_jittered_sideways_only(reference):
    data = sample()
    data["x"] = np.where(data["i"] > 0, "on", "off")
    found = relation(data, controls="z", reference=f"x={reference}")
    raw = found.raw
    assert raw.x.names[0] == reference and found.category == "x" and raw.jittered and not found.residual.jittered
    levels = np.array([raw.x.names[round(x)] for x in raw.marks.x])
    for level in ("on", "off"):
        np.testing.assert_allclose(np.sort(raw.marks.y[levels == level]), np.sort(data["y"][data["x"] == level]))


def test_a_density_is_the_weighted_histogram_of_all_rows():
    data = sample(3000)
    with mock.patch.object(preview, "PREVIEW_ROWS", 500):
        scatter = relation(data, DENSITY, batch=700, controls="z", weights="w").residual
    x, y = (residual(data[name], [np.ones(3000), data["z"]], data["w"]) for name in "xy")
    ranges = [(axis.low, axis.high) for axis in (scatter.y, scatter.x)]
    wanted = np.histogram2d(y, x, len(scatter.marks.weights), ranges, weights=data["w"])[0]
    np.testing.assert_allclose(scatter.marks.weights, wanted / wanted.max())


def test_a_sample_is_of_real_rows_and_does_not_depend_on_batches():
    data = sample(3000)
    with mock.patch.object(preview, "PREVIEW_ROWS", 500):
        whole, cut = (relation(data, SAMPLE, batch=batch).raw for batch in (10**9, 211))
    assert whole.marks.sampled == len(whole.marks.x) == 100
    np.testing.assert_allclose(cut.marks.x, whole.marks.x)
    rows = np.abs(data["x"] - whole.marks.x[:, None]).argmin(axis=1)
    np.testing.assert_allclose(whole.marks.y, data["y"][rows])
    assert 1200 < rows.mean() < 1800
    assert_line(whole, data["x"], data["y"])


def test_bins_hold_equal_numbers_of_rows():
    data = sample()
    scatter = relation(data, binned(10), batch=41, controls="z").residual
    x, y = (residual(data[name], [np.ones(300), data["z"]]) for name in "xy")
    rows = np.argsort(x).reshape(10, 30)
    assert_points(scatter, x[rows].mean(axis=1), y[rows].mean(axis=1))
    assert_line(scatter, x, y)


def test_few_values_get_a_bin_each_and_means_are_weighted():
    data = sample()
    scatter = relation(data, binned(20), treat="h", weights="w").raw
    means = [np.average(data["y"][data["h"] == h], weights=data["w"][data["h"] == h]) for h in range(5)]
    assert_points(scatter, np.arange(5), np.array(means))


def test_frequency_weights_act_as_repeated_rows():
    data = sample()
    data["y"][0], data["w"] = 400, np.random.default_rng(1).integers(2, 6, 300)
    repeated = {name: np.repeat(column, data["w"]) for name, column in data.items()}
    counted, plain = relation(data, binned(7), freq_weights="w").raw, relation(repeated, binned(7)).raw
    assert_points(counted, plain.marks.x, plain.marks.y)
    assert relation(data, freq_weights="w").raw.outside == relation(repeated).raw.outside == data["w"][0]


@pytest.mark.parametrize("marking", [FOR_FILE, DENSITY, SAMPLE])
def test_heavy_tails_are_cut_and_counted(marking):
    rng = np.random.default_rng(2)
    x = rng.standard_cauchy(2000)
    y = x + rng.standard_cauchy(2000)
    scatter = relation({"x": x, "y": y}, marking, batch=300).raw
    outside = (x < scatter.x.low) | (x > scatter.x.high) | (y < scatter.y.low) | (y > scatter.y.high)
    assert scatter.x.high - scatter.x.low < 60 < np.ptp(x) / 10
    assert scatter.outside == outside.sum() > 0
    squares = (x - x.mean()) ** 2
    assert scatter.outside_variation == pytest.approx(squares[outside].sum() / squares.sum())
    assert_line(scatter, x, y)


@pytest.mark.parametrize("previewed", [50_000, 100])
def test_the_few_treated_rows_are_not_taken_for_outliers(previewed):
    data = sample(3000)
    data["x"] = (np.arange(3000) < 3).astype(float)
    data["y"] = data["i"] + data["z"] + 40 * data["x"]
    with mock.patch.object(preview, "PREVIEW_ROWS", previewed):
        found = relation(data, DENSITY, controls="z")
    assert found.raw.outside == found.residual.outside == 0


@pytest.mark.parametrize("marking", [DENSITY, binned(5)])
def test_what_travels_to_a_worker_holds_no_rows(marking):
    sizes, real = [], Fitted.map

    def measured(self, function, *args):
        sizes.append(len(pickle.dumps(function)))
        return real(self, function, *args)

    with mock.patch.object(Fitted, "map", measured):
        relation(sample(3000), marking, controls="z", absorb="g")
    assert len(sizes) == 2 and max(sizes) < 5000


def entries(chart):
    return {chart.levels.names[e.position]: e.estimate and e.estimate.coef for e in chart.entries}


def test_an_event_study_shows_its_reference_at_its_place():
    data = sample()
    data["t"] = np.array([-3, -2, -1, 0, 2])[data["h"]]
    picture = draw(data, treat="t", categorical="t", reference="t=-1", absorb="g")
    (chart,) = picture.charts
    coef = Dense(data["y"], dummies(data["t"])[:, [0, 1, 3, 4]], [dummies(data["g"])]).coef
    assert entries(chart) == pytest.approx({"-3": coef[0], "-2": coef[1], "-1": None, "0": coef[2], "2": coef[3]})
    assert [entry.position for entry in chart.entries] == [-3, -2, -1, 0, 2]
    assert chart.upright and not picture.relations


@pytest.mark.parametrize("as_text", [False, True])
def test_an_event_study_written_as_an_interaction(as_text):
    data = sample()
    treated = data["g"] < 6
    data["d"] = np.where(treated, "yes", "no") if as_text else treated.astype(float)
    (chart,) = draw(data, treat="d:h", categorical="h", reference="h=1", controls="d h").charts
    years = dummies(data["h"])
    coef = Dense(data["y"], years[:, [0, 2, 3, 4]] * treated[:, None], [years, treated]).coef
    assert entries(chart) == pytest.approx({"0": coef[0], "1": None, "2": coef[1], "3": coef[2], "4": coef[3]})
    assert (chart.subject, chart.across) == ("d=yes:h" if as_text else "d:h", "h")


def test_groups_run_along_one_chart_for_each_term():
    data = sample()
    charts = draw(data, treat="x v", by="h").charts
    assert [chart.subject for chart in charts] == ["x", "v"]
    for h in range(5):
        rows = data["h"] == h
        coef = Dense(data["y"][rows], np.column_stack([data["x"], data["v"]])[rows], [np.ones(rows.sum())]).coef
        assert [entries(chart)[str(h)] for chart in charts] == pytest.approx(coef)


def test_few_groups_get_a_chart_each_on_one_scale():
    data = sample()
    data["half"] = np.where(data["i"] > 0, "a", "b")
    first, second = draw(data, treat="h", categorical="h", by="half").charts
    assert (first.subject, second.subject) == ("h, half=a", "h, half=b") and first.values == second.values


def test_groups_with_different_references_are_not_set_side_by_side():
    data = sample()
    data["x"] = np.where(data["i"] > 0, "c", np.where(data["h"] == 0, "b", "a"))
    found = {f"{chart.subject} against {chart.against}": list(entries(chart)) for chart in draw(data, by="h").charts}
    assert found == {"x=c against b": ["0"], "x=c against a": ["1", "2", "3", "4"]}


def test_one_wide_interval_is_cut_and_counted():
    data = sample(600)
    data["y"] = data["x"] + np.where(data["g"] == 3, 300 * residual(data["i"], [dummies(data["g"])]), data["i"])
    (chart,) = draw(data, by="g").charts
    assert chart.cut == 1
    assert all(chart.values.low < entry.estimate.coef < chart.values.high for entry in chart.entries)


def test_numbers_and_many_levels_are_drawn_together():
    picture = draw(sample(), treat="x h", categorical="h")
    assert [each.term for each in picture.relations] == ["x"] and [c.subject for c in picture.charts] == ["h"]


@pytest.mark.parametrize("options", [{"treat": "x v z i j g h"}, {"treat": "x v", "estimates": True}])
def test_many_numeric_treatments_share_a_chart(options):
    picture = draw(sample(), **options)
    assert not picture.relations and list(entries(picture.charts[0])) == options["treat"].split()


@pytest.mark.parametrize(
    ("bins", "options", "message"),
    [
        (0, {}, "from 2 to 1,000"),
        (1001, {}, "from 2 to 1,000"),
        (5, {"by": "h"}, "--by draws estimates"),
        (5, {"estimates": True}, "--estimates draws estimates"),
        (5, {"treat": "h", "categorical": "h"}, "nothing to bin"),
        (None, {"y": "y v z i j", "treat": "g", "categorical": "g", "by": "h"}, "25 charts"),
    ],
)
def test_refusals(bins, options, message):
    with pytest.raises(InputError, match=message):
        draw(sample(600), binned(bins), **options)
