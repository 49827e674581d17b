"""Parquet and Arrow files, as slices of rows."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Self

import polars as pl

from fwl_cli.data.execution.memory import part_cells
from fwl_cli.data.files.formats.arrow_schema import categoricals, read_declared
from fwl_cli.data.files.lines import Lines
from fwl_cli.data.files.sheet import MOST_COLUMNS, PART_ROWS, Hints, Sheet, Stored, failures_of
from fwl_cli.data.files.spool import Spool
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

# Cutting a row group decodes its pages again, so one stays whole up to 128 MB of numbers.
MOST_CELLS = 16_000_000
_USUAL_CELLS = 3_000_000
_END_ROWS = 1000
_STORED_BYTES = 32  # that may be read at once, for each cell of a part
_PAGE_BYTES = 3 << 20  # that a streamed column holds


@frozen()
class Slice:
    file: Stored
    format: str
    start: int
    rows: int
    share: float
    together: int = MOST_COLUMNS  # columns to read at a time

    def head(self) -> Self:
        return self if self.rows <= 4 * _END_ROWS else replace(self, rows=_END_ROWS)

    def tail(self) -> Self:
        rows = self.head().rows
        return replace(self, start=self.start + self.rows - rows, rows=rows)

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        with self.file.reading():
            rows = _scan(self.file, self.format).slice(self.start, self.rows)
            runs = (positions[at : at + self.together] for at in range(0, len(positions), self.together))
            return [column for run in runs for column in rows.select(pl.nth(run)).collect()]

    def locate(self, row: int) -> str:
        return f"row {self.start + row + 1}"


@lru_cache(maxsize=16)
def _scan(file: Stored, format: str) -> pl.LazyFrame:
    """Kept with its parsed footer, which grows with the file and would otherwise be parsed for every slice."""
    scan = pl.scan_parquet if format == "Parquet" else pl.scan_ipc
    frame = scan(file.path, glob=False, hive_partitioning=False)
    frame.collect_schema()
    return frame


def open_parquet(file: Stored, cells: int, spool: Spool) -> Sheet:
    """Polars holds a row group's stored bytes to read any of its rows. In little memory, that takes another way."""
    sheet, room = open_columnar(file, "Parquet", cells), _STORED_BYTES * cells
    if file.size <= room or not sheet.rows:
        return sheet
    width, group_bytes = len(sheet.columns), file.size * max(_row_groups(file, "Parquet")) // sheet.rows
    if group_bytes <= room:
        return sheet
    if width * _PAGE_BYTES <= 2 * room:
        return _in_small_groups(sheet, file, cells, spool)
    if together := room * width // group_bytes:
        return replace(
            sheet, pieces=[replace(one, together=together) for one in sheet.pieces if isinstance(one, Slice)]
        )
    least = min(group_bytes // width, width * _PAGE_BYTES // 2) // _STORED_BYTES + 1
    megabytes = bisect_left(range(1 << 30), least, key=lambda count: part_cells(count << 20))
    raise InputError(
        f"{file.name} has a row group of {group_bytes >> 20:,} MB. Allow --memory {megabytes}M, "
        "or write the file with smaller row groups."
    )


def _in_small_groups(sheet: Sheet, file: Stored, cells: int, spool: Spool) -> Sheet:
    """With its rows rewritten as Parquet, without Polars."""
    from arro3 import io

    path, rows = spool.new_path(), max(4, min(PART_ROWS, cells // len(sheet.columns)))
    with failures_of(file.name, Exception):  # arro3 raises nothing narrower.
        source = str(file.path)
        batches = io.read_ipc(source) if sheet.format == "Arrow" else io.read_parquet(source, batch_size=rows // 4)
        io.write_parquet(batches, str(path), max_row_group_size=rows, compression="snappy", dictionary_enabled=False)
    return replace(sheet, pieces=open_columnar(Stored.at(path, file.name), "Parquet", cells).pieces)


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


def open_arrow(file: Stored, cells: int, spool: Spool) -> Sheet:
    """pandas leaves -1 under a missing category. Arrow allows that and Polars does not, so it is rewritten."""
    sheet = open_columnar(file, "Arrow")
    is_unreadable = sheet.categoricals and read_declared(file, "Arrow").by_pandas
    return _in_small_groups(sheet, file, cells, spool) if is_unreadable else sheet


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
