"""Which of a file's first rows is its header."""

import re
from collections.abc import Sequence
from itertools import pairwise
from unicodedata import normalize

from fwl_cli.data.csv.rows import Body, TextRow, body_of, is_number
from fwl_cli.frozen import frozen

BODY_ROWS = 20


@frozen()
class Header:
    separator: str
    rows: Sequence[TextRow]  # itself, and those under it
    body: Body
    named: int  # of the user's names
    fits: bool  # is as wide as the data
    even: int  # the rows that are as wide as the data
    is_data: bool  # so the file has no header

    @property
    def merit(self) -> tuple[int, bool, int]:
        """Against the header under another separator."""
        return self.named, self.body.width > 1, self.even


def name_key(name: str) -> str:
    return normalize("NFC", name).strip().casefold().replace("\ufdd0", "\n")  # a line break in a workbook


def find_header(separator: str, rows: Sequence[TextRow], names: set[str]) -> Header:
    """The first row with the most of `names`. Without them, the likeliest of the rows above the numbers."""
    body = body_of(rows, BODY_ROWS)
    # NumPy writes its header as a comment.
    rows = [TextRow(row.cells[1:], row.last_line) if row.cells[: -body.width] == ["#"] else row for row in rows]
    filled = max(sum(map(bool, row.cells)) for row in body.rows)
    start = _first_data(rows, body)

    def fits(row: TextRow) -> bool:
        # A spreadsheet pads a title to the table's width, but leaves its cells empty. An index has no name.
        cells = sum(map(bool, row.cells[1:])) + 1
        return cells >= min(filled, max(2, filled - 1)) and abs(len(row.cells) - body.width) <= 1

    def merit(index: int) -> tuple[int, ...]:
        row = rows[index]
        named = len(names.intersection(map(name_key, row.cells)))
        if start is None:
            return named, fits(row), not row.is_remark
        if (index > start and not named) or _is_data(row, body):
            return 0, index == start
        is_wide = len(row.cells) >= body.width - 1 and sum(map(bool, row.cells)) > min(1, body.width - 2)
        adjoins = rows[start].last_line - row.last_line <= start - index
        is_distinct = len(set(row.cells)) == len(row.cells)
        is_exact = len(row.cells) == body.width
        is_name = not (row.is_remark or row.cells[0].startswith("<") or row.cells[0].endswith(":"))
        return named, 2 * is_wide, fits(row), is_name, index < start, is_exact, adjoins, is_distinct

    index = max(range(len(rows)), key=merit)
    even = sum(len(row.cells) == body.width for row in rows)
    is_data = start is not None and _is_data(rows[index], body)
    return Header(separator, rows[index:], body, merit(index)[0], fits(rows[index]), even, is_data)


def _first_data(rows: Sequence[TextRow], body: Body) -> int | None:
    """Where three rows in a run first have numbers in the numeric columns."""
    run, least = 0, min(3, len(rows) - 1)
    for index, row in enumerate(rows if body.numeric else ()):
        run = run + 1 if body.could_hold(row) else 0
        if run >= max(least, 1):
            return index - run + 1
    return None


def _is_data(row: TextRow, body: Body) -> bool:
    """Whether its numbers are like those under it, as the years of a wide table and pandas' 0, 1, 2 are not."""
    others = [other for other in body.rows if other is not row]
    if not body.could_hold(row) or (not row.cells[0] and all(row.cells[1:]) and all(one.cells[0] for one in others)):
        return False
    columns = [at for at in body.numeric if is_number(row.cells[at])]
    if None in (values := [_value(row.cells[at]) for at in columns]):
        return True
    is_whole = all(re.fullmatch("[0-9]{1,15}", row.cells[at]) for at in columns)
    if len(columns) > 3 and ((is_whole and values[0] in (0, 1)) or len(columns) > 7) and _is_ordered(row, columns):
        return 2 * sum(_is_ordered(other, columns) for other in others) > len(others)
    if not is_whole:
        return True
    is_series = _is_ordered(row, columns)
    alike = sum(_is_like(int(row.cells[at]), [one.cells[at] for one in others], is_series) for at in columns)
    return alike == len(columns) if is_series else 2 * alike >= len(columns)


def _value(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _is_ordered(row: TextRow, columns: Sequence[int]) -> bool:
    values = [_value(row.cells[at]) or 0 for at in columns]
    return all(a < b for a, b in pairwise(values)) or all(a > b > 1800 for a, b in pairwise(values))


def _is_like(whole: int, cells: Sequence[str], is_series: bool) -> bool:
    """A number in a rising series may be a name, unless the column has more of its kind."""
    cells = [cell for cell in cells if not is_series or re.fullmatch(r"-?[0-9]+", cell)]
    values = [value for cell in cells if (value := _value(cell)) is not None]
    if is_series and 1800 <= whole <= 2100:
        return bool(values) and all(1800 <= value <= 2100 for value in values)
    return whole <= 3 * max(map(abs, values)) + 3 if values else not is_series
