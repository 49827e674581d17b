"""What every command that fits says on standard error, and its exit when some fits failed."""

import typer

from fwl_cli.cli.streams import notify
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.result import Result
from fwl_cli.report.views.notices import failure_lines, warning_lines


def conclude(result: Result) -> None:
    """Call this last, after the results are printed."""
    for line in warning_lines(result):
        notify("warning", line)
    for line in failure_lines(result):
        notify("error", line)
    if result.failures:
        raise typer.Exit(NotEstimableError.exit_code)
