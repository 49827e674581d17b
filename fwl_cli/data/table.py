"""Open whatever FILE names as a `Table`."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from fwl_cli.data.protocol import Table
from fwl_cli.errors import InputError
from fwl_cli.model import Reading

PART_ROWS = 200_000


@dataclass(frozen=True)
class _Reader:
    frame: pl.DataFrame

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.frame.schema

    def read(self, part: int) -> tuple[pl.DataFrame, None]:
        return self.frame.slice(part, PART_ROWS), None

    def settle(self, evidence: Sequence[Any]) -> Self:
        return self


class _Loaded:
    def __init__(self, name: str, frame: pl.DataFrame) -> None:
        self.name, self.frame, self.columns = name, frame, frame.columns
        self.parts = range(0, max(frame.height, 1), PART_ROWS)
        self.estimated_rows = frame.height

    def reader(self, columns: Sequence[str], *, categories: Collection[str], outcomes: Collection[str]) -> _Reader:
        return _Reader(pl.DataFrame([self.frame.get_column(name) for name in columns]))

    def cells(self, part: int) -> pl.DataFrame:
        return self.frame.slice(part, PART_ROWS).rename({name: str(i) for i, name in enumerate(self.columns)})

    def locate(self, part: int, row: int) -> str:
        return f"row {part + row + 1}"


@contextmanager
def open_table(file: str, reading: Reading, wanted: Collection[str]) -> Iterator[Table]:
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        if data.startswith(b"PAR1"):
            frame = pl.read_parquet(data)
        else:
            frame = pl.read_csv(data, infer_schema_length=None, null_values=list(reading.na or ["NA", "."]))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    yield _Loaded(file, frame)
