"""Every column of a file as a fit would read it, with its statistics or the reason for refusing it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import PASSES
from fwl_cli.data.dataset.whole import prepare
from fwl_cli.data.execution.memory import cap_of, part_cells, plan_memory
from fwl_cli.data.execution.stream import Stream, Threads
from fwl_cli.data.files.opening import open_table
from fwl_cli.data.files.table import Table
from fwl_cli.data.spec.ambiguities import check_case, refuse_sentinels
from fwl_cli.data.spec.derived import DerivedReader, derived_reader, stored_reader, uses
from fwl_cli.data.spec.names import Names
from fwl_cli.data.spec.roles import Roles, assign_roles, mentioned
from fwl_cli.data.spec.sql.syntax import SHIFTS, calls
from fwl_cli.data.types.column import Column, stored_type
from fwl_cli.data.types.dates import looks_like_date
from fwl_cli.data.types.guess import guess_types
from fwl_cli.data.types.rule import Use
from fwl_cli.data.types.sentinels import Extremes, find_extremes
from fwl_cli.data.types.shapes import Seen
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Allowance, Reading, Request, union
from fwl_cli.records.result import Caution

MOST_LEVELS = 100_000
MOST_GROUPS = 1000
_SHOWN_LEVELS = 10
_FIGURES = ("n", "missing", "mean", "sd", "min", "p25", "median", "p75", "max")
# Bytes a row: of a column that is held, and of the copies that are made while one is summarised.
_NUMBER, _TEXT, _WORK = 9, 48, 40

Entry = dict[str, Any]


def overview(file: str, reading: Reading, only: Sequence[str] = (), **options: Any) -> dict[str, Any]:
    """Plain data, in the layout of `fwl columns --format json`. `options` are fields of `Request`."""
    request = Request(file, reading=reading, **options)
    cap, wanted = cap_of(request.memory), mentioned(replace(request, controls=tuple(only)))
    with open_table(file, reading, wanted, part_cells(cap)) as table:
        summary = _Summary(table, request, only, plan_memory(cap, table, 0))
        described = list(summary.entries())
        groups = [
            {"group": group, "rows": rows, "columns": [entries[at] for entries in described]}
            for at, (group, rows) in enumerate(summary.groups, 1)
        ]
        return {
            "schema": 1,
            "file": table.name,
            "rows": summary.rows,
            "filtered": summary.filtered,
            "notes": list(map(asdict, table.notes)),
            "warnings": list(map(asdict, summary.cautions)),
            "columns": [entries[0] for entries in described],
            **({"groups": groups} if request.by else {}),
        }


@frozen()
class _Read:
    """A column in each part, before the filter."""

    pieces: Sequence[pl.Series]
    is_category: bool = False
    is_coded: bool = False


class _Summary:
    """Quartiles need a column whole, so the file is read for as many columns at a time as memory holds."""

    def __init__(self, table: Table, request: Request, only: Sequence[str], memory: Allowance) -> None:
        self.table, self.memory, self.threads = table, memory, Threads(memory.threads)
        names = Names(table.columns, table.name)
        self.numeric = names.columns(request.numeric, "--numeric")
        self.categorical = names.columns(request.categorical, "--categorical")
        if both := set(self.numeric) & set(self.categorical):
            raise InputError(f"'{min(both)}' is in both --numeric and --categorical. Remove it from one.")
        roles = assign_roles(replace(request, numeric=(), categorical=()), table.columns, table.name)
        vouched = tuple(name for name in self.numeric if name in uses(roles) and name not in roles.model.by)
        self.roles = replace(roles, model=replace(roles.model, numeric=vouched, categorical=self.categorical))
        chosen = names.columns(only, "--only")
        if any(calls(sql, SHIFTS) for sql in (*roles.mentions, *names.mentions)):
            raise InputError(
                "`fwl columns` takes no lags. Write them to a file first, with `fwl residualize --derived`."
            )
        self.names = names
        self.chosen = [name if name in names.expressions else table.columns.index(name) for name in chosen]
        self.chosen = self.chosen or list(range(len(table.columns)))
        self.positions = [position for position in self.chosen if isinstance(position, int)]
        # Columns are described side by side where their working copies take little of the memory.
        self.at_once = max(1, min(memory.threads, memory.free // (4 * _WORK * table.estimated_rows + 1)))
        self.fixed_bytes = table.estimated_rows * (self.at_once * _WORK + _TEXT * len(uses(roles)))
        memory.require(self.fixed_bytes + table.estimated_rows * _NUMBER, f"A whole column of {table.name}")
        self.rows, self.filtered, self.cautions = table.estimated_rows, 0, list[Caution]()
        self.passes: Sequence[pl.Series | None] = [None] * len(table.parts)
        self.groups, self.group_of_row = list[tuple[dict[str, Any], int]](), pl.Series(dtype=pl.UInt32)
        self.may_thin = not (request.where or request.by)  # Rows of totals may be left out until the rows are counted.
        if request.where or request.by:
            self._choose_rows()

    def entries(self) -> Iterator[list[Entry]]:
        """For each column, its entry for all the rows and then for each group."""
        usable, found = self._usable()

        def describe(column: tuple[int, _Read]) -> tuple[int, list[Entry]]:
            try:
                return column[0], self._describe(self.table.columns[column[0]], column[1])
            except InputError as error:
                return column[0], self._refused(column[0], error)

        for batch in self._batches(usable):
            columns = []
            for position, read in self._read(batch).items():
                try:
                    columns.append((position, read()))
                except InputError as error:
                    found[position] = self._refused(position, error)
            known = len(self.cautions)
            found.update(Threads(self.at_once).map(describe, columns))
            self.cautions[known:] = sorted(self.cautions[known:], key=lambda caution: caution.message)
        return (found[each] if isinstance(each, int) else self._computed(each) for each in self.chosen)

    def _computed(self, name: str) -> list[Entry]:
        mentions, model = {**self.roles.mentions, name: self.names.mentions[name]}, self.roles.model
        numeric = union((model.numeric, set(self.numeric).intersection(mentions[name].values())))
        model = replace(model, controls=((name,),), derive={**model.derive, name: name}, numeric=numeric)
        _, frames = self._read_model(Roles(model, mentions, {**self.roles.options, name: "--only"}))
        self.rows, pieces = sum(map(len, frames)) - self.filtered, [frame[name] for frame in frames]
        if pieces[0].dtype.is_float() and not self._kept(pieces).is_finite().all():
            problem = f"{name} is not finite in some rows. Leave them out with --where."
            return [_entry(name, problem=problem)] * (1 + len(self.groups))
        return self._describe(name, _Read(pieces, name in self.categorical))

    def _refused(self, position: int, error: InputError) -> list[Entry]:
        return [_entry(self.table.columns[position], problem=str(error))] * (1 + len(self.groups))

    def _choose_rows(self) -> None:
        reader, frames = self._read_model(self.roles)
        model, self.cautions = reader.roles.model, reader.cautions
        if model.where:
            self.passes = [frame[PASSES] for frame in frames]
            self.filtered = sum(len(frame) - int(frame[PASSES].sum()) for frame in frames)
        if model.by:
            keys = pl.DataFrame({str(at): self._kept([f[name] for f in frames]) for at, name in enumerate(model.by)})
            keys = keys.fill_nan(None)
            levels = {name: values.unique() for name, values in zip(model.by, keys, strict=True)}
            reader.inspect_levels(levels, lambda: levels)
            sizes = keys.drop_nulls().group_by(keys.columns).len().sort(keys.columns)
            if len(sizes) > MOST_GROUPS:
                raise InputError(
                    f"--by gives {len(sizes):,} groups; the limit is {MOST_GROUPS:,}. Narrow it with --where."
                )
            self.groups = [(dict(zip(model.by, map(_plain, row), strict=False)), row[-1]) for row in sizes.iter_rows()]
            self.group_of_row = keys.join(sizes.with_row_index(), keys.columns, "left", maintain_order="left")["index"]

    def _read_model(self, roles: Roles) -> tuple[DerivedReader, Sequence[pl.DataFrame]]:
        stored = stored_reader(self.table, [roles])
        try:
            reader = derived_reader(stored, roles)
        except InputError:  # The guess at a type may be at fault.
            evidence = [found for _, found in self.threads.map(stored.read, self.table.parts)]
            reader = derived_reader(stored.settle(evidence), roles)
        while True:
            parts = prepare([reader], Stream(self.table.parts, self.threads), self.rows, self.memory).parts
            frames, seen = zip(*self.threads.map(reader.read, parts.items), strict=True)
            if (settled := reader.settle(seen)) is reader:
                return reader, frames
            reader = settled

    def _usable(self) -> tuple[dict[int, Use], dict[int, list[Entry]]]:
        usable, refused, taken = {}, {}, set[str]()
        for position in self.positions:
            name = self.table.columns[position]
            label = name if name and name not in taken else f"{name}#{position + 1}"
            use = Use(label, name in self.categorical, name in self.numeric, name in self.numeric)
            taken.add(label)
            try:
                stored_type(self.table.stored(position), use)
                usable[position] = use
            except InputError as error:
                refused[position] = self._refused(position, error)
        return usable, refused

    def _batches(self, usable: Mapping[int, Use]) -> Iterator[dict[int, Use]]:
        batch, held = dict[int, Use](), self.fixed_bytes
        for column in guess_types(self.table, usable).columns if usable else ():
            size = self.table.estimated_rows * (_TEXT if column.typed.dtype == pl.String else _NUMBER)
            self.memory.require(self.fixed_bytes + size, f"Column {column.use.name}, whole,")
            if batch and held + size > self.memory.free:
                yield batch
                batch, held = {}, self.fixed_bytes
            batch[column.position], held = usable[column.position], held + size
        yield from filter(None, [batch])

    def _read(self, batch: Mapping[int, Use]) -> dict[int, Callable[[], _Read]]:
        """A column that is refused does not stop the others: its own function raises."""
        reader = guess_types(self.table, batch)
        while True:
            frames, evidence = zip(*self.threads.map(reader.read, self.table.parts), strict=True)
            (rule, tallies), columns = reader.hear(evidence), list(reader.columns)
            found: dict[int, Callable[[], _Read]] = {}
            for at, column in enumerate(reader.columns):
                try:
                    columns[at] = column.settled(tallies[at], rule, self._place)
                    pieces = [frame.to_series(at) for frame in frames]
                    found[column.position] = partial(_Read, pieces, column.use.category, bool(column.labels))
                except InputError as error:
                    found[column.position] = partial(self._read_filtered, column, error)
            stands = all(new is old for new, old in zip(columns, reader.columns, strict=True))
            if stands and self.may_thin and reader.review and reader.review([one.peaks for one in evidence]):
                continue
            if stands:
                self.may_thin = False
                self.rows = sum(map(len, frames)) - self.filtered
                return found
            reader = replace(reader, columns=tuple(columns))
            del frames, found

    def _read_filtered(self, column: Column, refusal: InputError) -> _Read:
        """The filter may remove the cells that were refused."""
        model, name = self.roles.model, column.use.name
        if not model.where or name not in self.table.columns:
            raise refusal
        numeric = (*model.numeric, name) if column.use.numeric else model.numeric
        _, frames = self._read_model(replace(self.roles, model=replace(model, controls=((name,),), numeric=numeric)))
        return _Read([frame[name] for frame in frames], column.use.category)

    def _place(self, seen: Seen) -> str:
        return self.table.parts[seen.part].locate(seen.row)

    def _kept(self, pieces: Sequence[pl.Series]) -> pl.Series:
        pairs = zip((cells.alias("") for cells in pieces), self.passes, strict=True)
        return pl.concat([cells if passes is None else cells.filter(passes) for cells, passes in pairs])

    def _describe(self, name: str, read: _Read) -> list[Entry]:
        cells = self._kept(read.pieces)
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        is_number = (cells.dtype.is_numeric() or cells.dtype == pl.Boolean) and not read.is_category
        if is_number and cells.dtype.is_float() and cells.is_infinite().any():
            raise InputError(f"Column {name} holds an infinity. Leave its rows out with --where.")
        if is_number and cells.dtype != pl.Boolean and name not in self.numeric:
            extremes = Extremes()
            for part, (piece, passes) in enumerate(zip(read.pieces, self.passes, strict=True)):
                extremes.add(find_extremes(piece, passes), part)
            refuse_sentinels(self.roles, {name: extremes}, self._place)
        if not (is_number or read.is_coded or name in self.categorical):
            caution = check_case(name, cells.unique())
            self.cautions += [caution] if caution and caution not in self.cautions else []
        describe = _numbers if is_number else _levels
        groups = (cells.filter(self.group_of_row == at) for at in range(len(self.groups)))
        return [_entry(name, **describe(cells)), *(_entry(name, **describe(each)) for each in groups)]


def _entry(name: str, **known: Any) -> Entry:
    unknown = dict.fromkeys((*_FIGURES, "levels", "first_levels", "counts", "dates", "problem"))
    return {"name": name, "type": "unusable", **unknown, **known}


def _numbers(cells: pl.Series) -> Entry:
    present = cells.drop_nulls().cast(pl.Int8) if cells.dtype == pl.Boolean else cells.drop_nulls()
    entry: Entry = {"type": "boolean" if cells.dtype == pl.Boolean else "number", "n": len(present)}
    entry["missing"] = cells.null_count()
    if len(present):
        floats = present.cast(pl.Float64)
        # NumPy sorts several times faster than either library selects three quantiles.
        ordered = pl.Series(np.sort(floats.to_numpy())).set_sorted()
        entry |= {"min": present.min(), "max": present.max(), "mean": floats.mean(), "sd": floats.std()}
        entry |= {key: ordered.quantile(p, "linear") for key, p in (("p25", 0.25), ("median", 0.5), ("p75", 0.75))}
    return entry


def _levels(cells: pl.Series) -> Entry:
    counts = cells.drop_nulls().alias("level").value_counts()
    levels, first = counts["level"], counts.bottom_k(_SHOWN_LEVELS, by="level").sort("level")
    names = [str(_plain(level)) for level in first["level"]]
    is_text = levels.dtype == pl.String and len(levels) > 0
    are_dates = is_text and looks_like_date(levels.head(1)).all() and looks_like_date(levels).all()
    return {
        "type": "category",
        **{"n": cells.count(), "missing": cells.null_count(), "first_levels": names},
        "levels": len(levels) if len(levels) <= MOST_LEVELS else None,
        "counts": dict(zip(names, first["count"], strict=True)) if len(levels) <= _SHOWN_LEVELS else None,
        "dates": are_dates or levels.dtype in (pl.Date, pl.Datetime),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)
