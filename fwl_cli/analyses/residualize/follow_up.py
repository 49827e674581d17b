"""The fit that gives the full model's coefficients and SEs from residualized rows."""

import shlex
from collections.abc import Sequence

from fwl_cli import pipeline
from fwl_cli.data.spec.expressions import names_in
from fwl_cli.data.spec.names import Names
from fwl_cli.errors import FwlError
from fwl_cli.records.request import Model, Reading, Request, term_name, union
from fwl_cli.records.result import Fit

SAME = 1e-8  # of max(|coef|, SE)
_OPTIONS = (
    "y",
    "treat",
    "weights",
    "freq_weights",
    "cluster",
    "se",
    "time",
    "lags",
    "panel",
    "derive",
    "where",
    "level",
)


def carried_columns(model: Model, header: Sequence[str]) -> tuple[str, ...]:
    """The input's columns that the follow-up reads: weights, clusters and periods, or what they are derived from."""
    return tuple(name for name in _needed(model, header) if name not in model.derive)


def _needed(model: Model, header: Sequence[str]) -> tuple[str, ...]:
    weights = [model.weight_column] if model.weight_column else []
    needed = union((weights, *model.cluster, model.periods))
    names = Names([*header, *model.derive], "the input")
    for name, sql in reversed(list(model.derive.items())):
        if name in needed:
            needed = union((needed, [names.column(typed, "--derive") for typed in names_in(sql, "--derive")]))
    return needed


def follow_up(request: Request, model: Model, header: Sequence[str], residuals: Sequence[str], removed: int) -> Request:
    """`residuals` names the outcomes' columns, then the terms'. The request's file is standard input."""
    outcomes, needed = len(model.y), _needed(model, header)
    reads_input = bool(needed)
    return Request(
        file="-",
        y=tuple(residuals[:outcomes]),
        treat=tuple(residuals[outcomes:]),
        weights=model.weights,
        freq_weights=model.freq_weights,
        cluster=tuple(map(term_name, model.cluster)),
        se=model.se,
        time=model.time,
        lags=model.lags,
        panel=model.panel,
        derive=tuple(text for name, text in zip(model.derive, request.derive, strict=True) if name in needed),
        # The rows that the filter removed may hold values that a fit refuses, such as negative weights.
        where=(f"{_identifier(residuals[0])} IS NOT NULL",) if model.where and reads_input else (),
        level=model.level,
        no_intercept=True,
        extra_df=removed,
        # Residuals are written with a decimal point, whatever the input has.
        reading=Reading(decimal="." if request.reading.decimal == "." else None, na=request.reading.na)
        if reads_input
        else Reading(),
    )


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def command_line(request: Request) -> str:
    file = f"./{request.file}" if request.file.startswith("-") and request.file != "-" else request.file
    return f"fwl fit {shlex.quote(file)} {option_line(request)}"


def option_line(request: Request) -> str:
    defaults = Request("")
    options = {name: value for name in _OPTIONS if (value := getattr(request, name)) != getattr(defaults, name)}
    options |= {name: value for name, value in vars(request.reading).items() if value not in (None, False)}
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        values = list(value) if isinstance(value, tuple) else [str(value)]
        if any(each.startswith("-") for each in values):
            words += [f"{flag}={each}" for each in values]
        elif name in ("derive", "where"):
            words += [word for each in values for word in (flag, each)]
        else:
            words += [flag, *values]
    return shlex.join([*words, "--no-intercept", "--extra-df", str(request.extra_df)])


def reproduces(request: Request, fits: Sequence[Fit]) -> bool:
    """Whether running `request` gives the figures of `fits`."""
    try:
        found = pipeline.run(request).fits
    except FwlError:
        return False
    return len(found) == len(fits) and all(map(_same, found, fits))


def _same(found: Fit, fit: Fit) -> bool:
    gaps = [
        max(abs(new.coef - old.coef), abs(new.se - old.se)) - SAME * max(abs(old.coef), old.se)
        for new, old in zip(found.fwl.values(), fit.fwl.values(), strict=True)
    ]
    return found.n == fit.n and max(gaps) <= 0
