"""Poisson fits against Newton's method on dense dummies, and separation against a linear program."""

import shlex

import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster
from scipy.linalg import orth
from scipy.optimize import linprog

from fwl_cli.errors import NotEstimableError
from tests import frames
from tests.benchmarks import method_coverage


def figures(estimate):
    return estimate.coef, estimate.se, estimate.df


def fit(data, **options):
    return frames.fit(data, method="poisson", **options)


def shops(seed=0, n=600):
    rng = np.random.default_rng(seed)
    shop, week, c = rng.integers(20, size=n), rng.integers(6, size=n), rng.normal(size=n)
    x, days = 0.5 * c + shop / 20 + rng.normal(size=n), rng.integers(1, 8, size=n)
    y = rng.poisson(days * np.exp(-1 - 0.6 * x + 0.4 * c + shop / 10 + week / 8) * rng.gamma(2, 0.5, n))
    extras = {"w": rng.uniform(0.2, 3, n), "f": rng.integers(1, 4, n), "kind": rng.choice(list("abc"), n)}
    return {"y": y, "x": x, "c": c, "shop": shop, "week": week, "days": days, "t": np.arange(n), **extras}


def dummies(codes):
    return (codes[:, None] == np.unique(codes)).astype(float)


def dense(y, x, others=(), weights=1.0, exposure=1.0):
    """The coefficient of `x`, and each row's mean, influence on it and leverage; and the number of parameters."""
    design = np.column_stack([x, orth(np.column_stack([np.ones(len(y)), *others]))])
    coef = np.linalg.lstsq(design, np.log((y + y.mean()) / 2 / exposure))[0]
    for _ in range(150):
        mean = exposure * np.exp(design @ coef)
        bread = np.linalg.inv(design.T * (weights * mean) @ design)
        step = bread @ design.T @ (weights * (y - mean))
        coef += step / max(1, np.abs(design @ step).max() / 3)
    assert np.abs(step[0]) < 1e-9
    leverage = weights * mean * ((design @ bread) * design).sum(axis=1)
    return coef[0], mean, design @ bread[0] * weights * (y - mean), leverage, design.shape[1], bread[0, 0]


def bell_mccaffrey(y, x, others, weights, mean, clusters):
    scale = np.sqrt(weights * mean)
    design = np.column_stack([x, orth(np.column_stack(others))]) * scale[:, None]
    levers, errors, variance = np.linalg.pinv(design), scale * (y - mean) / mean, 0
    for rows in dummies(clusters).T > 0:
        values, vectors = np.linalg.eigh(np.eye(rows.sum()) - design[rows] @ levers[:, rows])
        vectors, values = vectors[:, values > 1e-9], values[values > 1e-9]
        variance += (levers[0, rows] @ vectors @ (vectors.T @ errors[rows] / np.sqrt(values))) ** 2
    return variance


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("se", [None, "iid", "hc0", "hc2", "hc3", "cluster", "nw", "dk", "cr2"])
def test_every_variance_matches_a_dense_fit(se, weights):
    d = shops()
    n, w, others = len(d["y"]), d.get(weights, 1.0), [d["c"], dummies(d["shop"]), dummies(d["week"])]
    coef, mean, influence, leverage, k, bread = dense(d["y"], d["x"], others, w, d["days"])
    variance = {
        None: influence @ influence * n / (n - k),
        "iid": bread * np.sum(w * (d["y"] - mean) ** 2 / mean) / (n - k),
        "hc0": influence @ influence,
        "hc2": np.sum(influence**2 / (1 - leverage)),
        "hc3": np.sum(influence**2 / (1 - leverage) ** 2),
        "cluster": np.sum(np.bincount(d["shop"], influence) ** 2) * 20 / 19 * (n - 1) / (n - k + 19),
        "dk": np.sum(np.bincount(d["week"], influence) ** 2) * 6 / 5 * (n - 1) / (n - k),
        "cr2": bell_mccaffrey(d["y"], d["x"], others, w, mean, d["week"]) if se == "cr2" else None,
        "nw": (influence @ influence + influence[1:] @ influence[:-1]) * n / (n - k),
    }[se]
    more = {"nw": {"time": "t", "lags": 1}, "dk": {"time": "week", "lags": 0}, "cr2": {"cluster": "week"}}
    options = {"cluster": "shop"} if se == "cluster" else {"se": se, **more.get(se, {})}
    found = fit(d, controls="c", absorb="shop week", exposure="days", weights=weights, batch=170, **options)
    assert found.estimate["x"].coef == pytest.approx(coef, rel=1e-10)
    assert found.estimate["x"].se == pytest.approx(variance**0.5, rel=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"se": "iid"}, {"se": "hc3"}, {"cluster": "week"}, {"cluster": "shop", "se": "cr2"}]
)
def test_frequencies_are_repeated_rows(options):
    d = shops(n=150)
    d["x"] = (d["x"] > 2).astype(int)  # Few rows carry it, so its degrees of freedom are tested too.
    options = {"controls": "c kind", **options}
    found, repeated = fit(d, freq_weights="f", **options), fit({k: v.repeat(d["f"]) for k, v in d.items()}, **options)
    assert figures(found.estimate["x"]) == pytest.approx(figures(repeated.estimate["x"]), rel=1e-6)
    assert figures(found.raw["x"]) == pytest.approx(figures(repeated.raw["x"]), rel=1e-6)
    assert (found.n, found.arms) == (repeated.n, repeated.arms)


