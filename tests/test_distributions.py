import numpy as np
import pytest
from scipy import special

from fwl_cli.distributions import f_tail, t_critical, t_tails

DFS = [1, 2, 3, 9, 30, 199, 200, 201, 5_000, 499_898, 10**7, 10**10]


@pytest.mark.parametrize("df", DFS)
def test_t_against_scipy(df):
    for t in [0, 1e-4, *np.geomspace(0.01, 35, 200).tolist(), 1e5, 1e200]:
        assert t_tails(-t, df) == pytest.approx(2 * special.stdtr(df, -t), rel=1e-11, abs=1e-150 if t > 35 else 0)
    for level in (0.01, 0.5, 0.9, 0.95, 0.99, 0.999999):
        assert t_critical(level, df) == pytest.approx(-special.stdtrit(df, (1 - level) / 2), rel=1e-11)


@pytest.mark.parametrize("df", DFS[:-2])
@pytest.mark.parametrize("restrictions", [2, 3, 10, 75, 10_000])
def test_f_against_scipy(df, restrictions):
    for f in [*np.geomspace(0.01, 100, 60).tolist(), 0.98, 1.0, 1.02]:
        assert f_tail(f, restrictions, df) == pytest.approx(special.fdtrc(restrictions, df, f), rel=1e-9, abs=1e-250)
