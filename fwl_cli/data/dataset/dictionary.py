"""Integer codes for a column's values.

Values are numbered as they first occur in the file, and then sorted where that is cheap or needed. So no code depends
on threads, batch sizes or a hash.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import MISSING, Ints
from fwl_cli.data.dataset.key_table import KeyTable, grown
from fwl_cli.data.dataset.periods import spacing
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.keys import run_starts
from fwl_cli.records.request import Value
from fwl_cli.sparse import add_at

ALWAYS_SORTED = 2**14  # levels of text
FEW_VALUES = 2**16  # that are quick to copy
SHORTEST_RUN = 3  # rows of one value, from which only the first is looked up

Tidy = Callable[[pl.Series], pl.Series]
"""Gives each distinct value the spelling that counts, or null."""


def as_factor(column: pl.Series) -> pl.Series:
    """Null where missing, and with one spelling of each value."""
    column = column.alias("")  # Many methods of a Series read a name such as ^a$ as a pattern.
    if isinstance(column.dtype, pl.Categorical):
        return column.cast(pl.String)
    if column.dtype.is_float():
        return column.fill_nan(None).set(column == 0, 0.0)  # -0.0 has other bits
    return column.cast(pl.Int8) if column.dtype == pl.Null else column


def plain_value(value: Any, dtype: pl.DataType) -> Value:
    if isinstance(value, float):
        # NumPy prints a single-precision 0.1 as 0.1.
        value = float(str(np.float32(value))) if dtype == pl.Float32 else value
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    return value if isinstance(value, str | int) else str(value)


class Encoder:
    """Numbers and counts the values of a column, batch by batch. Columns come from `as_factor`."""

    def __init__(self, dtype: pl.DataType) -> None:
        self._hashed = dtype in (pl.String, pl.Int128, pl.UInt128) or dtype.is_decimal()
        self._runs = [pl.Series(dtype=dtype)]  # of the values, by code
        self._table, self._seed = KeyTable(), 0
        self._counts: Ints = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return self._table.size

    def add(self, column: pl.Series, repeats: Ints | None = None) -> Ints:
        """The codes of a batch. With `repeats`, each entry stands for that many rows."""
        present = column.drop_nulls() if column.has_nulls() else column
        while (codes := self._add(present)) is None:
            self._rehash()
        self._counts = grown(self._counts, len(self))
        add_at(self._counts, codes, None if repeats is None else repeats[column.is_not_null().to_numpy()])
        return _with_missing(codes, column)

    def find(self, column: pl.Series) -> Ints:
        """The codes of values that were all added."""
        codes = self._table.find(self._keys(column.drop_nulls()))
        if codes.min(initial=0) == MISSING:
            raise InputError("A second read of the data found a level that the first did not. Did the file change?")
        return _with_missing(codes, column)

    def finish(self, *, ordered: bool, tidy: Tidy | None = None) -> tuple["Dictionary", Ints | None]:
        """The dictionary, and its code for each code given so far, unless they are the same."""
        values, counts = pl.concat(self._runs, rechunk=True), self._counts[: len(self)]
        if tidy and not (tidied := tidy(values)).equals(values):
            encoder = Encoder(values.dtype)
            codes = np.append(encoder.add(tidied, counts), np.int32(MISSING))
            dictionary, places = encoder.finish(ordered=ordered)
            return dictionary, codes if places is None else places[codes]
        if (values.dtype != pl.String and values.is_sorted()) or (
            values.dtype == pl.String and len(values) > ALWAYS_SORTED and not ordered
        ):
            return Dictionary(values, counts), None
        order = _order(values)
        ranks = np.full(len(values) + 1, MISSING, np.int32)  # The last is for MISSING itself.
        ranks[order] = np.arange(len(values))
        return Dictionary(values.gather(order), counts[order]), ranks

    def _add(self, column: pl.Series) -> Ints | None:
        """None where two values share a hash."""
        keys = self._keys(column)
        if (starts := run_starts(keys, SHORTEST_RUN)) is not None:
            keys = keys[starts]
        codes = self._table.find(keys)
        if len(unknown := np.flatnonzero(codes == MISSING)):
            new = keys if len(unknown) == len(keys) else keys[unknown]
            firsts = pl.Series(new).arg_unique().to_numpy()
            self._table.add(new[firsts])
            codes[unknown] = self._table.find(new)
            self._runs.append(column[unknown[firsts] if starts is None else starts[unknown[firsts]]])
            while self._hashed and self._runs[1:] and len(self._runs[-2]) <= max(4 * len(self._runs[-1]), FEW_VALUES):
                self._runs[-2:] = [pl.concat(self._runs[-2:], rechunk=True)]
        if starts is not None:
            codes = np.repeat(codes, np.diff(starts, append=len(column)))
        return codes if not self._hashed or self._stand_for(codes.view(np.uint32), column) else None

    def _stand_for(self, codes: Ints, column: pl.Series) -> bool:
        """Run by run, since Polars gathers ten times as fast from one, and joining them all would copy them."""
        for run in self._runs[:-1]:
            later = np.flatnonzero(codes >= len(run))
            if len(later) < len(codes):
                same = (run[np.minimum(codes, len(run) - 1)] == column).sum()
                if same != len(codes) - len(later):  # A later run's value is never this one's.
                    return False
                codes, column = codes[later], column[later]
            codes = codes - len(run)
        return self._runs[-1][codes].equals(column)

    def _rehash(self) -> None:
        """Forget the values that the failed batch brought, which have no count yet, and take another hash."""
        values = pl.concat(self._runs).head(int(np.count_nonzero(self._counts)))
        self._runs, self._table, self._seed = [values], KeyTable(), self._seed + 1
        while pl.Series(keys := self._keys(values)).n_unique() < len(values):
            self._seed += 1
        if len(values):
            self._table.add(keys)

    def _keys(self, column: pl.Series) -> Ints:
        if self._hashed:
            return column.hash(self._seed).to_numpy().view(np.int64)
        if column.dtype.is_float():
            return column.cast(pl.Float64).to_numpy().view(np.int64)
        return column.to_physical().to_numpy().astype(np.int64, copy=False)


def _with_missing(codes: Ints, column: pl.Series) -> Ints:
    if len(codes) == len(column):
        return codes
    everywhere = np.full(len(column), MISSING, np.int32)
    everywhere[column.is_not_null().to_numpy()] = codes
    return everywhere


def _order(values: pl.Series) -> Ints:
    """Numbers sort as numbers even where they are kept as text, and a declared order stays."""
    order = values.arg_sort().to_numpy()
    if values.dtype == pl.String and not values.head(10).cast(pl.Float64, strict=False).has_nulls():
        numbers = values.gather(order).cast(pl.Float64, strict=False)
        if not numbers.has_nulls():
            return order[np.argsort(numbers.to_numpy(), kind="stable")]
    return order


@frozen()
class Dictionary:
    """A column's distinct values, by code."""

    series: pl.Series
    counts: Ints  # of the rows that have each

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: int, /) -> Value:
        return plain_value(self.series.item(index), self.series.dtype)

    def numbers(self) -> Ints:
        return spacing(self.series)[0]

    @cached_property
    def encoder(self) -> Encoder:
        """For a part that is read again. Each process builds its own."""
        encoder = Encoder(self.series.dtype)
        for start in range(0, len(self), 2**18):
            encoder.add(self.series.slice(start, 2**18))
        return encoder

    def __getstate__(self) -> dict[str, Any]:
        return {"series": self.series, "counts": self.counts}
