"""A batch as a run of small dense blocks, and what is done to a block: combine its columns, or sum them by level."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints
from fwl_cli.model import Term
from fwl_cli.regression.design import Expansion

BLOCK_CELLS = 2**19  # a block stays in the cache
LEAST_ROWS = 512


class Spread:
    """How a block's rows fall into one factor's levels."""

    def __init__(self, codes: Ints, size: int) -> None:
        self.codes = codes.astype(np.intp)
        self.starts: Ints | None = None  # of the runs of equal codes, where those are long
        self.levels: Ints | slice = slice(0, size)  # those that get a sum; an array may repeat one
        self.places: Ints | None = self.codes  # each run's or row's place among them, where it has to move
        heads = self.codes
        if len(heads) > 4096 and np.count_nonzero(heads[1:257] != heads[:256]) < 100:
            self.starts = np.concatenate([[0], np.flatnonzero(heads[1:] != heads[:-1]) + 1])
            heads = self.places = heads[self.starts]
        if size > 2 * len(heads):
            low, high = int(heads.min()), int(heads.max())
            if high - low >= 2 * len(heads):
                # The levels are scattered, and nearly each has one run here. Adding those up would save nothing.
                self.levels, self.places = heads, None
            else:
                in_order = self.starts is not None and np.array_equal(heads, np.arange(low, high + 1))
                self.levels, self.places = slice(low, high + 1), None if in_order else heads - low

    def sums(self, values: Floats) -> tuple[Ints | slice, Floats]:
        """From values (r, rows) to some levels and their sums (levels, r)."""
        if self.starts is not None:
            values = np.add.reduceat(values, self.starts, axis=1)
        elif self.places is None:
            values = values.copy()
        if self.places is not None and isinstance(self.levels, slice):
            sums = np.empty((len(values), self.levels.stop - self.levels.start))
            for total, row in zip(sums, values, strict=True):
                total[:] = np.bincount(self.places, row, len(total))
            values = sums
        return self.levels, values.T


class LevelSums:
    """Sums by level that merge. With more levels than `room`, it keeps only the pieces that it is given."""

    def __init__(self, size: int, width: int, room: float = np.inf) -> None:
        self.table = np.zeros((width, size if size <= room else 0)).T  # (levels, width), each column contiguous
        self.pieces: list[tuple[Ints | slice, Floats]] = []

    def add(self, levels: Ints | slice, sums: Floats) -> None:
        if not len(self.table):
            self.pieces.append((levels, sums))
        elif isinstance(levels, slice):
            self.table[levels] += sums
        else:
            for total, column in zip(self.table.T, sums.T, strict=True):
                np.add.at(total, levels, column)

    def merge(self, other: "LevelSums") -> None:
        for levels, sums in other.pieces if not len(other.table) else [(slice(None), other.table)]:
            self.add(levels, sums)


def cross(left: Floats, right: Floats) -> Floats:
    """`left @ right.T` for long rows. Unlike `@`, `np.dot` lets other threads run when the result is small."""
    product: Floats = np.dot(left, right.T)
    return product


def squares(weighted: Floats, values: Floats) -> Floats:
    """The diagonal of `cross`."""
    return np.array([np.dot(left, right) for left, right in zip(weighted, values, strict=True)])


@dataclass(frozen=True)
class Block:
    values: Floats  # (columns, rows), centred; the next block overwrites it
    weights: Floats | None
    batch: Batch
    rows: slice  # of the batch
    sizes: Mapping[Term, int]
    _spreads: dict[Term, Spread] = field(default_factory=dict)

    def spread(self, factor: Term) -> Spread:
        if factor not in self._spreads:
            self._spreads[factor] = Spread(self.batch.codes[factor][self.rows], self.sizes[factor])
        return self._spreads[factor]

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights


@dataclass(frozen=True)
class Frame:
    """Makes blocks of batches. It holds no data, so it can travel to a worker."""

    expansions: Sequence[Expansion]
    weights: str | None
    sizes: Mapping[Term, int]
    centre: Floats  # (columns,), subtracted so that cross-products lose no digits to an offset

    def blocks(self, batch: Batch, least_width: int = 0) -> Iterator[Block]:
        """`least_width` shortens the blocks for a caller that derives that many values from each row."""
        width, total = len(self.centre), len(batch)
        count = -(-total // max(LEAST_ROWS, BLOCK_CELLS // max(width, least_width, 8)))
        length = -(-total // max(count, 1))
        buffer = np.empty(width * length)
        for start in range(0, total, max(length, 1)):
            rows = slice(start, min(start + length, total))
            values = buffer[: width * (rows.stop - start)].reshape(width, -1)
            values[0] = 1
            for expansion in self.expansions:
                self._fill(values, expansion, batch, rows)
            weights = batch.column(self.weights, rows).astype(float, copy=False) if self.weights else None
            yield Block(values, weights, batch, rows, self.sizes)

    def means(self, batch: Batch) -> Floats:
        """A provisional centre: the means of the batch's first block."""
        block = next(self.blocks(batch))
        sums: Floats = block.weighted(block.values).sum(axis=1)
        return np.concatenate([[0], sums[1:] / sums[0]])

    def _fill(self, values: Floats, expansion: Expansion, batch: Batch, rows: slice) -> None:
        first, stop = expansion.columns.start, expansion.columns.stop
        product = batch.column(expansion.numbers[0], rows) if expansion.numbers else values[0]
        for name in expansion.numbers[1:]:
            product = np.multiply(product, batch.column(name, rows), dtype=float)
        if expansion.slots is None:
            np.subtract(product, self.centre[first], out=values[first], dtype=float)
            return
        values[first:stop] = -self.centre[first:stop, None]
        slots = expansion.slots[batch.codes[expansion.factor][rows]]
        present = np.flatnonzero(slots >= 0)
        values[first + slots[present], present] += product[present]


@dataclass(frozen=True)
class Combination:
    """New columns, each a weighted sum of the dense ones less an effect for each factor."""

    weights: Floats  # (new columns, dense columns)
    effects: Mapping[Term, Floats]  # (levels, new columns)

    def __len__(self) -> int:
        return len(self.weights)

    def __call__(self, block: Block, out: Floats | None = None) -> Floats:
        result: Floats = np.matmul(self.weights, block.values, out=out)
        for factor, table in self.effects.items():
            result -= table.take(block.spread(factor).codes, axis=0, mode="clip").T
        return result
