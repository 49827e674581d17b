"""Results to standard output; everything else to standard error."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress

from fwl_cli.errors import InputError
from fwl_cli.report.escape import plain
from fwl_cli.report.latex import to_latex
from fwl_cli.report.layout import Block
from fwl_cli.report.markdown import to_markdown
from fwl_cli.report.terminal import to_terminal

_TERMINAL_WIDTHS = (50, 120)


def show(blocks: Sequence[Block], format: str = "table") -> None:
    """Write a report as `table`, `markdown` or `latex`."""
    if not blocks:
        return
    if format != "table":
        emit({"markdown": to_markdown, "latex": to_latex}[format](blocks))
    elif sys.stdout.isatty():
        least, most = _TERMINAL_WIDTHS
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        emit(to_terminal(blocks, min(max(shutil.get_terminal_size().columns, least), most), colour))
    else:
        emit(to_terminal(blocks))


def emit(text: str) -> None:
    """Write text that a renderer has already escaped."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from error


def tell(message: str) -> None:
    """Write a message, which may quote the user's file. Failing to does not change the outcome of the run."""
    with suppress(OSError):
        print("\n".join(map(plain, message.split("\n"))), file=sys.stderr, flush=True)
