"""`fwl residualize` with --fitted, --effects and --derived, against dense least squares."""

import io
import shlex
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fwl_cli.analyses.residualize.effects_table import effect_frames, effects_of
from fwl_cli.analyses.residualize.residual_rows import Wanted, write_residuals
from tests.cli.test_residualize import assert_same_figures, command_in
from tests.data import test_terms
from tests.frames import reading, request_for
from tests.oracle import codes, dummies, without_singletons
from tests.regression import test_slopes

N = 600


def draw(seed):
    """Workers and firms in three connected sets, between which only rows that are not `inside` move."""
    rng = np.random.default_rng(seed)
    inside, block = rng.random(N) < 0.8, rng.integers(0, 3, N)
    d = {name: rng.normal(size=N) for name in ("a", "z", "e")} | {"inside": inside}
    d["worker"] = np.where(rng.random(N) < 0.02, 1000 + np.arange(N), rng.integers(0, 20, N) * 3 + block)
    d["firm"] = rng.integers(0, 3, N) * 3 + np.where(inside, block, rng.integers(0, 3, N))
    d["k"], d["w"] = rng.choice(list("pqr"), N), rng.integers(0, 8, N).astype(float)
    d["x"] = d["z"] + d["e"] + rng.normal(size=N)
    d["y"] = 50 + d["x"] + d["a"] + d["firm"] + d["e"]
    d["y2"], d["days"] = rng.normal(size=N), rng.uniform(1, 3, N)
    d["n"] = rng.poisson(d["days"] * np.exp(0.2 * d["x"] + 0.5)) * (d["firm"] != 4.0) * 1.0
    d["n2"] = rng.poisson(4, N) * 1.0
    for name in ("y", "y2", "a", "z", "n"):
        d[name][rng.random(N) < 0.04] = np.nan
    return d


def saved(tmp_path, columns, name="in.csv"):
    frame = pl.DataFrame(columns, nan_to_null=True)
    (frame.write_csv if name.endswith("csv") else frame.write_parquet)(tmp_path / name)
    return tmp_path / name


def rows_of(run):
    assert run.code == 0, run.err
    return pl.read_csv(io.StringIO(run.out), infer_schema_length=None)


def design(d, names):
    columns = (dummies(d[name]) if name in ("worker", "firm", "k") else d[name] for name in names)
    return np.column_stack([*columns, np.ones(N)])


def sample_of(d, columns, absorb, keep=True):
    used = keep & d["inside"] & (d["w"] > 0) & ~np.isnan([d[name] for name in columns if name != "k"]).any(axis=0)
    if absorb:
        used[used] = without_singletons([codes(d[name][used]) for name in absorb])
    return used


def where_identified(x, used, values):
    """A row's prediction is identified if the row is a combination of the sample's."""
    outside = x - x @ np.linalg.pinv(x[used], 1e-10) @ x[used]
    return np.where(np.abs(outside).max(axis=1) < 1e-7, values, np.nan)


def coefficients(x, y, weights, instruments=None):
    root = np.sqrt(weights)[:, None]
    x = x * root if instruments is None else instruments * root @ np.linalg.pinv(instruments * root, 1e-10) @ (x * root)
    return np.linalg.pinv(x, 1e-10) @ (y * root[:, 0])


def assert_close(column, expected):
    assert column.is_null().to_list() == np.isnan(expected).tolist()
    np.testing.assert_allclose(column.to_numpy(), expected, atol=1e-6)


MODELS = [
    {"y": "y", "treat": "x", "controls": "a k"},
    {"y": "y y2", "controls": "a", "absorb": "worker"},
    {"y": "y", "treat": "x k", "controls": "a", "absorb": "worker firm"},
    {"y": "y2 y", "treat": "x", "controls": "a k", "absorb": "firm worker", "instruments": "z"},
    {"y": "y", "absorb": "k firm worker"},
]


