"""Sums of rows by level: the cross-products of columns with a factor's dummies."""

from functools import lru_cache
from typing import Any

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.keys import distinct


class Spread:
    """How a block's rows fall into one factor's levels."""

    def __init__(self, codes: Ints, size: int, *, sparse: bool = False) -> None:
        """With `sparse`, sums are products with the block's dummies: quicker, once SciPy's import is paid for."""
        self.codes = codes.astype(np.intp, copy=False)
        self.levels: Ints | slice = slice(0, size)  # those that get a sum
        self.places, self.count = codes, size  # each row's place among them, and their number
        if size > len(codes):
            low, high = int(codes.min()), int(codes.max())
            if high - low < 2 * len(codes):
                self.levels, self.places, self.count = slice(low, high + 1), codes - low, high + 1 - low
            else:
                self.levels, self.places = distinct(codes)
                self.count = len(self.levels)
        self.dummies = _dummies(self.places, self.count) if sparse else None

    def sums(self, values: Floats) -> tuple[Ints | slice, Floats]:
        """From values (r, rows) to some levels and their sums (levels, r)."""
        if self.dummies is not None:
            return self.levels, self.dummies @ values.T
        places = self.codes if isinstance(self.levels, slice) and not self.levels.start else self.places
        return self.levels, np.array([np.bincount(places, row, self.count) for row in values], float).T


def _dummies(places: Ints, count: int) -> Any:
    from scipy.sparse import csc_array

    ones, steps = _one_a_row(len(places))
    return csc_array((ones, places.astype(np.int32, copy=False), steps), shape=(count, len(places)))


@lru_cache(4)
def _one_a_row(rows: int) -> tuple[Floats, Ints]:
    return np.ones(rows), np.arange(rows + 1, dtype=np.int32)


class LevelSums:
    """Sums by level that merge. With more levels than `room`, it keeps only the pieces that it is given."""

    def __init__(self, size: int, width: int, room: float = np.inf) -> None:
        self._table, self._cleared = np.empty((size if size <= room else 0, width)), 0
        self.pieces: list[tuple[Ints | slice, Floats]] = []

    @property
    def table(self) -> Floats:
        """(levels, width)."""
        return self._up_to(len(self._table))

    def _up_to(self, stop: int) -> Floats:
        # Rows are cleared as they are reached. Adding to untouched pages of np.zeros would fault twice for each.
        if stop > self._cleared:
            self._table[self._cleared : stop], self._cleared = 0, stop
        return self._table

    def add(self, levels: Ints | slice, sums: Floats) -> None:
        """No level occurs twice in `levels`."""
        if not len(self._table):
            self.pieces.append((levels, sums))
        elif isinstance(levels, slice):
            self._up_to(levels.stop)[levels] += sums
        elif sums.size:
            # Whole rows move faster as opaque records than through a two-dimensional index.
            record = np.dtype((np.void, self.table.itemsize * self.table.shape[1]))
            updated = self.table.take(levels, axis=0, mode="clip")
            updated += sums
            self.table.view(record).put(levels, updated.view(record), mode="clip")

    def merge(self, other: "LevelSums") -> None:
        for levels, sums in other.pieces if not len(other.table) else [(slice(0, len(other.table)), other.table)]:
            self.add(levels, sums)
