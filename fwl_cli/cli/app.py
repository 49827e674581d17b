"""The entry point: from a command line to an exit code."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from fwl_cli.cli import exits
from fwl_cli.cli.command import Command, Group
from fwl_cli.cli.signals import unwind_on_signals
from fwl_cli.cli.streams import prepare_streams

# Each names a module of this package and the function in it. Such a module imports Polars and NumPy only
# inside that function, so that help and completion stay quick.
COMMANDS = (
    "fit",
    "residualize",
    "check",
    "plot",
    "explain",
    "table",
    "columns",
    "simulate",
)  # fmt: skip


def main() -> NoReturn:
    # Imports make many objects and no garbage, and the default threshold would search them all again and again.
    gc.set_threshold(200_000)
    # Batches run side by side, so threads inside BLAS would only contend with them. NumPy reads this as it loads.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    prepare_streams()
    unwind_on_signals()
    exits.leave(run(sys.argv[1:]))


def run(args: Sequence[str]) -> int:
    return exits.exit_code(lambda: _dispatch(list(args)))


def _dispatch(args: list[str]) -> None:
    group = typer.main.get_command(build_app(args[:1] if args and args[0] in COMMANDS else COMMANDS))
    if "_FWL_COMPLETE" in os.environ:
        group.main(args, prog_name="fwl")
    # Not `group.main`, which turns a closed pipe into exit 1: here that means a failed check.
    with group.make_context("fwl", args) as context:
        group.invoke(context)


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(cls=Group, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback(no_args_is_help=True)(_root)
    for name in names:
        app.command(name, cls=Command)(getattr(import_module(f"fwl_cli.cli.commands.{name}"), name))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fwl {version('fwl-cli')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The relation between an outcome and a treatment, with the controls held fixed.

    Fits the full regression and the Frisch-Waugh-Lovell procedure on a data file, and shows that they agree.

    Examples:
      fwl simulate data.parquet
      fwl fit data.parquet --y y --treat x --controls ...
      fwl fit --help
    """
