"""The passes that come before a read, for the lags, aggregates and transforms in its models' SQL."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from shlex import quote
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import MISSING, Ints
from fwl_cli.data.dataset.dictionary import Dictionary, Encoder, as_factor, plain_value
from fwl_cli.data.dataset.periods import spacing
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.files.part import Part
from fwl_cli.data.spec.derived import DerivedReader
from fwl_cli.data.spec.expressions import evaluation_fault
from fwl_cli.data.spec.sql.whole import Shift, Summary, Whole
from fwl_cli.data.spec.transforms import moments
from fwl_cli.data.types.reader import Evidence
from fwl_cli.errors import InputError
from fwl_cli.records.request import Allowance, Model

# Bytes a row: of a cell that is held, and of what is made of the cells to sort them or to find their neighbours.
_NUMBER, _TEXT, _SORTING, _PLACING = 9, 40, 16, 44
DENSE = 4  # A table of every unit and period may have this many entries for each row.

Stored = tuple[pl.DataFrame, Evidence]


@dataclass(frozen=True, eq=False)
class ShiftedPart(Part):
    """With its own rows of each shifted column, so that no more than those travel to a worker."""

    shifted: dict[int, pl.Series] = field(default_factory=dict)  # by the step's token


@dataclass(frozen=True)
class Prepared:
    """Parts that the readers can now compute every column for."""

    parts: Stream
    kept_bytes: int = 0
    stored: dict[int, Stored] = field(default_factory=dict)  # by a part's id, where there was room to hold it


def prepare(readers: Sequence[DerivedReader], parts: Stream, rows: int, memory: Allowance) -> Prepared:
    """The readers share one stored reader. `rows` is an estimate."""
    if not (steps := [step for reader in readers for step in reader.program.whole]):
        return Prepared(parts)
    kept = rows * sum(_cell_bytes(step.dtype) for step in steps if isinstance(step, Shift))
    work, largest = (pick(rows * _row_bytes(step) for step in steps) for pick in (sum, max))
    memory.require(kept + largest, f"Holding a whole column for {max(steps, key=_row_bytes).call}")
    prepared = Prepared(replace(parts, items=[ShiftedPart(part.members) for part in parts.items]), kept)
    stored, room = readers[0].stored, memory.free - kept
    if not parts.workers.remote and work + 2 * rows * sum(map(_cell_bytes, stored.schema.values())) < room:
        read: Callable[[Any], Stored] = stored.read
        prepared.stored.update(zip(map(id, prepared.parts.items), prepared.parts.map(read, "reading"), strict=True))
    for reader in readers:
        for bundle in _bundles(reader.program.whole, room // max(rows, 1)):
            _resolve(reader, bundle, prepared)
    return prepared


def _cell_bytes(dtype: pl.DataType) -> int:
    return _TEXT if dtype == pl.String else 2 * _NUMBER if dtype == pl.Int128 else _NUMBER


def _row_bytes(step: Whole) -> int:
    if isinstance(step, Shift):
        return _PLACING + 2 * _cell_bytes(step.dtype)
    assert isinstance(step, Summary)
    context = step.context
    return step.transform.sorts * ((_NUMBER + _SORTING) * (1 + bool(context.frequency)) + _TEXT * len(context.by))


def _bundles(steps: Sequence[Whole], room: int) -> Iterator[list[Whole]]:
    """One pass serves the steps of one depth, or as many as `room` bytes a row allow."""
    bundle: list[Whole] = []
    for step in sorted(steps, key=lambda step: step.depth):
        if bundle and (step.depth > bundle[0].depth or sum(map(_row_bytes, (*bundle, step))) > room):
            yield bundle
            bundle = []
        bundle.append(step)
    yield from filter(None, [bundle])


def _resolve(reader: DerivedReader, steps: Sequence[Whole], prepared: Prepared) -> None:
    shift = next((step for step in steps if isinstance(step, Shift)), None)
    task = partial(_gather, reader.only(()), steps, shift, prepared.stored)
    pieces, calendar = list[list[Any]]([] for _ in steps), _Calendar()
    for places, found in prepared.parts.map(task, "whole columns"):
        calendar.add(places)
        for own, piece in zip(pieces, found, strict=True):
            own.append(piece)
    if shift:
        _shift([(step, own) for step, own in zip(steps, pieces, strict=True) if isinstance(step, Shift)], calendar)
        calendar.describe(shift, reader.roles.model, prepared.parts.items)
    del calendar
    for step, own in zip(steps, pieces, strict=True):
        if isinstance(step, Summary):
            _summarize(step, own)
        elif isinstance(step, Shift):
            for part, cells in zip(prepared.parts.items, own, strict=True):
                part.shifted[step.token] = cells
        own.clear()


def _gather(
    reader: DerivedReader, steps: Sequence[Whole], shift: Shift | None, held: Mapping[int, Stored], part: ShiftedPart
) -> tuple[list[pl.Series], list[Any]]:
    """A part's periods and any units, and what each step needs of it."""
    try:
        frame = reader.program.compute((held.get(id(part)) or reader.stored.read(part))[0], part)[0]
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--derive or --where: {evaluation_fault(error)}.") from error
    places = [as_factor(frame[name]) for name in (shift.context.time, shift.context.panel) if name] if shift else []
    if places and places[0].dtype.is_float():
        places[0] = places[0].set(places[0] % 1 != 0, None)  # Refused later, unless the filter leaves it out.
    return places, [_rows(step, frame) if isinstance(step, Summary) else step.source.cells(frame) for step in steps]


