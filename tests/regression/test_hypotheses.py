"""Contrasts, overidentification and adjusted p-values, against their textbook formulas."""

import numpy as np
import pytest
from scipy import stats

from fwl_cli.distributions import chi2_tail
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.regression.inference.restrictions import read_test
from tests.frames import fit, run
from tests.oracle import Dense, dummies

N = 500
TREATMENTS, CONTROLS = ["a", "b", "arm=B", "arm=C", "lag(x, 1)"], ["(Intercept)", "c", "a-c", "2", "my col", "a:c"]


def draw(seed):
    rng = np.random.default_rng(seed)
    d = {name: rng.normal(size=N) for name in ("a", "b", "z1", "z2", "z3", "y2")}
    d |= {"g": rng.integers(0, 40, N), "h": rng.integers(0, 30, N), "u": rng.integers(0, 12, N), "t": np.arange(N)}
    d |= {"w": rng.lognormal(size=N) ** 0.5, "x": d["z1"] + d["z2"] + d["a"] + rng.normal(size=N)}
    return d | {"y": d["x"] + d["a"] + 0.1 * d["z3"] + rng.normal(size=N) * (1 + np.abs(d["z1"])), "b": d["b"] + 50}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = b", [({"a": 1, "b": -1}, 0)]),
        ("a + 2 * b = 1, c == -.5e1", [({"a": 1, "b": 2}, 1), ({"c": 1}, -5)]),
        ("-(a+b)/2*4 - 3 = c*2", [({"a": -2, "b": -2, "c": -2}, 3)]),
        ("a = b = c, a = c", [({"a": 1, "b": -1}, 0), ({"b": 1, "c": -1}, 0)]),
        ('"arm=B" = "arm=C"', [({"arm=B": 1, "arm=C": -1}, 0)]),
        ("arm=B = arm=C", [({"arm=B": 1, "arm=C": -1}, 0)]),
        ('lag(x, 1) + my col = 2 * "2"', [({"lag(x, 1)": 1, "my col": 1, "2": -2}, 0)]),
        ('(Intercept) + a:c = "a-c"', [({"(Intercept)": 1, "a:c": 1, "a-c": -1}, 0)]),
    ],
)
def test_restrictions_are_read(text, expected):
    read = read_test(text, TREATMENTS, CONTROLS)
    named = [{name: v for name, v in zip(TREATMENTS + CONTROLS, row, strict=True) if v} for row in read.rows]
    assert list(zip(named, read.values, strict=True)) == expected


@pytest.mark.parametrize(
    ("text", "places"), [("arm=B", [2]), ("arm", [2, 3]), ("arm=*,a", [0, 2, 3]), ("lag(x, 1), b", [1, 4])]
)
def test_a_pattern_that_matches_wins(text, places):
    assert read_test(text, TREATMENTS, CONTROLS) == places


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a * b = 0", "linear"),
        ("a = d", "no term 'd'"),
        ("a = a", "restricts no term"),
        ("a = 0, 2 * a = 1", "contradicts"),
        ("a = b, c", "'=' is missing"),
        ("a =", "missing at the end"),
        ("a / 0 = 1", "zero"),
        ("a >= b", "missing before '>= b'"),
        ("a-c = 0", "double quotes"),
        ("c", "write 'c = 0'"),
        ("arm=D", "no treatment term matches"),
    ],
)
def test_faulty_restrictions_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_test(text, TREATMENTS, CONTROLS)


@pytest.mark.parametrize(
    "model", [{"se": "iid"}, {"se": "hc3", "weights": "w"}, {"cluster": "g h"}, {"se": "hc1", "instruments": "z1 z2"}]
)
@pytest.mark.parametrize("absorb", ["", "u"])
def test_contrasts_of_treatments_and_controls(model, absorb):
    d = draw(1)
    exogenous = [d["a"], d["b"], *[np.ones(N)] * (not absorb)]
    z = np.column_stack([d["z1"], d["z2"], *exogenous]) if "instruments" in model else None
    x, effects = np.column_stack([d["x"], *exogenous]), [dummies(d["u"])] * bool(absorb)
    dense = Dense(d["y"], x, effects, d.get(model.get("weights")), z)
    vcov = dense.vcov(model["se"]) if "se" in model else dense.clustered([d["g"], d["h"]])
    tests = ["x = a + 0.1", "x = a + 0.1, 2 * b = 0.3" + ', "(Intercept)" + 50 * b = 0' * (not absorb)]
    found = run(d, 120, y="y2 y", controls="a b", absorb=absorb, test=tests, df="conventional", **model).fits[1]
    rows = np.array([[1, -1, 0, 0], [0, 0, 2, 0], [0, 0, 50, 1]])[: x.shape[1] - 1, : x.shape[1]]
    gaps, vcov = rows @ dense.coef - [0.1, 0.3, 0][: len(rows)], rows @ vcov @ rows.T
    one, several = found.tests.values()
    margin = stats.t.ppf(0.975, found.df) * vcov[0, 0] ** 0.5
    assert (one.coef, one.se**2, one.ci_low) == pytest.approx((gaps[0], vcov[0, 0], gaps[0] - margin))
    f = gaps @ np.linalg.solve(vcov, gaps) / len(gaps)
    assert (several.f, several.p, several.coef) == pytest.approx((f, stats.f.sf(f, len(gaps), found.df), None))


