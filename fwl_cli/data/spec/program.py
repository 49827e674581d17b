"""A model's SQL, compiled: its derived columns, its filter, and the columns that it takes otherwise than SQL does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from fwl_cli.data.spec.expressions import compile_in, evaluation_fault
from fwl_cli.data.spec.roles import Roles
from fwl_cli.data.spec.sql.operands import HIDDEN, Operand, Scope
from fwl_cli.data.spec.sql.steps import ORDERS, Step, ToDate, Verdicts, evaluate
from fwl_cli.errors import InputError
from fwl_cli.records.request import Model, union

PASSES = ""
"""The Boolean column of the rows that pass --where. No option can name it, and without a filter it is absent."""

_FINAL = HIDDEN + "final "


@dataclass(frozen=True)
class Assignment:
    name: str
    steps: Sequence[Step]  # that run first
    expression: pl.Expr


@dataclass(frozen=True)
class Program:
    model: Model
    inputs: frozenset[str]  # the stored columns that it reads
    assignments: Sequence[Assignment]
    converted: dict[str, pl.DataType]  # such as the text of --time, which the model takes as dates

    @property
    def steps(self) -> list[Step]:
        return [step for assignment in self.assignments for step in assignment.steps]

    def run(self, stored: pl.DataFrame, *, observe: bool) -> tuple[pl.DataFrame, list[Any]]:
        """A part with the computed columns, and each step's evidence."""
        if not self.assignments:
            return stored, []
        try:
            frame, applied = self.compute(stored)
            result = self._finished(frame)
            if not observe:
                return result, []
            passes = frame[PASSES] if self.model.where else None
            seen = [step.observe(frame, passes, each) for step, each in zip(self.steps, applied, strict=True)]
            for step, found in zip(self.steps, seen, strict=True):
                if isinstance(step, ToDate) and found.swappable and not (step.order or found.proofs):
                    swapped, _ = self._reordered(step.source.key, ORDERS[found.order == ORDERS[0]]).compute(stored)
                    found.matters = not self._agree(result, self._finished(swapped))
            return result, seen
        except pl.exceptions.PolarsError as error:
            raise InputError(f"--derive or --where: {evaluation_fault(error)}.") from error

    def compute(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, list[Any]]:
        """With the steps' own columns still there, and the filter null where it is undecided."""
        # A NaN in the file is missing, and must not pass for an undefined result of SQL.
        floats = [name for name in self.inputs if frame[name].dtype.is_float()]
        frame, applied = frame.with_columns(frame[name].alias("").fill_nan(None).alias(name) for name in floats), []
        for assignment in self.assignments:
            for step in assignment.steps:
                frame, found = step.apply(frame)
                applied.append(found)
            frame = frame.with_columns(assignment.expression.alias(assignment.name))
        return frame, applied

    def settle(self, evidence: Sequence[Sequence[Any]], verdicts: Verdicts) -> bool:
        """Whether it stands. If not, the readings in `verdicts` have improved, and it must be compiled again."""
        steps = [(step, [part[at] for part in evidence]) for at, step in enumerate(self.steps)]
        # What a text stands for comes first, since its other steps may have taken it for something else.
        for probes in (True, False):
            if [step for step, seen in steps if step.is_probe == probes and step.learn(seen, verdicts)]:
                return False
        for step, seen in steps:
            step.judge(seen, verdicts)
        return True

    def _finished(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = frame.clone()
        hidden = {name: frame.drop_in_place(name) for name in frame.columns if name.startswith(HIDDEN)}
        final = [hidden[_FINAL + name].alias(name) for name in self.converted]
        return frame.with_columns(*final, *([frame[PASSES].fill_null(False)] if self.model.where else []))

    def _reordered(self, key: str, order: str) -> "Program":
        """With another order of day and month for one text."""

        def changed(step: Step) -> Step:
            return replace(step, order=order) if isinstance(step, ToDate) and step.source.key == key else step

        return replace(self, assignments=[replace(one, steps=[*map(changed, one.steps)]) for one in self.assignments])

    def _agree(self, one: pl.DataFrame, other: pl.DataFrame) -> bool:
        if self.model.where and not one[PASSES].equals(other[PASSES]):
            return False
        passes = one[PASSES] if self.model.where else evaluate(one, pl.lit(True))
        computed = [name for name in self.model.columns if name in self.model.derive or name in self.converted]
        return all(one[name].alias("").filter(passes).equals(other[name].alias("").filter(passes)) for name in computed)


def compile_program(roles: Roles, scope: Scope) -> Program:
    """The derived columns are added to the scope."""
    model, assignments, converted = roles.model, list[Assignment](), {}

    def assign(name: str, expression: pl.Expr) -> None:
        assignments.append(Assignment(name, scope.steps, expression))
        scope.steps = []

    filtering = {root for sql in model.where for name in roles.mentions[sql].values() for root in roles.roots(name)}
    for name, sql in model.derive.items():
        scope.filters = name in filtering
        result = compile_in(scope, sql, roles.options.get(sql, "--derive"), roles.mentions[sql])
        scope.columns[name] = replace(result, node={"Column": name}, largest=None)
        assign(name, result.expression)
    if model.where:
        scope.filters = True
        conditions = [compile_in(scope, sql, "--where", roles.mentions[sql]).expression for sql in model.where]
        assign(PASSES, pl.all_horizontal(conditions))
    scope.filters = False
    for name in union((model.y, model.numeric, model.auxiliary, filter(None, (model.weight_column, model.time)))):
        if final := _as_quantity(model, name, scope):
            converted[name] = final.dtype
            assign(_FINAL + name, final.expression)
    if scope.steps:
        assign(HIDDEN, pl.lit(None))
    inputs = frozenset(name for names in roles.mentions.values() for name in names.values() if name in scope.stored)
    return Program(model, inputs, assignments, converted)


def _as_quantity(model: Model, name: str, scope: Scope) -> Operand | None:
    """A column of text that must be a number or a period, if it stands for one."""
    operand, scope.origin = scope.columns[name], "--time" if name == model.time else f"'{name}'"
    if not operand.is_text:
        return None
    if name == model.time and scope.kind(operand, "date") == "date":
        return scope.as_date(operand)
    return scope.as_number(operand) if operand.has_codes or (name in model.derive and name in model.numeric) else None
