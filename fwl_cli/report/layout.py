"""What a report holds, apart from how it is written. All text here is raw: each writer escapes it its own way."""

from collections.abc import Sequence
from typing import Literal

from fwl_cli.frozen import frozen

Tone = Literal["plain", "strong", "quiet", "good", "bad"]


@frozen()
class Line:
    """A sentence or a few, which the writer may wrap."""

    text: str
    tone: Tone = "plain"


@frozen()
class Row:
    """A label and its figures. Without figures, it heads the rows below it."""

    label: str
    cells: Sequence[str] = ()
    tone: Tone = "plain"


@frozen()
class Grid:
    header: Sequence[Row]
    body: Sequence[Row]
    footer: Sequence[Row] = ()
    flush: Literal["left", "centre", "right"] = "right"  # in Markdown and LaTeX; a terminal sets cells flush right


Block = Grid | Sequence[Line]
"""Blocks are set apart by an empty line."""
