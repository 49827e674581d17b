"""Sums that add up over blocks, batches and machines."""

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self

import numpy as np

from fwl_cli.batch import Floats, Ints

SPARSE_WIDTH = 16  # from this many values a row, a product with sparse dummies is quicker than a sum for each
CACHED_ROWS = 2**13  # whose levels stay in the cache from one column to the next


class LevelSums:
    """Sums by level: the cross-products of some columns with a factor's dummies.

    It keeps the pieces that it is given until they are as large as its table, so that a batch with fewer rows than
    the factor has levels never makes one.
    """

    def __init__(self, codes: Ints, size: int, values: Floats) -> None:
        """`values` is (r, rows), and may be overwritten afterwards."""
        self.size, self.width, self._cleared = size, len(values), 0
        self._table: Floats | None = None
        low, stop = span_of(codes, size)
        self._held = min(stop - low, len(codes))
        if 4 * (stop - low) <= len(codes) or stop - low <= min(len(codes), size // 2):
            sums = np.zeros((stop - low, self.width))
            _add(sums, codes - low if low else codes, values)
            self._pieces: list[tuple[Ints | slice, Floats]] = [(slice(low, stop), sums)]
        else:
            self._pieces = [(codes, values.copy("F" if is_product(values) else "K"))]

    @property
    def table(self) -> Floats:
        """(levels, r)."""
        self.settle()
        return self._up_to(self.size)

    def __iadd__(self, other: "LevelSums") -> Self:
        self._pieces += other._pieces if other._table is None else [(slice(0, other.size), other.table)]
        self._held += other._held
        if self._table is not None or self._held >= self.size:
            self.settle()
        return self

    def settle(self) -> None:
        """Add the pieces to the table."""
        for levels, values in self._pieces:
            if isinstance(levels, slice):
                self._up_to(levels.stop)[levels] += values
            else:
                _add(self._up_to(self.size), levels, values)
        self._pieces = []

    def _up_to(self, stop: int) -> Floats:
        # Levels are cleared as they are reached. Adding to the untouched pages of np.zeros would fault twice for each.
        self._table = np.empty((self.size, self.width)) if self._table is None else self._table
        if stop > self._cleared:
            self._table[self._cleared : stop], self._cleared = 0, stop
        return self._table


def span_of(codes: Ints, size: int) -> tuple[int, int]:
    """A range that holds the codes. It is short in a file that is sorted by their factor."""
    if size <= len(codes) // 8 or not len(codes) or abs(int(codes[-1]) - int(codes[0])) > len(codes):
        return 0, size
    return int(codes.min()), int(codes.max()) + 1


def is_product(values: Floats) -> bool:
    """Whether `values` (r, rows) are summed by SciPy, which reads them row by row and lets other threads run.

    It is worth importing only for many values. NumPy adds in the same order, so no result depends on this.
    """
    wide = len(values) >= SPARSE_WIDTH and values.flags.f_contiguous
    return values.shape[1] > 1 and (wide or (len(values) > 2 and values.size > 2**15 and "scipy.sparse" in sys.modules))


def _add(table: Floats, codes: Ints, values: Floats) -> None:
    """Add `values` (r, rows) to the rows `codes` of `table` (levels, r)."""
    if is_product(values) and 0 <= codes.min() <= codes.max() < len(table):
        # The routine behind a sparse product. Only called directly does it add to a table that is already there.
        from scipy.sparse._sparsetools import csc_matvecs

        ones, steps = _one_a_row(1 << len(codes).bit_length())
        rows = np.ascontiguousarray(values.T, float)
        csc_matvecs(len(table), len(codes), len(values), steps, codes.astype(np.intp, copy=False), ones, rows, table)
        return
    step = CACHED_ROWS if table.size > 2**16 and len(values) > 1 else len(codes) + 1
    for start in range(0, len(codes), step):
        for column, row in zip(table.T, values[:, start : start + step], strict=True):
            np.add.at(column, codes[start : start + step], row)


@lru_cache(4)
def _one_a_row(rows: int) -> tuple[Floats, Ints]:
    return np.ones(rows), np.arange(rows + 1)


class Totals(dict[Any, Any]):
    """Named things that add with `+=`: numbers, arrays, `LevelSums` and other `Totals`."""

    @staticmethod
    def of(batches: Iterable["Totals"]) -> "Totals":
        """The grand total."""
        total = Totals()
        for found in batches:
            total += found
            total.settle()
        return total

    def __iadd__(self, other: "Totals") -> Self:
        for key, value in other.items():
            if key in self:
                self[key] += value
            else:
                self[key] = value
        return self

    def settle(self) -> None:
        """Make every table now, as the grand total should, so that no piece is kept beside it."""
        for value in self.values():
            if hasattr(value, "settle"):
                value.settle()
