"""The input's rows as they are stored, with new columns beside them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import Floats, Ints
from fwl_cli.data.execution.stream import Workers
from fwl_cli.data.files.table import Table
from fwl_cli.data.types.guess import named_reader
from fwl_cli.data.types.reader import Reader
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen


@frozen()
class _Numbers:
    """A reader whose numeric columns replace the stored text."""

    reader: Reader
    integers: frozenset[str]  # of its columns, which it reads as floats

    def read(self, part: Any) -> dict[str, pl.Series]:
        return {
            name: column.cast(pl.Int64) if name in self.integers else column
            for name, column in _numbers_of(self.reader.read(part)[0]).items()
        }


@frozen()
class InputColumns:
    """Some columns of a table. They are named by position, since a header's names may repeat or be empty."""

    table: Table
    positions: Sequence[int]
    workers: Workers
    numbers: Sequence[_Numbers] = ()

    @property
    def names(self) -> list[str]:
        return [self.table.columns[position] for position in self.positions]

    def read(self, part: Any) -> dict[str, pl.Series]:
        if not self.positions:
            return {}
        stored = self.table.cells(part)
        columns = {str(position): stored[str(position)] for position in self.positions}
        for numbers in self.numbers:
            columns |= {self._key(name): column for name, column in numbers.read(part).items()}
        return columns

    def dtypes(self) -> list[pl.DataType]:
        return [column.dtype for column in self.read(self.table.parts[0]).values()]

    def for_parquet(self, levels: Collection[str] = ()) -> "InputColumns":
        """A text file stores its numbers as text, which in Parquet would make them words.

        `levels` are typed as categories are, so that 1.1 and 1.10 stay apart.
        """
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            fact = f"repeats the name '{repeated[0]}'" if repeated[0] else "has several unnamed columns"
            raise InputError(
                f"The header of {self.table.name} {fact}, which Parquet forbids. Write CSV, or add --only."
            )
        text = [name for name, dtype in zip(self.names, self.dtypes(), strict=True) if name and dtype == pl.String]
        return replace(self, numbers=list(self._number_readers(text, levels)))

    def for_csv(self) -> "InputColumns":
        for name, dtype in zip(self.names, self.dtypes(), strict=True):
            if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
                raise InputError(
                    f"'{name}' has the type {dtype}, which CSV cannot hold. Write Parquet with -o, or add --only."
                )
        return self

    def _key(self, name: str) -> str:
        return str(self.table.columns.index(name))

    def _number_readers(self, names: Sequence[str], levels: Collection[str]) -> Iterator[_Numbers]:
        """Readers for those of `names` that hold only numbers. A column that is ambiguous stays text."""
        if not names:
            return
        try:
            numbers = self._settled(named_reader(self.table, names, categories=levels, outcomes=()))
        except InputError:
            if half := len(names) // 2:
                yield from self._number_readers(names[:half], levels)
                yield from self._number_readers(names[half:], levels)
        else:
            if _has_numbers(numbers.reader):
                yield numbers

    def _settled(self, reader: Reader) -> _Numbers:
        if not _has_numbers(reader):
            return _Numbers(reader, frozenset())
        integers = self._spelt_as_integers(reader)

        def survey(part: Any) -> tuple[Any, set[str]]:
            frame, evidence = reader.read(part)
            return evidence, {name for name in integers if not _is_whole(frame[name].alias(""))}

        evidence, fractional = zip(*self.workers.map(survey, self.table.parts), strict=True)
        better = reader.settle(evidence)
        return _Numbers(reader, integers.difference(*fractional)) if better is reader else self._settled(better)

    def _spelt_as_integers(self, reader: Reader) -> frozenset[str]:
        """In the first part, so that a column written as 1.0, 2.0 stays one of floats."""
        part = self.table.parts[0]
        stored = self.table.cells(part)
        return frozenset(
            name
            for name, column in _numbers_of(reader.read(part)[0]).items()
            if column.dtype.is_float()
            and not stored[self._key(name)].filter(column.is_not_null()).str.contains(r"[^-+0-9\s]").any()
        )


def _numbers_of(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """Null where missing. Each Series loses its name, which Polars would read as a pattern if it were like ^a$."""
    numbers = {column.name: column.alias("") for column in frame if _is_number(column.dtype)}
    return {name: column.fill_nan(None) if column.dtype.is_float() else column for name, column in numbers.items()}


def _is_whole(column: pl.Series) -> bool:
    values = column.drop_nans()
    return bool(((values == values.floor()) & (values.abs() <= 2**53)).all())


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _has_numbers(reader: Reader) -> bool:
    return any(map(_is_number, reader.schema.values()))


def spread(parts: Iterable[tuple[Ints, Floats]], sizes: Sequence[int]) -> Iterator[list[pl.Series]]:
    """From each part's row numbers (n,) and values (columns, n) to columns of its size, null in the other rows."""
    first_row = 0
    for size, (rows, values) in zip(sizes, parts, strict=True):
        if len(rows) < size:
            everywhere = np.full((len(values), size), np.nan)
            everywhere[:, rows - first_row] = values
            values = everywhere
        yield [pl.Series(column, nan_to_null=len(rows) < size) for column in values]
        first_row += size


def beside(cells: InputColumns, added: Iterable[Sequence[pl.Series]]) -> Iterator[pl.DataFrame]:
    """Each part's cells, then its new columns."""
    for stored, new in zip(cells.workers.map(cells.read, cells.table.parts), added, strict=True):
        if len({len(column) for column in (*stored.values(), *new)}) > 1:
            raise InputError(f"{cells.table.name} changed while it was being read. Run the command again.")
        yield pl.DataFrame(stored | {f"new {place}": column for place, column in enumerate(new)})
