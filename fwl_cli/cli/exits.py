"""How a run ends: every error becomes one message and an exit code."""

import atexit
import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import typer

from fwl_cli.cli.streams import tell
from fwl_cli.diagnostics.faults import as_fwl_error
from fwl_cli.errors import FwlError, InputError

# What a shell reports for a process that the signal ended.
INTERRUPTED = 128 + signal.SIGINT
PIPE_CLOSED = 128 + 13


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwind as Ctrl-C does, so that temporary files go."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def exit_code(action: Callable[[], None]) -> int:
    try:
        code = _own_code(action)
        sys.stdout.flush()
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt as interrupt:
        return interrupt.exit_code if isinstance(interrupt, Terminated) else INTERRUPTED
    except typer.TyperException as error:
        _tell_usage(error)
        return InputError.exit_code
    except BaseException as error:  # A Polars panic is not an `Exception`.
        if os.environ.get("FWL_DEBUG") and not isinstance(error, FwlError):
            raise
        fault = as_fwl_error(error)
        tell(f"error: {fault}")
        return fault.exit_code
    return code


def _own_code(action: Callable[[], None]) -> int:
    try:
        action()
    except typer.Exit as stop:
        return stop.exit_code
    except SystemExit as stop:  # Typer's completion options end this way.
        return InputError.exit_code if stop.code else 0
    return 0


def _tell_usage(error: typer.TyperException) -> None:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # No command at all: the message is the help.
        tell(message)
    else:
        tell(f"error: {message}" + (f"\nSee '{context.command_path} --help'." if context else ""))


def prepare_process() -> None:
    """Make signals unwind, and make the standard streams safe to write any name to."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # Under `nohup`, SIGHUP stays ignored.
            signal.signal(number, _terminate)
    if sys.stderr is None:
        sys.stderr = io.StringIO()
    if sys.stdout is None:
        tell("error: standard output is closed")
        os._exit(InputError.exit_code)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 in every locale.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def _terminate(number: int, _frame: object) -> NoReturn:
    raise Terminated(number)


def leave(code: int) -> NoReturn:
    """End without taking the interpreter apart, which is slow with Polars loaded and waits for idle threads."""
    with suppress(KeyboardInterrupt, OSError):
        atexit._run_exitfuncs()
        sys.stderr.flush()
    os._exit(code)
