"""What every command that fits says on standard error, and its exit when some fits failed."""

from collections.abc import Sequence

from click.exceptions import Exit

from fwl_cli.cli.streams import notify
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.result import Result
from fwl_cli.report.views.notices import failure_lines, note_lines, warning_lines


def conclude(result: Result) -> None:
    """Call this last, after the results are printed."""
    conclude_all([("", result)])


def conclude_all(results: Sequence[tuple[str, Result]], *, notes: bool = True) -> None:
    """Each result comes with the name that its messages start with. Without `notes`, the output has them already."""
    for line in note_lines(*(result for _, result in results)) if notes else ():
        notify("note", line)
    for name, result in results:
        place = f"{name}: " if name else ""
        for line in warning_lines(result):
            notify("warning", place + line)
        for line in failure_lines(result):
            notify("error", place + line)
    if any(result.failures for _, result in results):
        raise Exit(NotEstimableError.exit_code)
