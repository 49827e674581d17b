"""The options that describe a model and a file, declared once for every command.

    @takes_request(without=["show_controls"], optional=["treat"])
    def residualize(request: Request, only: Annotated[bool, typer.Option("--only")] = False) -> None: ...

    @takes_reading
    def columns(file: str, reading: Reading) -> None: ...

Only the form of a value is checked here. The pipeline judges its meaning, for check files as well.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

import typer

from fwl_cli.analyses.settings import build, build_request, parse_size
from fwl_cli.records.request import DfRule, Reading, Request, SeChoice

CommandFunction = Callable[..., None]
Format = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"],
    typer.Option(metavar="NAME", help="table, json, csv, markdown or latex."),
]


@dataclass(frozen=True)
class _Option:
    kind: Any
    metavar: str | None
    help: str
    parser: Callable[[str], Any] | None = None


def _columns(help: str) -> _Option:
    return _Option(list[str], "COL...", help)


def _column(help: str) -> _Option:
    return _Option(str, "COL", help)


def _flag(help: str) -> _Option:
    return _Option(bool, None, help)


# Keyed by the field of `Request` or `Reading`, which also holds the default.
_SECTIONS = {
    "Model (a list takes spaces, commas and globs such as 'c*')": {
        "y": _columns("Outcomes, each fitted on its own complete rows."),
        "treat": _columns("Treatments, fitted jointly. a:b is an interaction."),
        "controls": _columns("Controls. Text and dates are one-hot encoded. A literal ... is every other column."),
        "categorical": _columns("Read these columns as categories."),
        "numeric": _columns("Read these columns as numbers, and keep codes such as -999."),
        "reference": _Option(list[str], "COL=LEVEL...", "The omitted level of a category; by default the first."),
        "absorb": _columns("Fixed effects. a:b combines two factors."),
        "instruments": _columns("Instruments for the treatments (two-stage least squares)."),
        "weights": _column("Analytic weights."),
        "freq_weights": _column("Counts of identical rows."),
        "no_intercept": _flag("Fit without a constant."),
    },
    "Sample": {
        "where": _Option(list[str], "SQL", "Keep the rows where this holds. May be repeated."),
        "derive": _Option(list[str], "'NAME = SQL'", "Add a column. May be repeated."),
        "by": _columns("One fit for each group."),
        "keep_singletons": _flag("Keep rows that are alone in an absorbed level."),
    },
    "Inference": {
        "se": _Option(SeChoice, "TYPE", "iid (the default), hc0, hc1, hc2, hc3 or nw (Newey-West)."),
        "cluster": _columns("Cluster the standard errors, one way or several."),
        "time": _column("For --se nw: the period, in whole numbers."),
        "lags": _Option(int, "L", "For --se nw: the longest lag."),
        "panel": _column("For --se nw: the unit within which lags run."),
        "level": _Option(float, "SHARE", "Confidence level."),
        "df": _Option(DfRule, "RULE", "effective, from the clusters or rows that carry a term, or conventional."),
        "extra_df": _Option(int, "N", "Parameters already partialled out of the input."),
        "test": _Option(list[str], "PATTERN...", "Joint test of the treatment terms that match, such as 'lead*'."),
        "show_controls": _flag("Report the controls' coefficients too."),
    },
    "Reading the file": {
        "separator": _Option(str, "CHAR", "The mark between cells, if the header does not settle it."),
        "decimal": _Option(str, "CHAR", "The decimal mark, if the numbers do not settle it."),
        "encoding": _Option(str, "NAME", "The text encoding, such as cp1252."),
        "na": _Option(list[str], "MARK...", "The marks for a missing value, in place of the usual ones; or COL=MARK."),
        "date_order": _Option(Literal["dmy", "mdy"], "ORDER", "dmy or mdy, if the dates do not settle it."),
        "lines": _Option(str, "A-B", "The lines that hold the data. Either end may be left out."),
        "no_header": _flag("The file has no header. Its columns are c1, c2, and so on."),
        "sheet": _Option(str, "NAME", "The sheet of an Excel workbook."),
    },
    "Resources": {
        "memory": _Option(int, "SIZE", "Memory cap, such as 1G; by default what is free.", parse_size),
        "scheduler": _Option(str, "ADDRESS", "Run the passes on this Dask cluster."),
    },
}
_FILE_HELP = "A data file, a folder, a quoted glob, or - for standard input. It comes before the options."
_REQUIRED = ("file", "y", "treat")
_DEFAULTS = {field.name: field.default for field in (*fields(Request), *fields(Reading))}


def takes_request(
    *, without: Collection[str] = (), optional: Collection[str] = ()
) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command FILE and the model options, gathered in its parameter `request`.

    `without` leaves options out, and `optional` lifts the need for `file`, `y` or `treat`. Both hold field names.
    """
    shared = _parameters(set(_DEFAULTS) - set(without), set(_REQUIRED) - set(optional))
    return lambda command: _extend(command, shared, lambda values: {"request": build_request(values)})


def takes_reading(command: CommandFunction) -> CommandFunction:
    """Give a command FILE and the reading options, in its parameters `file` and `reading`."""
    shared = _parameters({field.name for field in fields(Reading)}, {"file"})
    return _extend(command, shared, lambda values: {"file": values["file"], "reading": build(Reading, values)})


def _parameters(names: Collection[str], required: Collection[str]) -> list[inspect.Parameter]:
    def parameter(name: str, kind: Any, declaration: Any, default: Any) -> inspect.Parameter:
        return inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=Annotated[kind, declaration],
            default=inspect.Parameter.empty if name in required else default,
        )

    parameters = [parameter("file", str, typer.Argument(metavar="FILE", help=_FILE_HELP), "")]
    for section, options in _SECTIONS.items():
        for name, option in options.items():
            if name in names:
                flag = "--" + name.replace("_", "-")
                declaration = typer.Option(
                    flag, metavar=option.metavar, help=option.help, parser=option.parser, rich_help_panel=section
                )
                default = None if _DEFAULTS[name] == () else _DEFAULTS[name]
                parameters.append(parameter(name, option.kind, declaration, default))
    return parameters


def _extend(
    command: CommandFunction,
    shared: list[inspect.Parameter],
    gather: Callable[[Mapping[str, Any]], Mapping[str, Any]],
) -> CommandFunction:
    """Typer reads a function's signature, so show it one that holds the shared options beside the command's own."""
    own = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(command, eval_str=True).parameters.values()
        if parameter.name not in ("request", "file", "reading")
    ]

    def extended(**values: Any) -> None:
        given = {parameter.name: values.pop(parameter.name) for parameter in shared}
        command(**gather({name: value for name, value in given.items() if value not in (None, [])}), **values)

    extended.__doc__ = command.__doc__
    extended.__annotations__ = {parameter.name: parameter.annotation for parameter in shared + own}
    extended.__signature__ = inspect.Signature(shared + own)  # type: ignore[attr-defined]
    return extended
