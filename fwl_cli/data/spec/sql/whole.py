"""The functions that look beyond their own row: lags, aggregates and transforms.

Each is a step that gives nulls until dataset/whole.py has passed over the parts for it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import Floats
from fwl_cli.data.spec import transforms
from fwl_cli.data.spec.sql.operands import HIDDEN, Context, Operand, Scope
from fwl_cli.data.spec.sql.steps import Step, StepInput, Verdicts, evaluate
from fwl_cli.data.spec.sql.syntax import AGGREGATES, NOT_ROW_WISE, SHIFTS, RefusalError
from fwl_cli.data.spec.sql.tree import columns_in
from fwl_cli.data.spec.transforms import Figures, Transform
from fwl_cli.errors import InputError
from fwl_cli.records.request import Value

MOST_BINS = 1000
_TRANSFORMS = {
    **dict.fromkeys(("avg", "stddev", "min", "max"), transforms.Moment),
    **dict.fromkeys(("median", "quantile"), transforms.Quantile),
    **{"std": transforms.Standardized, "winsor": transforms.Winsorized, "bins": transforms.Bins},
    **{"spline": transforms.Spline, "poly": transforms.Powers},
}
_ARGUMENTS: Mapping[str, tuple[str, Callable[[float], bool]]] = {
    **dict.fromkeys(SHIFTS, ("k), where k is a whole number of periods, 0 or more", lambda k: k >= 0 and k % 1 == 0)),
    "quantile": ("p), with p from 0 to 1", lambda p: 0 <= p <= 1),
    "winsor": ("p), where p is the share in each tail, below 0.5, such as 0.01", lambda p: 0 <= p < 0.5),
    "bins": (f"k), for 2 to {MOST_BINS:,} bins", lambda k: 2 <= k <= MOST_BINS and k % 1 == 0),
    **dict.fromkeys(("spline", "poly"), ("k)", lambda k: True)),
}


@dataclass(kw_only=True)
class Whole(Step):
    source: StepInput
    name: str
    call: str  # as typed
    context: Context
    depth: int  # It follows every step of a lower depth.
    fault: str = ""  # which stands only once the types do
    notes: list[tuple[str, str]] = field(default_factory=list)

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None, applied: None) -> None:
        return None

    def judge(self, evidence: Sequence[None], verdicts: Verdicts) -> None:
        if self.fault:
            raise InputError(f"{self.source.origin}: {self.fault}")
        for code, message in self.notes:
            verdicts.stored.note(code, message)


@dataclass(kw_only=True)
class Shift(Whole):
    """The cells of some periods earlier. Each part brings its own, under `token`."""

    periods: int
    dtype: pl.DataType
    token: int = field(default_factory=count().__next__)
    gaps: tuple[str, ...] = ()  # those of --time and --panel that some row lacks


@dataclass(kw_only=True)
class Summary(Whole):
    transform: Transform
    keys: pl.DataFrame | None = None  # of the groups, in the order of the table's rows
    table: Floats | None = None  # Its last row is for the groups that have no value.
    figures: Mapping[tuple[Value, ...], Figures] = field(default_factory=dict)  # by group

    @property
    def names(self) -> list[str]:
        return [f"{self.name} {at}" for at in range(self.transform.width)]

    def keys_of(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        return {str(at): frame[name].alias("") for at, name in enumerate(self.context.by)}

    def apply(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Any]:
        if self.table is None:
            return frame.with_columns(pl.lit(None, pl.Float64).alias(name) for name in self.names), None
        groups: transforms.Groups = 0
        if self.keys is not None:
            found = pl.DataFrame(self.keys_of(frame)).join(
                self.keys.with_row_index(), self.keys.columns, "left", maintain_order="left"
            )
            groups = found["index"].fill_null(len(self.keys)).cast(pl.Int64).to_numpy()
        cells = evaluate(frame, self.source.expression)
        missing = pl.Series(np.broadcast_to(np.isnan(self.table[groups, 0]), len(frame)).copy())
        missing = missing if self.transform.function in AGGREGATES else missing | cells.is_null()
        with np.errstate(all="ignore"):
            columns = map(pl.Series, self.names, self.transform.columns(cells.to_numpy(), self.table, groups))
        return frame.with_columns(each.set(missing, None) if missing.any() else each for each in columns), None


def whole_function(scope: Scope, function: str, call: str, operands: Sequence[Operand]) -> list[Operand]:
    """Its columns. The step that they need is added to the scope."""
    argument, x = _argument(function, operands), operands[0]
    if scope.readings is None:
        raise RefusalError(f"here each value must follow from its own row, so {function}() is not allowed")
    if not columns_in(x.node):
        raise RefusalError(f"{function}() takes a column first")
    if function != "diff" and function in SHIFTS:
        x = scope.as_number(x) if x.refused else x  # A word that the filter removes must not come back.
        return [_shifted(scope, call, x, int(argument) if function == "lag" else -int(argument))]
    x = scope.as_date(x) if scope.kind(x, "number") == "date" else scope.as_number(x)
    if function == "diff":
        x = x if x.is_date else x.cast(pl.Int128() if x.dtype.is_integer() or x.dtype == pl.Boolean else pl.Float64())
        return [scope.of(x.expression - _shifted(scope, call, x, int(argument)).expression)]
    if x.is_date and function in ("stddev", "std", "winsor", "poly"):
        raise RefusalError("it uses a date as a number; use year(d), or a difference such as d - min(d)")
    moment = pl.Datetime("us", getattr(x.dtype, "time_zone", None))
    number = scope.of(x.expression.cast(moment).to_physical() / 86_400e6) if x.is_date else x.cast(pl.Float64())
    if function == "poly" and not scope.context.may_centre:
        return [scope.of(number.expression.pow(power + 1)) for power in range(int(argument))]
    columns = _summarized(scope, call, number, _TRANSFORMS[function](function, argument))
    if function == "bins":
        labels = {float(code): str(code) for code in range(1, int(argument) + 1)}
        levels = columns[0].expression.cast(pl.Int64, strict=False).cast(pl.String).cast(pl.Enum(labels.values()))
        return [replace(scope.of(levels), labels=labels)]
    if x.is_date and function in AGGREGATES:
        found = (columns[0].expression * 86_400e6).round().cast(pl.Int64).cast(moment)
        return [scope.of(found.cast(x.dtype) if function in ("min", "max") else found)]
    return columns


def _argument(function: str, operands: Sequence[Operand]) -> float:
    form, is_valid = _ARGUMENTS.get(function, ("", None))
    if len(operands) == 1 and (not is_valid or function in SHIFTS):
        return 0.5 if function == "median" else 1
    if is_valid and len(operands) == 2 and operands[1].dtype.is_numeric() and not columns_in(operands[1].node):
        value = pl.select(operands[1].expression).item()
        if value is not None and is_valid(value):
            return float(value)
    if function in ("min", "max") and operands:
        raise RefusalError(f"{function}(x) is of a whole column; within a row, write least(a, b) or greatest(a, b)")
    raise RefusalError(f"write {function}(x{f', {form}' if form else ')'}" if operands else NOT_ROW_WISE)


def _shifted(scope: Scope, call: str, x: Operand, periods: int) -> Operand:
    context = scope.context
    if not context.time:
        raise RefusalError(f"{call} needs the periods; name them with --time, and any units with --panel")
    name = f"{HIDDEN}shift {periods} {x.key}"
    if name not in scope.columns:
        own = _fields(scope, call, x, Context(context.panel, context.time))
        scope.steps.append(step := Shift(name=name, periods=periods, dtype=x.dtype, **own))
        scope.add(name, x, step.source, step.depth)
    return scope.columns[name]


def _summarized(scope: Scope, call: str, x: Operand, transform: Transform) -> list[Operand]:
    context = replace(scope.context, panel=None, time=None)
    name = f"{HIDDEN}{transform} {context} {x.key}"
    step = Summary(name=name, transform=transform, **_fields(scope, call, x, context))
    if step.names[0] not in scope.columns:
        scope.steps.append(step)
        for name in step.names:
            scope.add(name, Operand({}, pl.Float64()), step.source, step.depth)
    return [scope.columns[name] for name in step.names]


def _fields(scope: Scope, call: str, x: Operand, context: Context) -> dict[str, Any]:
    needed = (*columns_in(x.node), context.panel, context.time, context.passes, context.frequency, *context.by)
    source = replace(scope.source(x), expression=x.expression)
    return {"source": source, "call": call, "context": context, "depth": scope.depth(needed) + 1}
