"""Every column of a file as a fit would read it. A column that a fit would refuse is listed with the reason."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from fwl_cli.data.execution.stream import Threads, cores
from fwl_cli.data.files.stack import Stack
from fwl_cli.data.files.table import open_table
from fwl_cli.data.types.column import stored_type
from fwl_cli.data.types.guess import guess_types
from fwl_cli.data.types.reader import ColumnReader, Evidence
from fwl_cli.data.types.rule import Use
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading

MOST_LEVELS = 100_000
_SHOWN_LEVELS = 10


@dataclass
class _Summary:
    missing: int = 0
    extremes: list[Any] = field(default_factory=list)
    levels: pl.Series | None = None

    def add(self, cells: pl.Series) -> None:
        present = cells.drop_nulls().drop_nans() if cells.dtype.is_float() else cells.drop_nulls()
        self.missing += len(cells) - len(present)
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            self.extremes += [present.min(), present.max()] if len(present) else []
        elif self.levels is None or len(self.levels) <= MOST_LEVELS:
            self.levels = (present if self.levels is None else pl.concat([self.levels, present])).unique()

    def describe(self, name: str) -> dict[str, Any]:
        if self.levels is not None:
            count, first = len(self.levels), self.levels.sort().head(_SHOWN_LEVELS)
            levels = {"levels": count if count <= MOST_LEVELS else None, "first_levels": list(map(str, first))}
            return _entry(name, type="category", missing=self.missing, **levels)
        least, most = min(self.extremes, default=None), max(self.extremes, default=None)
        if {least, most} & {float("inf"), float("-inf")}:
            return _entry(name, problem=f"Column {name} holds an infinity. Leave its rows out with --where.")
        if isinstance(least, bool):
            return _entry(name, type="boolean", missing=self.missing, min=int(least), max=int(bool(most)))
        return _entry(name, type="number", missing=self.missing, min=least, max=most)


def _entry(name: str, **known: Any) -> dict[str, Any]:
    unknown = dict.fromkeys(("missing", "min", "max", "levels", "first_levels", "problem"))
    return {"name": name, "type": "unusable", **unknown, **known}


def overview(file: str, reading: Reading) -> dict[str, Any]:
    """Plain data, in the layout of `fwl columns --format json`."""
    with open_table(file, reading, ()) as table:
        uses, problems = _usable(table)
        reader = guess_types(table, uses) if uses else None
        rows, summaries = table.estimated_rows, dict[int, _Summary]()
        while reader:
            rows, summaries, evidence = _read(table, reader)
            reader = _better(reader, evidence, problems)
        entries = [
            _entry(name, problem=problems[at]) if at in problems else summaries[at].describe(name)
            for at, name in enumerate(table.columns)
        ]
        return {"schema": 1, "file": table.name, "rows": rows, "columns": entries}


def _usable(table: Stack) -> tuple[dict[int, Use], dict[int, str]]:
    uses, problems, taken = {}, {}, set()
    for position, name in enumerate(table.columns):
        use = Use(name if name and name not in taken else f"{name}#{position + 1}", False, False, False)
        taken.add(use.name)
        try:
            stored_type(table.stored(position), use)
            uses[position] = use
        except InputError as error:
            problems[position] = str(error)
    return uses, problems


def _read(table: Stack, reader: ColumnReader) -> tuple[int, dict[int, _Summary], list[Evidence]]:
    rows, summaries, evidence = 0, {column.position: _Summary() for column in reader.columns}, []
    for frame, found in Threads(cores()).map(reader.read, table.parts):
        rows += frame.height
        evidence.append(found)
        for summary, cells in zip(summaries.values(), frame, strict=True):
            summary.add(cells.alias(""))
    return rows, summaries, evidence


def _better(reader: ColumnReader, evidence: list[Evidence], problems: dict[int, str]) -> ColumnReader | None:
    columns = list(reader.columns)
    rule, tallies = reader.hear(evidence)
    for index, column in enumerate(reader.columns):
        try:
            columns[index] = column.settled(
                tallies[index], rule, lambda seen: evidence[seen.part].part.locate(seen.row)
            )
        except InputError as error:
            problems[column.position] = str(error)
    if any(new is not old for new, old in zip(columns, reader.columns, strict=True)):
        return replace(reader, columns=tuple(columns))
    return None
