"""JSON Lines, as byte ranges. The keys and their types come from every line."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Self

import polars as pl

from fwl_cli.data.csv.records import LONGEST_LINE, long_line
from fwl_cli.data.execution.limits import cores
from fwl_cli.data.execution.stream import Threads
from fwl_cli.data.files.lines import Lines
from fwl_cli.data.files.sheet import Hints, Sheet, Stored, failures_of
from fwl_cli.data.files.spool import Spool
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

PART_BYTES = 16 << 20
_END_BYTES = 1 << 16


@frozen()
class JsonPiece:
    file: Stored
    schema: Mapping[str, pl.DataType]
    start: int
    stop: int

    @property
    def share(self) -> float:
        return (self.stop - self.start) / PART_BYTES

    def head(self) -> Self:
        return self if self.stop - self.start <= 4 * _END_BYTES else replace(self, stop=self._line_after(self.start))

    def tail(self) -> Self:
        is_small = self.stop - self.start <= 4 * _END_BYTES
        start = self.stop if is_small else self._line_after(self.stop - 2 * _END_BYTES)
        return replace(self, start=start) if start < self.stop else self

    def _line_after(self, offset: int) -> int:
        feed = self.file.read(offset + _END_BYTES, offset + 2 * _END_BYTES).find(b"\n")
        return self.stop if feed < 0 else offset + _END_BYTES + feed + 1

    def load(self, positions: Sequence[int], hints: Hints) -> list[pl.Series]:
        items = list(self.schema.items())
        with self.file.reading():
            data = self.file.read(self.start, self.stop)
            return pl.read_ndjson(data, schema=dict(items[position] for position in positions)).get_columns()

    def locate(self, row: int) -> str:
        lines = self.file.read(self.start, self.stop).split(b"\n")
        index = [index for index, line in enumerate(lines) if line.strip()][row]
        return f"line {self.file.lines_before(self.start) + index + 1}"


def open_json_lines(file: Stored, lines: Lines) -> Sheet:
    spans = [span for start, stop in lines.offsets(file) for span in pairwise(_cuts(file, start, stop))]
    if not spans:
        return Sheet(file.name, "JSON", [""], [pl.String()], [], 0)
    found: dict[str, set[pl.DataType]] = {}
    for part_schema in Threads(min(cores(), 4)).map(lambda span: _schema(file, *span), spans):
        for key, dtype in part_schema.items():
            found.setdefault(key, set()).add(dtype)
    schema = {key: _common(dtypes - {pl.Null()}) for key, dtypes in found.items()}
    pieces = [JsonPiece(file, schema, start, stop) for start, stop in spans]
    head = file.read(0, 1 << 16)
    rows = sum(stop - start for start, stop in spans) * (head.count(b"\n") + 1) // len(head)
    return Sheet(
        file.name, "JSON", [key.strip() for key in schema], list(schema.values()), pieces, rows, pieces[0].head()
    )


def array_as_lines(file: Stored, spool: Spool) -> Stored:
    with failures_of(file.name, ValueError, RecursionError):
        rows = json.loads(file.read(0, file.size), parse_constant=str)
    return spool.keep((json.dumps(row).encode() + b"\n" for row in rows), file.name)


def _cuts(file: Stored, start: int, stop: int) -> list[int]:
    cuts = [start]
    with file.reading(), file.path.open("rb") as stream:
        while cuts[-1] < stop:
            stream.seek(min(cuts[-1] + PART_BYTES, stop - 1))
            if len(stream.readline(LONGEST_LINE + 1)) > LONGEST_LINE:
                raise long_line(file.name)
            cuts.append(stream.tell())
    return cuts


def _schema(file: Stored, start: int, stop: int) -> Mapping[str, pl.DataType]:
    data = file.read(start, stop)
    with file.reading():
        try:
            return pl.scan_ndjson(data, infer_schema_length=None).collect_schema() if data.strip() else {}
        except pl.exceptions.PolarsError:
            # Polars does not say which line.
            for index, line in enumerate(data.split(b"\n")):
                if line.strip() and not _is_object(line):
                    number = file.lines_before(start) + index + 1
                    fix = "Write null for NaN" if b"NaN" in line else "Mend it"
                    raise InputError(f"Line {number} of {file.name} is not one JSON object. {fix}.") from None
            raise


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line, parse_constant=int), dict)  # NaN is not JSON, and int refuses it.
    except (ValueError, RecursionError):
        return False


def _common(dtypes: set[pl.DataType]) -> pl.DataType:
    """Whole numbers come as text, since long ids among fractions must not merge; the typing rule reads them."""
    nested = next((dtype for dtype in dtypes if dtype.is_nested()), None)
    return nested if nested is not None else pl.Float64() if dtypes == {pl.Float64()} else pl.String()
