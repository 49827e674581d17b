"""A model's SQL, compiled: its derived columns, its filter, and the columns that it takes otherwise than SQL does."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from fwl_cli.batch import PASSES
from fwl_cli.data.spec.expressions import compile_in, evaluation_fault
from fwl_cli.data.spec.roles import Roles
from fwl_cli.data.spec.sql.operands import HIDDEN, Context, Operand, Scope
from fwl_cli.data.spec.sql.steps import ORDERS, Step, ToDate, Verdicts, evaluate
from fwl_cli.data.spec.sql.syntax import SHIFTS, SUMMARIES, WHOLE, calls
from fwl_cli.data.spec.sql.tree import columns_in
from fwl_cli.data.spec.sql.whole import Shift, Summary, Whole
from fwl_cli.data.spec.transforms import Figures
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Value, term_name, union

_FINAL = HIDDEN + "final "


@frozen()
class Definition:
    name: str
    steps: Sequence[Step]  # that run first
    expression: pl.Expr


@frozen()
class Program:
    model: Model
    inputs: frozenset[str]  # the stored columns that it reads
    shared: frozenset[str]  # the columns that bear on other rows, so that one part cannot tell what they change
    assignments: Sequence[Definition]
    converted: dict[str, pl.DataType]  # such as the text of --time, which the model takes as dates

    @property
    def steps(self) -> list[Step]:
        return [step for assignment in self.assignments for step in assignment.steps]

    @property
    def whole(self) -> list[Whole]:
        return [step for step in self.steps if isinstance(step, Whole)]

    def figures(self, group: Mapping[str, Value] | None) -> dict[str, Figures] | None:
        """What each aggregate and transform found for a group."""
        found = {}
        for step in self.whole:
            key = tuple((group or {}).values()) if step.context.by else ()
            if isinstance(step, Summary) and key in step.figures:
                found[step.call + " in --where" * step.source.filters] = step.figures[key]
        return found or None

    def run(self, stored: pl.DataFrame, part: Any, *, observe: bool) -> tuple[pl.DataFrame, list[Any]]:
        """A part with the computed columns, and each step's evidence."""
        if not self.assignments:
            return stored, []
        try:
            frame, applied = self.compute(stored, part)
            result = self._finished(frame)
            if not observe:
                return result, []
            passes = frame[PASSES] if self.model.where else None
            seen = [step.observe(frame, passes, each) for step, each in zip(self.steps, applied, strict=True)]
            for step, found in zip(self.steps, seen, strict=True):
                if isinstance(step, ToDate) and found.swappable and not (step.order or found.proofs):
                    other = self._reordered(step.source.key, ORDERS[found.order == ORDERS[0]])
                    found.matters = not self.shared.isdisjoint(step.source.columns) or not self._agree(
                        result, self._finished(other.compute(stored, part)[0])
                    )
            return result, seen
        except pl.exceptions.PolarsError as error:
            raise InputError(f"--derive or --where: {evaluation_fault(error)}.") from error

    def compute(self, frame: pl.DataFrame, part: Any) -> tuple[pl.DataFrame, list[Any]]:
        """With the steps' own columns still there, and the filter null where it is undecided."""
        # A NaN in the file is missing, and must not pass for an undefined result of SQL.
        floats = [name for name in self.inputs if frame[name].dtype.is_float()]
        frame, applied = frame.with_columns(frame[name].alias("").fill_nan(None).alias(name) for name in floats), []
        for assignment in self.assignments:
            for step in assignment.steps:
                if isinstance(step, Shift):
                    frame = frame.with_columns(part.shifted.get(step.token, pl.lit(None, step.dtype)).alias(step.name))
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
    compiler, model = _Compiler(roles, scope), roles.model
    for name in (*model.derive, PASSES):
        compiler.define(name)
    for name in union((model.y, model.numeric, model.auxiliary, filter(None, (model.weight_column, model.time)))):
        compiler.convert(name)
    if scope.steps:
        compiler.assign(HIDDEN, scope.of(pl.lit(None)))
    contexts = (step.context for each in compiler.assignments for step in each.steps if isinstance(step, Whole))
    placing = union((*context.by, context.frequency or "") for context in contexts)
    converted = {name: final.dtype for name, final in compiler.finals.items() if final}
    shared = frozenset(roles.feeding(WHOLE).union(*map(roles.roots, roles.placing)))
    return Program(model, scope.stored.intersection((*roles.inputs, *placing)), shared, compiler.assignments, converted)


