"""Sums that add up over blocks, batches and machines."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.keys import run_starts
from fwl_cli.sparse import add_by_level

SPARSE_WIDTH = 16  # from this many values a row, they are quicker to sum side by side than a column at a time
LONG_RUN = 24  # rows of one level that are worth summing first


class LevelSums:
    """Sums by level: the cross-products of some columns with a factor's dummies.

    It keeps the pieces that it is given until they are as large as its table, so that a batch with fewer rows than
    the factor has levels never makes one.
    """

    def __init__(self, codes: Ints, size: int, values: Floats) -> None:
        """`values` is (r, rows), and may be overwritten afterwards."""
        self.size, self.width, self._cleared = size, len(values), 0
        self._table: Floats | None = None
        self._order: Literal["C", "F"] = "C" if self.width >= SPARSE_WIDTH and values.flags.f_contiguous else "F"
        if self._order == "F":
            codes, values = _by_runs(codes, values)
        low, stop = span_of(codes, size)
        self._held = min(stop - low, len(codes))
        if 4 * (stop - low) <= len(codes) or stop - low <= min(len(codes), size // 2):
            sums = np.zeros((stop - low, self.width), order=self._order)
            add_by_level(sums, [(codes - low if low else codes, values)])
            self._pieces: list[tuple[Ints | slice, Floats]] = [(slice(low, stop), sums)]
        else:
            self._pieces = [(codes, values.copy("K"))]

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
        scattered = []
        for levels, values in self._pieces:
            if isinstance(levels, slice):
                self._up_to(levels.stop)[levels] += values
            else:
                scattered.append((levels, values))
        if scattered:
            add_by_level(self._up_to(self.size), scattered)
        self._pieces = []

    def _up_to(self, stop: int) -> Floats:
        # Levels are cleared as they are reached. Adding to the untouched pages of np.zeros would fault twice for each.
        if self._table is None:
            self._table = np.empty((self.size, self.width), order=self._order)
        if stop > self._cleared:
            self._table[self._cleared : stop], self._cleared = 0, stop
        return self._table


def span_of(codes: Ints, size: int) -> tuple[int, int]:
    """A range that holds the codes. It is short in a file that is sorted by their factor."""
    if size <= len(codes) // 8 or not len(codes) or abs(int(codes[-1]) - int(codes[0])) > len(codes):
        return 0, size
    return int(codes.min()), int(codes.max()) + 1


def _by_runs(codes: Ints, values: Floats) -> tuple[Ints, Floats]:
    """In a long run of one level, each addition to the table would wait for the one before."""
    if (starts := run_starts(codes, LONG_RUN)) is None:
        return codes, values
    return codes[starts], np.add.reduceat(values, starts, axis=1, dtype=float)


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
