"""Results to standard output; everything else to standard error."""

import sys
from contextlib import suppress

from fwl_cli.errors import InputError
from fwl_cli.report.escape import plain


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
