"""The entry point: from a command line to an exit code."""

import gc
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

import click

from fwl_cli.cli import exits
from fwl_cli.cli.address_space import guard_address_space
from fwl_cli.cli.allocators import share_allocators
from fwl_cli.cli.command import write_help
from fwl_cli.cli.signals import unwind_on_signals
from fwl_cli.cli.streams import prepare_streams

# Each names a module of this package and the function in it. Such a module imports Polars and NumPy only
# inside that function, so that help and completion stay quick.
COMMANDS = ("fit", "residualize", "check", "plot", "explain", "table", "columns", "simulate")


def main() -> NoReturn:
    # Imports make many objects and no garbage, and the default threshold would search them all again and again.
    gc.set_threshold(200_000)
    # Batches run side by side, so threads inside BLAS would only contend with them. NumPy reads this as it loads.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    prepare_streams()
    share_allocators()
    guard_address_space()
    unwind_on_signals()
    exits.leave(run(sys.argv[1:]))


def run(args: Sequence[str]) -> int:
    return exits.exit_code(lambda: _dispatch(list(args)))


def _dispatch(args: list[str]) -> None:
    if instruction := os.environ.get("_FWL_COMPLETE"):
        from fwl_cli.cli.completion import complete

        complete(fwl, instruction)
        return
    # Not `fwl.main`, which turns a closed pipe into exit 1: here that means a failed check.
    with fwl.make_context("fwl", args) as context:
        fwl.invoke(context)


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # All of them after a misspelling, so that Click can suggest the nearest.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            self.add_command(getattr(import_module(f"fwl_cli.cli.commands.{name}"), name))
        return self.commands.get(cmd_name)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_help(self, ctx, formatter)


def _completion(ctx: click.Context, param: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        from fwl_cli.cli.completion import install, show

        (install if param.name == "install_completion" else show)(fwl)
        ctx.exit()


_completion_option = partial(click.option, is_flag=True, is_eager=True, expose_value=False, callback=_completion)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fwl-cli", message="fwl %(version)s")
@_completion_option("--install-completion", help="Install completion for the current shell.")
@_completion_option("--show-completion", help="Print the completion script for the current shell.")
def fwl() -> None:
    """The relation between an outcome and a treatment, with the controls held fixed.

    Fits the full regression and the Frisch-Waugh-Lovell procedure on a data file, and shows that they agree.

    Examples:
      fwl simulate data.parquet
      fwl fit data.parquet --y y --treat x --controls ...
      fwl fit --help
    """
