"""The weight in each pair of levels of two factors: the cross-product of their dummies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwl_cli.batch import Batch, Floats, Ints
from fwl_cli.keys import distinct
from fwl_cli.records.request import Allowance, Term, term_name
from fwl_cli.regression.level_sums import LevelSums

Matrix = Any
"""A NumPy array or a SciPy sparse array. SciPy is imported only for factors that need it."""
Pair = tuple[Term, Term]
"""The factor with more levels comes first."""
SMALL_CELLS = 2**18  # a table of pairs this small is dense, however few of its cells are occupied
BYTES_PER_CELL = 12  # of a dense table, with room for the work on it
BYTES_PER_PAIR = 56  # at the peak, while the pieces become a sparse matrix


@dataclass(frozen=True)
class PairPiece:
    rows: Ints
    columns: Ints | None  # None where `weights` holds whole rows
    weights: Floats


@dataclass(frozen=True)
class PairPlan:
    pair: Pair
    shape: tuple[int, int]
    dense: bool

    def count(self, batch: Batch, weights: NDArray[Any] | None) -> PairPiece:
        first, second, width = batch.codes[self.pair[0]], batch.codes[self.pair[1]], self.shape[1]
        if not self.dense:
            return _merged(np.multiply(first, width, dtype=np.int64) + second, weights, width)
        levels, places = distinct(first)
        cells = np.bincount(places * width + second, weights, len(levels) * width)
        return PairPiece(levels, None, cells.reshape(-1, width).astype(float, copy=False))


def _merged(keys: Ints, weights: NDArray[Any] | None, width: int) -> PairPiece:
    if weights is None:
        keys.sort()
    else:
        order = np.argsort(keys)
        keys, weights = keys[order], weights[order]
    fresh = np.ones(len(keys), bool)
    fresh[1:] = keys[1:] != keys[:-1]
    starts = np.flatnonzero(fresh)
    totals = np.diff(starts, append=len(keys)) if weights is None else np.add.reduceat(weights, starts, dtype=float)
    keys = keys[starts]
    rows = keys // width
    return PairPiece(rows.astype(np.int32), (keys - rows * width).astype(np.int32), totals.astype(float, copy=False))


class PairCounts:
    """Merges the batches' pieces, in memory that follows the number of occupied pairs."""

    def __init__(self, plan: PairPlan, rows: int, memory: Allowance, reserved: int) -> None:
        self.plan, self.rows, self.memory, self.reserved = plan, rows, memory, reserved
        self.cells = LevelSums(*plan.shape) if plan.dense else None
        self.pieces: list[PairPiece] = []
        self.held = self.settled = self.seen = 0

    def add(self, piece: PairPiece) -> None:
        if self.cells:
            rows = piece.rows
            adjacent = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
            self.cells.add(slice(rows[0], rows[-1] + 1) if adjacent else rows, piece.weights)
            return
        self.pieces.append(piece)
        self.held += len(piece.rows)
        self.seen += len(piece.rows)
        room = (self.memory.free - self.reserved) // BYTES_PER_PAIR
        if self.held > min(max(2**24, 2 * self.settled), room):
            matrix = self.result().tocoo()
            self.pieces = [PairPiece(matrix.row, matrix.col, matrix.data)]
            self.held = self.settled = matrix.nnz
            if self.held > 0.9 * room:
                occupied, cells = self.held * self.rows // self.seen, self.plan.shape[0] * self.plan.shape[1]
                needed = BYTES_PER_CELL * cells if cells <= 2 * self.rows else BYTES_PER_PAIR * occupied
                what = "The table of the pairs of " + " and ".join(f"'{term_name(f)}'" for f in self.plan.pair)
                self.memory.require(self.reserved + needed, what)

    def result(self) -> Matrix:
        if self.cells:
            return self.cells.table
        from scipy.sparse import csr_array

        # One field at a time, so that each one's pieces are freed before the next is joined.
        fields = [[getattr(piece, name) for piece in self.pieces] for name in ("weights", "columns", "rows")]
        self.pieces = []
        rows, columns, weights = (np.concatenate(fields.pop()) for _ in range(3))
        if (rows[1:] < rows[:-1]).any():
            return csr_array((weights, (rows, columns)), shape=self.plan.shape)
        # Pieces from a file that is sorted by the factor already are the rows of the matrix.
        starts = np.searchsorted(rows, np.arange(self.plan.shape[0] + 1, dtype=np.int32))
        matrix = csr_array(
            (weights, columns, starts.astype(np.int32 if len(rows) < 2**31 else np.int64)), self.plan.shape
        )
        matrix.sum_duplicates()
        return matrix


def largest_first(factors: Sequence[Term], sizes: Mapping[Term, int]) -> list[Term]:
    return sorted(factors, key=lambda factor: -sizes[factor])


def plan_pairs(
    factors: Sequence[Term], sizes: Mapping[Term, int], rows: int, memory: Allowance, reserved: int
) -> list[PairCounts]:
    """`reserved` is the memory that the rest of the fit needs."""
    most_cells = max(SMALL_CELLS, min(2 * rows, (memory.free - reserved) // BYTES_PER_CELL))
    plans = [
        PairPlan((f, g), (sizes[f], sizes[g]), sizes[f] * sizes[g] <= most_cells)
        for f, g in combinations(largest_first(factors, sizes), 2)
    ]
    reserved += sum(8 * plan.shape[0] * plan.shape[1] for plan in plans if plan.dense)
    # The sparse tables share what is left.
    sparse = max(1, sum(not plan.dense for plan in plans))
    reserved += (memory.free - reserved) * (sparse - 1) // sparse
    return [PairCounts(plan, rows, memory, reserved) for plan in plans]


def as_dense(matrix: Matrix) -> Floats:
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


def components(matrix: Matrix) -> int:
    """The connected components of two factors' levels, where a row of data links its two levels."""
    if isinstance(matrix, np.ndarray) and matrix[:1000].all(axis=1).any():
        return 1
    from scipy.sparse import coo_array, csr_array
    from scipy.sparse.csgraph import connected_components

    def join(size: int, left: Ints, right: Ints) -> tuple[int, Ints]:
        links = coo_array((np.ones(len(left), bool), (left, right)), shape=(size, size))
        count, labels = connected_components(links, directed=False)
        return int(count), labels

    matrix = csr_array(matrix)
    # Linking each row's first column with just one other usually joins everything, at a fraction of the cost.
    starts, degrees = matrix.indptr[:-1], np.diff(matrix.indptr)
    first = matrix.indices[starts]
    count, labels = join(matrix.shape[1], first, matrix.indices[starts + np.arange(len(starts)) // 7 % degrees])
    if count == 1:
        return 1
    left, right = np.repeat(labels[first], degrees), labels[matrix.indices]
    return join(count, left[left != right], right[left != right])[0]