@pytest.mark.parametrize("options", MODELS)
@pytest.mark.parametrize(
    ("seed", "batch", "held", "weights"),
    [(0, N, True, "weights"), (1, 37, False, "freq_weights"), (2, 200, True, "weights")],
)
def test_fitted_values_and_effects_are_those_of_dense_least_squares(
    tmp_path, monkeypatch, options, seed, batch, held, weights
):
    monkeypatch.setattr("fwl_cli.regression.effects.connections.LINKS_AT_ONCE", 7)
    d, names = draw(seed), {role: options.get(role, "").split() for role in (*MODELS[3],)}
    d = {name: values[np.argsort(d["worker"])] for name, values in d.items()} if seed == 2 else d
    absorb, out, table = names["absorb"], tmp_path / "rows.parquet", tmp_path / "effects.parquet"
    kept = bool(absorb) and seed == 1
    request = request_for("frame", **options, **{weights: "w"}, where=("inside",), keep_singletons=kept)
    with reading(d, batch, held):
        write_residuals(request, Wanted(str(out), only=True, fitted=True, effects=str(table) if absorb else None), None)
    used = sample_of(d, [name for each in names.values() for name in each], [] if kept else absorb)
    x = design(d, [*names["treat"], *names["controls"], *absorb])
    z = design(d, [*names["instruments"], *names["controls"], *absorb])[used] if names["instruments"] else None
    written = pl.read_parquet(out)
    for y in names["y"]:
        expected = where_identified(x, used, x @ coefficients(x[used], d[y][used], d["w"][used], z))
        assert np.isfinite(expected[~used]).any() and np.isnan(expected).any()
        assert_close(written[f"{y}_fitted"], expected)
        assert_close(written[f"{y}_error"], d[y] - expected)
        left, counts = expected[used], d["w"][used] if weights == "freq_weights" else np.ones(used.sum())
        for factor in absorb:
            own = pl.read_parquet(table).filter(outcome=y, factor=factor)
            codes = np.array([own["level"].index_of(str(level)) for level in d[factor][used]])
            assert own["rows"].to_list() == np.bincount(codes, counts).tolist()
            assert own["identified"].all() == (len(absorb) < 3) or factor == "k"
            assert own["set"].n_unique() == (3 if len(absorb) == 2 else 1)
            sums = np.bincount(own["set"], own["rows"] * own["effect"])
            assert np.allclose(sums, 0, atol=1e-6) == (factor != absorb[0]) == (own["normalisation"][0] == "mean zero")
            left = left - own["effect"].to_numpy()[codes]
        if absorb:  # What the effects leave is linear in the regressors, with no constant.
            columns = [design(d, [n])[:, 1:-1] if n == "k" else d[n] for n in (*names["treat"], *names["controls"])]
            rest = np.column_stack([np.zeros(N), *columns])[used]
            np.testing.assert_allclose(left, rest @ np.linalg.lstsq(rest, left)[0], atol=1e-6)


@pytest.mark.parametrize(("treat", "batch", "held"), [("x", N, True), ("", 90, False)])
def test_poisson_gives_means_and_effects_on_the_log_scale(tmp_path, treat, batch, held):
    d, out, table = draw(3), tmp_path / "rows.parquet", tmp_path / "effects.csv"
    d["days"][np.flatnonzero(~d["inside"])[:9]] = -1
    options = {"method": "poisson", "exposure": "days", "freq_weights": "w", "where": ("inside",)}
    with reading(d, batch, held):
        request = request_for("frame", y="n n2", treat=treat, controls="a", absorb="firm", **options)
        write_residuals(request, Wanted(str(out), only=True, fitted=True, effects=str(table)), None)
    written, x = pl.read_parquet(out), design(d, ["firm", "a", *treat.split()])[:, :-1]
    assert written.columns == ["n_fitted", "n_error", "n2_fitted", "n2_error"]
    for y, keep in (("n", d["firm"] != 4), ("n2", True)):
        used, b = sample_of(d, [y, "a"], ["firm"], keep), np.zeros(x.shape[1])
        for _ in range(30):
            mean = d["days"][used] * np.exp(x[used] @ b)
            b += coefficients(x[used], d[y][used] / mean - 1, mean * d["w"][used])
        expected = where_identified(x, used, np.where(d["days"] > 0, d["days"], np.nan) * np.exp(x @ b))
        assert_close(written[f"{y}_fitted"], expected)
        assert_close(written[f"{y}_error"], d[y] - expected)
        own = pl.read_csv(table).filter(outcome=y)
        np.testing.assert_allclose(own["effect"], b[own["level"]], atol=1e-6)
        assert own["rows"].to_list() == np.bincount(d["firm"][used], d["w"][used])[own["level"]].tolist()