def test_every_figure_is_of_the_users_outcome():
    d = shops()
    found = fit(d, treat="kind", controls="c x", weights="w", show_controls=True)
    means = {k: np.average(d["y"][d["kind"] == k], weights=d["w"][d["kind"] == k]) for k in "abc"}
    assert {k: arm.mean for k, arm in found.arms.items()} == pytest.approx(means)
    assert found.arms["b"].n == np.sum(d["kind"] == "b")
    assert found.raw["kind=b"].coef == pytest.approx(np.log(means["b"] / means["a"]))
    assert found.outcome_mean == pytest.approx(np.average(d["y"], weights=d["w"]))
    assert (found.r2, found.fwl["kind=b"].partial_r2, found.fwl["kind=b"].naive_se) == (None, None, None)
    coef, mean, *_ = dense(d["y"], d["x"], [d["c"], dummies(d["kind"])], d["w"])
    columns = {"(Intercept)": 1, "kind=b": d["kind"] == "b", "kind=c": d["kind"] == "c", "c": d["c"], "x": d["x"]}
    assert found.ols["x"].coef == pytest.approx(coef)
    assert np.exp(sum(found.ols[term].coef * values for term, values in columns.items())) == pytest.approx(mean)


@pytest.mark.parametrize("scale", [1e-120, 1e-9, 1e12, 1e120])
def test_the_outcomes_unit_changes_nothing(scale):
    d, options = shops(), {"controls": "c", "absorb": "shop week"}
    scaled = fit(d | {"y": d["y"] * scale}, **options)
    assert figures(scaled.estimate["x"]) == pytest.approx(figures(fit(d, **options).estimate["x"]), rel=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_wild_data_converge(seed):
    """Means that span many orders of magnitude, heavy tails in the regressor, and outliers in the outcome."""
    rng = np.random.default_rng(seed)
    x, group = rng.standard_t(2, 200), rng.integers(5, size=200)
    y = np.exp(np.clip(2 * x, -15, 15) + 3 * group + 3 * rng.normal(size=200)) * (rng.random(200) < 0.7)
    found = fit({"y": y, "x": x, "g": group}, absorb="g").estimate["x"].coef

    # With the effects profiled out, the score falls as the coefficient rises.
    def score(coef):
        shares = [np.exp(coef * x[group == g] - (coef * x[group == g]).max()) for g in range(5)]
        return sum(y[group == g] @ (x[group == g] - s @ x[group == g] / s.sum()) for g, s in enumerate(shares))

    assert score(found - 1e-6 * abs(found)) > 0 > score(found + 1e-6 * abs(found))


def test_a_treatment_whose_rows_have_tiny_means_is_not_overlooked():
    rng = np.random.default_rng(0)
    x = np.arange(200) % 2
    y = rng.gamma(2, size=200) * np.where(x, 1e-14, 1)
    assert fit({"y": y, "x": x}).estimate["x"].coef == pytest.approx(np.log(y[1::2].mean() / y[::2].mean()), rel=1e-10)


def test_without_an_intercept():
    d = shops()
    coef = fit(d, no_intercept=True).estimate["x"].coef
    assert d["x"] @ d["y"] == pytest.approx(d["x"] @ np.exp(coef * d["x"]))


def separated_rows(y, design):
    """Maximise Σ min(z, 1) over the combinations z that are 0 at positive outcomes and not negative at zeros."""
    zero, k = y == 0, design.shape[1]
    m = int(zero.sum())
    solution = linprog(
        np.r_[np.zeros(k), -np.ones(m)],
        A_ub=np.c_[-design[zero], np.eye(m)],
        b_ub=np.zeros(m),
        A_eq=np.c_[design[~zero], np.zeros((len(y) - m, m))],
        b_eq=np.zeros(len(y) - m),
        bounds=[(None, None)] * k + [(0, 1)] * m,
    )
    found = np.zeros(len(y), bool)
    found[zero] = solution.x[k:] > 0.5
    return found


def sparse_design(seed):
    """Few positive outcomes, and controls that are collinear among them."""
    rng = np.random.default_rng(seed)
    n = 120
    a = rng.integers(12, size=n)
    b = (a + rng.choice([0, 1, 2, 5], n, p=[0.8, 0.1, 0.05, 0.05])) % 12
    y = np.where(a // 2 == b // 2, rng.poisson(2, n), rng.random(n) < 0.03 * (seed % 3))
    c, odd = rng.normal(size=n), (y == 0) * (rng.random((3, n)) < 0.06) * rng.normal(seed % 2, 1, (3, n))
    controls = {"c1": c, "c2": 2 * c + odd[0] + odd[1], "c3": odd[1] - odd[2], "c4": 1 - c + odd[2]}
    return {"y": y, "x": rng.normal(size=n), "a": a, "b": b, **controls}


@pytest.mark.parametrize("seed", range(40))
def test_separation_matches_a_linear_program(seed):
    d = sparse_design(seed)
    others = np.column_stack([d["c1"], d["c2"], d["c3"], d["c4"], dummies(d["a"]), dummies(d["b"])])
    kept = ~separated_rows(d["y"], others)
    found = fit(d, controls="c1 c2 c3 c4", absorb="a b", keep_singletons=True, batch=50)
    assert found.dropped_rows.separated == np.sum(~kept)
    assert found.estimate["x"].coef == pytest.approx(dense(d["y"][kept], d["x"][kept], [others[kept]])[0], rel=1e-6)


def test_a_control_that_separates_goes_with_its_rows():
    d = shops()
    closed = (np.arange(600) % 50 == 0) * np.geomspace(1e-4, 1e4, 600)
    d |= {"y": d["y"] * (closed == 0) * (d["shop"] != 3), "closed": closed, "twice": 2 * d["c"]}
    found = fit(d, controls="c twice closed", absorb="shop")
    kept = (closed == 0) & (d["shop"] != 3)
    clean = fit({k: v[kept] for k, v in d.items()}, controls="c", absorb="shop")
    assert found.dropped_rows.separated == np.sum(~kept)
    assert figures(found.estimate["x"]) == pytest.approx(figures(clean.estimate["x"]), rel=1e-6)
    assert ["separates" in found.dropped_controls[term] for term in ("twice", "closed")] == [False, True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"treat": "x off"}, "treatment 'off' separates"),
        ({"treat": "kind"}, "always zero at its level a"),
        ({"treat": "mixed", "controls": "c"}, "treatment 'mixed' separates"),
        ({"where": ["y = 0"]}, "zero in all the rows"),
    ],
)
def test_a_treatment_that_separates_is_not_estimable(options, words):
    d = shops()
    off = d["kind"] == "a"
    with pytest.raises(NotEstimableError, match=words):
        fit(d | {"y": d["y"] * ~off, "off": off * 1, "mixed": d["c"] + off}, absorb="shop", **options)


