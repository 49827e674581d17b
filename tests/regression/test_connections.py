import numpy as np
import pytest
from scipy.sparse import block_array, csr_array
from scipy.sparse.csgraph import connected_components

from fwl_cli import sparse
from fwl_cli.regression.effects import connections


def shuffled(table):
    rows, columns = np.random.default_rng(0).permutation(np.argwhere(table).astype(np.int32)).T.copy()
    return sparse.Sparse(table.shape, rows, None, columns, None)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("form", [np.asarray, shuffled, lambda table: shuffled(table).in_order()])
def test_sets_are_those_of_a_graph_search(seed, form, monkeypatch):
    monkeypatch.setattr(connections, "LINKS_AT_ONCE", 50)
    monkeypatch.setattr(sparse, "RUN", 40)
    rng = np.random.default_rng(seed)
    table = 1.0 * (rng.random((150, 60)) < seed / 600)
    table[np.arange(150), rng.permutation(150) % 60] = 1
    count, labels = connected_components(block_array([[None, csr_array(table)], [csr_array(table.T), None]]))
    found = np.concatenate(connections.linked_sets(form(table)))
    assert set(found) == set(range(count)) and len(set(zip(found, labels, strict=True))) == count
