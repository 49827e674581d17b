"""Find the header and the separator of a delimited file, from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from unicodedata import normalize

from fwl_cli.data.csv.records import LONGEST_LINE, long_line
from fwl_cli.data.files.sheet import MOST_COLUMNS, Stored
from fwl_cli.data.types.shapes import BLANKS
from fwl_cli.errors import InputError

_SEPARATORS = "\t;|,"  # The comma loses a tie, since it is also a decimal mark.
_RARE_SEPARATORS = " :~^\x01\x1f"  # tried only where the usual ones show none of the names
_HEADS = ((40, 1 << 15), (300, 1 << 15), (5000, 1 << 19))  # lines and bytes, for ever longer searches
_RULE = r"(?=.*--)[-+=:|,;\t ]+"
# What a SQL client prints under its rows: a rule, or their count.
_FOOTER = re.compile(rb"(?:\n(?:\+-[-+]+|\(\d+ rows?(?: affected)?\)|\d+ rows? (?:selected\.|in set.*+))\s*?)+\Z")
_BODY_LINES = 20


@dataclass(frozen=True)
class Dialect:
    separator: str
    columns: tuple[str, ...]
    spare: bool  # each row ends in a separator that the header lacks
    start: int  # the offset of the line feed before the first row
    stop: int  # and of the last row's last byte
    line_bytes: int


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    last_line: int


@dataclass(frozen=True)
class _Header:
    separator: str
    rows: Sequence[_Row]  # itself, and those under it
    named: int
    fits: bool  # is as wide as the data
    merit: tuple[int, bool, int]  # against the header under another separator


def find_dialect(file: Stored, separator: str | None, wanted: Collection[str]) -> Dialect:
    if separator is not None:
        separator = "\t" if separator in (r"\t", "tab") else separator
        if len(separator.encode(errors="replace")) != 1 or separator in '"\r\n' or not separator.isascii():
            raise InputError(f"--separator takes one ASCII character or tab, not {separator!r}.")
    names = {_key(name) for name in wanted} - {""}
    raw: list[bytes] = []
    header = None
    for head in _HEADS:
        if len(longer := _first_lines(file, *head)) > len(raw):
            raw, lines = longer, [line.decode(errors="surrogateescape").lstrip("\ufeff") for line in longer]
            header = _best_header(lines, separator, names, file.name)
        if sum(map(len, raw)) == file.size or (header and _is_sure(header, names, head == _HEADS[0])):
            break
    if header is None:
        raise InputError(f"{file.name} is empty.")
    top, *body = header.rows[: 1 + _BODY_LINES]
    end = body.pop(0) if body and re.fullmatch(_RULE, "".join(body[0].cells)) else top
    if _has_row_names(top, body, lines, header.separator):
        columns, spare = ("", *top.cells), False
    else:
        columns, spare = _columns(top.cells, body, names)
    start = sum(map(len, raw[: end.last_line + 1])) - 1
    ending = file.read(max(start, file.size - 4096), file.size)
    footer = _FOOTER.search(ending) if len(columns) > 1 else None
    stop = file.size - (len(footer[0]) if footer else 1)
    line_bytes = max(1, sum(map(len, raw[-_BODY_LINES:])) // len(raw[-_BODY_LINES:]))
    return Dialect(header.separator, columns, spare, start, stop, line_bytes)


def _is_sure(header: _Header, names: set[str], at_first_look: bool) -> bool:
    if at_first_look:
        return bool(names) and header.named == len(names) and header.fits and len(header.rows) > _BODY_LINES
    return header.named > 0 or (not names and len(header.rows[0].cells) > 1)


def _best_header(lines: Sequence[str], separator: str | None, names: set[str], file: str) -> _Header | None:
    def headers(marks: str) -> list[_Header]:
        return [_header(mark, rows, names) for mark in marks if (rows := _rows(lines, mark, file))]

    def present(marks: str) -> str:
        return "".join(mark for mark in marks if any(mark in line for line in lines))

    if separator is None and lines and (told := re.fullmatch(r'"?sep=([ !#-~\t])"?\s*', lines[0])):
        separator, lines = told[1], ["\n", *lines[1:]]  # Excel's own line
    found = headers(separator or present(_SEPARATORS) or ",")
    if separator is None and not any(one.named if names else len(one.rows[0].cells) > 1 for one in found):
        # Columns aligned with runs of spaces would shift from row to row.
        rare = (one for one in headers(present(_RARE_SEPARATORS)) if one.fits and all(one.rows[0].cells[1:]))
        found += [one for one in rare if (one.named > 1 if names else _is_even(one))]
    return max(found, key=lambda header: header.merit, default=None)


def _is_even(header: _Header) -> bool:
    return header.merit[2] >= len(header.rows) - 1 and not header.rows[0].cells[0].startswith("#")


def _first_lines(file: Stored, most: int, most_bytes: int) -> list[bytes]:
    lines: list[bytes] = []
    size = 0
    with file.reading(), file.path.open("rb") as stream:
        while len(lines) < most and (size < most_bytes or (len(lines) < _BODY_LINES and size < 1 << 20)):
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
        at, cells = stop, [cell.strip(BLANKS) for cell in cells]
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


def _header(separator: str, rows: Sequence[_Row], names: set[str]) -> _Header:
    body = rows[-_BODY_LINES:]
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    filled = max(sum(map(bool, row.cells)) for row in body if len(row.cells) == width)

    def merit(row: _Row) -> tuple[int, bool, bool]:
        # A spreadsheet pads a title to the table's width, but leaves its cells empty.
        full = sum(map(bool, row.cells)) >= min(filled, max(2, filled - 1))
        return len(names.intersection(map(_key, row.cells))), full and abs(len(row.cells) - width) <= 1, full

    merits = [merit(row) for row in rows]
    index = merits.index(max(merits))
    named, fits, _ = merits[index]
    return _Header(separator, rows[index:], named, fits, (named, width > 1, sum(len(r.cells) == width for r in rows)))


def _has_row_names(header: _Row, body: Sequence[_Row], lines: Sequence[str], separator: str) -> bool:
    """R's write.table opens each row with its number, which it quotes as it does no other, and gives it no header."""
    numbered = re.compile(rf'"[0-9]+"(?=.*?{re.escape(separator)}-?[0-9])')
    return (
        len({row.cells[0] for row in body}) == len(body) > 1
        and lines[header.last_line].startswith('"')
        and all(len(row.cells) == len(header.cells) + 1 and numbered.match(lines[row.last_line]) for row in body)
    )


def _columns(header: list[str], body: Sequence[_Row], names: set[str]) -> tuple[tuple[str, ...], bool]:
    if header[0].startswith("#") and _key(header[0]) not in names and _key(header[0][1:]) in names:
        header = [header[0][1:].strip(), *header[1:]]  # NumPy writes its header as a comment.
    if body and (width := len(body[0].cells)) < len(header) and not any(header[width:]):
        return tuple(header[:width]), False
    extras = [row.cells[-1] for row in body if len(row.cells) == len(header) + 1]
    return tuple(header), 2 * len(extras) > len(body) and not any(extras)
