"""Ill-conditioned and dependent columns, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from fwl_cli.errors import NotEstimableError
from tests.frames import fit, run
from tests.oracle import Dense, assert_matches, dummies


def exact_least_squares(columns, y):
    """Coefficients and classical SEs, by Gauss-Jordan elimination in fractions."""
    x = np.array([[Fraction(value) for value in column] for column in [*columns, y]])
    k, gram = len(columns), x @ x.T
    work = np.hstack([gram[:k], np.eye(k, dtype=int).astype(object)])
    for i in range(k):
        work[i] /= work[i, i]
        work -= np.outer(work[:, i] * (np.arange(k) != i), work[i])
    variance = (gram[k, k] - gram[k, :k] @ work[:, k]) / (len(y) - k)
    return work[:, k].astype(float), np.sqrt((variance * work[:, k + 1 :].diagonal()).astype(float))


def draw(seed, n=200):
    rng = np.random.default_rng(seed)
    d = {name: rng.normal(size=n) for name in "abxy"}
    return d | {"g": rng.choice(list("pqr"), n)}


@pytest.mark.parametrize(("degree", "rtol"), [(4, 1e-11), (7, 1e-8), (10, 2e-6)])
@pytest.mark.parametrize("all_treated", [False, True])
def test_polynomials_keep_the_digits_of_a_dense_qr(degree, rtol, all_treated):
    rng = np.random.default_rng(degree)
    t = rng.uniform(-9, -3, 80)
    d = {f"p{power}": t**power for power in range(1, degree + 1)}
    y = np.sin(2 * t) + 0.01 * rng.normal(size=80)
    coef, se = exact_least_squares([np.ones(80), *d.values()], y)
    found = fit(d | {"y": y}, batch=30, treat="p*" if all_treated else "p1", controls="...")
    for method in (found.ols, found.fwl):
        np.testing.assert_allclose([e.coef for e in method.values()], coef[1:][: len(method)], rtol=rtol)
        np.testing.assert_allclose([e.se for e in method.values()], se[1:][: len(method)], rtol=rtol)
    assert not found.dropped_controls


@pytest.mark.parametrize("seed", range(10))
def test_the_later_of_dependent_controls_is_dropped(seed):
    rng, d = np.random.default_rng(seed), draw(seed)
    d["a"] = d["a"] * 10.0 ** rng.integers(-3, 4) + 10.0 ** rng.integers(0, 5)
    d |= {"sum": 0.3 * d["a"] - 1.7 * d["b"] + 11, "isq": (d["g"] == "q") * 0.1, "one": np.full(200, 0.1)}
    d |= {"text": np.array([float(f"{value / 7:.15g}") for value in d["a"]]), "c": rng.normal(size=200)}
    found = fit(d, batch=60, controls="isq a one b sum text c g")
    assert list(found.dropped_controls) == ["isq", "one", "sum", "text"]
    assert found.dropped_controls["one"] == "constant"
    dense = Dense(d["y"], d["x"], [d["a"] - d["a"].mean(), d["b"], d["c"], dummies(d["g"])])
    assert_matches(found, dense, dense.vcov("iid"))


@pytest.mark.parametrize("offset", [0, 2000])
def test_the_rank_test_is_no_finer_than_single_precision(offset):
    d = draw(1)
    d |= {"a": (d["a"] + offset).astype(np.float32), "b": d["b"].astype(np.float32)}
    d |= {"sum": d["a"] + d["b"], "c": np.sin(np.arange(200))}
    found = fit(d, controls="a b sum c")
    assert list(found.dropped_controls) == ["sum"]
    dense = Dense(d["y"], d["x"], [np.ones(200), d["a"].astype(float), d["b"].astype(float), d["c"]])
    assert_matches(found, dense, dense.vcov("iid"))
    with pytest.raises(NotEstimableError, match="'sum' is explained"):
        fit(d, treat="sum", controls="a b")


@pytest.mark.parametrize("spelling", ["{:.7f}", "{:.10f}", "{:.12f}", "{:.8g}", "single", "widened"])
def test_the_rank_test_is_no_finer_than_the_digits_that_were_saved(spelling):
    def saved(values):
        if "{" in spelling:
            return np.array([float(spelling.format(value)) for value in values])
        return values.astype(np.float32).astype(str if spelling == "single" else float).astype(float)

    d = draw(1)
    d |= {"a": saved(d["a"]), "b": saved(d["b"]), "sum": saved(d["a"] + d["b"])}
    assert list(fit(d, controls="a b sum").dropped_controls) == ["sum"]
    with pytest.raises(NotEstimableError, match="'sum' is explained"):
        fit(d, treat="sum", controls="a b")


def test_the_square_of_a_single_precision_column_is_a_real_control():
    d = draw(5)
    d["lat"] = (40.7 + 0.005 * d["a"]).astype(np.float32)
    centred = d["lat"].astype(float) - 40.7
    dense = Dense(d["y"], d["x"], [np.ones(200), centred, centred**2])
    assert_matches(fit(d, derive=["square = lat * lat"], controls="lat square"), dense, dense.vcov("iid"), rtol=1e-7)


def test_a_control_that_is_only_nearly_dependent_stays():
    d = draw(2)
    d["near"] = d["a"] + 1e-9 * d["b"]
    coef, se = exact_least_squares([d["x"], np.ones(200), d["a"], d["near"]], d["y"])
    found = fit(d, controls="a near")
    assert (found.fwl["x"].coef, found.fwl["x"].se) == pytest.approx((coef[0], se[0]), rel=1e-6)


def test_an_exact_fit_has_a_coefficient_and_no_test():
    d = draw(3)
    found = fit(d | {"y": 2.5 * d["x"] + d["a"]}, controls="a", se="hc1")
    assert (found.fwl["x"].coef, found.fwl["x"].se, found.fwl["x"].p) == (pytest.approx(2.5, rel=1e-14), 0, None)
    assert [warning.code for warning in found.warnings] == ["exact_fit"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"derive": ["k = 0.1"], "treat": "k"}, "'k' is constant"),
        ({"derive": ["k = a - b"], "treat": "k", "controls": "a b"}, "'k' is explained exactly"),
        ({"derive": ["k = 3 * x"], "treat": "x k"}, "'k' is explained exactly by the other regressors, above all 'x'"),
        ({"derive": ["k = g = 'p'"], "treat": "k", "controls": "g"}, "'k' is explained exactly by the controls"),
        ({"derive": ["k = a + 1"], "y": "k", "controls": "a"}, "outcome 'k' is explained exactly"),
        ({"where": ["g = 'p'"], "treat": "g"}, "single level"),
        ({"where": ["g = 'p'"], "cluster": "g"}, "single cluster"),
        ({"where": ["a > 2.3"], "controls": "a b"}, "No degrees of freedom"),
        ({"derive": ["k = g = 'p'", "j = g = 'q'"], "y": "j", "treat": "k", "absorb": "g"}, "'k' is absorbed"),
        ({"where": ["a > 100"]}, "200 fail --where"),
        ({"derive": ["k = g = 'p'"], "treat": "k", "cluster": "k"}, "SE of 'k' is undefined"),
    ],
)
def test_what_cannot_be_estimated_gives_its_cause(options, words):
    with pytest.raises(NotEstimableError, match=words):
        run(draw(4), **options)
