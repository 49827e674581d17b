"""The cross-products of two factors' dummies: a sum for each pair of their levels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.frozen import frozen
from fwl_cli.keys import in_order, opens_run, present
from fwl_cli.level_sums import LevelSums
from fwl_cli.records.request import Allowance, term_name
from fwl_cli.regression.design.blocks import Block, Frame, Part
from fwl_cli.sparse import Sparse, Transposed, check_codes

T = TypeVar("T")
Matrix = Any
"""A NumPy array, a `Sparse`, or a sparse array of SciPy's, which is imported only for the work that needs it."""
Pair = tuple[Part, Part]

SMALL_CELLS = 2**18  # a table of pairs this small is dense, however few of its cells are occupied
BYTES_PER_CELL = 12  # of a dense table, with room for the work on it
BYTES_PER_PAIR = 56  # at the peak, while the pieces become a sparse matrix
PROBE, REPEATED = 1024, 0.8  # pairs are joined where so many rows show fewer than this share to be distinct
SAMPLED = 2**11  # pairs that are followed through the file, if none repeats
CACHED_LEVELS = 2**16  # up to which entries in no order are as quick to multiply as sorted ones
_MIXERS = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)  # odd, with their bits spread


@frozen()
class PairPlan:
    shape: tuple[int, int]
    dense: bool
    names: str
    rows: int  # in the sample
    memory: Allowance
    reserved: int  # bytes, for the rest of the fit
    sharers: int = 1  # the sparse tables among which the remaining memory is divided
    in_order: bool = True  # whether a sparse table is to be sorted by its first factor

    def sums(self, pair: Pair, block: Block, weights: Floats | None) -> "LevelSums | SparsePairs":
        first, second = map(block.dummies, pair)
        for times in (first.times, second.times):
            weights = weights if times is None else times if weights is None else weights * times
        if not self.dense:
            return SparsePairs(self, first.stored, second.stored, weights)
        cells = self.shape[0] * self.shape[1]
        keys = np.multiply(first.stored, self.shape[1], dtype=np.int32 if cells < 2**31 else np.int64)
        keys += second.stored
        return LevelSums(keys, cells, block.values[:1] if weights is None else weights[None])

    def matrix(self, sums: "LevelSums | SparsePairs") -> Matrix:
        return sums.table.reshape(self.shape) if isinstance(sums, LevelSums) else sums.matrix()


