"""The options that describe a model and a file, declared once for every command.

    @takes_request(without=["show_controls"], optional=["treat"])
    def residualize(request: Request, only: Annotated[bool, Option("", "Leave the rest out.")] = False) -> None: ...

A new model option is a field of `Request` or `Reading`, which gives its name, type and default, and a line of `_HELP`.
Only the form of a value is checked here. The pipeline judges its meaning, for check files as well.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import click

from fwl_cli.analyses.settings import Option, build, parse_size, value_type
from fwl_cli.cli.command import Argument, Command, Flagged
from fwl_cli.records.request import Reading, Request

Function = Callable[..., None]
Format = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"], Option("NAME", "table, json, csv, markdown or latex.")
]

ARGUMENTS, PAPER = "Arguments", "A table for a paper"  # the first section of help, and the last
_MAIN = "Main options (a list takes commas, globs such as 'c*', and SQL such as 'ln(x)')"
_HELP = {
    ARGUMENTS: {
        "file": ("FILE", "A data file, a folder, a quoted glob, or - for standard input. It comes before the options."),
    },
    _MAIN: {
        "y": ("COL...", "One outcome or several."),
        "treat": ("COL...", "Treatments, fitted jointly. a:b is an interaction, and a*b adds a and b."),
        "controls": ("COL...", "Controls. Text and dates are one-hot encoded. A literal ... is every other column."),
        "absorb": ("COL...", "Fixed effects. a:b combines two factors, and unit[year] adds slopes."),
        "cluster": ("COL...", "Cluster the standard errors, one way or several."),
        "se": ("TYPE", "iid (the default), hc0, hc1, hc2, hc3, nw, dk or conley; with --cluster, cr1, cr2 or cr3."),
        "where": ("SQL", "Keep the rows where this holds. May be repeated."),
    },
    "Model": {
        "weights": ("COL", "Analytic weights."),
        "freq_weights": ("COL", "Counts of identical rows."),
        "instruments": ("COL...", "Instruments for the treatments (2SLS)."),
        "by": ("COL...", "One fit for each group."),
        "no_intercept": ("", "Fit without a constant."),
        "keep_singletons": ("", "Keep rows that are alone in an absorbed level."),
    },
    "Columns": {
        "derive": ("'NAME = SQL'", "Add a column. May be repeated."),
        "categorical": ("COL...", "Read these columns as categories."),
        "numeric": ("COL...", "Read these as numbers, even a code like -999."),
        "reference": ("COL=LEVEL...", "The omitted level; by default the first."),
    },
    "Panels and time series (for lag(), --se nw, --se dk and --method did)": {
        "panel": ("COL", "The unit that is followed over time."),
        "time": ("COL", "The period, as a whole number or a date."),
    },
    "Many specifications (an item is a control, a group such as a,b, or absorb=COL)": {
        "steps": ("ITEM...", "Fit the model, then add each item in turn, on one sample."),
        "optional": ("ITEM...", "Fit every subset of up to 16 items, on one sample."),
    },
    "Inference": {
        "test": ("TEST...", "Treatment terms that are all zero, as 'lead*', or restrictions, as 'a = b, c = 1'."),
        "show_controls": ("", "Report the controls' coefficients too."),
        "level": ("SHARE", "Confidence level."),
        "adjust": ("RULE", "holm or bh: adjust p-values for all the outcomes, groups and terms."),
        "bootstrap": ("B", "With --cluster: add the wild cluster bootstrap's p and interval, from B draws."),
        "seed": ("S", "For --bootstrap and --method dml; by default 0."),
        "lags": ("L", "For --se nw (Newey-West) and dk (Driscoll-Kraay): the longest lag."),
        "coordinates": ("COL...", "For --se conley: latitude and longitude, in degrees."),
        "cutoff": ("KM", "For --se conley: how far errors may be correlated."),
        "df": ("RULE", "effective, from the clusters or rows that carry a term, or conventional."),
        "extra_df": ("N", "Parameters already partialled out of the input."),
    },
    "Other methods": {
        "method": (
            "NAME",
            "ols, poisson (outcomes with zeros), experiment (A/B tests), did (staggered adoption) "
            "or dml (boosted trees for the controls).",
        ),
        "exposure": ("COL", "poisson: what the mean is proportional to, such as days."),
        "split": ("SHARE...", "experiment: the arms' planned shares, the reference first."),
        "horizon": ("H", "did: add the effects 0 to H periods after adoption."),
        "leads": ("L", "did: add and test the L periods before adoption."),
    },
    "Reading the file": {
        "separator": ("CHAR", "The mark between cells, if the header leaves it open."),
        "decimal": ("CHAR", "The decimal mark, if the numbers leave it open."),
        "encoding": ("NAME", "The text encoding, such as cp1252."),
        "na": ("MARK...", "The marks for a missing value, in place of the usual ones; or COL=MARK."),
        "date_order": ("ORDER", "dmy or mdy, if the dates leave it open."),
        "lines": ("A-B", "The lines that hold the data, as in 4-250 or 4-."),
        "no_header": ("", "The file has no header: its columns are c1, c2, ..."),
        "sheet": ("NAME", "The sheet of an Excel workbook."),
    },
    "Resources": {
        "memory": ("SIZE", "Memory cap, such as 1G; by default what is free."),
        "scheduler": ("ADDRESS", "Run the passes on this Dask cluster."),
    },
}
OPTIONS = {
    name: Option(metavar, help, section, parser=parse_size if metavar == "SIZE" else None)
    for section, options in _HELP.items()
    for name, (metavar, help) in options.items()
}
_FIELDS = {field.name: field for field in (*fields(Request), *fields(Reading))}
_NEEDED = inspect.Parameter.empty


def takes_request(
    *, without: Collection[str] = (), optional: Collection[str] = (), refused: Collection[str] = ()
) -> Callable[[Function], Command]:
    """A command with FILE and the model options, gathered in its parameter `request`.

    `without` leaves options out, and `optional` lifts the need for `file`, `y` or `treat`. Those that are `refused`
    are missing only from the help, so that the command can give its reason. All three hold field names.
    """

    def decorate(function: Function) -> Command:
        made = command(function, OPTIONS.keys() - without, {"file", "y", "treat"}.difference(optional))
        for param in made.params:
            if isinstance(param, Flagged):
                param.hidden = param.name in refused
        return made

    return decorate


def takes_reading(function: Function) -> Command:
    """A command with FILE and the reading options, in its parameters `file` and `reading`."""
    return command(function, {"file", *vars(Reading())}, {"file"})


def command(function: Function, shared: Collection[str] = (), required: Collection[str] = ()) -> Command:
    """Each parameter, or each field of one that is a record, is an option where it is `Annotated` with an `Option`."""
    signature = inspect.signature(function).parameters
    common = [
        _parameter(name, _FIELDS[name].type, option, _NEEDED if name in required else _FIELDS[name].default)
        for name, option in OPTIONS.items()
        if name in shared
    ]
    first = sum(OPTIONS[name].section in (ARGUMENTS, _MAIN) for name in shared)

    def call(**values: Any) -> None:
        given = {name: value for name, value in values.items() if value not in (None, ())}
        records: dict[str, Any] = {
            name: each.annotation for name, each in signature.items() if is_dataclass(each.annotation)
        }
        function(**{name: build(records[name], given) if name in records else values[name] for name in signature})

    own = _own((name, each.annotation, each.default) for name, each in signature.items())
    params = sorted([*common[:first], *own, *common[first:]], key=lambda each: each.section == PAPER)
    return Command(function.__name__, callback=call, params=[*params], help=function.__doc__)


def _own(parameters: Iterable[tuple[str, Any, Any]]) -> Iterator[Argument | Flagged]:
    for name, annotation, default in parameters:
        if get_origin(annotation) is Annotated:
            yield _parameter(name, annotation, get_args(annotation)[1], default)
        elif is_dataclass(annotation) and annotation not in (Request, Reading):
            yield from _own((each.name, each.type, each.default) for each in fields(annotation))


def _parameter(name: str, annotation: Any, option: Option, default: Any) -> Argument | Flagged:
    kind = value_type(annotation)
    is_list = get_origin(kind) is tuple
    kind = get_args(kind)[0] if is_list else kind
    parser = click.Choice(get_args(kind)) if get_origin(kind) is Literal else option.parser or _PARSERS[kind]
    if option.section == ARGUMENTS:
        return Argument(name, option, nargs=-1 if is_list else 1, required=default is _NEEDED, type=parser)
    need = {"required": True} if default is _NEEDED else {"default": default}
    return Flagged(name, option, multiple=is_list, is_flag=kind is bool, type=parser, **need)


def _whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None


class _Text(click.types.StringParamType):
    """Text, which the shell completes as a file's name."""

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        return click.Path().shell_complete(ctx, param, incomplete)


_PARSERS: dict[type, Any] = {str: _Text(), int: _whole, float: float, bool: bool}
