"""A batch as a run of small blocks of the model's columns, and the passes over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial, reduce
from operator import iadd

import numpy as np

from fwl_cli.batch import MISSING, Batch, Floats, Ints, Mask, Source
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import SPARSE_WIDTH, LevelSums, Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.terms import Expansion

BLOCK_CELLS = 2**19  # a block stays in the cache
LEAST_ROWS = 512
LONG = 4096  # rows, from which a few products with vectors beat one of matrices, for which BLAS copies them

Part = Term | int
"""Columns that are never built: a factor's dummies or slopes, or the wide expansion that starts at this column."""


def cross(left: Floats, right: Floats) -> Floats:
    """`left @ right.T` for long rows. Unlike `@`, `np.dot` lets other threads run when the result is small."""
    if left.shape[1] > LONG and 1 < len(left) <= (6 if len(right) <= 6 else 2):
        return np.array([np.dot(right, row) for row in left])
    product: Floats = np.dot(left, right.T)
    return product


def _combined(weights: Floats, values: Floats) -> Floats:
    """`weights @ values`."""
    if len(weights) != 2 or values.shape[1] <= LONG:
        return weights @ values
    combined = np.empty((2, values.shape[1]))
    for own, row in zip(weights, combined, strict=True):
        np.dot(own, values, out=row)
    return combined


@frozen()
class Dummies:
    """A column for each level of a factor, which holds `times`, or 1, in that level's rows."""

    stored: Ints
    size: int
    times: Floats | None = None

    @cached_property
    def codes(self) -> Ints:
        """As NumPy indexes with them."""
        return self.stored.astype(np.intp, copy=False)

    def cross(self, values: Floats) -> LevelSums:
        """With `values` (r, rows)."""
        return LevelSums(self.stored, self.size, values if self.times is None else values * self.times)

    def __matmul__(self, table: Floats) -> Floats:
        """From `table` (levels, k) to (rows, k)."""
        product = table.take(self.codes, axis=0, mode="clip")
        return product if self.times is None else product * self.times[:, None]


@frozen()
class Slope:
    """An absorbed slope. In each level, its column is `scale` times what the earlier parts leave of the variable."""

    factor: Term
    name: str  # of the variable
    loadings: Sequence[tuple[Term, Floats]]  # (levels,), on the factor and on its earlier slopes; they come off in turn
    scale: Floats  # (levels,): it gives a mean square of 1, and is 0 where nothing is left
    noise: Floats  # (levels,): a remainder up to this is rounding error

    @property
    def cancelled(self) -> Floats | int:
        """(levels,): the size of what the earlier slopes explain, which in a year's cube is nearly all."""
        return sum(np.abs(loadings) for part, loadings in self.loadings if part != self.factor)

    @cached_property
    def rounding(self) -> float:
        """The relative error that this leaves in its column."""
        return 4e-16 * float(np.sqrt(np.mean((self.scale * self.cancelled) ** 2)))

    def remainder(self, block: "Block") -> Floats:
        left: Floats = block.batch.column(self.name, block.rows)
        for part, loadings in self.loadings:
            left = left - (block.dummies(part) @ loadings[:, None])[:, 0]
        return left


@frozen()
class Block:
    frame: "Frame"
    batch: Batch
    rows: slice  # of the batch
    values: Floats  # (built columns, rows), centred; the next block overwrites it
    weights: Floats | None
    _dummies: dict[Part, Dummies] = field(default_factory=dict)

    @property
    def places(self) -> Ints:
        """Among the input's data rows, from 0."""
        return self.batch.rows[self.rows]

    def dummies(self, part: Part) -> Dummies:
        if part in self._dummies:
            return self._dummies[part]
        if isinstance(part, tuple) and (slope := self.frame.slopes.get(part)):
            own = self.dummies(slope.factor)
            self._dummies[part] = Dummies(own.codes, own.size, slope.remainder(self) * slope.scale.take(own.codes))
        else:
            wide = self.frame.wide[part] if isinstance(part, int) else None
            factor = part if isinstance(part, tuple) else self.frame.wide[part].factor
            times = _product(wide, self.batch, self.rows).astype(float) if wide and wide.numbers else None
            codes = self.batch.codes[factor][self.rows]
            self._dummies[part] = Dummies(codes, self.frame.sizes[factor], times)
        return self._dummies[part]

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights


