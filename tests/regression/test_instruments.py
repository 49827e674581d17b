import numpy as np
import pytest
from scipy import stats

from fwl_cli.errors import NotEstimableError
from tests.frames import fit, run
from tests.oracle import Dense, assert_matches, dummies

N = 400
KINDS = ["iid", "hc0", "hc1", "cluster", "nw"]


def draw(seed, strength=1.0):
    rng = np.random.default_rng(seed)
    d = {name: rng.normal(size=N) for name in ("a", "z1", "z2", "z3", "u")}
    d |= {"g": np.arange(N) % 8, "c": rng.integers(0, 40, N), "t": np.arange(N), "w": rng.uniform(0.5, 2, N)}
    d["x"] = strength * (d["z1"] + d["z2"]) + d["a"] + d["u"] + d["g"] + rng.normal(size=N)
    d["x2"] = d["z2"] - d["z3"] + d["u"] + rng.normal(size=N)
    return d | {"y": d["x"] - d["x2"] + 2 * d["u"] * (1 + np.abs(d["z1"]))}


def options(kind):
    chosen = {"cluster": {"cluster": "c"}, "nw": {"se": "nw", "time": "t", "lags": 2}}.get(kind, {"se": kind})
    return chosen | {"controls": "a", "absorb": "g", "weights": "w", "batch": 90}


def oracle(d, kind, y, x, instruments=None):
    dense = Dense(y, x, [d["a"], dummies(d["g"])], d["w"], instruments)
    if kind == "nw":
        return dense, dense.newey_west(d["t"], np.zeros(N), 2)
    return dense, dense.clustered([d["c"]]) if kind == "cluster" else dense.vcov(kind)


def stack(d, names):
    return np.column_stack([d[name] for name in names.split()])


@pytest.mark.parametrize("kind", KINDS)
def test_two_stage_least_squares_and_its_first_stage(kind):
    d = draw(1)
    found = fit(d, instruments="z1 z2", **options(kind))
    assert_matches(found, *oracle(d, kind, d["y"], d["x"], stack(d, "z1 z2")))
    first, vcov = oracle(d, kind, d["x"], stack(d, "z1 z2"))
    assert found.first_stage["x"].f == pytest.approx(first.wald(vcov) / 2)


@pytest.mark.parametrize("kind", KINDS)
def test_the_conditional_f_of_several_treatments(kind):
    d = draw(2)
    z = stack(d, "z1 z2 z3")
    found = fit(d, treat="x x2", instruments="z*", **options(kind))
    assert_matches(found, *oracle(d, kind, d["y"], stack(d, "x x2"), z))
    for own, other in (("x", "x2"), ("x2", "x")):
        slope = oracle(d, kind, d[own], d[other], z)[0].coef[0]
        first, vcov = oracle(d, kind, d[own] - slope * d[other], z)
        assert found.first_stage[own].f == pytest.approx(first.wald(vcov) / 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "strength"), [(3, 1), (4, 0.05), (5, 0.1), (6, 0), (7, 0.12)])
def test_the_anderson_rubin_set_is_where_the_test_does_not_reject(kind, seed, strength):
    d = draw(seed, strength)
    found = run(d | {"y0": d["u"]}, y="y0 y", instruments="z1", **options(kind)).fits[1]
    intervals, critical = found.first_stage["x"].anderson_rubin, stats.f.ppf(0.95, 1, found.df)

    def statistic(effect):
        dense, vcov = oracle(d, kind, d["y"] - effect * d["x"], d["z1"])
        return dense.wald(vcov)

    for end in (end for interval in intervals for end in interval if end is not None):
        assert statistic(end) == pytest.approx(critical)
    for effect in (-1e3, -3, 0, 1, 3, 1e3):
        inside = any((low is None or low < effect) and (high is None or effect < high) for low, high in intervals)
        assert inside == (statistic(effect) < critical)
    assert ("weak_instruments" in [warning.code for warning in found.warnings]) == (strength < 1)


def test_too_few_instruments():
    d = draw(8)
    with pytest.raises(NotEstimableError, match="Too few instruments: 1 for 2"):
        fit(d, treat="x x2", instruments="z1")
    with pytest.raises(NotEstimableError, match="'twin' is collinear"):
        fit(d | {"twin": 3 * d["a"]}, controls="a", instruments="twin")


def test_an_instrument_that_is_orthogonal_to_the_treatment():
    d = {"x": np.tile([1.0, 1, -1, -1], 10), "z": np.tile([1.0, -1], 20), "y": np.sin(np.arange(40))}
    with pytest.raises(NotEstimableError, match="not identified"):
        fit(d, instruments="z")