def test_a_fit_that_does_not_settle_is_exit_3(fwl, file, monkeypatch):
    monkeypatch.setattr("fwl_cli.methods.poisson.MOST_STEPS", 2)
    failed = fwl("fit", file, "--y", "y", "--treat", "x", "--method", "poisson")
    assert failed.code == 3 and "No convergence" in failed.err


def test_absorbed_slopes_separate_as_their_dummies_do():
    d = shops()
    d["y"] = d["y"] * ((d["shop"] != 2) | (d["week"] == 5))  # Its slope can fall for ever before the last week.
    others = np.column_stack([dummies(d["shop"]), dummies(d["shop"]) * d["week"][:, None]])
    kept, found = ~separated_rows(d["y"], others), fit(d, absorb=["shop[week]"])
    assert found.dropped_rows.separated == np.sum(~kept) > 0
    assert found.estimate["x"].coef == pytest.approx(dense(d["y"][kept], d["x"][kept], [others[kept]])[0])


def test_the_interval_covers_the_truth():
    assert 0.92 <= method_coverage.rates("poisson", 200)[0] <= 0.98


def test_outcomes_groups_and_streaming_give_the_figures_of_single_fits():
    d = shops()
    d["other"] = d["y"] * (d["shop"] > 2) * (d["week"] != 1)
    options = {"controls": "c", "absorb": "shop week"}
    result = frames.run(d, batch=97, held=False, method="poisson", y="y other", by="kind", **options)
    assert len(result.fits) == 6
    for found in result.fits:
        alone = fit({k: v[d["kind"] == found.group["kind"]] for k, v in d.items()}, y=found.outcome, **options)
        assert figures(found.estimate["x"]) == pytest.approx(figures(alone.estimate["x"]), rel=1e-8)
        assert found.dropped_rows == alone.dropped_rows


