"""The default test holds its level where the conventional one does not: a short run of the simulation."""

import pytest

from tests.benchmarks.rejections import DESIGNS, rejection_rates

MOST = {
    **dict.fromkeys(("2 treated", "3 treated", "5 treated", "10 treated", "a level of 3 rows, HC1"), 0.08),
    **dict.fromkeys(("4 leads, 10 treated", "8 leads, 10 treated"), 0.10),
}


@pytest.mark.parametrize(("name", "most"), MOST.items())
def test_a_true_null_is_seldom_rejected(name, most):
    rates = rejection_rates(DESIGNS[name], 500, ("default", "conventional"))
    assert 0 < rates["default"] <= most and rates["default"] < rates["conventional"]
