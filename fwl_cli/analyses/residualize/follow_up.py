"""The fit that gives the full model's coefficients and SEs from residualized rows.

Residuals are plain numbers. The other columns that it reads are the input's own cells, so it repeats every option
that bore on them. What the input's format said of them is lost on the way, so `Spellings` watches for cells that
needed it.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from fwl_cli.data.spec.expressions import names_in
from fwl_cli.data.spec.names import Names
from fwl_cli.records.request import Model, Reading, Request, term_name, union

_REPEATED = ("weights", "freq_weights", "se", "time", "lags", "panel", "level", "df")
_SPELLINGS = {
    "comma": r"^[^.]*\d,\d[^.]*$",
    "point": r"\d\.\d",
    "decimal comma": r"\d,(\d{1,2}|\d{4,})\b|(^|[^\d.,])0,\d",  # and no mark of thousands
    "dressed integer": r"^\s*(\+\d|-?\d+(\.0*)?([eE]\+?\d+|\.0*)\s*$)",  # one level with the bare one, in a text file
}


def carried_columns(model: Model, header: Sequence[str]) -> tuple[str, ...]:
    """The input's columns that the follow-up reads: weights, clusters and periods, or what they are derived from."""
    return tuple(name for name in _needed(model, header) if name not in model.derive)


def derived_from(model: Model, header: Sequence[str]) -> tuple[str, ...]:
    """The carried columns, if the follow-up reads any of them in SQL."""
    return carried_columns(model, header) if model.derive.keys() & set(_needed(model, header)) else ()


def _needed(model: Model, header: Sequence[str]) -> tuple[str, ...]:
    weights = [model.weight_column] if model.weight_column else []
    needed = union((weights, *model.cluster, model.periods))
    names = Names([*header, *model.derive], "the input")
    for name, sql in reversed(list(model.derive.items())):
        if name in needed:
            needed = union((needed, [names.column(typed, "--derive") for typed in names_in(sql, "--derive")]))
    return needed


class Spellings:
    """The marks in the carried columns that are written as text."""

    def __init__(self, positions: Mapping[str, int], levels: Collection[str], decimal: str | None) -> None:
        """`levels` only have to stay apart. The other columns may be numbers."""
        self._positions, self._levels, self._decimal = positions, levels, decimal
        self._seen: dict[str, set[str]] = {}

    def watch(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for frame in frames:
            for name, position in self._positions.items():
                if (cells := frame.to_series(position).alias("")).dtype == pl.String:
                    seen = self._seen.setdefault(name, set())
                    seen |= {kind for kind, pattern in _SPELLINGS.items() if cells.str.contains(pattern).any()}
            yield frame

    def with_commas(self) -> list[str]:
        """The columns that may have been read with a decimal comma, unlike the residuals beside them."""
        marks = {".": set(), ",": {"comma", "point"}, None: {"comma"}}[self._decimal]
        return [name for name, seen in self._seen.items() if seen & marks and name not in self._levels]

    def with_dressed_integers(self) -> list[str]:
        return [name for name, seen in self._seen.items() if "dressed integer" in seen and name in self._levels]

    def proves_its_comma(self, name: str) -> bool:
        return "decimal comma" in self._seen[name]


def follow_up(
    request: Request, model: Model, header: Sequence[str], residuals: Sequence[str], format: str, commas: Sequence[str]
) -> Request:
    """`residuals` names the outcomes' columns, then the terms'. `commas` are the columns with decimal commas."""
    outcomes, needed = len(model.y), _needed(model, header)
    return Request(
        file="-",
        y=tuple(residuals[:outcomes]),
        treat=tuple(residuals[outcomes:]),
        cluster=tuple(map(term_name, model.cluster)),
        categorical=tuple(name for name in model.categorical if name in needed),
        numeric=tuple(name for name in union((model.numeric, commas)) if name in needed),
        derive=tuple(text for name, text in zip(model.derive, request.derive, strict=True) if name in needed),
        # The rows that the filter removed may hold values that a fit refuses, such as negative weights.
        where=(f"{_identifier(residuals[0])} IS NOT NULL",) if model.where and needed else (),
        no_intercept=True,
        reading=_reading(request.reading, residuals, format, reads_input=bool(needed)),
        **{name: getattr(model, name) for name in _REPEATED},
    )


def _reading(given: Reading, residuals: Sequence[str], format: str, *, reads_input: bool) -> Reading:
    """The output has a header, and holds just the rows that were read. Where the user chose those, all are data."""
    rows = Reading(lines=given.lines and ("2-" if format == "csv" else "1-"))
    if not reads_input:
        return rows
    is_number_marked = any(re.fullmatch(r"[-+]?\d*\.?\d+", mark) for mark in given.na or ())
    na = given.na and (*given.na, *(f"{name}=" for name in residuals if is_number_marked))  # A residual may be 0.
    decimal = "." if given.decimal == "." and format == "csv" else None
    return replace(rows, na=na, decimal=decimal, date_order=given.date_order)


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def command_line(request: Request) -> str:
    file = f"./{request.file}" if request.file.startswith("-") and request.file != "-" else request.file
    return f"fwl fit {shlex.quote(file)} {option_line(request)}"


def option_line(request: Request) -> str:
    defaults = vars(Request("")) | vars(Reading())
    words = []
    for name, value in (vars(request) | vars(request.reading)).items():
        if value == defaults[name] or name in ("file", "reading", "no_intercept", "extra_df"):
            continue
        flag = "--" + name.replace("_", "-")
        values = list(value) if isinstance(value, tuple) else [str(value)]
        if any(each.startswith("-") for each in values):
            words += [f"{flag}={each}" for each in values]
        elif name in ("derive", "where"):
            words += [word for each in values for word in (flag, each)]
        else:
            words += [flag, *values]
    return shlex.join([*words, "--no-intercept", "--extra-df", str(request.extra_df)])
