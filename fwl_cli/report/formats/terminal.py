"""Blocks as text of a given width, coloured by Rich on a terminal.

The columns are laid out here, since Rich's own tables shorten a cell that does not fit, and take a second for a
thousand rows.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from fwl_cli.report.formats.escape import plain
from fwl_cli.report.layout import Block, Grid, Line, Row, Tone

WIDTH = 80
_STYLES: dict[Tone, str] = {"plain": "", "strong": "bold", "quiet": "dim", "good": "green", "bad": "bold red"}
_PHRASE_END = re.compile(r"(?<=[,;:.·]) ")
_LEAST_LABEL = 11
_WIDEST_CELL = 36  # Wider than any figure or interval, so only names are folded.


def to_terminal(blocks: Sequence[Block], width: int = WIDTH, colour: bool = False) -> str:
    lines: list[Line] = []
    for block in filter(None, blocks):
        lines += [Line("")] if lines else []
        lines += _grid_lines(block, width) if isinstance(block, Grid) else _prose_lines(block, width)
    return _coloured(lines) if colour else "".join(line.text + "\n" for line in lines)


def _coloured(lines: Sequence[Line]) -> str:
    from rich.style import Style

    styles = {tone: Style.parse(name) for tone, name in _STYLES.items()}
    return "".join(styles[line.tone].render(line.text) + "\n" for line in lines)


def _prose_lines(lines: Sequence[Line], width: int) -> list[Line]:
    return [Line(text, line.tone) for line in lines for text in _wrap(plain(line.text), width, indent="  ")]


def _grid_lines(grid: Grid, width: int) -> Iterator[Line]:
    """Columns that do not fit continue in another grid below."""
    parts = [[Row(plain(row.label), [plain(cell) for cell in row.cells], row.tone) for row in part]
             for part in (grid.header, grid.body, grid.footer)]  # fmt: skip
    rows = [row for part in parts for row in part if row.cells]
    widths = [min(max(map(_width, column)), _WIDEST_CELL) for column in zip(*(row.cells for row in rows), strict=True)]
    longest_label = max(_width(row.label) for row in rows)
    for chosen in _column_groups(widths, width - min(longest_label, _LEAST_LABEL)):
        figures, count = sum(widths[chosen]), len(widths[chosen])
        gap = 3 if longest_label + figures + 3 * count <= width else 2
        label_width = min(longest_label, width - figures - gap * count)
        rule = Line("─" * (label_width + figures + gap * count), "quiet")
        if chosen.start:
            yield Line("")
        for index, part in enumerate(filter(None, parts)):
            if index:
                yield rule
            for row in (row for row in part if any(row.cells[chosen]) or not any(row.cells)):
                texts = _row_texts(row.label, row.cells[chosen], label_width, widths[chosen], gap, width)
                yield from (Line(text.rstrip(), row.tone) for text in texts)


def _column_groups(widths: Sequence[int], room: int) -> Iterator[slice]:
    start = used = 0
    for index, width in enumerate(widths):
        if used + width + 2 > room and index > start:
            yield slice(start, index)
            start, used = index, 0
        used += width + 2
    yield slice(start, len(widths))


def _row_texts(
    label: str, cells: Sequence[str], label_width: int, widths: Sequence[int], gap: int, width: int
) -> Iterator[str]:
    if not cells or _width(label) > label_width:
        yield from _wrap(label, width)
        label = ""
    for pieces in zip_longest(*map(_wrap, cells, widths), fillvalue=""):
        figures = (" " * (gap + room - _width(piece)) + piece for piece, room in zip(pieces, widths, strict=True))
        yield label + " " * (label_width - _width(label)) + "".join(figures)
        label = ""


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Break between phrases where they are short, else between words, and inside a word only if it fills a line."""
    if _width(text) <= width:
        return [text]
    lines: list[str] = []
    for phrase in _PHRASE_END.split(text):
        for word in [phrase] if _width(phrase) <= width // 2 else phrase.split(" "):
            if lines and _width(lines[-1]) + 1 + _width(word) <= width:
                lines[-1] += " " + word
            else:
                for piece in _fold(word, width - len(indent)):
                    lines.append(indent + piece if lines else piece)
    return [line.rstrip() for line in lines]


def _fold(word: str, width: int) -> list[str]:
    if _width(word) <= width:
        return [word]
    from rich.cells import chop_cells

    return chop_cells(word, width)


def _width(text: str) -> int:
    if text.isascii() or max(text) < "\u0300":  # Below the combining marks, a character is one column.
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