def _rows(step: Summary, frame: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The rows that count, or their moments; and how many others are not finite."""
    context, keys = step.context, step.keys_of(frame)
    rows = pl.DataFrame({"x": step.source.cells(frame), **keys})
    if context.frequency:
        rows = rows.with_columns(n=frame[context.frequency].alias("").cast(pl.Float64, strict=False))
    if context.passes is not None:
        rows = rows.filter(frame[context.passes])
    rows = (rows.filter(pl.col("n").is_between(1, 2**53)) if context.frequency else rows).drop_nulls()
    finite = rows["x"].is_finite()
    rows = rows if finite.all() else rows.filter(finite)
    if not step.transform.sorts:
        rows = rows if context.frequency else rows.with_columns(n=1.0)
        rows = (rows.group_by(list(keys)).agg(moments()) if keys else rows.select(moments())).filter(pl.col("n") > 0)
    return rows, len(finite) - int(finite.sum())


def _summarize(step: Summary, pieces: list[tuple[pl.DataFrame, int]]) -> None:
    rows, undefined = pl.concat([rows for rows, _ in pieces], rechunk=False), sum(count for _, count in pieces)
    pieces.clear()
    if undefined:
        x = re.sub(r"(?s)^\w+\s*\(\s*(.*?)(,[^,()]*)?\)$", r"\1", step.call)
        fix = f"Leave them out with --where {quote(f'abs({x}) < 1e308')}"
        fix = f"Make them missing, as in if(abs({x}) < 1e308, {x}, null)" if step.source.filters else fix
        step.fault = f"{x} is not finite in {undefined:,} row{'s' * (undefined > 1)}. {fix}."
    groups = [rows] * bool(len(rows))
    step.keys, labels = None, [tuple[Any, ...]()] * len(groups)
    if groups and (by := [str(at) for at in range(len(step.context.by))]):
        sizes = (rows := rows.sort(by, maintain_order=True)).group_by(by, maintain_order=True).len()
        groups = list(map(rows.drop(by).slice, accumulate(sizes["len"], initial=0), sizes["len"]))
        step.keys = sizes.drop("len")
        labels = [tuple(map(plain_value, key, step.keys.dtypes)) for key in step.keys.iter_rows()]
    figures = list(map(step.transform.figures, groups))
    table = list(map(step.transform.row, figures))
    step.table = np.array([*table, table[0] * np.nan]) if table else None
    step.figures = {key: own for key, own, row in zip(labels, figures, table, strict=True) if not np.isnan(row[0])}
    if centres := {own["centre"] for own in figures if "centre" in own} - {0}:
        centre = f"{centres.pop():.15g}" if len(figures) == 1 else "a centre for each group"
        step.notes = [("centred", f"To keep its digits, {step.call} holds the powers of its column less {centre}.")]


class _Calendar:
    """Finds the row of each unit and period."""

    def __init__(self) -> None:
        self.encoders: list[Encoder] = []
        self.pieces: list[list[Ints]] = []
        self.repeat: tuple[int, int] | None = None  # two rows of one unit and period

    def add(self, places: Sequence[pl.Series]) -> None:
        self.encoders = self.encoders or [Encoder(column.dtype) for column in places]
        self.pieces.append([encoder.add(column) for encoder, column in zip(self.encoders, places, strict=True)])

    def finish(self) -> None:
        self.starts = list(accumulate((len(piece[0]) for piece in self.pieces), initial=0))
        self.codes = [np.concatenate(own) for own in zip(*self.pieces, strict=True)]
        self.pieces.clear()
        self.values: list[Dictionary] = []
        for codes, encoder in zip(self.codes, self.encoders, strict=True):
            values, ranks = encoder.finish(ordered=not self.values)
            self.values.append(values)
            if ranks is not None:
                ranks.take(codes, out=codes, mode="wrap")
        self.periods, self.spacing = spacing(self.values[0].series)
        keys, rows = self._keys(self.codes[0]), np.arange(self.starts[-1], dtype=np.int32)
        span = (len(self.periods) + 1) * (len(self.values[1]) if len(self.values) > 1 else 1)
        if span <= DENSE * len(keys):
            self.sorted, self.rows = None, np.full(span + 1, MISSING, np.int32)
            self.rows[keys] = rows
            self.rows[MISSING] = MISSING
            is_repeated = np.count_nonzero(self.rows != MISSING) < np.count_nonzero(keys != MISSING)
        else:
            self.rows = np.argsort(keys).astype(np.int32)
            self.sorted = keys[self.rows]
            is_repeated = ((self.sorted[1:] == self.sorted[:-1]) & (self.sorted[1:] != MISSING)).any()
        if is_repeated:
            row = int(((self.earlier(0) != rows) & (keys != MISSING)).argmax())
            first, second = np.flatnonzero(keys == keys[row])[:2].tolist()
            self.repeat = first, second

    def earlier(self, count: int) -> Ints:
        """For each row, the row of `count` periods before, or MISSING."""
        wanted = self.periods - max(min(count, 2**62), -(2**62))
        codes = np.where(np.isin(wanted, self.periods), np.searchsorted(self.periods, wanted), MISSING)
        codes = np.append(codes, MISSING).astype(np.int32).take(self.codes[0], mode="wrap")
        if self.sorted is None:
            return self.rows.take(self._keys(codes), mode="wrap")
        # In the order of the rows' own keys, the search stays in the cache.
        keys, found = self._keys(codes)[self.rows], np.empty_like(self.rows)
        places = np.searchsorted(self.sorted, keys)
        is_found = (self.sorted.take(places, mode="clip") == keys) & (keys != MISSING)
        found[self.rows] = np.where(is_found, self.rows.take(places, mode="clip"), MISSING)
        return found

    def _keys(self, periods: Ints) -> Ints:
        if len(self.codes) == 1:
            return periods
        keys: Ints = self.codes[1] * np.int64(len(self.periods))
        keys += periods
        keys[(self.codes[1] | periods) < 0] = MISSING
        return keys

    def describe(self, step: Shift, model: Model, parts: Sequence[Part]) -> None:
        within = f" within {model.panel}" if model.panel else ""
        if self.spacing:
            step.notes = [("spacing", f"Lags count periods of {self.spacing} in {model.time}{within}.")]
        if self.repeat:
            numbers = np.searchsorted(self.starts, self.repeat, side="right") - 1
            places = (parts[at].locate(row - self.starts[at]) for at, row in zip(numbers, self.repeat, strict=True))
            named = zip((model.time, model.panel), self.values, self.codes, strict=False)
            where = " and ".join(f"{name} = {values[int(codes[self.repeat[0]])]}" for name, values, codes in named)
            fix = (
                "Remove one, or give --panel all that tells units apart, as in \"a || '-' || b\"."
                if model.panel
                else "Name the unit that is followed with --panel."
            )
            step.fault = (
                f"a period is repeated: {where} at {' and at '.join(places)}. Lags are taken before --where. {fix}"
            )


def _shift(steps: Sequence[tuple[Shift, list[pl.Series]]], calendar: _Calendar) -> None:
    """Each step's pieces are replaced by the shifted ones."""
    calendar.finish()
    for periods in dict.fromkeys(step.periods for step, _ in steps):
        rows = calendar.earlier(periods)
        places = pl.Series(rows.view(np.uint32)).set(pl.Series(rows == MISSING), None)
        for pieces in (pieces for step, pieces in steps if step.periods == periods):
            cells = pl.concat(pieces, rechunk=True)
            pieces[:] = (cells.gather(places[start:stop]) for start, stop in pairwise(calendar.starts))
