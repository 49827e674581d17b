"""How a run ends: every error becomes one message and an exit code."""

import atexit
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import click

from fwl_cli.analyses.faults import as_fwl_error
from fwl_cli.cli.signals import Terminated
from fwl_cli.cli.streams import notify, tell
from fwl_cli.errors import InputError

_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_SIGPIPE = 13


def exit_code(action: Callable[[], None]) -> int:
    try:
        code = _own_code(action)
        sys.stdout.flush()
    except BrokenPipeError:
        return _SIGNALLED + _SIGPIPE
    except KeyboardInterrupt as interrupt:
        return _SIGNALLED + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)
    except click.ClickException as error:
        _tell_usage(error)
        return InputError.exit_code
    except BaseException as error:  # A Polars panic is not an `Exception`.
        fault = as_fwl_error(error)
        notify("error", str(fault))
        return fault.exit_code
    return code


def _own_code(action: Callable[[], None]) -> int:
    try:
        action()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    return 0


def _tell_usage(error: click.ClickException) -> None:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # No command at all: the message is the help.
        tell(message)
    else:
        notify("error", message + (f" (see '{context.command_path} --help')" if context else ""))


def leave(code: int) -> NoReturn:
    """End without taking the interpreter apart, which is slow with Polars loaded and waits for idle threads."""
    with suppress(KeyboardInterrupt, OSError):
        atexit._run_exitfuncs()
        sys.stderr.flush()
    os._exit(code)
