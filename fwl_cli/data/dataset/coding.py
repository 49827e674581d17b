"""Integer codes for a column's values. Batches agree on them because the tables merge by value."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.batch import MISSING, Ints
from fwl_cli.keys import distinct, present
from fwl_cli.records.request import Value


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def unnamed(column: pl.Series) -> pl.Series:
    """Many methods of a Series read a name such as ^a$ as a pattern."""
    return column.alias("")


def as_factor(column: pl.Series) -> pl.Series:
    """Null where missing. Text is hashed once, into a table that all of this process's batches share."""
    name, column = column.name, unnamed(column)
    if is_text(column.dtype):
        return column.cast(pl.Categorical(pl.Categories(name, "fwl")))
    return column.fill_nan(None) if column.dtype.is_float() else column


def values_in(column: pl.Series) -> pl.Series:
    """The distinct values that are present in a factor, in any order."""
    column = column.drop_nulls()
    if is_text(column.dtype):
        found = present(column.to_physical().to_numpy().view(np.int32))
        return pl.Series(found).cast(pl.UInt32).cat.to(column.dtype)
    if column.dtype.is_signed_integer() and column.dtype != pl.Int128:
        return pl.Series(present(column.to_numpy())).cast(column.dtype)
    return column.unique()


class Gathering:
    """The union of many batches' values, in memory that follows the size of the union."""

    def __init__(self, unite: Callable[[list[Any]], Any]) -> None:
        self.unite = unite
        self.pieces: list[Any] = []
        self.waiting = 0

    def add(self, values: Any) -> None:
        self.pieces.append(values)
        self.waiting += len(values)
        if self.waiting > 4 * len(self.pieces[0]) + 2**21:
            self.pieces, self.waiting = [self.result()], 0

    def result(self) -> Any:
        return self.unite(self.pieces)


def unite_values(pieces: list[pl.Series]) -> pl.Series:
    return values_in(pl.concat(pieces, rechunk=False))


class KeyIndex:
    """Finds keys in a sorted table that holds them all."""

    def __init__(self, table: NDArray[Any]) -> None:
        self.table = table
        self.low = int(table[0]) if len(table) and table.dtype.kind == "i" else None
        self.span = 0 if self.low is None else int(table[-1]) - self.low + 1
        self.places: Ints | None = None
        if self.low is not None and len(table) < self.span <= 8 * len(table) + 1024:
            self.places = np.zeros(self.span, np.int32)
            self.places[np.subtract(table, self.low, dtype=np.intp)] = np.arange(len(table))

    def __call__(self, keys: NDArray[Any]) -> Ints:
        if self.low is not None and self.span == len(self.table):
            if not self.low and keys.dtype == np.int32:
                return keys
            codes: Ints = np.subtract(keys, self.low, np.empty(len(keys), np.int32), dtype=np.intp, casting="unsafe")
            return codes
        if self.low is not None and self.places is not None:
            found: Ints = self.places.take(np.subtract(keys, self.low, dtype=np.intp), mode="clip")
            return found
        # A search for sorted keys stays in the cache.
        values, places = distinct(keys)
        return np.searchsorted(self.table, values).astype(np.int32)[places]


class Dictionary:
    """A column's values in sorted order, with numbers sorted as numbers even where they are kept as text."""

    def __init__(self, values: pl.Series) -> None:
        self.size = len(values)
        if not is_text(values.dtype):
            self.series = values.sort().rechunk()
            return
        text = values.cast(pl.String)
        order = text.arg_sort()
        if text.head(10).cast(pl.Float64, strict=False).null_count() == 0:
            numbers = text.gather(order).cast(pl.Float64, strict=False)
            if numbers.null_count() == 0:
                order = order.gather(np.argsort(numbers.to_numpy(), kind="stable"))
        self.series = values.gather(order)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int, /) -> Value:
        value = self.series.item(index)
        if isinstance(value, float):
            # NumPy prints a single-precision 0.1 as 0.1.
            value = float(str(np.float32(value))) if self.series.dtype == pl.Float32 else value
            return int(value) if value.is_integer() and abs(value) < 2**63 else value
        return value if isinstance(value, str | int) else str(value)

    def numbers(self) -> Ints:
        return np.asarray(_keys(self.series), np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return {"series": self.series, "size": self.size}

    @cached_property
    def _index(self) -> Callable[[NDArray[Any]], Ints]:
        keys = _keys(self.series)
        if not is_text(self.series.dtype):
            return KeyIndex(keys)
        # A category's own number differs between processes, so each process makes this table for itself.
        codes = np.zeros(int(keys.max(initial=0)) + 1, np.int32)
        codes[keys] = np.arange(len(keys))
        return codes.take

    def encode(self, column: pl.Series) -> Ints:
        """`column` comes from `as_factor`."""
        if not column.null_count():
            return self._index(_keys(column))
        codes = np.full(len(column), MISSING, np.int32)
        codes[column.is_not_null().to_numpy()] = self._index(_keys(column.drop_nulls()))
        return codes


def _keys(column: pl.Series) -> NDArray[Any]:
    if column.dtype in (pl.Int128, pl.UInt128) or column.dtype.is_decimal():
        return np.array(column.to_list(), object)
    return column.to_physical().to_numpy()