class SparsePairs:
    """In memory that follows the number of occupied pairs."""

    def __init__(self, plan: PairPlan, first: Ints, second: Ints, weights: Floats | None) -> None:
        self.plan, self.seen, self.settled = plan, len(first), 0
        first, second = first.astype(np.int32, copy=False), second.astype(np.int32, copy=False)
        for codes, size in zip((first, second), plan.shape, strict=True):
            check_codes(codes, size)
        probe = self._keys(first[:PROBE], second[:PROBE])
        if np.count_nonzero(np.diff(np.sort(probe))) < REPEATED * len(probe):
            first, second, weights = _merged(self._keys(first, second), weights, plan.shape)
        self.pieces, self.held = [(first, second, weights)], len(first)
        # A pair is in the sample with all its rows or with none, so the sample counts distinct pairs without bias.
        mixed = first.view(np.uint32) * _MIXERS[0]
        mixed += second.view(np.uint32) * _MIXERS[1]
        chosen = np.flatnonzero(mixed <= (2**32 - 1) // self._rarity)
        self.sample = [self._keys(first[chosen], second[chosen])]

    def __iadd__(self, other: "SparsePairs") -> Self:
        self.pieces += other.pieces
        self.sample += other.sample
        self.held += other.held
        self.seen += other.seen
        return self

    def settle(self) -> None:
        """Join repeated pairs where the pieces grow large, and refuse a table that the memory cannot hold."""
        plan = self.plan
        room = (plan.memory.free - plan.reserved) // plan.sharers // BYTES_PER_PAIR
        if self.held > min(max(2**24, 2 * self.settled), room):
            if self.held > 0.9 * room or self._repeat():
                self._merge()
            self.settled = self.held
            if self.held > 0.9 * room:
                needed = pair_bytes(*plan.shape, plan.rows, self.held * plan.rows // self.seen)
                plan.memory.require(plan.reserved + plan.sharers * needed, f"The table of the pairs of {plan.names}")

    def matrix(self) -> Sparse:
        """A pair is stored once for each of its rows where few pairs repeat, which spares a sort."""
        if self._repeat():
            self._merge()
        starts = _starts([rows for rows, _, _ in self.pieces], self.plan.shape[0])
        rows, columns, weights = self._joined(with_rows=starts is None)
        matrix = Sparse(self.plan.shape, rows if starts is None else None, starts, columns, weights)
        return matrix.in_order() if self.plan.in_order else matrix

    @property
    def _rarity(self) -> int:
        return 1 + self.plan.rows // SAMPLED

    def _repeat(self) -> bool:
        self.sample = [present(np.concatenate(self.sample))]
        return len(self.sample[0]) * self._rarity < REPEATED * self.held

    def _keys(self, first: Ints, second: Ints) -> Ints:
        keys: Ints = np.multiply(first, self.plan.shape[1], dtype=np.int64)
        keys += second
        return keys

    def _merge(self) -> None:
        rows, columns, weights = self._joined()
        keys = self._keys(rows, columns)
        del rows, columns
        self.pieces = [_merged(keys, weights, self.plan.shape)]
        self.held = len(self.pieces[0][0])

    def _joined(self, *, with_rows: bool = True) -> tuple[Ints, Ints, Floats | None]:
        """One field at a time, so that each one's pieces are freed before the next is joined."""
        if len(self.pieces) == 1:
            return self.pieces.pop()
        fields: Iterator[Any] = zip(*self.pieces, strict=True)
        (rows, columns, weights), self.pieces = fields, []
        del fields
        if all(each is None for each in weights):
            weights = None
        else:
            weights = np.concatenate([np.ones(len(r)) if w is None else w for r, w in zip(rows, weights, strict=True)])
        columns = np.concatenate(columns)
        return np.concatenate(rows) if with_rows else rows[0], columns, weights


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


def _merged(keys: Ints, weights: Floats | None, shape: tuple[int, int]) -> tuple[Ints, Ints, Floats]:
    """`keys` may be overwritten."""
    height, width = shape
    if weights is None:
        keys.sort()
    else:
        keys, order = in_order(keys, height * width)
        weights = weights.take(order, mode="clip")
        del order
    starts = np.flatnonzero(opens_run(keys))
    totals = np.diff(starts, append=len(keys)).astype(float) if weights is None else np.add.reduceat(weights, starts)
    keys = keys[starts]
    rows = keys // width
    keys -= rows * width
    return rows.astype(np.int32), keys.astype(np.int32), totals


def pair_bytes(first: int, second: int, rows: int, occupied: int | None = None) -> int:
    """For factors of these sizes, where memory is no object."""
    return BYTES_PER_CELL * first * second if first * second <= 2 * rows else BYTES_PER_PAIR * (occupied or rows)


def plan_pairs(
    pairs: Sequence[Pair], frame: Frame, rows: int, memory: Allowance, reserved: int
) -> Mapping[Pair, PairPlan]:
    """`reserved` is the memory that the rest of the fit needs."""
    if not pairs:
        return {}
    most_cells = max(SMALL_CELLS, min(2 * rows, (memory.free - reserved) // BYTES_PER_CELL))
    shapes = {pair: (frame.size(pair[0]), frame.size(pair[1])) for pair in pairs}
    dense = {pair: a * b for pair, (a, b) in shapes.items() if a * b <= most_cells}
    reserved += 8 * sum(dense.values())
    sparse = max(1, len(shapes) - len(dense))

    def names(pair: Pair) -> str:
        return " and ".join(f"'{term_name(frame.wide[p].term if isinstance(p, int) else p)}'" for p in pair)

    def is_sorted(pair: Pair) -> bool:
        """The largest factor is eliminated level by level."""
        return shapes[pair][0] >= min(CACHED_LEVELS, max(first for first, _ in shapes.values()))

    return {p: PairPlan(shapes[p], p in dense, names(p), rows, memory, reserved, sparse, is_sorted(p)) for p in pairs}


def as_dense(matrix: Matrix) -> Floats:
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


def as_scipy(matrix: Matrix) -> Matrix:
    """A dense one stays as it is."""
    return matrix.scipy if isinstance(matrix, Sparse | Transposed) else matrix


def by_rows(matrix: Matrix) -> Matrix:
    return matrix.in_order() if isinstance(matrix, Sparse) else matrix


def band_of(matrix: Matrix, rows: slice) -> Matrix:
    """Of a matrix from `by_rows`."""
    return matrix.band(rows) if isinstance(matrix, Sparse) else matrix[rows]


def in_threads(function: Callable[[Any], T], items: Sequence[Any], threads: int) -> Iterator[T]:
    """Results in order."""
    if min(len(items), threads) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)
