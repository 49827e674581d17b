"""The cross-products of two factors' dummies: a sum for each pair of their levels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums
from fwl_cli.records.request import Allowance, term_name
from fwl_cli.regression.design.blocks import Block, Frame, Part

T = TypeVar("T")
Matrix = Any
"""A NumPy array or a SciPy sparse array. SciPy is imported only for factors that need it."""
Pair = tuple[Part, Part]

SMALL_CELLS = 2**18  # a table of pairs this small is dense, however few of its cells are occupied
BYTES_PER_CELL = 12  # of a dense table, with room for the work on it
BYTES_PER_PAIR = 56  # at the peak, while the pieces become a sparse matrix
PROBE, REPEATED = 1024, 0.8  # pairs are joined where so many rows show fewer than this share to be distinct


@frozen()
class PairPlan:
    shape: tuple[int, int]
    dense: bool
    names: str
    rows: int  # in the sample
    memory: Allowance
    reserved: int  # bytes, for the rest of the fit

    def sums(self, pair: Pair, block: Block, weights: Floats | None) -> "LevelSums | SparsePairs":
        first, second = map(block.dummies, pair)
        for times in (first.times, second.times):
            weights = weights if times is None else times if weights is None else weights * times
        if not self.dense:
            return SparsePairs(self, first.stored, second.stored, weights)
        keys = first.codes * self.shape[1]
        keys += second.codes
        return LevelSums(keys, self.shape[0] * self.shape[1], block.values[:1] if weights is None else weights[None])

    def matrix(self, sums: "LevelSums | SparsePairs") -> Matrix:
        return sums.table.reshape(self.shape) if isinstance(sums, LevelSums) else sums.matrix()


class SparsePairs:
    """In memory that follows the number of occupied pairs."""

    def __init__(self, plan: PairPlan, first: Ints, second: Ints, weights: Floats | None) -> None:
        self.plan, self.seen, self.settled = plan, len(first), 0
        sample = first[:PROBE].astype(np.int64) * plan.shape[1] + second[:PROBE]
        if np.count_nonzero(np.diff(np.sort(sample))) < REPEATED * len(sample):
            first, second, weights = _merged(first.astype(np.int64) * plan.shape[1] + second, weights, plan.shape[1])
        self.pieces = [(first.astype(np.int32, copy=False), second.astype(np.int32, copy=False), weights)]
        self.held = len(first)

    def __iadd__(self, other: "SparsePairs") -> Self:
        self.pieces += other.pieces
        self.held += other.held
        self.seen += other.seen
        return self

    def settle(self) -> None:
        """Join repeated pairs where the pieces grow large, and refuse a table that the memory cannot hold."""
        plan = self.plan
        room = (plan.memory.free - plan.reserved) // BYTES_PER_PAIR
        if self.held > min(max(2**24, 2 * self.settled), room):
            matrix = self.matrix(merged=True).tocoo()
            self.pieces = [(matrix.row, matrix.col, matrix.data)]
            self.held = self.settled = matrix.nnz
            if self.held > 0.9 * room:
                needed = pair_bytes(*plan.shape, plan.rows, self.held * plan.rows // self.seen)
                plan.memory.require(plan.reserved + needed, f"The table of the pairs of {plan.names}")

    def matrix(self, *, merged: bool = False) -> Matrix:
        """Unless `merged`, a pair is stored once for each of its rows where few pairs repeat, which spares a sort."""
        from scipy.sparse import coo_array, csr_array

        # One field at a time, so that each one's pieces are freed before the next is joined.
        fields: Iterator[Any] = zip(*self.pieces, strict=True)
        (rows, columns, weights), self.pieces = fields, []
        del fields
        starts = _starts(rows, self.plan.shape[0])
        if all(each is None for each in weights):
            weights = np.ones(self.held, bool if starts is None else float)
        else:
            weights = np.concatenate(
                [np.ones(len(r)) if w is None else w for r, w in zip(rows, weights, strict=True)], dtype=float
            )
        columns = np.concatenate(columns)
        if starts is None:
            entries = coo_array((weights, (rows := np.concatenate(rows), columns)), shape=self.plan.shape)
            entries.has_canonical_format = True
            entries = entries.tocsr()
            weights, columns, starts = entries.data, entries.indices, entries.indptr
        del rows
        matrix = csr_array((weights.astype(float, copy=False), columns, starts), self.plan.shape)
        sample = matrix[np.arange(0, self.plan.shape[0], 1 + matrix.nnz // (16 * PROBE))]
        stored = sample.nnz
        sample.sum_duplicates()
        if merged or sample.nnz < REPEATED * stored:
            matrix.sum_duplicates()
        return matrix


def _starts(pieces: Sequence[Ints], size: int) -> Ints | None:
    """Where each level's entries start, if the file is sorted by the factor. Its pieces are then the matrix's rows."""
    counts, last = np.zeros(size + 1, np.int64), 0
    for codes in filter(len, pieces):
        if codes[0] < last or (codes[1:] < codes[:-1]).any():
            return None
        last = codes[-1]
        counts[codes[0] + 1 : last + 2] += np.bincount(codes - codes[0])
    starts = np.cumsum(counts)
    return starts.astype(np.int32) if starts[-1] < 2**31 else starts


def _merged(keys: Ints, weights: Floats | None, width: int) -> tuple[Ints, Ints, Floats]:
    if weights is None:
        keys.sort()
    else:
        order = np.argsort(keys)
        keys, weights = keys[order], weights[order]
    fresh = np.ones(len(keys), bool)
    fresh[1:] = keys[1:] != keys[:-1]
    starts = np.flatnonzero(fresh)
    totals = np.diff(starts, append=len(keys)) if weights is None else np.add.reduceat(weights, starts)
    keys = keys[starts]
    rows = keys // width
    return rows, keys - rows * width, totals


def pair_bytes(first: int, second: int, rows: int, occupied: int | None = None) -> int:
    """For factors of these sizes, where memory is no object."""
    return BYTES_PER_CELL * first * second if first * second <= 2 * rows else BYTES_PER_PAIR * (occupied or rows)


def plan_pairs(
    pairs: Sequence[Pair], frame: Frame, rows: int, memory: Allowance, reserved: int
) -> Mapping[Pair, PairPlan]:
    """`reserved` is the memory that the rest of the fit needs."""
    most_cells = max(SMALL_CELLS, min(2 * rows, (memory.free - reserved) // BYTES_PER_CELL))
    shapes = {pair: (frame.size(pair[0]), frame.size(pair[1])) for pair in pairs}
    dense = {pair: a * b for pair, (a, b) in shapes.items() if a * b <= most_cells}
    reserved += 8 * sum(dense.values())
    # The sparse tables share what is left.
    sparse = max(1, len(shapes) - len(dense))
    reserved += (memory.free - reserved) * (sparse - 1) // sparse

    def names(pair: Pair) -> str:
        return " and ".join(f"'{term_name(frame.wide[p].term if isinstance(p, int) else p)}'" for p in pair)

    return {pair: PairPlan(shapes[pair], pair in dense, names(pair), rows, memory, reserved) for pair in pairs}


def as_dense(matrix: Matrix) -> Floats:
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


def in_threads(function: Callable[[Any], T], items: Sequence[Any], threads: int) -> Iterator[T]:
    """Results in order."""
    if min(len(items), threads) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)
