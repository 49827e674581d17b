"""Columns that are aligned with runs of spaces, as lines with tabs."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

from fwl_cli.data.csv.header import find_header
from fwl_cli.data.csv.rows import TextRow, is_number
from fwl_cli.frozen import frozen

_TOKEN = re.compile(r'"[^"]*+(?:""[^"]*+)*"(?!\S)|\S+')
_GAP = re.compile(r"\s{2,}|\t")


@frozen()
class Layout:
    width: int
    cuts: tuple[int, ...]  # where each column starts, if they keep their places from line to line

    def with_tabs(self, line: str) -> str:
        return "\t".join(self._cells(line.rstrip().lstrip("\ufeff"))) + "\n"

    def _cells(self, line: str) -> list[str]:
        """Places come first, since only they show an empty cell, or a space inside one."""
        tokens = _TOKEN.findall(line) if '"' in line else line.split()
        if (
            self.cuts
            and line
            and not any(line[cut - 1 : cut].strip() and line[cut : cut + 1].strip() for cut in self.cuts[1:])
        ):
            cells = [line[start:stop].strip() for start, stop in pairwise((*self.cuts, len(line)))]
            if all(cells) or not _is_number_pair(cells):
                return cells
        if len(tokens) == self.width:
            return tokens
        spaced = _GAP.split(line.strip())
        return tokens if len(spaced) != self.width and 2 * sum(map(is_number, tokens)) >= len(tokens) else spaced


def _is_number_pair(cells: Sequence[str]) -> bool:
    return any(sum(map(is_number, cell.split())) > 1 for cell in cells)


def find_layout(lines: Sequence[str], names: set[str]) -> Layout | None:
    """None unless the lines have runs of spaces."""
    rows = [TextRow(cells, number) for number, line in enumerate(lines) if (cells := _TOKEN.findall(line))]
    if not any("  " in line.rstrip() or (line.startswith(" ") and line.strip()) for line in lines):
        return None
    top = find_header(" ", rows, names).rows[0]
    # A name with a space, or an empty cell, can make the header seem to be of another width than the data.
    first = next((row for row in rows if row.has_number and row.last_line >= top.last_line), top)
    if not names and top is first and (index := rows.index(top)) and len(rows[index - 1].cells) >= len(top.cells) - 1:
        top = rows[index - 1]
    under = [
        lines[row.last_line].rstrip()
        for row in rows
        if row.last_line > top.last_line and row.has_number and not row.is_remark
    ]
    head = lines[top.last_line].rstrip()
    under = [*takewhile(lambda line: not re.match(r"\s*(?:\w+:|[\[(*])\s*\S", line), under)] or under
    counts = {len(top.cells), len(_GAP.split(head.strip()))}
    cuts = _cuts(head, under)
    if len(cuts) - (not head[: cuts[1] if len(cuts) > 1 else None].strip()) in counts and len(cuts) > 1:
        return Layout(len(cuts), cuts)
    tokens = Counter(len(_TOKEN.findall(line)) for line in under)
    return Layout(max(sorted(counts, reverse=True), key=lambda count: tokens[count]), ())


def _cuts(head: str, under: Sequence[str]) -> tuple[int, ...]:
    """Columns are the stretches between gutters that have both a name and cells. The first may lack its name."""
    used = {at for line in under for token in _TOKEN.finditer(line) for at in range(*token.span())}
    named = {at for token in _TOKEN.finditer(head) for at in range(*token.span())}
    ink = "".join("x" if at in used or at in named else " " for at in range(max(used | named, default=0) + 1))
    cuts: list[int] = []
    had_cells = False
    for stretch in re.finditer("x+", ink):
        start, places = stretch.start(), range(*stretch.span())
        has_cells, follows_word = not used.isdisjoint(places), bool(head[max(start - 2, 0) : start].strip())
        # The words of one name are a space apart, and not each of them is over cells.
        if not cuts or (not named.isdisjoint(places) and (not follows_word or (has_cells and had_cells))):
            cuts.append(start - 1 if cuts else 0)
            had_cells = False
        had_cells |= has_cells
    return tuple(cuts)