def test_the_table_holds_each_slope():
    d = test_slopes.draw(5)
    with test_slopes.fitted(d, {"u": "t", "g": "a"}) as fitted:
        found = effects_of(fitted)
        dictionaries = {each.found.factor[0]: each.levels.values[0] for each in found}
        table = pl.concat(effect_frames(fitted.model, found, dictionaries, for_csv=False))
        (predicted,) = np.hstack(list(fitted.sample.source.map(fitted.predictor(), "")))
    units, groups = table.filter(factor="u"), table.filter(factor="g")
    assert units["slope_t"].is_null().to_list() == [True] * 2 + [False] * 38 and groups["slope_t"].is_null().all()
    units, groups = units.fill_null(0)[d["u"]], groups[d["g"]]
    left = predicted - (units["effect"] + units["slope_t"] * pl.Series(d["t"]) + groups["effect"]).to_numpy()
    left -= groups["slope_a"].to_numpy() * d["a"]
    rest = np.column_stack([d["x"], d["b"]])
    np.testing.assert_allclose(left, rest @ np.linalg.lstsq(rest, left)[0], atol=1e-6)


def test_no_row_is_predicted_across_any_of_many_connected_sets(fwl, tmp_path):
    sets, rng = 40_000, np.random.default_rng(0)
    block = np.repeat(np.arange(sets), 4)
    worker, firm = 2 * block + np.arange(4 * sets) % 2, block
    y = np.r_[rng.normal(size=4 * sets), np.full(4 * sets, np.nan)]
    columns = {
        "y": y,
        "worker": np.r_[worker, worker],
        "firm": np.r_[firm, (firm + rng.integers(1, sets, 4 * sets)) % sets],
    }
    run = fwl(
        "residualize", saved(tmp_path, columns, "in.parquet"), "--y", "y", "--absorb", "worker", "firm", "--fitted"
    )
    assert rows_of(run)["y_fitted"].is_null().to_list() == np.isnan(y).tolist()


def test_a_control_that_is_zero_in_the_sample_predicts_no_other_value(fwl, tmp_path):
    source = saved(tmp_path, {"y": [1, 3, 2, 5, None, None], "x": [1, 2, 3, 4, 5, 5], "c": [0.0] * 5 + [1e-12]})
    found = rows_of(fwl("residualize", source, "--y", "y", "--controls", "x", "c", "--fitted"))
    assert found["y_fitted"].to_list()[4:] == [pytest.approx(5.5), None]
    assert "their part: c." in fwl("residualize", source, "--y", "y", "--controls", "x", "c", "--fitted").err


def test_a_singleton_has_a_fitted_value_only_where_it_is_kept(fwl, tmp_path):
    source = saved(tmp_path, {"y": [1, 3, 2, 6, 7, None], "g": list("aabbcc")})
    for kept, last in (([], None), (["--keep-singletons"], 7)):
        run = fwl("residualize", source, "--y", "y", "--absorb", "g", "--fitted", *kept)
        assert rows_of(run)["y_fitted"].to_list() == pytest.approx([2, 2, 4, 4, last, last])
        assert ("--keep-singletons" in run.err) != bool(kept)


def test_a_row_of_the_sample_is_fitted_although_rounding_blurs_a_dropped_control(fwl, tmp_path):
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(3, 5000))
    a[0], b[0], y[1] = 1e3 / 3, 1e3 / 7, np.nan
    single = {name: values.astype(np.float32) for name, values in {"a": a, "b": b, "c": a + b}.items()}
    source = saved(tmp_path, single | {"y": y}, "in.parquet")
    run = fwl("residualize", source, "--y", "y", "--controls", "a,b,c", "--fitted")
    assert not rows_of(run)["y_fitted"].has_nulls() and "--extra-df 3" in run.err


