"""The passes that come before a read, for the lags, aggregates and transforms in its models' SQL."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from itertools import accumulate
from shlex import quote
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.data.dataset.dictionary import as_factor, plain_value
from fwl_cli.data.dataset.panel import Panel
from fwl_cli.data.execution.stream import Stream, Threads
from fwl_cli.data.files.part import Part
from fwl_cli.data.spec.derived import DerivedReader
from fwl_cli.data.spec.expressions import evaluation_fault
from fwl_cli.data.spec.sql.whole import Shift, Summary, Whole
from fwl_cli.data.spec.transforms import moments
from fwl_cli.data.types.reader import Evidence
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Allowance, Model

# Bytes a row: of a cell that is held, and of what is made of the cells to sort them or to find their neighbours.
_NUMBER, _TEXT, _SORTING, _PLACING = 9, 40, 9, 28

Stored = tuple[pl.DataFrame, Evidence]


@frozen(eq=False)
class ShiftedPart(Part):
    """With its own rows of each shifted column, so that no more than those travel to a worker."""

    shifted: dict[int, pl.Series] = field(default_factory=dict)  # by the step's token


@frozen()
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
            _resolve(reader, bundle, prepared, Threads(memory.threads))
    return prepared


def _cell_bytes(dtype: pl.DataType) -> int:
    return _TEXT if dtype == pl.String else 2 * _NUMBER if dtype == pl.Int128 else _NUMBER


def _row_bytes(step: Whole) -> int:
    if isinstance(step, Shift):
        return _PLACING + _cell_bytes(step.dtype)
    assert isinstance(step, Summary)
    context = step.context
    return step.transform.sorts * ((_NUMBER + _SORTING) * (1 + 2 * bool(context.frequency)) + _TEXT * len(context.by))


def _bundles(steps: Sequence[Whole], room: int) -> Iterator[list[Whole]]:
    """One pass serves the steps of one depth, or as many as `room` bytes a row allow."""
    bundle: list[Whole] = []
    for step in sorted(steps, key=lambda step: step.depth):
        if bundle and (step.depth > bundle[0].depth or sum(map(_row_bytes, (*bundle, step))) > room):
            yield bundle
            bundle = []
        bundle.append(step)
    yield from filter(None, [bundle])


def _resolve(reader: DerivedReader, steps: Sequence[Whole], prepared: Prepared, threads: Threads) -> None:
    shifts, parts = [step for step in steps if isinstance(step, Shift)], prepared.parts
    task = partial(_gather, reader.only(()), steps, shifts[0] if shifts else None, prepared.stored)
    pieces: dict[str, list[Any]] = {step.name: [] for step in steps}

    def places() -> Iterator[list[pl.Series]]:
        for own, found in parts.map(task, "whole columns"):
            for step, piece in zip(steps, found, strict=True):
                pieces[step.name].append(piece)
            yield own

    if shifts:
        panel = Panel(places())
        _describe(shifts[0], panel, reader.roles.model, parts.items)
        for step in shifts:
            cells = pl.concat(pieces.pop(step.name), rechunk=True)
            shifted = threads.map(partial(panel.shifted, cells, step.periods), range(len(parts.items)))
            for part, own in zip(parts.items, shifted, strict=True):
                part.shifted[step.token] = own
        del panel, cells
    else:
        list(places())
    for summary in (step for step in steps if isinstance(step, Summary)):
        _summarize(summary, pieces.pop(summary.name))


def _describe(step: Shift, panel: Panel, model: Model, parts: Sequence[Part]) -> None:
    step.gaps = tuple(name for name, gap in zip((model.time, model.panel), panel.gaps, strict=False) if name and gap)
    within = f" within {model.panel}" if model.panel else ""
    if panel.spacing:
        step.notes = [("spacing", f"Lags count periods of {panel.spacing} in {model.time}{within}.")]
    if repeat := panel.repeat():
        values, rows = repeat
        where = " and ".join(
            f"{name} = {value}" for name, value in zip((model.time, model.panel), values, strict=False)
        )
        places = " and at ".join(parts[part].locate(row) for part, row in rows)
        fix = "Remove one, or give --panel all that tells units apart, as in \"a || '-' || b\"."
        fix = fix if model.panel else "Name the unit that is followed with --panel."
        step.fault = f"a period is repeated: {where} at {places}. Lags are taken before --where. {fix}"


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
