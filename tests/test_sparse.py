"""Sparse products and sums by level, against dense arithmetic."""

import numpy as np
import pytest

from fwl_cli import sparse
from fwl_cli.level_sums import LevelSums


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tail", [(), (1,), (2,), (5,)])
def test_products_equal_those_of_the_dense_matrix(in_order, weighted, tail, monkeypatch):
    monkeypatch.setattr(sparse, "RUN", 64)
    monkeypatch.setattr(sparse, "LONG_ROW", 10)
    rng = np.random.default_rng(0)
    # One row is longer than a run, the last rows are empty, and places repeat.
    rows, columns = (rng.random(900) ** 4 * 37).astype(np.int32), rng.integers(0, 23, 900, np.int32)
    values, dense = rng.normal(size=900) if weighted else None, np.zeros((40, 23))
    np.add.at(dense, (rows, columns), 1 if values is None else values)
    matrix = sparse.Sparse(dense.shape, rows, None, columns, values)
    matrix = matrix.in_order() if in_order else matrix
    right, left = (np.asfortranarray(rng.normal(size=(size, *tail))) for size in (23, 40))
    assert matrix @ right == pytest.approx(dense @ right)
    assert matrix.T @ left == pytest.approx(dense.T @ left)
    assert matrix.T.toarray() == pytest.approx(dense.T)
    assert matrix[np.array([3, 0])].toarray() == pytest.approx(dense[[3, 0]])
    assert matrix.in_order().band(slice(2, 9)) @ right == pytest.approx(dense[2:9] @ right)
    with pytest.raises(ValueError, match="23 columns with 40 rows"):
        matrix @ left


@pytest.mark.parametrize("size", [3, 2000, 50_000])
@pytest.mark.parametrize("run", [1, 3, 700])
@pytest.mark.parametrize(("width", "order"), [(1, "C"), (4, "C"), (4, "F"), (20, "F")])
def test_sums_by_level_equal_a_count_with_weights(size, run, width, order):
    rng = np.random.default_rng(1)
    codes = np.repeat(rng.integers(0, size, 15_000 // run, np.int32), run)
    codes, values = np.sort(codes) if run == 3 else codes, rng.normal(size=(width, len(codes)))
    first, *others = (
        LevelSums(codes[at : at + 5000], size, values[:, at : at + 5000].copy(order)) for at in (0, 5000, 10_000)
    )
    for other in others:
        first += other
    assert np.allclose(first.table, np.column_stack([np.bincount(codes, row, size) for row in values]), 1e-12, 1e-11)


@pytest.mark.parametrize("code", [-1, 4])
def test_a_code_outside_the_table_never_reaches_the_loop(code):
    with pytest.raises(IndexError):
        sparse.add_by_level(np.zeros((4, 2)), [(np.array([0, code], np.int32), np.ones((2, 2)))])
