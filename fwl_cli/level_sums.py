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
        self._pieces: list[tuple[Ints | slice, Floats]] = [
            (slice(low, stop), _summed(codes - low if low else codes, stop - low, values))
            if stop - low <= len(codes) * (1 + is_product(values))
            else (codes, values.copy("K"))
        ]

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
        pieces, self._pieces = self._pieces, []
        rows = [(codes, values) for codes, values in pieces if not isinstance(codes, slice)]
        if rows and is_product(rows[0][1]) and self.size <= 2 * sum(len(codes) for codes, _ in rows):
            codes, values = np.concatenate([codes for codes, _ in rows]), np.concatenate([own.T for _, own in rows]).T
            pieces = [piece for piece in pieces if isinstance(piece[0], slice)]
            pieces.append((slice(0, self.size), _summed(codes, self.size, values)))
        for levels, values in pieces:
            if isinstance(levels, slice):
                self._up_to(levels.stop)[levels] += values
                continue
            for start in range(0, len(levels), CACHED_ROWS):
                for column, row in zip(self._up_to(self.size).T, values[:, start : start + CACHED_ROWS], strict=True):
                    np.add.at(column, levels[start : start + CACHED_ROWS], row)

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


def _summed(codes: Ints, size: int, values: Floats) -> Floats:
    if is_product(values):
        from scipy.sparse import csc_array

        ones, steps = _one_a_row(len(codes))
        dummies = csc_array((ones, codes, steps), shape=(size, len(codes)))
        product: Floats = dummies @ values.T
        return product
    sums = np.zeros((len(values), size))
    for total, row in zip(sums, values, strict=True):
        np.add.at(total, codes, row)
    return sums.T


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
