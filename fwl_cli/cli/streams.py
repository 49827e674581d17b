"""Results to standard output; everything else to standard error."""

import io
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from fwl_cli.errors import InputError
from fwl_cli.report.formats.escape import plain
from fwl_cli.report.formats.latex import to_latex
from fwl_cli.report.formats.markdown import to_markdown
from fwl_cli.report.formats.terminal import WIDTH, to_terminal
from fwl_cli.report.layout import Block

_TERMINAL_WIDTHS = (50, 120)


def prepare_streams() -> None:
    """Give a file or pipe UTF-8 in every locale, and a buffer: without one, Python ignores a partial write."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:  # Closed. Take its number before a file does, with a descriptor that refuses writing.
            os.open(os.devnull, os.O_RDONLY)
    if sys.stdin is None:
        sys.stdin = os.fdopen(0)
    if sys.stderr is None:
        sys.stderr = io.StringIO()
    encoding = sys.stdout.encoding if os.isatty(1) else "utf-8"
    sys.stdout = os.fdopen(1, "w", encoding=encoding, errors="backslashreplace", closefd=False)


def show(blocks: Sequence[Block], format: str = "table", *, wrap: bool = True) -> None:
    """Write a report as `table`, `markdown` or `latex`. Without `wrap`, each line stays whole, for grep and logs."""
    emit(rendered(blocks, format, wrap=wrap))


def rendered(blocks: Sequence[Block], format: str, output: str = "-", *, wrap: bool = True) -> str:
    if not any(blocks):
        return ""
    if format != "table":
        return to_markdown(blocks) if format == "markdown" else to_latex(blocks)
    width, colour = page() if output == "-" else (WIDTH, False)
    return to_terminal(blocks, width if wrap else sys.maxsize, colour)


def page() -> tuple[int, bool]:
    """The width of standard output, and whether it takes colour."""
    if not sys.stdout.isatty():
        return WIDTH, False
    least, most = _TERMINAL_WIDTHS
    width = min(max(shutil.get_terminal_size().columns, least), most)
    return width, not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def emit(text: str) -> None:
    """Write text that a renderer has already escaped."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from error


def notify(kind: Literal["note", "warning", "error"], message: str) -> None:
    """Always one line, so that a name with a line break in it cannot pose as another message."""
    tell(f"{kind}: {plain(message)}")


def tell(message: str) -> None:
    """Write lines, which may quote the user's file. Failing to does not change the outcome of the run."""
    with suppress(OSError):
        print("\n".join(map(plain, message.split("\n"))), file=sys.stderr, flush=True)
