import numpy as np
import pytest

from fwl_cli.analyses.explain.ranking import Largest


@pytest.mark.parametrize("size", [1, 7, 300, 5000])
def test_the_largest_are_those_of_a_stable_sort_however_the_rows_come(size):
    rng = np.random.default_rng(size)
    scores, total = rng.integers(0, 60, 3000).astype(float), Largest(size, 1, 4.0)
    for batch in np.array_split(np.arange(3000), 7):
        own = Largest(size, 1, 4.0)
        for block in np.array_split(batch, 5):
            own.offer(scores[block], block, [-block])
        total.merge(own)
    expected = [row for row in sorted(range(3000), key=lambda row: -scores[row]) if scores[row] > 4][:size]
    found = total.ranked()
    assert found.rows.tolist() == (-found.details[0]).tolist() == expected
    assert (found.scores == scores[expected]).all()
