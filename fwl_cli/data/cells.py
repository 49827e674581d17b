"""The input's rows as they are stored, with residual columns beside them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import Floats, Ints
from fwl_cli.data.protocol import Reader, Table
from fwl_cli.data.stream import Workers
from fwl_cli.errors import InputError


@dataclass(frozen=True)
class Cells:
    """Some columns of a table. They are named by position, since a header's names may repeat or be empty."""

    table: Table
    positions: Sequence[int]
    workers: Workers
    numbers: Sequence[Reader] = ()  # whose numeric columns replace the stored text

    @property
    def names(self) -> list[str]:
        return [self.table.columns[position] for position in self.positions]

    def read(self, part: Any) -> dict[str, pl.Series]:
        if not self.positions:
            return {}
        stored = self.table.cells(part)
        columns = {str(position): stored[str(position)] for position in self.positions}
        for reader in self.numbers:
            for column in reader.read(part)[0]:
                if _is_number(column.dtype):
                    key = str(self.table.columns.index(column.name))
                    column = column.alias(key)
                    columns[key] = column.fill_nan(None) if column.dtype.is_float() else column
        return columns

    def dtypes(self) -> list[pl.DataType]:
        return [column.dtype for column in self.read(self.table.parts[0]).values()]

    def for_parquet(self) -> "Cells":
        """A text file stores its numbers as text, which in Parquet would make them words."""
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            fact = f"repeats the name '{repeated[0]}'" if repeated[0] else "has several unnamed columns"
            raise InputError(
                f"The header of {self.table.name} {fact}, which Parquet forbids. Write CSV, or add --only."
            )
        text = [name for name, dtype in zip(self.names, self.dtypes(), strict=True) if name and dtype == pl.String]
        return replace(self, numbers=list(self._number_readers(text)))

    def for_csv(self) -> "Cells":
        for name, dtype in zip(self.names, self.dtypes(), strict=True):
            if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
                raise InputError(
                    f"'{name}' has the type {dtype}, which CSV cannot hold. Write Parquet with -o, or add --only."
                )
        return self

    def _number_readers(self, names: Sequence[str]) -> Iterator[Reader]:
        """Readers for those of `names` that hold only numbers. A column that is ambiguous stays text."""
        if not names:
            return
        try:
            reader = self._settled(self.table.reader(names, categories=(), outcomes=()))
        except InputError:
            if half := len(names) // 2:
                yield from self._number_readers(names[:half])
                yield from self._number_readers(names[half:])
        else:
            if _has_numbers(reader):
                yield reader

    def _settled(self, reader: Reader) -> Reader:
        if not _has_numbers(reader):
            return reader
        better = reader.settle(list(self.workers.map(lambda part: reader.read(part)[1], self.table.parts)))
        return reader if better is reader else self._settled(better)


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _has_numbers(reader: Reader) -> bool:
    return any(map(_is_number, reader.schema.values()))


def beside(cells: Cells, sizes: Sequence[int], residuals: Iterable[tuple[Ints, Floats]]) -> Iterator[pl.DataFrame]:
    """Each part's cells, then its residuals, which are null in rows outside the sample.

    `sizes` counts each part's rows. For each part, `residuals` has row numbers (n,) and values (columns, n).
    """
    first_row = 0
    stored = cells.workers.map(cells.read, cells.table.parts)
    for columns, size, (rows, values) in zip(stored, sizes, residuals, strict=True):
        if any(len(column) != size for column in columns.values()):
            raise InputError(f"{cells.table.name} changed while it was being read. Run the command again.")
        if len(rows) < size:
            spread = np.full((len(values), size), np.nan)
            spread[:, rows - first_row] = values
            values = spread
        added = {f"residual {i}": pl.Series(column, nan_to_null=len(rows) < size) for i, column in enumerate(values)}
        yield pl.DataFrame(columns | added)
        first_row += size