def test_a_cluster_writes_what_one_machine_does(fwl, tmp_path):
    from distributed import LocalCluster

    d = draw(7)
    d["a"][np.flatnonzero(~d["inside"])[:3]] = -999
    (folder := tmp_path / "parts").mkdir()
    for part in range(3):
        saved(folder, {name: values[part::3] for name, values in d.items()}, f"{part}.parquet")
    model = ["residualize", folder, "--y", "y", "y2", "--controls", "a", "u", "--derive", "u = upper(k)", "--derived"]
    model += ["--absorb", "worker", "firm", "--where", "inside", "--fitted", "--effects", tmp_path / "e.csv"]
    here = fwl(*model)
    effects = pl.read_csv(tmp_path / "e.csv")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options) as cluster:
        assert_frame_equal(rows_of(fwl(*model, "--scheduler", cluster.scheduler_address)), rows_of(here))
    assert_frame_equal(pl.read_csv(tmp_path / "e.csv"), effects)
    assert "share one sample" in here.err


@pytest.mark.parametrize("cell", ["inf", "-999", "9999", "gone", "1,5", "12%", ""])
@pytest.mark.parametrize("control", ["c", "twice"])
def test_a_refused_value_outside_the_sample_gives_empty_cells(fwl, tmp_path, cell, control):
    rng = np.random.default_rng(1)
    c, y = (list(map(str, rng.uniform(1, 5, 40).round(2))) for _ in range(2))
    c[0] = y[1] = cell
    c[2] = "3"
    source = saved(tmp_path, {"y": y, "c": c, "row": range(40)})
    derive = ["--derive", "twice = 2 * c", "--derived"] * (control == "twice")
    run = fwl("residualize", source, "--y", "y", "--controls", control, *derive, "--where", "row > 3", "--fitted")
    found, line = rows_of(run), np.polyfit(np.array(c[4:], float), np.array(y[4:], float), 1)
    assert found["y_fitted"].to_list()[:4] == pytest.approx([None, *np.polyval(line, np.array(c[1:4], float))])
    assert found["y_error"].is_null().arg_true().to_list() == [0, 1]
    assert not derive or found["twice"].is_null().arg_true().to_list() == [0]
    assert "39 of 40 rows have y_fitted" in run.err and "Warning" not in run.err


def test_derived_columns_keep_their_types(fwl, tmp_path):
    d = draw(4) | {"day": [date(2020, 1 + i % 4, 1 + i % 9) for i in range(N)], "i": [None, *range(N - 1)]}
    derive = [
        "spare = a + 1",
        "half = x / 2",
        "ly = ln(w)",
        "big = half > 0",
        "j = i * 2",
        "up = upper(k)",
        "due = day + 1",
    ]
    model = [word for sql in derive for word in ("--derive", sql)] + ["--y", "ly", "--where", "w > 0", "--derived"]
    model += ["--controls", "big", "j", "up", "--absorb", "due", "--only"]
    source = saved(tmp_path, d, "in.parquet")
    assert fwl("residualize", source, *model, "-o", tmp_path / "out.parquet").code == 0
    expected = pl.read_parquet(source).select(
        ly=pl.when(pl.col("w") > 0).then(pl.col("w").log()),
        big=pl.col("x") > 0,
        j=pl.col("i") * 2,
        up=pl.col("k").str.to_uppercase(),
        due=pl.col("day") + pl.duration(days=1),
    )
    found = pl.read_parquet(tmp_path / "out.parquet").drop("ly_resid")
    assert_frame_equal(found, expected, check_dtypes=False)
    assert found.drop("j").schema == expected.drop("j").schema
    assert rows_of(fwl("residualize", source, *model))["due"][0] == "2020-01-02"


