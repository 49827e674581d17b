"""Sheets whose grid is too large for the reader of workbooks. Rows and columns count from 0."""

import re
from collections.abc import Iterable, Iterator
from html import unescape

from fwl_cli.frozen import frozen

STRAY_CELLS, _SPARSE_CELLS = 5_000_000, 30_000_000  # An empty cell takes over 100 bytes to read.
# The reader knows these tags by their prefixes too.
_ODS_SHEET = re.compile(rb'(<table:table\s[^>]*?\btable:name="([^"]*)"[^>]*(?<!/)>).*?(</table:table>)', re.DOTALL)
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table-(row|cell)(?![\w-])([^>]*)")
_ODS_REPEATS = re.compile(rb'-repeated="(\d+)"')


@frozen()
class Oversize:
    reason: str
    rows: int  # that hold a value


def oversize_of(sheet: str, filled: Iterable[tuple[int, int]]) -> Oversize | None:
    """The reader holds every cell from the first row to the last value, and aborts if it cannot."""
    count, rows, columns = 0, dict[int, int](), dict[int, int]()
    for row, column in filled:
        count, rows[row], columns[column] = count + 1, column, row
    if not count:
        return None
    bottom, right = max(rows), max(columns)
    height, width = bottom + 1, right + 1 - min(columns)
    if height * width > STRAY_CELLS + 10 * len(rows) * len(columns):
        ends = {(bottom, rows[bottom]): height / len(rows), (columns[right], right): width / len(columns)}
        cells = [cell for cell, stretch in sorted(ends.items()) if stretch > 2] or ends
        far = " and ".join(f"{column_letters(column)}{row + 1}" for row, column in cells)
        reason = f"is nearly empty, but has values as far out as {far}. Delete the stray ones."
    elif height * width > _SPARSE_CELLS + 10 * count:
        reason = f"is too large to read, with {height:,} rows of {width:,} mostly empty columns. Save it as CSV."
    else:
        return None
    return Oversize(f"Sheet {sheet!r} {reason}", len(rows))


def without_oversize(content: bytes) -> tuple[bytes, dict[str, Oversize]]:
    """With the sheets that were emptied. The reader lays out all of an .ods file as it opens it."""
    emptied = {}

    def kept(sheet: re.Match[bytes]) -> bytes:
        if oversize := oversize_of(name := unescape(sheet[2].decode()), _ods_cells(sheet[0])):
            emptied[name] = oversize
        return sheet[1] + sheet[3] if oversize else sheet[0]

    return _ODS_SHEET.sub(kept, content), emptied


def _ods_cells(sheet: bytes) -> Iterator[tuple[int, int]]:
    """The row and column of each that is filled. Of a repeated block, its top and left edges are enough."""
    top = bottom = column = 0
    for tag in _ODS_TAG.finditer(sheet):
        kind, attributes = tag.groups()
        repeats = int(found[1]) if (found := _ODS_REPEATS.search(attributes)) else 1
        if kind == b"row":
            top, bottom, column = bottom, bottom + repeats, 0
            continue
        if b"office:value" in attributes:
            for across in range(column, column + repeats):
                yield top, across
            for down in range(top + 1, bottom):
                yield down, column
        column += repeats


def column_letters(column: int) -> str:
    return (column_letters(column // 26 - 1) if column > 25 else "") + chr(65 + column % 26)
