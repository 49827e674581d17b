"""Delimited text, as byte ranges that Polars parses."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from fwl_cli.data.csv.dialect import Dialect, find_dialect
from fwl_cli.data.csv.records import (
    LONGEST_LINE,
    DamageError,
    Records,
    long_line,
    record_end,
    split_records,
    starts_with_record,
)
from fwl_cli.data.files.sheet import PART_ROWS, Hints, Sheet, Stored
from fwl_cli.errors import InputError

PART_BYTES = (4 << 20, 20 << 20)  # Past 32 MB, the allocator maps fresh pages for every part.
_SAMPLE_BYTES = 1 << 16
_PROBE_BYTES = 1 << 15
_HIDDEN_POINT = "\x01"


@dataclass(frozen=True)
class TextPiece:
    """From the line feed before its first row to the one after its last."""

    file: Stored
    separator: str
    width: int
    spare: bool
    start: int
    stop: int
    share: float

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        data = self._bytes()
        with self.file.reading():
            frame = self._parse_whole(data, hints) if len(positions) == self.width else None
            if frame is None:
                frame = self._parse_checked(data, positions, hints)
        return [frame.get_column(str(position)) for position in positions]

    def locate(self, row: int) -> str:
        records = self._records(self._bytes())
        start = records.ends[:-1][records.filled][row]
        return f"line {self._line(records.data.count(10, 0, start))}"

    def _line(self, lines_before: int) -> int:
        return self.file.lines_before(self.start) + lines_before + 2

    def _bytes(self) -> bytes:
        data = self.file.read(self.start, self.stop + 1)
        for at in range(LONGEST_LINE // 2, len(data), LONGEST_LINE // 2):
            if (data.find(b"\n", at) + 1 or len(data)) - data.rfind(b"\n", 0, at) > LONGEST_LINE + 2:
                raise long_line(self.file.name)
        return data if data.endswith(b"\n") else data + b"\n"

    def _records(self, data: bytes) -> Records:
        try:
            return split_records(data, self.separator, self.width)
        except DamageError as damage:
            lines_before, fault = damage.args
            raise InputError(f"Line {self._line(lines_before)} of {self.file.name} {fault}") from None

    def _parse_whole(self, data: bytes, hints: Hints) -> pl.DataFrame | None:
        """Skips the check of structure: read whole, a long row fails and a short or empty one leaves nulls."""
        if hints.floats and b'"' not in data and not data.endswith(b"\r\r\n"):
            last, first = self.width - 1, min(hints.floats)
            with suppress(pl.exceptions.PolarsError):
                frame = self._parse(data, range(self.width), hints)
                if frame.to_series(last).has_nulls() or frame.to_series(first).has_nulls():
                    records = self._records(data)
                    return _filled(frame, records) if records.data is data else None
                return frame
        return None

    def _parse_checked(self, data: bytes, positions: Sequence[int], hints: Hints) -> pl.DataFrame:
        records = self._records(data)
        read = sorted({*positions, self.width - 1} if self.spare else {*positions})
        try:
            frame = self._parse(records.data, read, hints)
        except pl.exceptions.ComputeError:
            frame = self._parse(records.data, read, Hints(), ragged=True)
        frame = _filled(frame, records)
        if self.spare and len(rows := (frame[:, -1].str.strip_chars() != "").arg_true()):
            raise InputError(f"There are more cells than the header has at {self.locate(rows[0])} of {self.file.name}.")
        return frame

    def _parse(self, data: bytes, positions: Sequence[int], hints: Hints, ragged: bool = False) -> pl.DataFrame:
        """Polars compares every cell with every mark, so it first gets only those that are likely to occur."""
        cells = {"NA", *re.split(f'[{re.escape(self.separator)}\r\n"]', data[:_PROBE_BYTES].decode(errors="ignore"))}
        likely = tuple(mark for mark in hints.marks if mark in cells)
        if hints.floats and not hints.keep_na and likely != hints.marks:
            with suppress(pl.exceptions.ComputeError):
                return self._read(data, positions, replace(hints, marks=likely), ragged)
        return self._read(data, positions, hints, ragged)

    def _read(self, data: bytes, positions: Sequence[int], hints: Hints, ragged: bool) -> pl.DataFrame:
        # Asked for decimal commas, Polars still takes a point as decimal, and would read 1.234 for 1234.
        hide = bool(hints.floats) and hints.decimal == "," and b"." in data
        if hide and (_HIDDEN_POINT.encode() in data or self.separator == "."):
            return self._read(data, positions, Hints(), ragged)
        marks = [mark.replace(".", _HIDDEN_POINT) if hide else mark for mark in hints.marks if hints.floats]
        frame = pl.read_csv(
            data.replace(b".", _HIDDEN_POINT.encode()) if hide else data,
            has_header=False,
            skip_lines=1,
            schema={str(at): pl.Float64 if at in hints.floats else pl.String for at in range(self.width)},
            columns=list(positions) if len(positions) < self.width else None,
            separator=self.separator,
            quote_char='"' if b'"' in data else None,
            decimal_comma=hints.decimal == ",",
            null_values=dict.fromkeys(map(str, hints.floats), "NA") if hints.keep_na else marks or None,
            missing_columns="insert",
            extra_columns="ignore" if ragged else None,  # only an empty row can be too long by then
            truncate_ragged_lines=ragged,
        )
        if hide:
            return frame.with_columns(pl.col(pl.String).str.replace_all(_HIDDEN_POINT, ".", literal=True))
        return frame


def _filled(frame: pl.DataFrame, records: Records) -> pl.DataFrame:
    if frame.height != len(records.filled):
        raise pl.exceptions.ComputeError(f"{frame.height} rows parsed of {len(records.filled)}")
    return frame if records.filled.all() else frame.filter(pl.Series(records.filled))


def open_delimited(file: Stored, separator: str | None, wanted: Collection[str], cells: int = PART_BYTES[1]) -> Sheet:
    dialect = find_dialect(file, separator, wanted)
    least, most = PART_BYTES
    step = min(max(PART_ROWS * dialect.line_bytes, least), most, 4 * cells)
    width = len(dialect.columns) + dialect.spare

    def piece(start: int, stop: int) -> TextPiece:
        return TextPiece(file, dialect.separator, width, dialect.spare, start, stop, (stop - start) / step)

    last, cuts = dialect.stop, [dialect.start]
    while cuts[-1] < last:
        is_last = last - cuts[-1] < 1.25 * step
        cuts.append(last if is_last else _cut(file, dialect, cuts[-1], cuts[-1] + step))
    pieces = [piece(start, stop) for start, stop in pairwise(cuts)]
    sample = pieces[0] if pieces else None
    if sample and sample.stop - sample.start > 4 * _SAMPLE_BYTES:
        sample = piece(sample.start, _cut(file, dialect, sample.start, sample.start + _SAMPLE_BYTES))
    dtypes, rows = [pl.String()] * len(dialect.columns), (last - dialect.start) // dialect.line_bytes
    return Sheet(file.name, "text", dialect.columns, dtypes, pieces, rows, sample, dialect.separator)


def _cut(file: Stored, dialect: Dialect, start: int, target: int) -> int:
    """The end of a record soon after `target`, given that one ends at `start`.

    Looking only nearby saves a pass over the file. A wrong cut cannot go unseen: it leaves a quote open before it.
    """
    window = file.read(target, target + max(_PROBE_BYTES, 4 * dialect.line_bytes))
    window = window[: window.rfind(b"\n") + 1]
    for _, feed in zip(range(20), re.finditer(b"\n", window), strict=False):
        if starts_with_record(window[feed.start() :], dialect.separator, len(dialect.columns) + dialect.spare):
            return target + feed.start()
    end = record_end(file.read(start, target + LONGEST_LINE + 1), dialect.separator, target - start)
    if end < 0 and target + LONGEST_LINE < file.size:
        raise long_line(file.name)
    return min(start + end, dialect.stop) if end >= 0 else dialect.stop