@pytest.mark.parametrize(
    "options",
    [
        "--fitted --y y2 --cluster firm",
        "--instruments z --fitted --se hc1",
        "--se conley --coordinates e days --cutoff 50 --fitted",
        "--instruments z k --absorb worker --cluster worker --weights w",
        "--instruments z --derive 'z2 = 2 * z' --instruments z2",
        "--derive 'h = w / 2' --derive 'v = h + 1' --weights v --derived",
        "--derive 'h = w / 2' --derive 'v = h + 1' --controls h --weights v --derived --only --na w=7",
        "--derive 'v = w + 1' --weights v --derived --na 7",
        "--derive \"g = case when firm = 1 then 'NA' else concat(k, firm) end\" --cluster g --derived",
    ],
)
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_the_follow_up_stays_right(fwl, tmp_path, options, name):
    d = draw(5)
    d["y2"] = np.where(np.isnan(d["y"]), np.nan, d["e"] ** 2)
    model = [saved(tmp_path, d), "--y", "y", "--treat", "x", "--controls", "a", *shlex.split(options)]
    command = command_in(fwl("residualize", *model, "-o", tmp_path / name))
    full = fwl("fit", *(word for word in model if word not in ("--fitted", "--derived", "--only")), "--format", "json")
    assert_same_figures(fwl(*command, "--format", "json").json["fits"], full.json["fits"])


def test_levels_stay_text_and_apart(fwl, tmp_path):
    first, second = ["=1+1", "007", "a:b", "a", "x\x1b[0m", "-5"], [1.0, 1.5, 2.0, 2.0, 3.0, -1.0]
    source = saved(tmp_path, {"y": np.arange(12.0) ** 2, "g": first * 2, "h": second * 2})
    model = [source, "--y", "y", "--absorb", "g:h", "--derive", "t = concat('@', g)", "--cluster", "t", "--derived"]
    assert rows_of(fwl("residualize", *model, "--effects", tmp_path / "e.parquet"))["t"][1] == "'@007"
    table = pl.read_parquet(tmp_path / "e.parquet")
    assert set(table["level", "level_2"].rows()) == set(zip(first, ["1", "1.5", "2", "2", "3", "-1"], strict=True))
    run = fwl("residualize", *model, "--effects", "-", "-o", tmp_path / "rows.csv")
    assert set(rows_of(run)["level"]) == {"'=1+1", "007", "a:b", "a", r"x\x1b[0m", "-5"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--effects e.csv", "--absorb"),
        ("--absorb firm --effects in.csv", "is the input"),
        ("--absorb firm --effects e.txt", ".csv or .parquet"),
        ("--absorb firm --effects e.csv -o ./e.csv", "a file each"),
        ("--absorb firm --effects -", "a file each"),
        ("--absorb firm --effects none/e.csv -o o.csv", "folder"),
        ("--absorb firm --effects e.csv --fitted --derive 'y_error = a'", "y_error"),
        ("--absorb firm --effects ''", "empty"),
        ("--absorb firm --method dml --treat x --fitted", "ols or poisson"),
        ("--derived", "no derived column"),
        ("--method poisson", "--fitted"),
    ],
)
def test_a_refusal_writes_neither_file(fwl, tmp_path, monkeypatch, options, reason):
    monkeypatch.chdir(tmp_path)
    before = saved(tmp_path, draw(6)).read_bytes()
    run = fwl("residualize", "in.csv", "--y", "y", *shlex.split(options))
    assert (run.code, run.out, reason in run.err) == (2, "", True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_lags_splines_and_slopes_predict_rows_outside_the_sample(tmp_path):
    d = test_terms.draw(0)
    request = request_for(saved(tmp_path, d), y="y", treat=["lag(z)"], controls=["spline(z, 3)"], absorb=["g[t]"])
    request = replace(request, panel="unit", time="t", where=("t < 2000",))
    write_residuals(request, Wanted(str(tmp_path / "out.parquet"), fitted=True, derived=True), None)
    rows, lagged = pl.read_parquet(tmp_path / "out.parquet"), test_terms.lag(d, d["z"])
    np.testing.assert_allclose(rows["lag(z)"], lagged)
    groups, basis = dummies(d["g"]), [rows[f"spline(z, 3)[{k}]"] for k in (1, 2, 3)]
    x, used = np.column_stack([lagged, *basis, groups, groups * (d["t"][:, None] - 1995)]), d["t"] < 2000
    used &= ~np.isnan(lagged)
    np.testing.assert_allclose(rows["y_fitted"], x @ np.linalg.lstsq(x[used], d["y"][used])[0], atol=1e-9)
