"""Parquet and Arrow files, as slices of rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Self

import polars as pl

from fwl_cli.data.files.formats.arrow_schema import categoricals, read_declared
from fwl_cli.data.files.lines import Lines
from fwl_cli.data.files.sheet import PART_ROWS, Hints, Sheet, Stored
from fwl_cli.data.files.spool import Spool

# Cutting a row group decodes its pages again, so one stays whole up to 128 MB of numbers.
MOST_CELLS = 16_000_000
_USUAL_CELLS = 3_000_000
_END_ROWS = 1000


@dataclass(frozen=True)
class Slice:
    file: Stored
    format: str
    start: int
    rows: int
    share: float

    def head(self) -> Self:
        return self if self.rows <= 4 * _END_ROWS else replace(self, rows=_END_ROWS)

    def tail(self) -> Self:
        rows = self.head().rows
        return replace(self, start=self.start + self.rows - rows, rows=rows)

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        with self.file.reading():
            rows = _scan(self.file, self.format).slice(self.start, self.rows)
            return rows.select(pl.nth(positions)).collect().get_columns()

    def locate(self, row: int) -> str:
        return f"row {self.start + row + 1}"


@lru_cache(maxsize=16)
def _scan(file: Stored, format: str) -> pl.LazyFrame:
    """Kept with its parsed footer, which grows with the file and would otherwise be parsed for every slice."""
    scan = pl.scan_parquet if format == "Parquet" else pl.scan_ipc
    frame = scan(file.path, glob=False, hive_partitioning=False)
    frame.collect_schema()
    return frame


def open_columnar(file: Stored, format: str, cells: int = MOST_CELLS) -> Sheet:
    with file.reading():
        schema, groups = _scan(file, format).collect_schema(), _row_groups(file, format)
    width = max(1, len(schema))
    most = max(1, min(cells, MOST_CELLS) // width)
    # Each column of each part costs Python calls, so a very wide file keeps some thousands of rows in a part.
    usual = min(PART_ROWS, most, max(_USUAL_CELLS // width, 30_000))
    cuts = pairwise([0, *_cuts(groups, usual // 2, most if format == "Parquet" else usual)])
    pieces = [Slice(file, format, start, stop - start, (stop - start) / usual) for start, stop in cuts if stop > start]
    return _described(Sheet(file.name, format, (), schema.dtypes(), pieces, sum(groups)), file, format, schema)


def open_arrow_stream(file: Stored, spool: Spool) -> Sheet:
    """A stream has no index of its batches, so it is rewritten as a file."""
    path = spool.new_path()
    with file.reading():
        frame = pl.read_ipc_stream(file.path)
        frame.write_ipc(path)
    return _described(open_columnar(Stored.at(path, file.name), "Arrow"), file, "Arrow stream", frame.schema)


def _described(sheet: Sheet, file: Stored, format: str, schema: pl.Schema) -> Sheet:
    declared = read_declared(file, format)
    columns = [declared.name(name) for name in schema]
    return replace(sheet, columns=columns, categoricals=categoricals(file, format, schema, declared))


def rows_of(sheet: Sheet, lines: Lines) -> Sheet:
    """Of a sheet of slices, the rows that --lines names."""
    pieces = [
        replace(piece, start=start, rows=stop - start, share=piece.share * (stop - start) / piece.rows)
        for piece in sheet.pieces
        if isinstance(piece, Slice)
        for start, stop in lines.rows(piece.start, piece.start + piece.rows)
    ]
    return replace(sheet, pieces=pieces, rows=sum(piece.rows for piece in pieces))


def _row_groups(file: Stored, format: str) -> list[int]:
    # Polars has no public way to list row groups. Without the private one, slices are unaligned and a third slower.
    describe = getattr(getattr(pl, "_plr", None), "_parquet_metadata_pruned_json", None)
    if format == "Parquet" and describe:
        return [group["num_rows"] for group in json.loads(describe(str(file.path), [], []))["row_groups"]]
    return [_scan(file, format).select(pl.len()).collect().item()]


def _cuts(groups: Sequence[int], least: int, most: int) -> Iterator[int]:
    """Joins small groups, and divides large ones evenly."""
    start = stop = 0
    for rows in groups:
        stop += rows
        if stop - start >= least:
            count = -(-(stop - start) // most)
            yield from (start + (stop - start) * (index + 1) // count for index in range(count))
            start = stop
    yield stop
