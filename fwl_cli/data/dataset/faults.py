"""Values that no regression can use: infinities, undefined results of SQL, and impossible weights."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.batch import PASSES, Mask
from fwl_cli.data.dataset.dataset import Summary, as_array
from fwl_cli.data.files.table import Table
from fwl_cli.data.spec.roles import Roles
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, union

# Squares and their sums must stay inside double precision.
LARGEST = 1e140
MOST_FREQUENT = 1e12  # so that a batch's count of rows stays exact


@frozen()
class Fault:
    column: str
    kind: str
    count: int
    row: int  # the first, in its part
    value: float


def find_faults(roles: Roles, frame: pl.DataFrame, summaries: Mapping[str, Summary]) -> list[Fault]:
    """Among a part's rows that pass the filter. `summaries` are those of the model's numeric columns."""
    faults = []
    for column, kind, values, bad in _tests(roles, frame, summaries):
        if roles.model.where and bad.any():
            bad = bad & frame[PASSES].to_numpy()
        if bad.any():
            faults.append(Fault(column, kind, int(bad.sum()), int(bad.argmax()), float(values[bad.argmax()])))
    return faults


def _tests(
    roles: Roles, frame: pl.DataFrame, summaries: Mapping[str, Summary]
) -> Iterator[tuple[str, str, NDArray[Any], Mask]]:
    model = roles.model
    cleared = {name for name, summary in summaries.items() if summary.largest <= LARGEST}
    for name in union((model.columns, roles.inputs, model.derive)):
        if (name in cleared and name not in model.derive) or not frame[name].dtype.is_float():
            continue
        values = as_array(frame[name])
        if name in model.derive:
            yield name, "undefined", values, ~frame[name].alias("").is_finite().fill_null(True).to_numpy()
        else:
            yield name, "infinite", values, np.isinf(values)
        if name in summaries and name not in cleared:
            yield name, "huge", values, np.abs(values, dtype=np.float64) > LARGEST
    if name := model.weight_column or "":
        values = as_array(frame[name])
        yield name, "negative", values, values < 0
        if model.freq_weights:
            yield name, "count", values, values > MOST_FREQUENT
    if model.method == "poisson":
        for name in model.y:
            yield name, "below_zero", (values := as_array(frame[name])), values < 0
    if name := model.exposure or "":
        yield name, "exposure", (values := as_array(frame[name])), values <= 0
    for name, kind in ((model.freq_weights or "", "frequency"), (model.time or "", "period")):
        if name and frame[name].dtype.is_float():
            values = as_array(frame[name])
            with np.errstate(invalid="ignore"):
                fractional = np.abs(values - np.rint(values)) > 0
            yield name, kind, values, fractional


def refuse_tiny(summaries: Mapping[str, Summary]) -> None:
    for name, summary in summaries.items():
        if 0 < summary.largest < 1 / LARGEST:
            raise InputError(f"Every value of '{name}' is within ±{1 / LARGEST:g}. Rescale it with --derive.")


def refuse_faults(found: Sequence[Sequence[Fault]], table: Table, model: Model) -> None:
    """Raise for the first kind of fault, counted over all parts."""
    for part, faults in zip(table.parts, found, strict=True):
        for first in faults:
            same = (f for others in found for f in others if (f.column, f.kind) == (first.column, first.kind))
            count = sum(fault.count for fault in same)
            place = f"{count:,} row{'s' * (count > 1)}, first {first.value:g} at {table.locate(part, first.row)}"
            fact, remedy = _words(first, model)
            raise InputError(f"'{first.column}' {fact} in {place}. {remedy}")


def _words(fault: Fault, model: Model) -> tuple[str, str]:
    name = fault.column if fault.column.isidentifier() else '"' + fault.column.replace('"', '""') + '"'
    sql = model.derive.get(fault.column, "")
    is_in_place = bool(sql) and fault.column.startswith(sql)
    name = (sql if re.fullmatch(r"\w+\([^()]*\)", sql) else f"({sql})") if is_in_place else name
    finite = f"--where {shlex.quote(f'abs({name}) < 1e308')}"
    logged = re.fullmatch(r"(?:ln|log10|log2)\s*\(((?:[^()]|\([^()]*\))*)\)", sql.strip(), re.IGNORECASE)
    if fault.kind == "undefined" and fault.value == -np.inf and logged and fault.column in model.y:
        outcome, positive = shlex.quote(logged[1].strip().strip('"')), shlex.quote(f"{logged[1].strip()} > 0")
        return (
            "is the logarithm of zero",
            f"Leaving zeros out biases the estimate. --method poisson --y {outcome} keeps them, and its coefficients "
            f"read as with ln. To leave them out all the same: --where {positive}.",
        )
    return {
        "below_zero": (
            "is negative",
            "--method poisson needs an outcome of zero or more. Use --method ols, or leave those rows out with "
            f"--where {shlex.quote(f'{name} >= 0')}.",
        ),
        "exposure": (
            "is not positive",
            f"An exposure must be. Leave those rows out with --where {shlex.quote(f'{name} > 0')}.",
        ),
        "infinite": ("is infinite", f"Mend the file, or leave those rows out with {finite}."),
        "undefined": (
            "is not finite" if is_in_place else f"= {sql} is not finite",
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
