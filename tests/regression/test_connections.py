import numpy as np
import pytest
from scipy.sparse import block_array, csr_array
from scipy.sparse.csgraph import connected_components

from fwl_cli.regression.effects import connections


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_sets_are_those_of_a_graph_search(seed, form, monkeypatch):
    monkeypatch.setattr(connections, "LINKS_AT_ONCE", 50)
    rng = np.random.default_rng(seed)
    table = 1.0 * (rng.random((150, 60)) < seed / 600)
    table[np.arange(150), rng.permutation(150) % 60] = 1
    count, labels = connected_components(block_array([[None, csr_array(table)], [csr_array(table.T), None]]))
    found = np.concatenate(connections.linked_sets(form(table)))
    assert set(found) == set(range(count)) and len(set(zip(found, labels, strict=True))) == count