def test_a_contrast_has_its_own_effective_number():
    d = draw(2)
    d["b"] = d["x"] + d["z3"] * (d["g"] < 4)  # Every cluster tells of the sum, and four of the difference.
    found = fit(d, controls="b", cluster="g", test=["x = b", "x + b = 1"])
    influence = Dense(d["y"], np.column_stack([d["x"], d["b"]]), [np.ones(N)]).influence
    shares = dummies(d["g"]).T @ (influence @ [1, -1]) ** 2
    difference, total = found.tests.values()
    assert difference.df == pytest.approx(shares.sum() ** 2 / (shares @ shares) - 1) and total.df == 39
    assert difference.conventional_p == pytest.approx(stats.f.sf(difference.f, 1, 39))
    assert difference.p == pytest.approx(2 * stats.t.sf(abs(difference.coef / difference.se), difference.df))


def test_a_control_without_a_coefficient_is_named():
    d = draw(3) | {"kind": np.array(list("pq"))[np.arange(N) % 2]}
    with pytest.raises(InputError, match="--show-controls"):
        fit(d, controls="kind", test=['x = "kind=q"'])
    found = fit(d, controls="kind", test=['x = "kind=q"'], show_controls=True)
    assert found.tests['x = "kind=q"'].coef == pytest.approx(found.ols["x"].coef - found.ols["kind=q"].coef)
    with pytest.raises(NotEstimableError, match="'u' has no coefficient"):
        fit(d | {"unit": d["u"]}, controls="u", absorb="unit", test=["x = u"])


@pytest.mark.parametrize(
    "model", [{"se": "iid"}, {"se": "hc1"}, {"cluster": "g"}, {"se": "nw", "time": "t", "lags": 2}]
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_overidentification(model, weights):
    d = draw(4)
    root, exogenous = np.sqrt(d.get(weights, np.ones(N)))[:, None], [d["a"], dummies(d["u"])]
    x, z = (np.column_stack([*own, *exogenous]) * root for own in ([d["x"]], [d["z1"], d["z2"], d["z3"]]))
    y = d["y"] * root[:, 0]

    def gmm(middle):
        weight = np.linalg.inv(z.T @ middle @ z)
        errors = y - x @ np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight @ z.T @ y)
        return errors, errors @ z @ weight @ z.T @ errors

    errors, kind = gmm(np.eye(N))[0], model.get("se")
    kernel = {
        "hc1": np.eye(N),
        "nw": np.maximum(1 - np.abs(d["t"][:, None] - d["t"]) / 3, 0),
        None: d["g"][:, None] == d["g"],
    }
    statistic = gmm(np.eye(N) * (errors @ errors / N) if kind == "iid" else kernel[kind] * np.outer(errors, errors))[1]
    model = model | {"controls": "a", "absorb": "u", "weights": weights}
    found = run(d, y="y2 y", instruments="z1 z2 z3", **model).fits[1].overid
    assert vars(found) == pytest.approx({"statistic": statistic, "df": 2, "p": stats.chi2.sf(statistic, 2)})
    assert fit(d, instruments="z1", **model).overid is None


def test_two_clusters_cannot_test_two_spare_instruments():
    found = fit(draw(5) | {"g": np.arange(N) % 2}, instruments="z1 z2 z3", cluster="g").overid
    assert (found.statistic, found.df, found.p) == (None, 2, None)


@pytest.mark.parametrize("df", [1, 2, 3, 10, 501])
def test_the_chi_square_tail(df):
    for statistic in (0, 1e-6, 0.5, df, 3 * df + 200):
        assert chi2_tail(statistic, df) == pytest.approx(stats.chi2.sf(statistic, df), rel=1e-9, abs=0)


@pytest.mark.parametrize("rule", ["holm", "bh"])
def test_adjusted_p_values_leave_out_the_undefined(rule):
    d = draw(6)
    d |= {"lone": 1.0 * (d["g"] == 3) * d["z3"], "half": d["t"] % 2}
    fits = run(d, y="y y2", treat="x z3 lone", by="half", cluster="g", adjust=rule).fits
    assert all(each.estimate["lone"].p_adjusted is None for each in fits)
    found = [each.estimate[term] for each in fits for term in ("x", "z3")]
    p = np.array([each.p for each in found])
    holm = [min(1, max(q * (p >= q).sum() for q in p if q <= own)) for own in p]
    assert [each.p_adjusted for each in found] == pytest.approx(
        holm if rule == "holm" else stats.false_discovery_control(p)
    )
