"""Full OLS is a check on FWL only as far as it does its own work."""

import numpy as np
import pytest

from fwl_cli.errors import NotEstimableError
from fwl_cli.regression import ols, residuals
from fwl_cli.regression.effects import solver
from tests.frames import fit, run
from tests.oracle import Dense, assert_matches, dummies


@pytest.fixture
def d():
    rng, n = np.random.default_rng(8), 900
    d = {"g": rng.integers(0, 60, n), "h": rng.integers(0, 9, n), "a": rng.normal(size=n), "y2": rng.normal(size=n)}
    d["x"] = d["h"] / 3 + rng.normal(size=n)
    return d | {"y": d["x"] + d["h"] + d["a"] + rng.normal(size=n), "state": d["g"] // 10}


@pytest.fixture
def broken_elimination(monkeypatch):
    solve = solver.Solver.__call__
    monkeypatch.setattr(solver.Solver, "__call__", lambda *args, **options: (0.9 * solve(*args, **options)[0], None))
    monkeypatch.setattr(residuals.ResidualPass, "converged", lambda *_: True)


@pytest.mark.usefixtures("broken_elimination")
@pytest.mark.parametrize("options", [{"absorb": "g h"}, {"controls": "a g h", "categorical": "g h"}])
def test_a_broken_elimination_makes_the_methods_disagree(d, options):
    with pytest.raises(NotEstimableError, match="disagree"):
        fit(d, **options)


@pytest.mark.usefixtures("broken_elimination")
def test_where_the_partialling_is_shared_orthogonality_shows_the_fault(d, monkeypatch):
    monkeypatch.setattr(ols, "MOST_PARAMETERS", 50)
    monkeypatch.setattr("fwl_cli.regression.inference.estimate.AGREEMENT", 1.0)
    found = fit(d, absorb="g h")
    assert found.shared_partialling and found.orthogonality > 1e-3


@pytest.mark.parametrize("most", [50, 1000])
def test_either_way_both_are_right(d, most, monkeypatch):
    monkeypatch.setattr(ols, "MOST_PARAMETERS", most)
    found = fit(d, controls="a g state h", categorical="g state h", se="hc1")
    dense = Dense(d["y"], d["x"], [d["a"], dummies(d["g"]), dummies(d["h"])])
    assert_matches(found, dense, dense.vcov("hc1"))
    assert found.shared_partialling == (most < dense.k) and found.orthogonality < 1e-12


def test_shared_work_is_counted_once(d):
    first, second = run(d, y="y y2", absorb="g h").fits
    assert all(first.timings[stage] > 0 == second.timings[stage] for stage in ("read", "sums", "effects", "residuals"))
    assert first.timings["fwl"] == second.timings["fwl"] > 0


@pytest.mark.parametrize("seed", range(8))
def test_rounding_error_does_not_pass_for_a_robust_se(seed):
    """The rows that identify t=1 are all fitted exactly, while the scores of t=2 do not vanish."""
    rng = np.random.default_rng(seed)
    d = {"t": [0, 1, 1, 2, 0, 2, 2, 2], "u": [2, 3, 2, 0, 1, 0, 3, 3], "a": [0, -1, 0, -2, 0, -1, 0, 0]}
    d |= {"w": rng.uniform(1, 3, 8), "y": rng.normal(size=8)}
    with pytest.raises(NotEstimableError, match="robust SE of 't=1' is undefined"):
        fit(d, treat="t", controls="a u", categorical="t u", weights="w", se="hc1")
