"""Delimited text, as byte ranges that Polars parses."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

import polars as pl

from fwl_cli.data.csv.aligned import Layout
from fwl_cli.data.csv.dialect import Dialect, find_dialect
from fwl_cli.data.csv.encoding import Text
from fwl_cli.data.csv.records import (
    LONGEST_LINE,
    DamageError,
    Records,
    is_rectangular,
    long_line,
    record_end,
    split_records,
    starts_with_record,
)
from fwl_cli.data.csv.remarks import table_end, without_comments
from fwl_cli.data.files.lines import END, Lines, parse_lines
from fwl_cli.data.files.sheet import PART_ROWS, Hints, Sheet, Stored
from fwl_cli.data.files.spool import Spool
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Reading
from fwl_cli.records.result import Caution

PART_BYTES = (4 << 20, 20 << 20)  # Past 32 MB, the allocator maps fresh pages for every part.
_SAMPLE_BYTES = 1 << 16
_PROBE_BYTES = 1 << 15
_HIDDEN_POINT = "\x01"


@frozen()
class TextPiece:
    """From the line feed before its first row to the one after its last."""

    file: Stored
    separator: str
    width: int
    spare: bool
    start: int
    stop: int
    full: int  # the bytes of a full part
    line_break: str = "\n"  # what stands for one inside a cell

    @property
    def share(self) -> float:
        return (self.stop - self.start) / self.full

    def head(self) -> Self:
        is_small = self.stop - self.start <= 4 * _SAMPLE_BYTES
        return self if is_small else replace(self, stop=_cut(self, self.start + _SAMPLE_BYTES))

    def tail(self) -> Self:
        start = _cut(self, self.stop - _SAMPLE_BYTES) if self.stop - self.start > 4 * _SAMPLE_BYTES else self.stop
        return replace(self, start=start) if start < self.stop else self

    def text(self) -> bytes:
        return self.read(self.stop + 1)

    def read(self, stop: int) -> bytes:
        # Without a header, the first row has no line feed before it, but nothing or the end of a byte order mark.
        data = self.file.read(max(self.start, 0), stop)
        return data if self.start >= 0 and data.startswith(b"\n") else b"\n" + data[self.start >= 0 :]

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        data = self._bytes()
        with self.file.reading():
            frame = self._parse_unquoted(data, positions, hints)
            if frame is None:
                frame = self._parse_checked(data, positions, hints)
        if self.line_break != "\n":
            frame = frame.with_columns(pl.col(pl.String).str.replace_all(self.line_break, "\n", literal=True))
        return [frame.get_column(str(position)) for position in positions]

    def locate(self, row: int) -> str:
        records = self._records(self._bytes())
        start = records.ends[:-1][records.filled][row]
        return f"line {self._line(records.data.count(10, 0, start))}"

    def _line(self, lines_before: int) -> int:
        return self.file.lines_before(self.start + 1) + lines_before + 1

    def _bytes(self) -> bytes:
        data = self.text()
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

    def _parse_unquoted(self, data: bytes, positions: Sequence[int], hints: Hints) -> pl.DataFrame | None:
        """Mostly skips the check of structure: a short or empty row leaves nulls, and a long one fails a whole read."""
        if not hints.floats or self.spare or b'"' in data or data.endswith(b"\r\r\n"):
            return None
        read, floats = sorted({*positions, self.width - 1}), list(map(str, hints.floats))
        with suppress(pl.exceptions.PolarsError):
            frame = self._parse(data, read, hints, quoted=False)
            may_be_empty = all(frame.get_column(name).has_nulls() for name in floats) and (
                frame.select(pl.all_horizontal(pl.col(floats).is_null()).any()).item()
            )
            # The count of separators rules out either fault, but not both: they could cancel.
            doubts = frame.get_column(str(read[-1])).has_nulls() + (len(read) < self.width)
            is_even = not doubts or (doubts == 1 and is_rectangular(data, self.separator, frame.height, self.width))
            if is_even and not may_be_empty:
                return frame
            records = self._records(data)
            return _filled(frame, records) if records.data is data else None
        return None

    def _parse_checked(self, data: bytes, positions: Sequence[int], hints: Hints) -> pl.DataFrame:
        records = self._records(data)
        read = sorted({*positions, self.width - 1} if self.spare else {*positions})
        quoted = b'"' in records.data
        try:
            frame = self._parse(records.data, read, hints, quoted=quoted)
        except pl.exceptions.ComputeError:
            frame = self._parse(records.data, read, Hints(), quoted=quoted, ragged=True)
        frame = _filled(frame, records)
        if self.spare and len(rows := (frame[:, -1].str.strip_chars() != "").arg_true()):
            raise InputError(f"There are more cells than the header has at {self.locate(rows[0])} of {self.file.name}.")
        return frame

    def _parse(
        self, data: bytes, positions: Sequence[int], hints: Hints, *, quoted: bool, ragged: bool = False
    ) -> pl.DataFrame:
        """Polars compares every cell with every mark, so it first gets only those that are likely to occur."""
        if hints.floats and not hints.keep_na:
            cells = data[:_PROBE_BYTES].translate(bytes.maketrans(b'\r"' + self.separator.encode(), b"\n\n\n"))
            likely = tuple(m for m in hints.marks if f"\n{m}\n".encode() in cells or (m == "NA" and b"N" in data))
            if likely != hints.marks:
                with suppress(pl.exceptions.ComputeError):
                    return self._read(data, positions, replace(hints, marks=likely), quoted, ragged)
        return self._read(data, positions, hints, quoted, ragged)

    def _read(self, data: bytes, positions: Sequence[int], hints: Hints, quoted: bool, ragged: bool) -> pl.DataFrame:
        # Asked for decimal commas, Polars still takes a point as decimal, and would read 1.234 for 1234.
        hide = bool(hints.floats) and hints.decimal == "," and b"." in data
        if hide and (_HIDDEN_POINT.encode() in data or self.separator == "."):
            return self._read(data, positions, Hints(), quoted, ragged)
        marks = [mark.replace(".", _HIDDEN_POINT) if hide else mark for mark in hints.marks if hints.floats]
        frame = pl.read_csv(
            data.replace(b".", _HIDDEN_POINT.encode()) if hide else data,
            has_header=False,
            skip_lines=1,
            schema={str(at): pl.Float64 if at in hints.floats else pl.String for at in range(self.width)},
            columns=list(positions) if len(positions) < self.width else None,
            separator=self.separator,
            quote_char='"' if quoted else None,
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


def open_delimited(
    text: Text,
    reading: Reading,
    wanted: Collection[str],
    spool: Spool,
    cells: int = PART_BYTES[1],
    line_break: str = "\n",
) -> Sheet:
    file, lines = text.file, parse_lines(reading.lines)
    dialect = find_dialect(file, reading, lines, wanted)
    if isinstance(dialect, Layout):
        with file.reading(), file.path.open(encoding="utf-8", newline="\n") as stream:
            tabbed = spool.keep((dialect.with_tabs(line).encode() for line in stream), file.name)
        return open_delimited(replace(text, file=tabbed), replace(reading, separator="\t"), wanted, spool, cells)
    spans = [(max(start, dialect.start), stop) for start, stop in (lines or Lines()).offsets(file)]
    spans = [(start, stop) for start, stop in spans if start < stop]
    below = comments = 0
    if spans and (lines is None or lines.last == END):
        stop, below = table_end(file, dialect.separator, dialect.body, *spans[-1], guess=lines is None)
        spans[-1] = spans[-1][0], stop
    if text.has_hash:
        file, comments = without_comments(file, dialect.separator, dialect.body, spans, spool, guess=lines is None)
    pieces = _pieces(file, dialect, spans, cells, line_break)
    sample, columns = pieces[0].head() if pieces else None, [one.replace(line_break, "\n") for one in dialect.columns]
    dtypes, rows = [pl.String()] * len(dialect.columns), sum(b - a for a, b in spans) // dialect.line_bytes
    notes = text.notes + _account(file.name, dialect.above, comments, below)
    return Sheet(file.name, "text", columns, dtypes, pieces, rows, sample, dialect.separator, notes=notes)


def _account(name: str, above: int, comments: int, below: int) -> tuple[Caution, ...]:
    kinds = (("{} above the table", above), ("{} of comments", comments), ("{} under the table", below))
    counts = [words.format(f"{count:,} line{'s' * (count > 1)}") for words, count in kinds if count]
    return (Caution("lines_left_out", f"Left out of {name}: {', '.join(counts)}."),) if counts else ()


def _pieces(
    file: Stored, dialect: Dialect, spans: Sequence[tuple[int, int]], cells: int, line_break: str
) -> list[TextPiece]:
    """The rows between each pair of offsets."""
    least, most = PART_BYTES
    step = min(max(PART_ROWS * dialect.line_bytes, least), most, 4 * cells)
    width = len(dialect.columns) + dialect.spare
    whole = TextPiece(file, dialect.separator, width, dialect.spare, 0, 0, step, line_break)
    pieces = []
    for start, stop in spans:
        rest = replace(whole, start=start - 1, stop=stop - 1)
        while rest.start < rest.stop:
            end = rest.stop if rest.share < 1.25 else _cut(rest, rest.start + step)
            pieces.append(replace(rest, stop=end))
            rest = replace(rest, start=end)
    return pieces


def _cut(piece: TextPiece, target: int) -> int:
    """The end of a record soon after `target`.

    Looking only nearby saves a pass over the file. A wrong cut cannot go unseen: it leaves a quote open before it.
    """
    file, start = piece.file, piece.start
    window = file.read(target, target + max(_PROBE_BYTES, 80 * piece.width))
    window = window[: window.rfind(b"\n") + 1]
    for _, feed in zip(range(20), re.finditer(b"\n", window), strict=False):
        if starts_with_record(window[feed.start() :], piece.separator, piece.width):
            return min(target + feed.start(), piece.stop)
    end = record_end(piece.read(target + LONGEST_LINE + 1), piece.separator, target - start)
    if end < 0 and target + LONGEST_LINE < file.size:
        raise long_line(file.name)
    return min(start + end, piece.stop) if end >= 0 else piece.stop
