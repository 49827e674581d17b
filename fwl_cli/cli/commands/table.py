from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import typer

from fwl_cli.cli.streams import notify, show
from fwl_cli.errors import InputError
from fwl_cli.report.figures import counted
from fwl_cli.report.formats.saved import read_result
from fwl_cli.report.views.notices import failure_lines, warning_lines
from fwl_cli.report.views.phrases import listed
from fwl_cli.report.views.side_by_side import Style, shown_names, side_by_side

_MOST_DECIMALS = 7


def table(
    results: Annotated[
        list[str], typer.Argument(metavar="RESULT...", help="Files saved by fit --format json, or - for a pipe.")
    ],
    labels: Annotated[
        list[str] | None, typer.Option(metavar="TEXT...", help="A heading for each column, in place of (1), (2), ...")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT...", help="Show a term, outcome or effect under this name.")
    ] = None,
    decimals: Annotated[
        int | None, typer.Option(metavar="N", help="Decimal places; by default enough for three digits of the SE.")
    ] = None,
    stars: Annotated[bool, typer.Option("--stars", help="Mark p below 0.10, 0.05 and 0.01.")] = False,
    format: Annotated[
        Literal["table", "markdown", "latex"], typer.Option(metavar="NAME", help="table, markdown or latex.")
    ] = "table",
) -> None:
    """Set saved fits side by side, as a paper does.

    Examples:
      fwl fit wages.csv --y wage --treat union --format json > raw.json
      fwl fit wages.csv --y wage --treat union --absorb year --format json > fe.json
      fwl table raw.json fe.json --labels Pooled 'Year effects' \\
          --rename 'union=Union member' --stars --format latex
    """
    saved = [(path, read_result(path)) for path in results]
    columns = [(result.model, fit) for _, result in saved for fit in result.fits]
    if decimals is not None and not 0 <= decimals <= _MOST_DECIMALS:
        raise InputError(f"--decimals is {decimals}, and must be from 0 to {_MOST_DECIMALS}")
    style = Style(_labels(labels or (), len(columns)), _new_names(rename or (), shown_names(columns)), decimals, stars)
    show(side_by_side(columns, style), format)
    for path, result in saved:
        for line in warning_lines(result) + [f"no column for {line}" for line in failure_lines(result)]:
            notify("warning", f"{path}: {line}")


def _labels(typed: Sequence[str], fits: int) -> Sequence[str]:
    """A comma separates labels only where they would otherwise be too few."""
    if len(typed) in (0, fits):
        return typed
    labels = [label.strip() for item in typed for label in item.split(",")]
    if len(labels) != fits:
        raise InputError(f"--labels gives {counted(len(labels), 'label')} for {counted(fits, 'fit')}")
    return labels


def _new_names(items: Sequence[str], known: Collection[str]) -> dict[str, str]:
    names = {}
    for item in items:
        # A level's own name holds an equals sign, so the longest known name wins.
        if not (matches := [name for name in known if item.startswith(f"{name}=")]):
            raise InputError(f"--rename {item!r} should be NAME=TEXT, with a name among {listed(sorted(known), 20)}")
        name = max(matches, key=len)
        names[name] = item[len(name) + 1 :]
    return names
