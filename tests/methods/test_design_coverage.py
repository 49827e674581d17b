"""A short run of the simulation that the manual's rates come from."""

import pytest

from tests.benchmarks.design_coverage import rates


@pytest.mark.parametrize("design", ["experiment", "did"])
def test_intervals_cover_the_truth(design):
    assert all(0.9 <= rate <= 0.99 for rate in rates(design, 300).values())
