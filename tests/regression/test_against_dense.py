"""Seeded random designs against dense dummies."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from fwl_cli.errors import InputError
from tests.frames import fit
from tests.oracle import Dense, assert_matches, dummies

SE_TYPES = ["iid", "hc0", "hc1", "hc2", "hc3", "one-way", "two-way"]


def draw(seed, n=300):
    rng = np.random.default_rng(seed)
    d = {name: rng.normal(size=n) for name in ("a", "b", "x2")}
    d |= {"g": rng.choice(list("pqrst"), n), "h": rng.choice(list("uvw"), n), "w": rng.uniform(0.2, 3, n)}
    d |= {"c1": rng.integers(0, 25, n), "c2": rng.integers(0, 18, n), "f": rng.integers(1, 4, n)}
    d["x"] = d["a"] + (d["g"] == "q") + rng.normal(size=n)
    shocks = rng.normal(size=25)[d["c1"]] + rng.normal(size=18)[d["c2"]]
    d["y"] = 2 * d["x"] - d["b"] + (d["h"] == "v") + (rng.normal(size=n) + shocks) * (1 + np.abs(d["x"]))
    return d


def choose(kind):
    return {"one-way": {"cluster": "c1"}, "two-way": {"cluster": "c1 c2"}}.get(kind, {"se": kind})


def variance(dense, d, kind):
    clusters = choose(kind).get("cluster")
    return dense.clustered([d[name] for name in clusters.split()]) if clusters else dense.vcov(kind)


@pytest.mark.parametrize("kind", SE_TYPES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("batch", "held"), [(10**6, True), (37, True), (53, False)])
def test_every_se_whatever_the_batches(kind, weighted, batch, held):
    d = draw(batch)
    weights, x = d["w"] if weighted else None, np.column_stack([d["x"], d["x2"]])
    options = {"treat": "x x2", "controls": "a g b h", "weights": "w" if weighted else None}
    found = fit(d, batch=batch, held=held, df="conventional", **options, **choose(kind))
    dense = Dense(d["y"], x, [d["a"], d["b"], dummies(d["g"]), dummies(d["h"])], weights)
    vcov = variance(dense, d, kind)
    assert_matches(found, dense, vcov)
    assert found.parameters == dense.k
    assert found.vcov["x"]["x2"] == pytest.approx(vcov[0, 1], rel=1e-8)
    assert found.joint.f == pytest.approx(dense.wald(vcov) / 2, rel=1e-8)
    assert found.joint.p == pytest.approx(stats.f.sf(dense.wald(vcov) / 2, 2, found.df), rel=1e-7)
    raw = Dense(d["y"], x, [np.ones(300)], weights)
    assert found.raw["x"].coef == pytest.approx(raw.coef[0], rel=1e-10)
    assert found.raw["x"].se == pytest.approx(np.sqrt(variance(raw, d, kind)[0, 0]), rel=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_row_order_units_and_offsets_do_not_matter(seed):
    rng, d = np.random.default_rng(seed), draw(seed)
    d |= {name: np.round(d[name] * 64) / 64 for name in ("x", "a", "b")}  # so that an offset rounds nothing away
    dense = Dense(d["y"], d["x"], [d["a"], d["b"], dummies(d["g"])])
    scales = 2.0 ** rng.integers(-200, 200, 4)
    moved = d | {"y": d["y"] * scales[3]}
    moved |= {name: (d[name] + 2.0 ** rng.integers(0, 40)) * s for name, s in zip("xab", scales, strict=False)}
    frame = pl.DataFrame(moved).sort(["g", "x", "y"][seed % 3])
    found = fit(frame, batch=int(rng.integers(1, 200)), controls="a b g", se="hc1").fwl["x"]
    assert found.coef == pytest.approx(dense.coef[0] * scales[3] / scales[0], rel=1e-10, abs=0)
    assert found.se == pytest.approx(np.sqrt(dense.vcov("hc1")[0, 0]) * scales[3] / scales[0], rel=1e-10, abs=0)


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("row", [0, -1])
def test_a_level_and_a_large_value_that_appear_in_one_end_batch(held, row):
    d = draw(3, 301)
    d["g"][row], d["a"][row], d["b"][row - 1] = "a", 1e9, -1e7
    found = fit(d, batch=50, held=held, controls="a b g", se="hc3")
    d["a"][row] = 0  # the row's own dummy explains it, whatever its value
    dense = Dense(d["y"], d["x"], [d["a"], d["b"], dummies(d["g"])])
    assert_matches(found, dense, dense.vcov("hc3"), rtol=1e-8)
    assert found.controls["g"].reference == "a"


@pytest.mark.parametrize("kind", SE_TYPES)
def test_frequencies_equal_repeated_rows(kind):
    d = draw(5)
    d["a"][:7] = np.nan
    options = {"controls": "a g", "show_controls": True} | choose(kind)
    counted, repeated = (
        fit(d, freq_weights="f", **options),
        fit({k: np.repeat(v, d["f"]) for k, v in d.items()}, **options),
    )
    assert (counted.n, counted.df, counted.dropped_rows) == (repeated.n, repeated.df, repeated.dropped_rows)
    assert counted.r2 == pytest.approx(repeated.r2)
    for method in ("raw", "ols", "fwl"):
        for term, estimate in getattr(repeated, method).items():
            assert vars(getattr(counted, method)[term]) == pytest.approx(vars(estimate), abs=1e-8)


@pytest.mark.parametrize("kind", ["iid", "hc3", "one-way"])
@pytest.mark.parametrize("near", [1, 1e-5])
def test_every_control_is_shown_as_r_codes_it(kind, near):
    d = draw(6)
    d |= {"a": d["a"] + 1000, "b": d["a"] + near * d["b"]}
    found = fit(d, controls="a b g g:a", reference="g=r", show_controls=True, weights="w", **choose(kind))
    levels = {f"g={level}": d["g"] == level for level in "pqst"}
    columns = {"x": d["x"], "(Intercept)": np.ones(300), **levels, "a": d["a"], "b": d["b"]}
    columns |= {f"{name}:a": dummy * d["a"] for name, dummy in levels.items()}
    dense = Dense(d["y"], np.column_stack(list(columns.values())), [], d["w"])
    assert list(found.ols) == list(columns)
    se = np.sqrt(variance(dense, d, kind).diagonal())
    np.testing.assert_allclose([e.se for e in found.ols.values()], se, rtol=1e-5)
    np.testing.assert_allclose([e.coef for e in found.ols.values()] / se, dense.coef / se, atol=1e-5)


@pytest.mark.parametrize("controls", ["", "a", "a g"])
def test_no_intercept(controls):
    d = draw(7)
    d["x"] += 50
    dense = Dense(d["y"], d["x"], [dummies(d[c]) if c == "g" else d[c] for c in controls.split()])
    found = fit(d, controls=controls, no_intercept=True)
    assert_matches(found, dense, dense.vcov("iid"))
    assert found.r2 == pytest.approx(1 - dense.residuals @ dense.residuals / (d["y"] @ d["y"]))
    assert found.raw["x"].coef == pytest.approx(d["x"] @ d["y"] / (d["x"] @ d["x"]))


def test_the_figures_beside_the_estimate():
    d = draw(8)
    controls = [d["a"], dummies(d["g"])]
    found = fit(d, treat="x x2", controls="a g", level=0.9)
    full, without = Dense(d["y"], d["x"], [*controls, d["x2"]]), Dense(d["y"], d["x2"], controls)
    rss, x_left = (np.sum(fitted.residuals**2) for fitted in (full, Dense(d["x"], d["x2"], controls)))
    x = found.fwl["x"]
    assert x.vif == pytest.approx(300 * d["x"].var() / x_left)
    assert x.partial_r2 == pytest.approx(1 - rss / np.sum(without.residuals**2))
    assert x.naive_se == pytest.approx(np.sqrt(rss / 298 / x_left))
    assert (x.ci_low, x.ci_high) == pytest.approx(stats.t.interval(0.9, 292, x.coef, x.se))
    assert found.r2 == pytest.approx(1 - rss / (300 * d["y"].var()))


@pytest.mark.parametrize(
    ("options", "terms"),
    [
        ({"treat": "g"}, ["g=q", "g=r", "g=s", "g=t"]),
        ({"treat": "h", "reference": "h=v"}, ["h=u", "h=w"]),
        ({"treat": "x:h"}, ["x:h=u", "x:h=v", "x:h=w"]),
        ({"treat": "x x:h"}, ["x", "x:h=v", "x:h=w"]),
        ({"treat": "x x:h", "reference": "h=w"}, ["x", "x:h=u", "x:h=v"]),
        ({"treat": "x:h", "derive": ["twin = 2 * x"], "controls": "twin"}, ["x:h=v", "x:h=w"]),
        ({"treat": "x:x2"}, ["x:x2"]),
    ],
)
def test_treatment_terms(options, terms):
    d = draw(9)

    def column(term):
        parts = [part.split("=") for part in term.split(":")]
        return np.prod([d[part[0]] == part[1] if len(part) > 1 else d[part[0]] for part in parts], axis=0)

    found = fit(d, **options)
    assert list(found.fwl) == terms
    controls = [np.ones(300), *([d["x"]] if "controls" in options else [])]
    dense = Dense(d["y"], np.column_stack([column(term) for term in terms]), controls)
    assert_matches(found, dense, dense.vcov("iid"))


def test_a_reference_never_forces_a_slope_to_zero():
    d = draw(9)
    dense = Dense(d["y"], d["x"], [np.ones(300), dummies(d["h"]) * d["a"][:, None]])
    assert_matches(fit(d, controls="a:h", reference="h=w"), dense, dense.vcov("iid"))
    with pytest.raises(InputError, match="add 'x' to --treat or --controls"):
        fit(d, treat="x:h", reference="h=w")


def test_the_reference_is_the_least_number_among_the_rows_used():
    d = draw(9) | {"v": np.tile(["10", "2", "other"], 100)}
    d["y"][2::3] = np.nan
    assert list(fit(d, treat="v").fwl) == ["v=10"]


@pytest.mark.parametrize("condition", ["ln(a) > 0", "a / a * sqrt(a) > 1", "greatest(ln(a), -1) > 0"])
def test_an_undefined_value_is_not_larger_than_every_number(condition):
    d = draw(9)
    assert fit(d, where=[condition]).n == (d["a"] > 1).sum()


def test_a_joint_test_of_some_terms():
    d = draw(10)
    found = fit(d, treat="x g", se="hc1", test=["g=[qr]", "g"])
    for pattern, levels in (("g=[qr]", "qr"), ("g", "qrst")):
        others = [np.ones(300), d["x"], *(d["g"] == level for level in "qrst" if level not in levels)]
        dense = Dense(d["y"], np.column_stack([d["g"] == level for level in levels]), others)
        assert found.tests[pattern].f == pytest.approx(dense.wald(dense.vcov("hc1")) / len(levels))


@pytest.mark.parametrize("lags", [0, 3, 100])
def test_newey_west_follows_time_and_counts_gaps(lags):
    rng, d = np.random.default_rng(1), draw(11)
    cells = rng.permutation(400)[:300]
    d |= {"t": 1990 + cells % 50, "unit": cells // 50}
    dense = Dense(d["y"], np.column_stack([d["x"], d["x2"]]), [d["a"], dummies(d["unit"])], d["w"])
    options = {"se": "nw", "time": "t", "panel": "unit", "lags": lags, "weights": "w"}
    found = fit(d, batch=70, treat="x x2", controls="a", absorb="unit", **options)
    assert_matches(found, dense, dense.newey_west(d["t"], d["unit"], lags))


def test_a_negative_two_way_variance_gives_way_to_the_largest_one_way():
    rng = np.random.default_rng(0)
    c1, c2 = np.divmod(np.arange(144) % 16, 4)
    d = {"c1": c1, "c2": c2, "x": rng.normal(size=144)}
    d["y"] = d["x"] * (-1.0) ** (c1 + c2) + 0.1 * rng.normal(size=144)
    dense = Dense(d["y"], d["x"], [np.ones(144)])
    assert dense.clustered([c1, c2]) < 0
    found = fit(d, cluster="c1 c2")
    assert_matches(found, dense, max(dense.clustered([c1]), dense.clustered([c2])))
    assert "multiway_not_positive" in [warning.code for warning in found.warnings]
