"""Find the header and the separator of a delimited file, from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from unicodedata import normalize

from fwl_cli.data.formats.records import LONGEST_LINE, long_line
from fwl_cli.data.formats.sheet import MOST_COLUMNS, Stored
from fwl_cli.errors import InputError

_SEPARATORS = "\t;|,"  # The comma loses a tie, since it is also a decimal mark.
_HEAD = 1 << 15
_MOST_LINES = 300
_BODY_LINES = 20


@dataclass(frozen=True)
class Dialect:
    separator: str
    columns: tuple[str, ...]
    spare: bool  # each row ends in a separator that the header lacks
    start: int  # the offset of the header's line feed
    line_bytes: int


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    last_line: int


def find_dialect(file: Stored, separator: str | None, wanted: Collection[str]) -> Dialect:
    if separator is not None:
        separator = "\t" if separator in (r"\t", "tab") else separator
        if len(separator.encode(errors="replace")) != 1 or separator in '"\r\n' or not separator.isascii():
            raise InputError(f"--separator takes one ASCII character or tab, not {separator!r}.")
    raw = _first_lines(file)
    lines = [line.decode(errors="surrogateescape").lstrip("\ufeff") for line in raw]
    names = {_key(name) for name in wanted} - {""}
    marks = separator or [mark for mark in _SEPARATORS if any(mark in line for line in lines)] or ","
    splits = {mark: rows for mark in marks if (rows := _rows(lines, mark, file.name))}
    if not splits:
        raise InputError(f"{file.name} is empty.")
    headers = {mark: _header(rows, names) for mark, rows in splits.items()}
    separator = max(headers, key=lambda mark: headers[mark][1])
    rows, index = splits[separator], headers[separator][0]
    columns, spare = _columns(rows[index].cells, rows[index + 1 : index + 1 + _BODY_LINES], names)
    start = list(accumulate(map(len, raw)))[rows[index].last_line] - 1
    return Dialect(
        separator, columns, spare, start, max(1, sum(map(len, raw[-_BODY_LINES:])) // len(raw[-_BODY_LINES:]))
    )


def _first_lines(file: Stored) -> list[bytes]:
    lines: list[bytes] = []
    size = 0
    with file.reading(), file.path.open("rb") as stream:
        while len(lines) < _MOST_LINES and (size < _HEAD or (len(lines) < _BODY_LINES and size < 32 * _HEAD)):
            if not (line := stream.readline(LONGEST_LINE + 2)):
                break
            if len(line) > LONGEST_LINE + 1:
                raise long_line(file.name)
            lines.append(line)
            size += len(line)
    return lines


def _key(name: str) -> str:
    return normalize("NFC", name).strip().casefold()


@cache
def _cell(separator: str) -> re.Pattern[str]:
    mark, pad = re.escape(separator), "" if separator == " " else " *"
    return re.compile(rf'(?:{pad}"([^"]*+(?:""[^"]*+)*)"{pad}\r*|([^{mark}\n]*))({mark}|\n)')


def _rows(lines: Sequence[str], separator: str, name: str) -> list[_Row]:
    """The rows that are not empty."""
    text, rows, at, number = "".join(lines) + "\n", [], 0, 0
    while number < len(lines):
        line = lines[number]
        if line.count(separator) >= MOST_COLUMNS and (number < 2 or '"' not in line):
            raise InputError(f"{name} has more than {MOST_COLUMNS:,} columns, the limit.")
        cells, stop = _quoted_row(text, at, separator) if '"' in line else (line.split(separator), at + len(line))
        number += max(1, text.count("\n", at, stop))
        at, cells = stop, [cell.strip() for cell in cells]
        if any(cells):
            rows.append(_Row(cells, min(number, len(lines)) - 1))
    return rows


def _quoted_row(text: str, at: int, separator: str) -> tuple[list[str], int]:
    cells = []
    for cell in _cell(separator).finditer(text, at):
        cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
        if cell[3] == "\n":
            break
    return cells, cell.end()


def _header(rows: Sequence[_Row], names: set[str]) -> tuple[int, tuple[int, bool, int]]:
    """The header's index, and its merit against that under another separator."""
    body = rows[-_BODY_LINES:]
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    filled = max(sum(map(bool, row.cells)) for row in body if len(row.cells) == width)

    def merit(row: _Row) -> tuple[int, bool, bool]:
        # A spreadsheet pads a title to the table's width, but leaves its cells empty.
        full = sum(map(bool, row.cells)) >= min(filled, max(2, filled - 1))
        return len(names.intersection(map(_key, row.cells))), full and abs(len(row.cells) - width) <= 1, full

    merits = [merit(row) for row in rows]
    index = merits.index(max(merits))
    return index, (merits[index][0], width > 1, sum(len(row.cells) == width for row in rows))


def _columns(header: list[str], body: Sequence[_Row], names: set[str]) -> tuple[tuple[str, ...], bool]:
    if header[0].startswith("#") and _key(header[0]) not in names and _key(header[0][1:]) in names:
        header = [header[0][1:].strip(), *header[1:]]  # NumPy writes its header as a comment.
    if body and not header[-1] and len(body[0].cells) == len(header) - 1:
        return tuple(header[:-1]), False
    extras = [row.cells[-1] for row in body if len(row.cells) == len(header) + 1]
    return tuple(header), 2 * len(extras) > len(body) and not any(extras)
