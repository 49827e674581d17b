"""Which of a file's first rows is its header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import normalize

from fwl_cli.data.csv.rows import Body, Row, body_of, is_number

BODY_ROWS = 20


@dataclass(frozen=True)
class Header:
    separator: str
    rows: Sequence[Row]  # itself, and those under it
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


def find_header(separator: str, rows: Sequence[Row], names: set[str]) -> Header:
    """The first row with the most of `names`. Without them, the likeliest of the rows above the numbers."""
    body = body_of(rows, BODY_ROWS)
    filled = max(sum(map(bool, row.cells)) for row in body.rows)
    start = _first_data(rows, body)

    def fits(row: Row) -> bool:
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
        is_name = not (row.is_remark or row.cells[0].endswith(":"))
        return named, 2 * is_wide, fits(row), is_name, is_exact, adjoins, is_distinct

    index = max(range(len(rows)), key=merit)
    even = sum(len(row.cells) == body.width for row in rows)
    is_data = start is not None and _is_data(rows[index], body)
    return Header(separator, rows[index:], body, merit(index)[0], fits(rows[index]), even, is_data)


def _first_data(rows: Sequence[Row], body: Body) -> int | None:
    """Where three rows in a run first have numbers in the numeric columns."""
    run, least = 0, min(3, len(rows) - 1)
    for index, row in enumerate(rows if body.numeric else ()):
        run = run + 1 if body.could_hold(row) else 0
        if run >= max(least, 1):
            return index - run + 1
    return None


def _is_data(row: Row, body: Body) -> bool:
    """Whether its numbers are like those under it, as the years of a wide table and pandas' 0, 1, 2 are not."""
    if not body.could_hold(row):
        return False
    columns = [at for at in body.numeric if is_number(row.cells[at])]
    if not all(re.fullmatch("[0-9]{1,15}", row.cells[at]) for at in columns):
        return True
    values = [int(row.cells[at]) for at in columns]
    steps = {after - before for before, after in pairwise(values)}
    are_years = steps and all(1800 <= value <= 2100 for value in values) and (min(steps) > 0 or max(steps) < 0)
    others = [other for other in body.rows if other is not row]
    if steps == {1} and len(values) > 3 and values[0] < 2:
        return False
    alike = sum(_is_like(row.cells[at], [other.cells[at] for other in others], bool(are_years)) for at in columns)
    return alike == len(columns) if are_years or steps == {1} else 2 * alike >= len(columns)


def _is_like(whole: str, cells: Sequence[str], is_year: bool) -> bool:
    wholes = [int(cell) for cell in cells if re.fullmatch("-?[0-9]{1,15}", cell)]
    if is_year:
        return bool(wholes) and all(1800 <= value <= 2100 for value in wholes)
    return bool(wholes) and min(0, 3 * min(wholes)) <= int(whole) <= 3 * max(map(abs, wholes)) + 3
