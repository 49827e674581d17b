"""A few lines of text as rows of cells, and what kind of thing each cell is."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property

from fwl_cli.data.files.sheet import MOST_COLUMNS
from fwl_cli.data.types.shapes import BLANKS
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

# Looser than the rule that types a column: it only tells a row of data from a row of words.
NUMBER = r"[-+−($€£¥₹ ]*(?:[0-9][0-9.,'’ \u00a0\u202f]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?[ \u00a0%$€£)]*"
_NUMBER = re.compile(NUMBER)
_NO_WORD = re.compile(r"(?i)[\W\d_]*|[#<]?n/?a>?|-?nan|null|none|\\N|[-+]?inf(?:inity)?|#[A-Z/0]+[!?]|[0-9].*")
_JUDGED_COLUMNS = 200


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Neither a number, with or without a unit, nor a mark for missing."""
    return not (_NO_WORD.fullmatch(cell) or is_number(cell))


@frozen()
class TextRow:
    cells: list[str]
    last_line: int  # from 0

    @cached_property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells[:_JUDGED_COLUMNS]))

    @property
    def is_remark(self) -> bool:
        return self.cells[0].startswith("#") and not re.fullmatch("#N/A|#[A-Z/0]+[!?]", self.cells[0])


@frozen()
class Body:
    """Some rows of data, by which other rows are judged."""

    rows: Sequence[TextRow]
    width: int

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that hold numbers."""
        columns = zip(*(row.cells[:_JUDGED_COLUMNS] for row in self.rows), strict=True)
        return [at for at, cells in enumerate(columns) if _are_numbers(cells)]

    def words(self, row: TextRow) -> int:
        """How many of the numeric columns have a word in this row."""
        return sum(is_word(row.cells[at]) for at in self.numeric if at < len(row.cells))

    def numbers(self, row: TextRow) -> int:
        return sum(is_number(row.cells[at]) for at in self.numeric if at < len(row.cells))

    def could_hold(self, row: TextRow) -> bool:
        return len(row.cells) == self.width and not self.words(row) and self.numbers(row) > 0


def _are_numbers(cells: Sequence[str]) -> bool:
    if len(cells) > 8 and all(map(is_number, cells[-3:])):
        return True
    numbers = sum(map(is_number, cells))
    return numbers > 0 and numbers >= sum(map(is_word, cells))


def body_of(rows: Sequence[TextRow], most: int) -> Body:
    """The last rows of the usual width. Notes under a table seldom have a number for a cell."""
    numbered = [row for row in rows[-5 * most :] if len(row.cells) > 1 and row.has_number]
    last = (numbered if len(numbered) > max(2, len(rows[-5 * most :]) // 20) else rows)[-most:]
    width = Counter(len(row.cells) for row in last).most_common(1)[0][0]
    return Body([row for row in last if len(row.cells) == width], width)


def split_rows(lines: Sequence[str], separator: str, name: str) -> list[TextRow]:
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
            rows.append(TextRow(cells, min(number, len(lines)) - 1))
    return rows


@cache
def _cell(separator: str) -> re.Pattern[str]:
    mark, pad = re.escape(separator), "" if separator == " " else " *"
    return re.compile(rf'(?:{pad}"([^"]*+(?:""[^"]*+)*)"{pad}\r*|([^{mark}\n]*))({mark}|\n)')


def _quoted_row(text: str, at: int, separator: str) -> tuple[list[str], int]:
    cells = []
    for cell in _cell(separator).finditer(text, at):
        cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
        if cell[3] == "\n":
            break
    return cells, cell.end()
