"""Degrees of freedom from the clusters or rows that carry a term, against the formula on dense matrices."""

import numpy as np
import pytest
from scipy import stats

from tests.frames import fit
from tests.oracle import Dense, dummies


def panel(treated, units=50, years=8, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(rng.permutation(units * years), years)
    d = {"unit": unit, "year": year, "w": rng.uniform(0.5, 2, len(unit)), "a": rng.normal(size=len(unit))}
    return d | {"x": 1.0 * ((unit < treated) & (year >= 4)), "y": rng.normal(size=len(unit))}


def effective(dense, clusters=None):
    shares = dense.influence**2 if clusters is None else dummies(clusters).T @ dense.influence**2
    return shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0)


@pytest.mark.parametrize(("treated", "units"), [(2, 50), (3, 50), (9, 50), (5, 400)])
@pytest.mark.parametrize(("weights", "batch"), [(None, 10**6), ("w", 70)])
def test_few_treated_clusters(treated, units, weights, batch):
    d = panel(treated, units)
    found = fit(d, batch=batch, controls="a", absorb="unit year", cluster="unit", weights=weights)
    dense = Dense(d["y"], d["x"], [d["a"], dummies(d["unit"]), dummies(d["year"])], d.get(weights))
    (g,), own = effective(dense, d["unit"]), found.estimate["x"]
    df = max(g - 1, 1)
    assert found.df == units - 1 and found.thin["x"].effective == pytest.approx(g)
    for each in (own, found.fwl["x"], found.ols["x"]):
        assert each.df == pytest.approx(df)
        assert each.p == pytest.approx(2 * stats.t.sf(abs(own.t), df))
        assert each.ci_high == pytest.approx(own.coef + stats.t.ppf(0.975, df) * own.se)
    assert found.thin["x"].conventional_p == pytest.approx(2 * stats.t.sf(abs(own.t), units - 1))
    (raw,) = effective(Dense(d["y"], d["x"], [np.ones(len(d["y"]))], d.get(weights)), d["unit"])
    assert found.raw["x"].df == pytest.approx(max(raw - 1, 1))


def test_one_treated_cluster_gives_no_p_and_is_named():
    d = panel(1)
    found = fit(d, absorb="unit year", cluster="unit")
    own = found.estimate["x"]
    assert (own.df, own.p, own.ci_low, own.ci_high, found.joint.p) == (None,) * 5 and own.se > 0
    assert found.thin["x"].rests_on == "unit = 0"
    conventional = fit(d, absorb="unit year", cluster="unit", df="conventional")
    assert conventional.estimate["x"].df == 49 and conventional.estimate["x"].p == found.thin["x"].conventional_p


@pytest.mark.parametrize("options", [{"se": "iid"}, {"se": "nw", "time": "year", "panel": "unit", "lags": 1}])
def test_other_variances_keep_the_conventional_df(options):
    found = fit(panel(1), absorb="unit year", **options)
    assert found.estimate["x"].df == found.df and not found.thin


def test_the_least_of_several_ways_counts():
    d = panel(25, years=30)
    d["x"] *= d["year"] < 7
    found = fit(d, cluster="unit year")
    (g,) = effective(Dense(d["y"], d["x"], [np.ones(1500)]), d["year"])
    assert (found.estimate["x"].df, found.thin["x"].unit) == (pytest.approx(g - 1), "year")


def test_rows_carry_a_term_under_hc_and_a_frequency_is_rows():
    d = panel(0)
    d["x"][[5, 77]], d["f"] = 1, 1 + np.arange(400) % 3
    counted = fit(d, controls="a", se="hc1", freq_weights="f", batch=60).estimate["x"]
    each = {name: np.repeat(column, d["f"]) for name, column in d.items()}
    (g,) = effective(Dense(each["y"], each["x"], [each["a"], np.ones(len(each["a"]))]))
    assert counted.df == pytest.approx(g - 1) and 5 < g < 7
    d["x"] = d["a"] + 1e3 * (np.arange(400) == 130)
    assert fit(d, se="hc3", batch=60).thin["x"].rests_on == "row 131"


@pytest.mark.parametrize(("treated", "defined"), [(8, True), (3, False)])
def test_a_joint_test_takes_the_least_df(treated, defined):
    d = panel(treated)
    d |= {f"x{year}": d["x"] * (d["year"] == year) for year in (4, 5, 6)}
    found = fit(d, treat="x4 x5 x6", absorb="unit year", cluster="unit")
    least = min(each.df for each in found.estimate.values())
    expected = pytest.approx(stats.f.sf(found.joint.f * (least - 2) / least, 3, least - 2)) if defined else None
    assert found.joint.p == expected and found.joint.thin == ("x4", "x5", "x6")


def test_the_anderson_rubin_set_takes_the_instruments_df():
    d = panel(6)
    d |= {"z": d["x"], "x": 3 * d["x"] + d["a"]}
    ((low, high),) = fit(d, instruments="z", cluster="unit").first_stage["x"].anderson_rubin
    for end in (low, high):
        reduced = fit(d | {"y": d["y"] - end * d["x"]}, treat="z", cluster="unit").estimate["z"]
        assert reduced.df < 10 and reduced.p == pytest.approx(0.05)


def test_arms_and_the_outcome_mean():
    d = panel(20)
    d["arm"] = np.array(["b", "a", "c"])[d["unit"] % 3]
    for treat, levels in (("x", {"0": 0, "1": 1}), ("arm", {name: name for name in "abc"})):
        found = fit(d, treat=treat, weights="w", batch=90)
        assert found.outcome_mean == pytest.approx(np.average(d["y"], weights=d["w"]))
        assert list(found.arms) == list(levels)
        for name, rows in ((name, d[treat] == value) for name, value in levels.items()):
            mean = np.average(d["y"][rows], weights=d["w"][rows])
            assert (found.arms[name].n, found.arms[name].mean) == (rows.sum(), pytest.approx(mean))
    assert fit(d, treat="a").arms is None
    assert fit(d, treat="x:a x", controls="a").arms == fit(d).arms
    assert fit(d, treat="x a").arms is None
