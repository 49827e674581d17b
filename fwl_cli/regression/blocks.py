"""A batch as a run of small dense blocks, and what is done to a block: combine its columns, or sum them by level."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints
from fwl_cli.records.request import Term
from fwl_cli.regression.design import Expansion
from fwl_cli.regression.level_sums import LevelSums, Spread

BLOCK_CELLS = 2**20  # a block stays in the cache
LEAST_ROWS = 512
SPARSE_CELLS = 5 * 10**7  # rows × columns × factors, from which SciPy's import pays for itself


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
    sparse: bool = False
    _spreads: dict[Term, Spread] = field(default_factory=dict)

    def spread(self, factor: Term) -> Spread:
        if factor not in self._spreads:
            self._spreads[factor] = Spread(self.batch.codes[factor][self.rows], self.sizes[factor], sparse=self.sparse)
        return self._spreads[factor]

    def add_by_level(self, values: Floats, totals: Mapping[Term, LevelSums]) -> None:
        """Add `values` (r, rows) to each factor's sums."""
        if self.sparse and len(totals) > 1:
            values = np.asfortranarray(values)  # as each product would have it
        for factor, total in totals.items():
            total.add(*self.spread(factor).sums(values))

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights


@dataclass(frozen=True)
class Frame:
    """Makes blocks of batches. It holds no data, so it can travel to a worker."""

    expansions: Sequence[Expansion]
    weights: str | None
    sizes: Mapping[Term, int]
    centre: Floats  # (columns,), subtracted so that cross-products lose no digits to an offset
    sparse: bool = False  # as for `Spread`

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
            yield Block(values, weights, batch, rows, self.sizes, self.sparse)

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

    @cached_property
    def _used(self) -> Ints:
        """The fit without controls needs few of the columns."""
        return np.flatnonzero(self.weights.any(axis=0))

    def __call__(self, block: Block, out: Floats | None = None) -> Floats:
        if block.values.shape[1] > 4096 and 3 * len(used := self._used) < len(block.values):
            result: Floats = np.matmul(self.weights[:, used], block.values[used], out=out)
        else:
            result = np.matmul(self.weights, block.values, out=out)
        for factor, table in self.effects.items():
            result -= table.take(block.spread(factor).codes, axis=0, mode="clip").T
        return result