class _Compiler:
    """Puts each column after those that it needs, which for a lag or an aggregate are more than it mentions."""

    def __init__(self, roles: Roles, scope: Scope) -> None:
        self.roles, self.model, self.scope = roles, roles.model, scope
        self.assignments, self.finals, self.begun = list[Definition](), dict[str, Operand | None](), set[str]()
        model = roles.model
        self.filtering = self._roots(union(roles.mentions[sql].values() for sql in model.where))
        sqls = [*model.where, *(model.derive.get(name, "") for name in self.filtering)]
        for functions, names in ((SHIFTS, (model.panel, model.time)), (SUMMARIES, (model.freq_weights,))):
            self.filtering |= self._roots(names) if any(calls(sql, functions) for sql in sqls) else set()
        self.filtering.add(PASSES)
        self.shifted = roles.feeding(SHIFTS)

    def define(self, name: str | None) -> None:
        model, scope = self.model, self.scope
        if name is None or name in scope.columns or (name == PASSES and not model.where):
            return
        sqls = model.where if name == PASSES else [model.derive[name]]
        if name in self.begun:
            raise InputError(f"'{name}' cannot rest on a lag or an aggregate, which need it to place the rows.")
        self.begun.add(name)
        for source in union(self.roles.mentions[sql].values() for sql in sqls):
            self.define(source)
        scope.context, scope.filters = self._context(name, sqls), name in self.filtering
        scope.shifted = name in self.shifted or any(calls(sql, SHIFTS) for sql in sqls)
        option = "--where" if name == PASSES else self.roles.options.get(name, "--derive")
        basis = int(name[len(sqls[0]) + 1 : -1]) - 1 if name != sqls[0] and name in self.roles.options else None
        result, *others = (compile_in(scope, sql, option, self.roles.mentions[sql], basis=basis) for sql in sqls)
        self.assign(name, scope.of(pl.all_horizontal(c.expression for c in (result, *others))) if others else result)

    def convert(self, name: str) -> str:
        """The name under which the column is a number or a date, if it can be."""
        if name not in self.finals:
            self.scope.filters = self.scope.shifted = False
            self.finals[name] = final = _as_quantity(self.roles, name, self.scope)
            if final:
                self.assign(_FINAL + name, final)
        return _FINAL + name if self.finals[name] else name

    def assign(self, name: str, result: Operand) -> None:
        scope = self.scope
        self.assignments.append(Definition(name, scope.steps, result.expression))
        scope.columns[name] = replace(result, node={"Column": name}, largest=None)
        scope.steps, scope.depths[name] = [], scope.depth(columns_in(result.node))

    def _context(self, name: str, sqls: Sequence[str]) -> Context:
        """What the filter, the groups or the frequencies are made from cannot in turn be summarized by them."""
        model, context = self.model, Context()
        if model.time and any(calls(sql, SHIFTS) for sql in sqls):
            self.define(model.panel)
            context = Context(model.panel, self._number(model.time))
        if any(calls(sql, SUMMARIES) for sql in sqls):
            counts = model.freq_weights if name not in self._roots([model.freq_weights]) else None
            passes = PASSES if model.where and name not in self.filtering else None
            placing = self._roots((*model.by, model.freq_weights)) | self.filtering
            by = () if name in placing else model.by
            for needed in (passes, *by):
                self.define(needed)
            context = replace(context, passes=passes, by=by, frequency=counts and self._number(counts))
        return replace(context, may_centre=_may_centre(model, sqls[0]))

    def _number(self, name: str) -> str:
        """Text that is left is refused later, unless the filter removes the cells that made it text."""
        self.define(name)
        if (operand := self.scope.columns[found := self.convert(name)]).is_text:
            self.assign(found := f"{HIDDEN}placing {name}", self.scope.as_number(operand, lenient=True))
        return found

    def _roots(self, names: Iterable[str | None]) -> set[str]:
        return set().union(*map(self.roles.roots, filter(None, names)))


def _may_centre(model: Model, sql: str) -> bool:
    """Whether a polynomial's origin changes no treatment's coefficient, as its terms' margins are all in the model."""
    first = f"{sql}[1]"
    if first not in model.derive or first in union((model.y, *model.treat, model.grouping_columns)):
        return False
    optional = union((*item.controls, *item.absorb) for item in model.items)
    present = [set(term) for term in (*model.controls, *model.absorb) if term_name(term) not in optional]
    present += [] if model.no_intercept else [set()]
    return all(set(term) - {first} in present for term in model.regressors if first in term)


def _as_quantity(roles: Roles, name: str, scope: Scope) -> Operand | None:
    """A column of text that must be a number or a period, if it stands for one."""
    model = roles.model
    operand, scope.origin = scope.columns[name], "--time" if name == model.time else f"'{name}'"
    if not operand.is_text:
        return None
    if name in roles.datable and scope.kind(operand, "date") == "date":
        return scope.as_date(operand)
    return scope.as_number(operand) if operand.has_codes or (name in model.derive and name in model.numeric) else None
