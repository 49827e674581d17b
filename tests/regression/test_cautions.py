import numpy as np
import pytest

from tests.frames import fit

RNG = np.random.default_rng(0)
STATE = np.arange(1000) // 20
DATA = {"state": STATE, "x": RNG.normal(size=1000), "y": RNG.normal(size=1000), "a": RNG.normal(size=1000)}


@pytest.mark.parametrize(
    ("changes", "options", "codes"),
    [
        ({}, {}, []),
        ({"x": STATE % 2}, {"cluster": "state"}, []),
        ({"x": STATE < 2}, {"cluster": "state"}, ["few_clusters"]),
        ({"a": DATA["x"] + 0.01 * DATA["a"]}, {"controls": "a"}, ["collinear_treatment"]),
        ({"y": DATA["y"] * DATA["x"]}, {}, ["robust_se_differs"]),
        ({"y": DATA["y"] * DATA["x"]}, {"se": "iid"}, []),
        ({}, {"absorb": "state"}, ["unclustered_effects"]),
        ({"y": np.where(STATE == 3, np.nan, DATA["y"])}, {"cluster": "state"}, ["missing_levels"]),
        ({"y": np.where(DATA["a"] > 1, np.nan, DATA["y"])}, {"cluster": "state"}, []),
    ],
)
def test_warnings(changes, options, codes):
    assert [warning.code for warning in fit(DATA | changes, **options).warnings] == codes
