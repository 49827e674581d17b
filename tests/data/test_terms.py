"""Expressions, lags and transforms, against brute force on the whole table."""

import datetime as dt
import json
import shlex

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import CubicSpline

from fwl_cli import pipeline
from fwl_cli.analyses.columns import overview
from fwl_cli.data.dataset import panel
from fwl_cli.data.files.part import Part
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading
from fwl_cli.report.formats.json_format import result_document, to_json
from fwl_cli.report.views.readings import log_readings
from tests.frames import fit, reading, request_for, run

PANEL = {"panel": "unit", "time": "t"}
WAYS = pytest.mark.parametrize(("seed", "batch", "held"), [(0, 10**9, True), (1, 37, True), (2, 90, False)])


def draw(seed, units=25, periods=12):
    """A shuffled panel with gaps and missing values."""
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(rng.permutation(units * periods)[: units * periods * 9 // 10], periods)
    n = len(t)
    x, z = rng.normal(size=n), rng.lognormal(size=n)
    d = {"unit": unit, "t": t + 1990, "g": unit % 3, "n": rng.integers(0, 4, n), "z": z, "d": rng.integers(0, 2, n)}
    return d | {"y": x + np.sin(z) + rng.normal(size=n), "x": np.where(rng.random(n) < 0.05, np.nan, x)}


def columns(d, *terms, batch=10**9, held=True, **options):
    """What the terms come to in every row, in the sample or not."""
    request = request_for("frame", **{"y": "y", "controls": list(terms)} | options)
    with reading(d, batch, held), pipeline.open_run(request, needs_treatment=False) as opened:
        batches, found = list(opened.pool.stream.map(lambda batch: batch, "")), []
        for (name,) in opened.model.controls:
            if levels := opened.dataset.dictionaries.get(name):
                found.append([None if c < 0 else levels[int(c)] for b in batches for c in b.codes[(name,)]])
            else:
                found.append(np.concatenate([b.column(name) for b in batches]))
    return found


def lag(d, values, k=1, missing=np.nan):
    known = {(unit, t): value for unit, t, value in zip(d["unit"], d["t"], values, strict=True)}
    return np.array([known.get((unit, t - k), missing) for unit, t in zip(d["unit"], d["t"], strict=True)])


def least_squares(y, *regressors):
    x = np.column_stack([*regressors, np.ones(len(y))])
    used = np.isfinite(x).all(axis=1) & np.isfinite(y)
    return np.linalg.lstsq(x[used], y[used])[0]


@WAYS
@pytest.mark.parametrize("dense", [0, 4])
def test_lags_are_found_by_period_before_the_filter(seed, batch, held, dense, monkeypatch):
    monkeypatch.setattr(panel, "DENSE", dense)
    d = draw(seed)
    x, z = d["x"], d["z"]
    expected = {
        "lag(x)": lag(d, x),
        "lead(x, 2)": lag(d, x, -2),
        "diff(ln(z), 3)": np.log(z) - lag(d, np.log(z), 3),
        "diff(lag(x) * z)": lag(d, x) * z - lag(d, lag(d, x) * z),
        "lag(std(z))": lag(d, (z - z[d["t"] > 1993].mean()) / z[d["t"] > 1993].std(ddof=1)),
    }
    found = columns(d, *expected, where=["t > 1993"], batch=batch, held=held, **PANEL)
    np.testing.assert_allclose(found, list(expected.values()), atol=1e-12)


def test_text_is_lagged_and_a_filter_may_hold_a_lag():
    d = draw(3)
    d |= {"kind": np.array(["a", "b"])[d["d"]], "unit": [f"u{each}" for each in d["unit"]]}
    assert columns(d, "lag(kind)", batch=50, **PANEL)[0] == list(lag(d, d["kind"], missing=None))
    found = fit(d, treat="z", where=["lag(kind) = 'a' and kind = 'b'"], **PANEL)
    assert found.n == ((lag(d, d["d"]) == 0) & (d["d"] == 1)).sum()


@pytest.mark.parametrize(
    ("date", "said"),
    [
        (lambda t: dt.date(2000, 1, 1) + dt.timedelta(t), "1 day"),
        (lambda t: (dt.date(2000, 1, 7) + dt.timedelta(14 * t)).strftime("%d/%m/%Y"), "2 weeks"),
        (lambda t: dt.date(2000 + t // 12, t % 12 + 1, 1) - dt.timedelta(1), "1 month"),
        (lambda t: f"{2000 + t // 4}-{t % 4 * 3 + 1:02}-01", "1 quarter"),
        (lambda t: dt.date(2000 + t, 6, 30), "1 year"),
        (lambda t: dt.datetime(2000, 1, 1) + dt.timedelta(hours=t), "1 hour"),
        (lambda t: 20001 + t // 4 * 10 + t % 4, "1 quarter"),
        (lambda t: 200001 + (t + 6) // 12 * 100 + (t + 6) % 12, "1 month"),
        (lambda t: 200003 + t // 4 * 100 + t % 4 * 3, "1 quarter"),
        (lambda t: int((dt.date(2020, 11, 20) + dt.timedelta(7 * t)).strftime("%G%V")), "1 week"),
        (lambda t: int((dt.date(2000, 2, 24) + dt.timedelta(t)).strftime("%Y%m%d")), "1 day"),
    ],
)
def test_dates_count_in_their_own_spacing(date, said):
    d = draw(4)
    dated = d | {"t": [date(int(t) - 1990) for t in d["t"]]}
    np.testing.assert_array_equal(columns(dated, "lag(x)", batch=3, **PANEL)[0], lag(d, d["x"]))
    assert f"periods of {said} in t within unit" in run(dated, treat=["lag(x)"], **PANEL).notes[-1].message


@pytest.mark.parametrize("spell", [lambda day: day, str, lambda day: day.strftime("%d %b %Y")])
@pytest.mark.parametrize("lagged", [False, True])
def test_a_slope_on_dates_is_one_on_days(spell, lagged):
    d = draw(6)
    dated = d | {"t": [spell(dt.date(2020, 1, 25) + dt.timedelta(int(t) - 1990)) for t in d["t"]]}
    options = {"absorb": ["unit[t]", "t"], "treat": ["lag(x)" if lagged else "x"]} | (PANEL if lagged else {})
    (found,), (expected,) = (fit(data, **options).estimate.values() for data in (dated, d))
    assert (found.coef, found.se) == pytest.approx((expected.coef, expected.se))


def test_the_periods_may_be_derived_after_the_lag():
    d = draw(5)
    (found,) = columns(d, "l", derive=["l = lag(x)", "s = t - min(t)"], panel="unit", time="s")
    np.testing.assert_array_equal(found, lag(d, d["x"]))


@pytest.mark.parametrize("dense", [0, 4])
def test_a_repeated_period_is_named_even_outside_the_filter(dense, monkeypatch):
    monkeypatch.setattr(panel, "DENSE", dense)
    d = {name: np.append(values, values[7]) for name, values in draw(0).items()}
    with pytest.raises(InputError, match=f"t = {d['t'][7]} and unit = {d['unit'][7]} at row 8 .* row 271"):
        fit(d, treat=["lag(x)"], where=[f"t <> {d['t'][7]}"], **PANEL)
    with pytest.raises(InputError, match="--panel"):
        fit(draw(0), treat=["lag(x)"], time="t")


def test_rows_lost_to_a_lag_are_counted_apart():
    d = draw(6)
    found, passes = fit(d, controls=["lag(z)"], where=["g > 0"], batch=40, **PANEL), d["g"] > 0
    assert found.dropped_rows.missing == (passes & np.isnan(d["x"])).sum()
    assert found.dropped_rows.lagged == (passes & ~np.isnan(d["x"]) & np.isnan(lag(d, d["z"]))).sum()
    assert found.n + sum(vars(found.dropped_rows).values()) == len(passes)


@pytest.mark.parametrize("options", [{}, {"held": False}, {"by": "g"}, {"absorb": "t"}, {"absorb": "unit"}])
@pytest.mark.parametrize("column", ["t", "unit"])
def test_a_row_without_its_period_or_unit_is_missing(column, options):
    d = draw(6)
    placed = np.arange(len(d["t"])) % 9 > 0
    gaps = pl.DataFrame(d).with_columns(pl.when(pl.Series(placed)).then(column))
    options = {"treat": ["lag(z)"], "batch": 40, **PANEL, **options}
    found, without = run(gaps, **options).fits, run(gaps.filter(placed), **options).fits
    assert sum(each.dropped_rows.missing for each in found) == (~placed).sum()
    assert sum(each.missing_by_column[column] for each in found) == (~placed).sum()
    assert [(f.n, f.dropped_rows.lagged) for f in found] == [(f.n, f.dropped_rows.lagged) for f in without]


def test_a_code_for_missing_does_not_return_through_a_lag():
    d = draw(7)
    d["x"][:6] = -999
    with pytest.raises(InputError, match="--na x=-999"):
        fit(d, treat=["diff(x)"], where=["x <> -999"], **PANEL)


@WAYS
@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"freq_weights": "n"}, {"by": "g", "freq_weights": "n"}])
def test_figures_are_of_the_rows_that_pass_in_each_group(seed, batch, held, options):
    d = draw(seed)
    terms = ["x - avg(x)", "stddev(x)", "median(x)", "max(x) - min(x)", "quantile(x, 0.3)", "std(x)", "winsor(x, 0.1)"]
    found = columns(d, *terms, "bins(x, 5)", "spline(x, 4)", where=["z < 3"], batch=batch, held=held, **options)
    found = np.array(found, float)
    groups = d["g"] * ("by" in options)
    for group in set(groups):
        own = (groups == group) & ~np.isnan(d["x"])
        x, counts = d["x"][own], ((d["z"] < 3) * (d["n"] if "freq_weights" in options else 1))[own]
        used = np.repeat(x, counts)
        mean, sd, q = used.mean(), used.std(ddof=1), lambda p, used=used: np.quantile(used, p)
        bins = 1 + (x[:, None] > q([0.2, 0.4, 0.6, 0.8]) + 1e-12).sum(axis=1)
        expected = [x - mean, sd, q(0.5), np.ptp(used), q(0.3), (x - mean) / sd, x.clip(q(0.1), q(0.9)), bins]
        np.testing.assert_allclose(found[:8, own], np.broadcast_arrays(*expected), atol=1e-12)
        knots = q(np.linspace(0, 1, 5))
        spline, inside = CubicSpline(knots, np.eye(5), bc_type="natural"), x.clip(knots[0], knots[-1])
        cardinal, basis = spline(inside) + (x - inside)[:, None] * spline(inside, 1), found[8:, own].T
        basis = np.column_stack([basis, np.ones(len(x))])
        np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, cardinal)[0], cardinal, atol=1e-10)


def test_an_aggregate_in_the_filter_is_of_all_rows():
    d = draw(8)
    result = run(d, treat="d", where=["g > 0", "big"], derive=["big = z > avg(z)"], by="g", batch=50)
    assert [each.n for each in result.fits] == [((d["z"] > d["z"].mean()) & (d["g"] == g)).sum() for g in (1, 2)]
    assert [each.n for each in run(d, treat="d", by=["bins(z, 3)"]).fits] == [90, 90, 90]


def test_dates_have_aggregates():
    d = draw(9)
    d["day"] = [str(dt.date(2020, 1, 1) + dt.timedelta(int(t))) for t in d["t"]]
    np.testing.assert_array_equal(columns(d, "day - min(day)", batch=9)[0], d["t"] - 1990)


def test_the_spline_is_that_of_r():
    x = np.array([0, 0, 0, 0, 1, 2, 4, 7, 11.0])
    found = np.array(columns({"x": x, "y": x}, "spline(x, 3)"))
    in_r = [-0.185930900, 0.574247127, -0.321757786, 0.371223173, 0.357974803, 0.205347479]  # ns(x, 3)[c(5, 8), ]
    np.testing.assert_allclose(found[:, [4, 7]].T.ravel(), in_r, atol=1e-9)


def test_a_polynomial_far_from_zero_keeps_its_digits():
    d = draw(10)
    powers = [((d["t"] - 1995) / 6) ** k for k in range(1, 7)]
    found = fit(d, controls=["poly(t, 6)"])
    assert found.fwl["x"].coef == pytest.approx(least_squares(d["y"], d["x"], *powers)[0], rel=1e-11)
    assert list(found.controls) == ["poly(t, 6)"]
    assert not found.dropped_controls


def test_powers_are_the_columns_own_where_their_origin_matters():
    d = draw(11)
    d["s"] = d["z"] + 100
    found = fit(d, treat=["poly(s, 2)"])
    assert [each.coef for each in found.fwl.values()] == pytest.approx(least_squares(d["y"], d["s"], d["s"] ** 2)[:2])
    found = fit(d, controls=["d:poly(s, 2)"])
    assert found.fwl["x"].coef == pytest.approx(least_squares(d["y"], d["x"], d["d"] * d["s"], d["d"] * d["s"] ** 2)[0])


def test_a_spline_is_one_item_and_one_test():
    d = draw(12)
    result = run(d, optional=["spline(z, 3)", "d*g"])
    for each in result.fits:
        assert each.fwl["x"].coef == pytest.approx(fit(d, controls=list(each.specification)).fwl["x"].coef)
    tested = [fit(d, test=["spline(z, 3)"], **{"treat": ["x"]} | role).tests["spline(z, 3)"].f for role in (
        {"controls": ["spline(z, 3)"]}, {"treat": ["x", "spline(z, 3)"]}
    )]  # fmt: skip
    assert tested[0] == pytest.approx(tested[1])


def test_the_json_has_each_groups_figures():
    d = draw(13)
    document = json.loads(to_json(result_document(run(d, y=["winsor(y, 0.05)"], controls=["spline(z, 2)"], by="g"))))
    assert (document["model"]["controls"], document["model"]["derive"]) == (["spline(z, 2)"], {})
    for g, each in enumerate(document["fits"]):
        y, z = d["y"][d["g"] == g], d["z"][d["g"] == g]
        assert each["transforms"]["winsor(y, 0.05)"]["limits"] == pytest.approx(np.quantile(y, [0.05, 0.95]))
        assert each["transforms"]["spline(z, 2)"]["knots"] == pytest.approx(np.quantile(z, [0, 0.5, 1]))


def test_models_that_share_a_read_keep_their_own_figures():
    d = draw(14)
    d["s"] = d["z"] + 100
    models = [
        {"treat": ["std(x)"]},
        {"treat": ["std(x)"], "where": ["g = 1"]},
        {"treat": ["lag(x)"], **PANEL},
        {"treat": ["x"], "controls": ["poly(s, 2)"]},
        {"treat": ["poly(s, 2)"]},
    ]
    with reading(d, 60):
        results = pipeline.run_many([request_for("frame", y="y", **model) for model in models])
    for model, result in zip(models, results, strict=True):
        assert [e.coef for e in result.fits[0].fwl.values()] == pytest.approx(
            [e.coef for e in fit(d, **model).fwl.values()]
        )


def test_held_rows_are_read_once(monkeypatch):
    loads, load = [], Part.load
    monkeypatch.setattr(Part, "load", lambda *args: loads.append(1) or load(*args))
    fit(draw(0), controls="z", absorb="unit t", batch=50)
    plain = len(loads)
    fit(draw(0), treat=["std(lag(x))"], controls=["spline(z, 3)"], batch=50, **PANEL)
    assert len(loads) == 2 * plain


@pytest.mark.parametrize(
    ("options", "treat", "controls"),
    [
        ({"treat": ["x*d"]}, "x x:d", "d"),
        ({"treat": ["x*d", "d"]}, "x x:d d", ""),
        ({"treat": ["x*d*z"]}, "x x:d x:z x:d:z", "d z d:z"),
        ({"treat": ["(x*d)"], "controls": ["z*z"]}, "(x*d)", "z*z"),
        ({"controls": ["least(z,2),d:ln(z),t::double"]}, "x", "least(z,2) d:ln(z) t::double"),
        ({"controls": ["u*t", "a-b", "least(z,2)", "least(z, 2)"]}, "x", "unit a-b least(z,2)"),
        ({"controls": ["concat(d,',:')"]}, "x", "concat(d,',:')"),
        ({"treat": ["ln(z)"], "controls": ["..."], "absorb": ["unit[t]"]}, "ln(z)", "g n d x a-b"),
    ],
)
def test_what_a_list_comes_to(options, treat, controls):
    d = draw(0)
    model = run(d | {"a-b": d["z"] ** 3}, **options).model
    assert [" ".join(map(":".join, terms)) for terms in (model.treat, model.controls)] == [treat, controls]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"absorb": ["unit^t"]}, "Write : between"),
        ({"absorb": ["unit+t"]}, "spaces or commas"),
        ({"absorb": ["unit[x]"]}, "would absorb the treatment"),
        ({"controls": ["unit[t]"]}, "belong in --absorb"),
        ({"controls": ["ln(zz)"]}, "no column 'zz'"),
        ({"controls": ["lag(z)"]}, "--time"),
        ({"controls": ["lag(z, -1)"], **PANEL}, "0 or more"),
        ({"controls": ["winsor(z, 5)"]}, "below 0.5"),
        ({"controls": ["2 * spline(z, 3)"]}, "stands alone"),
        ({"controls": ["avg(z) over (partition by g)"]}, "windows"),
        ({"controls": ["max(z, d)"]}, "greatest"),
        ({"y": ["poly(y, 2)"]}, "makes several"),
        ({"derive": ["s = lag(t)"], "time": "s"}, "cannot rest on a lag"),
        (PANEL, "apply to lag"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        run(draw(0), **options)


@pytest.mark.parametrize("term", ["ln(n)", "1/n", "winsor(ln(n), 0.1)", "z - avg(1/n)", "lag(ln(n))"])
def test_the_advice_on_an_infinity_works(term):
    d, options = draw(0), {"treat": [term]} | (PANEL if "lag" in term else {})
    with pytest.raises(InputError, match="not finite") as caught:
        fit(d, **options)
    advice = shlex.split(str(caught.value).partition("--where")[2])[0].rstrip(".,")
    assert 100 < fit(d, where=[advice], **options).n <= (d["n"] > 0).sum()


def test_a_logged_outcome_is_read_in_percent():
    d = pl.DataFrame(draw(15)).with_columns(v=(pl.col("y") / 10 + pl.col("d") / 2).exp())

    def said(y, *treat, **options):
        result = run(d, y=[y], treat=list(treat), **options)
        return " ".join(log_readings(result.model, result.fits[0]))

    logs = d["v"].log().to_numpy()
    percent = 100 * np.expm1(least_squares(logs, d["d"])[0])
    assert f"With d at 1 rather than 0, v changes by +{percent:.1f}%" in said("ln(v)", "d") == said("log10(v)", "d")
    for y, x in (("ln(v)", "ln(z)"), ("log10(v)", "ln(z)"), ("ln(v)", "log2(z)"), ("ln(v)", "winsor(ln(z), 0)")):
        change = float(said(y, x).split("about ")[1].split("%")[0])
        assert change == pytest.approx(abs(least_squares(logs, d["z"].log())[0]), rel=0.02)
    assert said("100 * ln(v)", "d") == said("ln(v) * 100", "d") == said("ln(v)", "d")
    assert "with z/lag(z) 1% higher, v/lag(v) is about" in said("diff(ln(v))", "diff(ln(z))", **PANEL)
    assert not said("ln(v)", "d*z") + said("ln(v)", "z", controls=["z^2"]) + said("ln(v) - ln(z)", "d")


def test_a_sum_or_product_may_be_meant_as_a_formula():
    codes = [
        [each.code for each in fit(draw(0), controls=[term]).warnings]
        for term in ("z + ln(t)", "z*ln(t)", "(z + t)", "2*z")
    ]
    assert ["one_column" in each for each in codes] == [True, True, False, False]


def test_one_date_in_two_spellings_is_not_two_levels():
    d = draw(0)
    d["day"] = [f"2020-01-{t - 1980}" if odd else f"{t - 1980}/1/2020" for t, odd in zip(d["t"], d["d"], strict=True)]
    with pytest.raises(InputError, match=r"one date.*'cast\(day as date\)'"):
        fit(d, absorb="day")
    assert fit(d, absorb=["cast(day as date)"]).fwl["x"].coef == pytest.approx(fit(d, absorb="t").fwl["x"].coef)


@pytest.mark.parametrize(
    ("form", "bound"),
    [
        *((form, "2020-03-01") for form in ("%b-%y", "%a %b %e %H:%M:%S %Y", "%Y%m%dT%H%M%S", "%Y年%m月%d日")),
        *((form, "9:00") for form in ("%-H:%M", "%-I:%M %p")),
    ],
)
def test_dates_and_times_are_not_ordered_as_text(form, bound):
    d = draw(0)
    d["at"] = [dt.datetime(2020, t - 1989, 5, t - 1983).strftime(form) for t in d["t"]]
    assert fit(d, treat="z", where=[f"at >= '{bound}'"]).n == (d["t"] >= 1992).sum()


def test_an_expression_has_summary_statistics(tmp_path):
    d = draw(0)
    pl.DataFrame(d).write_parquet(tmp_path / "d.parquet")
    found = overview(str(tmp_path / "d.parquet"), Reading(), ["ln(z)", "y"], where=("z > avg(z)",))["columns"]
    passes = d["z"] > d["z"].mean()
    assert [each["mean"] for each in found] == pytest.approx([np.log(d["z"][passes]).mean(), d["y"][passes].mean()])


@pytest.mark.parametrize("term", ["lag(z)", "diff(z)"])
def test_a_cell_that_the_filter_removes_is_not_misread_through_a_lag(term, tmp_path):
    d, path = draw(0), tmp_path / "d.csv"
    request = request_for(path, y="y", treat=[term], where=["n > 0"], **PANEL)
    pl.DataFrame(d | {"z": np.where(d["n"] > 0, d["z"].astype(str), "oops")}).write_csv(path)
    clean = fit(d | {"z": np.where(d["n"] > 0, d["z"], np.nan)}, treat=[term], where=["n > 0"], **PANEL)
    assert pipeline.run(request).fits[0].fwl[term].coef == pytest.approx(clean.fwl[term].coef)
    pl.DataFrame(d | {"z": np.where(d["n"] > 0, d["z"].astype(str), "1,5")}).write_csv(path)
    with pytest.raises(InputError, match="1,5"):
        pipeline.run(request)
