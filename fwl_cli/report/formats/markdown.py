"""Blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from fwl_cli.report.formats import escape
from fwl_cli.report.layout import Block, Grid, Line, Row, Tone

_FLUSH = {"left": ":--|", "centre": ":-:|", "right": "--:|"}
_LIST_MARK = re.compile(r"^(\d*)([-+=.)])(?=\s|$|[-=])")


def to_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(_table(block) if isinstance(block, Grid) else _prose(block) for block in blocks if block) + "\n"


def _prose(lines: Sequence[Line]) -> str:
    """Two spaces end a line without ending the paragraph. A name at its start must not open a list."""
    return "  \n".join(_LIST_MARK.sub(r"\1\\\2", _text(line.text, line.tone)) for line in lines)


def _table(grid: Grid) -> str:
    # Markdown has one header row, so several are joined.
    columns = zip(*([row.label, *row.cells] for row in grid.header), strict=True)
    label, *titles = (" ".join(filter(None, column)) for column in columns)
    lines = [_row(Row(label, titles), len(titles)), "|:--|" + _FLUSH[grid.flush] * len(titles)]
    return "\n".join(lines + [_row(row, len(titles)) for row in (*grid.body, *grid.footer)])


def _row(row: Row, count: int) -> str:
    cells = [_text(cell, "plain") for cell in row.cells] or [""] * count
    return "| " + " | ".join([_text(row.label, row.tone if row.cells else "strong"), *cells]) + " |"


def _text(text: str, tone: Tone) -> str:
    text = " ".join(escape.markdown(text).split())
    return f"**{text}**" if text and tone in ("strong", "bad") else text
