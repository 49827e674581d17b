"""Values that no regression can use: infinities, undefined results of SQL, and impossible weights."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.batch import Mask
from fwl_cli.data.dataset.coding import unnamed
from fwl_cli.data.dataset.loading import Chunk, Loader, as_array
from fwl_cli.data.files.protocol import Table
from fwl_cli.errors import InputError

# Squares and their sums must stay inside double precision.
LARGEST = 1e140
MOST_FREQUENT = 1e12  # so that a batch's count of rows stays exact


@dataclass(frozen=True)
class Fault:
    column: str
    kind: str
    count: int
    row: int  # the first, in its part
    value: float


def find_faults(loader: Loader, frame: pl.DataFrame, chunk: Chunk, suspects: Sequence[str]) -> list[Fault]:
    """`suspects` are the numeric columns that a quick sum of squares did not clear."""
    faults = []
    for column, kind, values, bad in _tests(loader, frame, chunk, suspects):
        if bad.any():
            first = int(bad.argmax())
            row = first if chunk.passed is None else int(chunk.passed[first])
            faults.append(Fault(column, kind, int(bad.sum()), row, float(values[first])))
    return faults


def _tests(
    loader: Loader, frame: pl.DataFrame, chunk: Chunk, suspects: Sequence[str]
) -> Iterator[tuple[str, str, NDArray[Any], Mask]]:
    model = loader.model
    for name, dtype in loader.schema.items():
        if not dtype.is_float() or (name in chunk.numbers and name not in suspects and name not in loader.derived):
            continue
        values = chunk.numbers[name] if name in chunk.numbers else as_array(frame[name])
        if name in loader.derived:
            yield name, "undefined", values, ~unnamed(frame[name]).is_finite().fill_null(True).to_numpy()
        else:
            yield name, "infinite", values, np.isinf(values)
        if name in chunk.numbers:
            yield name, "huge", values, np.abs(values, dtype=np.float64) > LARGEST
    if name := model.weight_column or "":
        yield name, "negative", chunk.numbers[name], chunk.numbers[name] < 0
    if name := model.freq_weights or "":
        yield name, "count", chunk.numbers[name], chunk.numbers[name] > MOST_FREQUENT
    for name, kind in ((model.freq_weights or "", "frequency"), (model.time or "", "period")):
        if name and loader.schema[name].is_float():
            values = as_array(frame[name])
            yield name, kind, values, np.abs(values - np.rint(values)) > 0


def refuse_faults(found: Sequence[Sequence[Fault]], table: Table, loader: Loader) -> None:
    """Raise for the first kind of fault, counted over all parts."""
    for part, faults in zip(table.parts, found, strict=True):
        for first in faults:
            same = (f for others in found for f in others if (f.column, f.kind) == (first.column, first.kind))
            count = sum(fault.count for fault in same)
            place = f"{count:,} row{'s' * (count > 1)}, first {first.value:g} at {table.locate(part, first.row)}"
            fact, remedy = _words(first, loader)
            raise InputError(f"'{first.column}' {fact} in {place}. {remedy}")


def _words(fault: Fault, loader: Loader) -> tuple[str, str]:
    name = fault.column if fault.column.isidentifier() else '"' + fault.column.replace('"', '""') + '"'
    finite = f"--where {shlex.quote(f'abs({name}) < 1e308')}"
    return {
        "infinite": ("is infinite", f"Mend the file, or leave those rows out with {finite}."),
        "undefined": (
            f"= {loader.model.derive.get(fault.column)} is not finite",
            f"Leave those rows out with {finite}, or change the expression.",
        ),
        "huge": (f"is beyond ±{LARGEST:g}", "Rescale it with --derive, or mark a missing-value code with --na."),
        "negative": (
            "is a negative weight",
            f"Mend the file, or leave those rows out with --where {shlex.quote(f'{name} >= 0')}.",
        ),
        "frequency": ("is not a whole number", "--freq-weights counts rows; for other weights use --weights."),
        "count": (f"is above {MOST_FREQUENT:g}", "--freq-weights counts rows; for other weights use --weights."),
        "period": ("is not a whole number", "--time counts whole periods; number them with --derive."),
    }[fault.kind]