def test_specifications_share_the_rows_that_the_fullest_keeps():
    d = shops()
    d |= {"y": d["y"] * (d["t"] > 9), "closed": (d["t"] <= 9) * 1}
    first, second = frames.run(d, method="poisson", steps=["closed"]).fits
    assert (first.n, second.n) == (590, 590)
    assert first.estimate["x"].coef == pytest.approx(dense(d["y"][10:], d["x"][10:])[0])


@pytest.mark.xdist_group("dask")
def test_a_cluster_gives_the_local_figures(tmp_path):
    for i, part in enumerate(pl.DataFrame(sparse_design(1)).iter_slices(60)):
        part.write_parquet(tmp_path / f"{i}.parquet")
    options = {"y": "y", "treat": "x", "controls": "c1 c2 c3 c4", "absorb": "a b", "method": "poisson"}
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local) as cluster:
        (remote,) = frames.pipeline.run(
            frames.request_for(tmp_path, scheduler=cluster.scheduler_address, **options)
        ).fits
    (here,) = frames.pipeline.run(frames.request_for(tmp_path, **options)).fits
    assert remote.dropped_rows.separated == here.dropped_rows.separated > 0
    assert figures(remote.estimate["x"]) == pytest.approx(figures(here.estimate["x"]), rel=1e-10)


@pytest.fixture
def file(tmp_path):
    d = shops()
    pl.DataFrame(d | {"price": np.exp(d["x"]), "net": d["y"] - 1}).write_csv(path := tmp_path / "shops.csv")
    return path


def test_a_controls_reference_changes_nothing():
    options = {"method": "poisson", "treat": "x", "controls": "kind"}
    plain, other = (frames.fit(shops(), **options, **more) for more in ({}, {"reference": ["kind=b"]}))
    for side in ("estimate", "raw"):
        assert figures(getattr(other, side)["x"]) == pytest.approx(figures(getattr(plain, side)["x"]))


def test_an_outcome_is_not_its_own_exposure(fwl, file):
    run = fwl("fit", file, "--method", "poisson", "--y", "price", "--treat", "c", "--exposure", "price")
    assert run.code == 3 and "its own --exposure" in run.err


def test_the_table_reads_the_coefficient(fwl, file):
    def table(*options):
        return " ".join(fwl("fit", file, "--method", "poisson", "--y", "y", "--treat", *options).out.split())

    coef = dense(shops()["y"], shops()["x"])[0]
    assert f"with price 1% higher, mean y is about {-coef:.3f}% lower" in table("p", "--derive", "p = ln(price)")
    assert f"With x higher by 1, mean y changes by {100 * np.expm1(coef):.1f}%" in table("x")
    assert "With kind=b rather than a" in table("kind")
    assert "R²" not in table("x", "--controls", "c")
    assert table("x", "c", "kind").count("95% interval") == 1


@pytest.mark.parametrize(
    "options",
    [
        ["--y", "ly", "--derive", "ly = ln(y)"],
        ["--y", "log10(abs(y))"],
        ["--y", "net", "--method", "poisson"],
        ["--y", "y", "--method", "poisson", "--exposure", "week"],
    ],
)
def test_an_errors_advice_works(fwl, file, options):
    refused = fwl("fit", file, "--treat", "x", *options)
    assert refused.code == 2
    if "logarithm" in refused.err:
        options = shlex.split(refused.err[refused.err.index("--method") : refused.err.index(" keeps")])
    else:
        options = options + shlex.split(refused.err[refused.err.index("--where") :].strip(".\n"))
    assert fwl("fit", file, "--treat", "x", *options, "--format", "json").fit["iterations"] > 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["explain"],
        ["residualize"],
        ["plot", "--bins", "9"],
        ["fit", "--instruments", "c"],
        ["fit", "--extra-df", "1"],
        ["fit", "--cluster", "shop", "--se", "cr3"],
        ["fit", "--cluster", "shop", "--bootstrap", "99"],
    ],
)
def test_what_holds_only_for_a_line_is_refused(fwl, file, arguments):
    refused = fwl(arguments[0], file, "--y", "y", "--treat", "x", "--method", "poisson", *arguments[1:])
    assert refused.code == 2 and "--method poisson" in refused.err


def test_plot_draws_the_estimate(fwl, file):
    drawn = fwl("plot", file, "--y", "y", "--treat", "x", "--method", "poisson")
    assert drawn.code == 0 and "estimate" in drawn.out and "residual" not in drawn.out