@frozen()
class Frame:
    """Makes blocks of batches. It holds no data, so it can travel to a worker."""

    expansions: Sequence[Expansion]
    weights: str | None
    sizes: Mapping[Term, int]
    centre: Floats  # (columns,), subtracted so that cross-products lose no digits to an offset
    slopes: Mapping[Term, Slope] = field(default_factory=dict)

    @cached_property
    def wide(self) -> Mapping[int, Expansion]:
        return {expansion.columns.start: expansion for expansion in self.expansions if expansion.wide}

    @cached_property
    def built(self) -> Ints:
        """The columns that a block holds."""
        return np.array([0, *(column for each in self.expansions if not each.wide for column in each.columns)])

    def owner(self, factor: Term) -> Term:
        """The factor of a slope, and otherwise the factor itself."""
        return self.slopes[factor].factor if factor in self.slopes else factor

    def size(self, part: Part) -> int:
        return self.sizes[self.wide[part].factor if isinstance(part, int) else part]

    def blocks(self, batch: Batch, least_width: int = 0) -> Iterator[Block]:
        """`least_width` shortens the blocks for a caller that derives that many values from each row."""
        width, total = len(self.built), len(batch)
        cells = BLOCK_CELLS * (1 + (width > 32))  # Each column of each block costs Python calls.
        count = -(-total // max(LEAST_ROWS, cells // max(width, least_width, 8)))
        length = -(-total // max(count, 1))
        buffer = np.empty((width, length))
        buffer[0] = 1
        for start in range(0, total, max(length, 1)):
            rows = slice(start, min(start + length, total))
            if rows.stop - start < length:
                buffer = buffer.reshape(-1)[: width * (rows.stop - start)].reshape(width, -1)
            first = 1
            for expansion in self.expansions:
                if expansion.slots is None:
                    centre = self.centre[expansion.columns.start]
                    np.subtract(_product(expansion, batch, rows), centre, out=buffer[first], dtype=float)
                    first += 1
                elif not expansion.wide:
                    self._fill_levels(buffer[first : (first := first + len(expansion.columns))], expansion, batch, rows)
            weights = batch.column(self.weights, rows).astype(float, copy=False) if self.weights else None
            yield Block(self, batch, rows, buffer, weights)

    def _fill_levels(self, values: Floats, expansion: Expansion, batch: Batch, rows: slice) -> None:
        assert expansion.slots is not None
        columns = expansion.columns
        values[:] = -self.centre[columns.start : columns.stop, None]
        slots = expansion.slots[batch.codes[expansion.factor][rows]]
        present = np.flatnonzero(slots >= 0)
        values[slots[present], present] += _product(expansion, batch, rows)[present] if expansion.numbers else 1

    def means(self, batch: Batch) -> Floats:
        """A provisional centre for the built columns: their means in the batch's first block."""
        block = next(self.blocks(batch))
        sums: Floats = block.weighted(block.values).sum(axis=1)
        return np.concatenate([[0], sums[1:] / sums[0]])

    def widened(self, built: Floats, by_level: Mapping[int, Floats]) -> Floats:
        """From figures for the built columns (r, built) and the wide ones' levels (r, levels) to (r, columns)."""
        if len(self.built) == len(self.centre):
            return built
        figures = np.zeros((len(built), len(self.centre)))
        figures[:, self.built] = built
        for first, table in by_level.items():
            levels = self.wide[first].levels
            table.take(levels, axis=1, out=figures[:, first : first + len(levels)], mode="clip")
        return figures

    def formula(self, weights: Floats, effects: Mapping[Term, Floats]) -> "Formula":
        """For k columns: `weights` (k, columns) times the model's, less `effects` (levels, k)."""
        tables: dict[Part, Floats] = {factor: table for factor, table in effects.items()}  # noqa: C416
        for first, expansion in self.wide.items():
            if (own := weights[:, first : expansion.columns.stop]).any():
                tables[first] = np.zeros((self.size(first), len(weights)))
                tables[first][expansion.levels] = -own.T
        return Formula(weights.take(self.built, axis=1), tables)

    def evaluate(self, formula: "Formula", batch: Batch) -> Floats:
        """(k, rows)."""
        values = np.empty((len(formula), len(batch)))
        for block in self.blocks(batch, len(formula)):
            values[:, block.rows] = formula(block)
        return values

    def complete(self, batch: Batch) -> Mask:
        """The rows whose levels, and the slopes that they need, are known. A missing number shows in the results."""
        known = np.ones(len(batch), bool)
        for factor in self.sizes.keys() - self.slopes.keys():
            known &= batch.codes[factor] != MISSING
        places = np.flatnonzero(known)
        for block in replace(self, expansions=()).blocks(batch.only(known)) if self.slopes else ():
            for slope in self.slopes.values():
                codes = block.dummies(slope.factor).codes
                open_ended = (slope.scale[codes] == 0) & (np.abs(slope.remainder(block)) > 10 * slope.noise[codes])
                known[places[block.rows][open_ended]] = False
        return known

    def total(self, source: Source, function: Callable[[Block], Totals], stage: str, least_width: int = 0) -> Totals:
        """One pass: the sum of `function` over all blocks, in the order of the file."""
        return Totals.of(source.map(partial(self._batch_total, function, least_width), stage))

    def _batch_total(self, function: Callable[[Block], Totals], least_width: int, batch: Batch) -> Totals:
        totals = Totals()
        with np.errstate(over="ignore", invalid="ignore"):
            for block in self.blocks(batch, least_width):
                totals += function(block)
        return totals


def _product(expansion: Expansion, batch: Batch, rows: slice) -> Floats:
    product: Floats = batch.column(expansion.numbers[0], rows)
    for name in expansion.numbers[1:]:
        product = np.multiply(product, batch.column(name, rows), dtype=float)
    return product


@frozen(timed=True)
class Formula:
    """How to form k new columns from a block: a weighted sum of its built columns, less a figure for each level."""

    weights: Floats  # (k, built columns)
    tables: Mapping[Part, Floats]  # (levels, k)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _used(self) -> Ints | slice:
        """The fit without controls needs few of the columns."""
        used = np.flatnonzero(self.weights.any(axis=0))
        return used if 3 * len(used) < self.weights.shape[1] else slice(None)

    def __call__(self, block: Block, *, by_rows: bool = False) -> Floats:
        """(k, rows). Many columns lie row by row in memory, as the tables do, and with `by_rows` any do."""
        used = self._used if block.values.shape[1] > LONG else slice(None)
        weights, values = self.weights[:, used], block.values[used]
        by_rows |= len(self) >= SPARSE_WIDTH and bool(block.frame.wide)
        formed = (values.T @ weights.T).T if by_rows else _combined(weights, values)
        if self.tables:  # Subtracting a transpose is slow, so the tables are added up first.
            formed -= reduce(iadd, (block.dummies(part) @ table for part, table in self.tables.items())).T
        return formed
