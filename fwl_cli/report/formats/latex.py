"""Blocks as a LaTeX fragment that needs only booktabs."""

import re
from collections.abc import Iterator, Sequence

from fwl_cli.report.formats import escape
from fwl_cli.report.layout import Block, Grid, Line, Row

_ROWS_A_PAGE = 40  # A tabular cannot break across pages.
_SIZES = ((90, "scriptsize", 3), (78, "footnotesize", 4), (66, "small", 5))  # characters, type, and gaps in points
_FIGURE = re.compile(r"(?<![^ (])(<?-?\d+(?:\.\d+)?)(?:e([+-]\d+))?(\**)(?![^ )])")


def to_latex(blocks: Sequence[Block], caption: str | None = None) -> str:
    parts = ["\n\n".join(_tabulars(block)) if isinstance(block, Grid) else _prose(block) for block in blocks if block]
    body = "\n\n\\smallskip\n".join(parts)
    if caption:
        body = "\n".join(
            [r"\begin{table}[htbp]\centering", rf"\caption{{{escape.latex(caption)}}}", body, r"\end{table}"]
        )
    return f"% Needs \\usepackage{{booktabs}}\n{body}\n"


def _prose(lines: Sequence[Line]) -> str:
    return "\n".join(rf"{{\footnotesize\noindent {escape.latex(line.text)}\par}}" for line in lines)


def _tabulars(grid: Grid) -> Iterator[str]:
    count, size = len(grid.header[0].cells), _size(grid)
    for start in range(0, len(grid.body), _ROWS_A_PAGE):
        is_last = start + _ROWS_A_PAGE >= len(grid.body)
        lines = [rf"\noindent\begin{{tabular}}{{l{grid.flush[0] * count}}}", r"\toprule"]
        lines += [_join([escape.latex(cell) for cell in (row.label, *row.cells)]) for row in grid.header]
        for part in filter(None, (grid.body[start : start + _ROWS_A_PAGE], grid.footer if is_last else ())):
            lines += [r"\midrule", *(_row(row, count) for row in part)]
        tabular = "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
        yield f"{{{size}\n{tabular}\\par}}" if size else tabular


def _size(grid: Grid) -> str:
    """Smaller type and gaps, where the usual ones would run past the margin of an article."""
    rows = [(row.label, *row.cells) for row in (*grid.header, *grid.body, *grid.footer) if row.cells]
    characters = sum(max(len(cell.strip()) for cell in column) + 2 for column in zip(*rows, strict=True))
    return next(
        (rf"\{size}\setlength{{\tabcolsep}}{{{gap}pt}}" for least, size, gap in _SIZES if characters > least), ""
    )


def _row(row: Row, count: int) -> str:
    if not row.cells:
        return _join([rf"\multicolumn{{{count + 1}}}{{l}}{{\textit{{{escape.latex(row.label)}}}}}"])
    return _join([escape.latex(row.label), *map(_cell, row.cells)])


def _join(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(text: str) -> str:
    """Figures go in maths mode, for a true minus sign and raised powers and stars."""
    pieces = _FIGURE.split(text.strip().replace("-∞", "−∞"))
    cell = escape.latex(pieces[0])
    for number, power, stars, after in zip(*(pieces[index::4] for index in range(1, 5)), strict=True):
        number += rf" \times 10^{{{int(power)}}}" if power else ""
        cell += f"${number}$" + (rf"\rlap{{$^{{{stars}}}$}}" if stars else "") + escape.latex(after)
    return cell
