"""The fit that gives the full model's coefficients and SEs from residualized rows.

Residuals are plain numbers. The other columns that it reads are the input's own cells, so it repeats every option
that bore on them. What the input's format said of them is lost on the way, so the rows are watched for cells
that needed it. A derived column is read as it is where it was written, and is otherwise derived again.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from fwl_cli.data.files.table import Table
from fwl_cli.data.spec.expressions import names_in, split_derive
from fwl_cli.data.spec.names import Names
from fwl_cli.data.spec.sql.syntax import WHOLE, calls
from fwl_cli.data.types.shapes import BLANKS
from fwl_cli.records.request import Model, Reading, Request, term_name, union
from fwl_cli.regression.fitted import Fitted
from fwl_cli.report.formats.escape import plain, spreadsheet

_FROM_RESIDUALS = (None, "iid", "hc0", "hc1", "cr1", "nw", "dk", "conley")
_REPEATED = ("weights", "freq_weights", "se", "lags", "coordinates", "cutoff", "level", "df")
_SPELLINGS = {
    "comma": r"^[^.]*\d,\d[^.]*$",
    "point": r"\d\.\d",
    "decimal comma": r"\d,(\d{1,2}|\d{4,})\b|(^|[^\d.,])0,\d",  # and no mark of thousands
    "dressed integer": r"^\s*(\+\d|-?\d+(\.0*)?([eE]\+?\d+|\.0*)\s*$)",  # one level with the bare one, in a text file
    "blank": f"^$|^[{BLANKS}]|[{BLANKS}]$",
}


class FollowUp:
    def __init__(self, request: Request, model: Model, table: Table, format: str, written: Sequence[str]) -> None:
        """`written` names the output's first columns: the input's, and any derived ones."""
        self._request, self._model, self._table, self._format = request, model, table, format
        self._needed = union(
            ([model.weight_column] if model.weight_column else [], *model.cluster, model.periods, model.coordinates)
        )
        names, self._rederived = Names([*table.columns, *model.derive], "the input"), list[str]()
        for name, sql in reversed(list(model.derive.items())):
            if name in self._needed and name not in written:
                self._rederived.append(name)
                sources = [names.column(typed, "--derive") for typed in names_in(sql, "--derive")]
                self._needed = union((self._needed, sources))
        carried = [name for name in self._needed if name not in self._rederived]
        self._left_out = [name for name in carried if name not in written]
        self._positions = {name: written.index(name) for name in carried if name in written}
        self._computed = [name for name in self._positions if name not in table.columns]
        self._seen: dict[str, set[str]] = {}
        self.levels = {*model.categorical, *union(model.cluster), model.panel or ""}.intersection(carried)
        """The columns whose values only have to stay apart. The others may be numbers."""

    def watch(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Note the spellings in the columns that the command will read as text."""
        for frame in frames:
            for name, position in self._positions.items():
                if (cells := frame.to_series(position).alias("")).dtype == pl.String:
                    seen = self._seen.setdefault(name, set())
                    seen |= {kind for kind, pattern in _SPELLINGS.items() if cells.str.contains(pattern).any()}
            yield frame

    def command(self, file: str, fitted: Fitted, residuals: Sequence[str]) -> tuple[str | None, str | None]:
        """The command, or else why there is none. `residuals` names the outcomes', terms' and instruments' columns."""
        if obstacle := self._obstacle() or self._lost_types():
            return None, obstacle
        request, model, needed = self._request, self._model, self._needed
        outcomes, terms = len(fitted.outcomes), len(fitted.terms)
        following = Request(
            file=file,
            y=tuple(residuals[:outcomes]) if terms else (),
            treat=tuple(residuals[outcomes : outcomes + terms]),
            instruments=tuple(residuals[outcomes + terms :]),
            cluster=tuple(map(term_name, model.cluster)),
            categorical=tuple(name for name in model.categorical if name in needed),
            numeric=tuple(name for name in union((model.numeric, self._with_commas())) if name in needed),
            derive=tuple(text for text in request.derive if split_derive(text)[0] in self._rederived),
            # The rows that the filter removed may hold values that a fit refuses, such as negative weights.
            where=(f"{_identifier(residuals[0])} IS NOT NULL",) if model.where and needed else (),
            time=model.time if model.periods else None,
            panel=model.panel if model.periods else None,
            no_intercept=True,
            # With clusters, K enters only their correction, which leaves out the effects nested in them.
            extra_df=(fitted.cluster_parameters if model.cluster else fitted.parameters) - terms,
            reading=self._reading(residuals),
            **{name: getattr(model, name) for name in _REPEATED},
        )
        line = command_line(following) if terms else option_line(following)
        if any(plain(each) != each for each in line.split("\n")):
            return None, "a name in it would hold a control character. Rename that column or level"
        return line, None

    def _obstacle(self) -> str | None:
        model = self._model
        if model.se in ("hc2", "hc3"):
            return f"{model.se} needs each row's leverage on the controls. Fit the original file, or use --se hc1"
        if model.method not in ("ols", "dml") or model.bootstrap or model.se not in _FROM_RESIDUALS:
            return "this method or SE needs more than the residuals. Fit the original file"
        if whole := [name for name in self._rederived if calls(model.derive[name], WHOLE)]:
            return f"'{whole[0]}' depends on other rows. Add --derived"
        if self._left_out:
            return f"it needs {', '.join(map(repr, self._left_out))}, which --only leaves out"
        for name in self._with_commas():
            if name != model.weight_column or "decimal comma" not in self._seen[name]:
                return (
                    f"beside the residuals' decimal points, '{name}' could be read as other numbers. "
                    "Fit the original file, or write Parquet with -o"
                )
        return None

    def _lost_types(self) -> str | None:
        table = self._table
        for name in self._positions:
            seen, is_computed = self._seen.get(name, ()), name in self._computed
            if self._rederived and not is_computed and table.labels(table.columns.index(name)):
                return f"'{name}' is written without its value labels, which --derive may use. Fit the original file"
            is_retyped = self._format == "csv" and (is_computed or table.first[0].format != "text")
            if is_retyped and "dressed integer" in seen and name in self.levels:
                return f"in CSV, levels of '{name}' such as 1 and 1.0 would be one. Write Parquet with -o"
            if is_computed and ("blank" in seen or spreadsheet(name) != name):
                return f"'{name}' would not be read back as it was derived. Leave out --derived"
        return None

    def _with_commas(self) -> list[str]:
        """The columns that may have been read with a decimal comma, unlike the residuals beside them."""
        marks = {".": set(), ",": {"comma", "point"}, None: {"comma"}}[self._request.reading.decimal]
        return [name for name, seen in self._seen.items() if seen & marks and name not in self.levels]

    def _reading(self, residuals: Sequence[str]) -> Reading:
        """The output has a header, and holds just the rows that were read. Where the user chose those, all are data."""
        given = self._request.reading
        rows = Reading(lines=given.lines and ("2-" if self._format == "csv" else "1-"))
        reads_input = len(self._computed) < len(self._positions)
        marks = given.na or () if reads_input else ()
        # A residual may be 0, and derived text may be NA.
        is_number_marked = any(re.fullmatch(r"[-+]?\d*\.?\d+", mark) for mark in marks)
        unmarked = [*residuals, *self._computed] if is_number_marked else [n for n in self._computed if n in self._seen]
        rows = replace(rows, na=(*marks, *(f"{name}=" for name in unmarked)) or None)
        decimal = "." if given.decimal == "." and self._format == "csv" else None
        return replace(rows, decimal=decimal, date_order=given.date_order) if reads_input else rows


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
