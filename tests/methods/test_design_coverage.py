"""A short run of the simulation that the manual's rates come from."""

import pytest

from tests.benchmarks.design_coverage import rates


@pytest.mark.parametrize("design", ["experiment", "did"])
def test_intervals_cover_the_truth(design):
    assert all(0.88 <= rate <= 0.995 for rate in rates(design, 100).values())
