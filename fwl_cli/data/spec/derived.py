"""A model's view of a table: its stored columns, its derived ones, and its filter, for every row."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from shlex import quote
from typing import Any

import polars as pl

from fwl_cli.batch import PASSES
from fwl_cli.data.files.table import Table
from fwl_cli.data.spec.ambiguities import (
    case_twins,
    check_case,
    date_twins,
    formula_lookalikes,
    measured_columns,
    moved_controls,
    refuse_date_twins,
    refuse_products,
    refuse_sentinels,
)
from fwl_cli.data.spec.moderators import Moderator, lacking_moderators
from fwl_cli.data.spec.program import Program, compile_program
from fwl_cli.data.spec.roles import Roles
from fwl_cli.data.spec.sql.operands import Operand, Scope
from fwl_cli.data.spec.sql.steps import Readings, Verdicts
from fwl_cli.data.spec.sql.syntax import SHIFTS, as_name
from fwl_cli.data.types.column import Column
from fwl_cli.data.types.guess import by_position, guess_types
from fwl_cli.data.types.labels import Labels, as_codes, spelt, spelt_out
from fwl_cli.data.types.reader import Evidence, Reader
from fwl_cli.data.types.rule import TEXT, Typed, Use
from fwl_cli.data.types.sentinels import Extremes, doubtful_labels, find_extremes
from fwl_cli.data.types.shapes import Tally
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, union
from fwl_cli.records.result import Caution

DistinctValues = Mapping[str, pl.Series]


@frozen()
class PartEvidence:
    stored: Evidence
    steps: Sequence[Any]
    retyped: Sequence[Tally | None]
    extremes: Mapping[str, Extremes]
    moderators: Sequence[Any]


@frozen()
class DerivedReader:
    stored: Reader  # may be shared with other models, and hold their columns too
    roles: Roles
    schema: Mapping[str, pl.DataType]  # derived columns included
    categories: frozenset[str]  # regressors that enter as dummies
    readings: Readings
    program: Program
    retyped: Sequence[Column]  # text that was refused, to be typed on the rows that pass
    measured: Sequence[str]  # numbers in which a code such as -999 would count as a quantity
    doubtful: Mapping[str, Labels]  # for each stored column that has any, the labels of such codes
    moderators: Sequence[Moderator]
    cautions: list[Caution] = field(default_factory=list)  # for every fit; complete once the reader has settled
    observes: bool = True  # False once its steps have been judged

    @cached_property
    def lagged(self) -> frozenset[str]:
        """The model's columns that rest on a lag, a lead or a difference."""
        return frozenset(name for name in self.roles.model.columns if self.roles.rests_on(name, SHIFTS))

    @cached_property
    def _shifted(self) -> set[str]:
        """The stored columns whose cells reach the sample even from rows that fail the filter."""
        return self.roles.feeding(SHIFTS).difference(self.roles.model.derive)

    @property
    def examined(self) -> tuple[str, ...]:
        """The columns whose cells it looks at or replaces."""
        retyped = (column.use.name for column in self.retyped)
        moderated = (name for each in self.moderators for name in union(([each.name], *each.factors)))
        return union((self.program.inputs, self.program.converted, self.roles.model.derive, retyped, moderated))

    def read(self, part: Any) -> tuple[pl.DataFrame, PartEvidence]:
        return self.extend(*self.stored.read(part))

    def extend(self, frame: pl.DataFrame, evidence: Evidence) -> tuple[pl.DataFrame, PartEvidence]:
        """From what the stored reader gave for a part, to what this one gives."""
        frame, seen = self.program.run(frame, evidence.part, observe=self.observes)
        passes = frame[PASSES] if self.roles.model.where else None
        tallies = []
        for column in self.retyped:
            cells, tally = column.convert(text := frame[column.use.name].alias(""))
            tallies.append(tally if passes is None else column.convert(text.set(~passes, None))[1])
            if column.use.name in self.roles.model.columns:
                frame = frame.with_columns(cells.alias(column.use.name))
        extremes = {
            name: self.extremes(frame, name, None if name in self._shifted else passes) for name in self.measured
        }
        moderators = [moderator.observe(frame, passes) for moderator in self.moderators]
        return frame, PartEvidence(evidence, seen, tallies, extremes, moderators)

    def numbers(self, frame: pl.DataFrame, name: str) -> pl.Series:
        """A measured column, by its codes if it is a labelled category."""
        if frame[name].dtype != pl.Enum:
            return frame[name]
        labels = next(column.labels or {} for column in self.stored.columns if column.use.name == name)
        return pl.select(as_codes(pl.lit(frame[name].alias("")), labels)).to_series()

    def extremes(self, frame: pl.DataFrame, name: str, passes: pl.Series | None) -> Extremes:
        return find_extremes(self.numbers(frame, name), passes, self.doubtful.get(name))

    def settle(self, evidence: Sequence[PartEvidence]) -> "DerivedReader":
        stored = self.stored.settle([one.stored for one in evidence])
        if stored is not self.stored:
            return derived_reader(stored, self.roles)
        parts = [one.stored.part for one in evidence]
        verdicts = Verdicts(stored, parts, self.readings, self.cautions, self._reread)
        if not self.program.settle([one.steps for one in evidence], verdicts) or self._retype(evidence, verdicts):
            return derived_reader(stored, self.roles, self.readings)
        extremes = {name: Extremes() for name in self.measured}
        for part, one in enumerate(evidence):
            for name, found in one.extremes.items():
                extremes[name].add(found, part)
        refuse_products(self.roles.model, self.categories, extremes)
        refuse_sentinels(self.roles, extremes, verdicts.place)
        for at, moderator in enumerate(self.moderators):
            self._warn(moderator.caution([one.moderators[at] for one in evidence]))
        for caution in (*formula_lookalikes(self.roles), *moved_controls(self.roles)):
            self._warn(caution)
        self._note_labels()
        return self

    def only(self, names: Collection[str]) -> "DerivedReader":
        """Once settled, a reader of at least `names` and the filter, which reads and checks no more than it must."""
        needed = {*names, *self.program.inputs, *self.program.converted}
        stored = self.stored.only(needed)
        retyped = [column for column in self.retyped if column.use.name in needed]
        return replace(self, stored=stored, retyped=retyped, measured=(), moderators=(), observes=False)

    def inspect_levels(self, levels: DistinctValues, levels_that_pass: Callable[[], DistinctValues]) -> None:
        """Given each factor's distinct values. Finding those that pass the filter may cost a pass over the rows."""
        settled = {*self.roles.model.categorical, *(column.use.name for column in self.stored.columns if column.labels)}
        if suspects := [
            name
            for name, values in levels.items()
            if name not in settled and (case_twins(values) or date_twins(values))
        ]:
            passing = levels_that_pass()
            for name in suspects:
                refuse_date_twins(name, passing[name])
                self._warn(check_case(name, passing[name]))

    def _reread(self, part: Any) -> pl.DataFrame:
        return self.program.compute(self.stored.only(self.program.inputs).read(part)[0], part)[0]

    def _retype(self, evidence: Sequence[PartEvidence], verdicts: Verdicts) -> bool:
        changed = False
        for at, column in enumerate(self.retyped):
            tally = Tally()
            for part, one in enumerate(evidence):
                tally.add(one.retyped[at] or Tally(), part)
            typed = column.settled(tally, self.stored.rule, verdicts.place).typed
            self.readings.columns[column.use.name] = typed
            changed |= typed != column.typed
        return changed

    def _note_labels(self) -> None:
        model = self.roles.model
        for column in self.stored.columns:
            if not column.labels or column.typed.dtype == pl.Enum:
                continue
            name, labels = column.use.name, spelt_out(column.labels)
            if name in model.y and name not in model.numeric:
                self.stored.note("labelled_outcome", f"{name} is read as its codes: {labels}.")
            elif not column.use.outcome and name in union(model.regressors):
                fact = f"{name} is read as a number, since only some of its values have a label: {labels}."
                self.stored.note("partly_labelled", f"{fact} For a category, add --categorical {quote(name)}.")

    def _warn(self, caution: Caution | None) -> None:
        if caution and caution not in self.cautions:
            self.cautions.append(caution)


def stored_reader(table: Table, models: Sequence[Roles]) -> Reader:
    """A first guess at the types of the columns that the models read. They agree on `uses` where they overlap."""
    found: dict[str, Use] = {}
    for name, use in (item for roles in models for item in uses(roles).items()):
        found[name] = use if use.excusable else found.get(name, use)
    if not found:
        raise InputError(f"The model uses no column of {table.name}.")
    return guess_types(table, by_position(table, list(found.values())))


def uses(roles: Roles) -> Mapping[str, Use]:
    """For each stored column that the model reads, all about the model that bears on how it is typed."""
    return {name: use for name, use in _all_uses(roles).items() if name not in roles.model.derive}


def _all_uses(roles: Roles) -> dict[str, Use]:
    model = roles.model
    numbers = {*model.y, *model.numeric, *model.auxiliary, model.weight_column, model.time}
    categories = {*model.columns, *roles.placing} - (set(union(model.regressors)) - set(model.categorical)) - numbers
    inputs, datable = roles.inputs, roles.datable
    return {
        name: Use(
            name,
            category=name in categories,
            outcome=name in numbers,
            numeric=name in model.numeric,
            period=name in datable,
            excusable=bool(model.where) or name in inputs or name in datable,
        )
        for name in union((model.columns, inputs))
    }


def derived_reader(stored: Reader, roles: Roles, readings: Readings | None = None) -> DerivedReader:
    """Raises InputError where the model does not suit the types, which may still be a guess."""
    model, all_uses = roles.model, _all_uses(roles)
    columns = {column.use.name: column for column in stored.columns if column.use.name in all_uses}
    operands = {
        name: Operand({"Column": name}, column.typed.dtype, labels=column.labels, refused=_is_refused_number(column))
        for name, column in columns.items()
    }
    readings = readings or _first_readings(columns.values())
    scope = Scope(operands, readings, stored.date_order, frozenset(columns))
    program = compile_program(roles, scope)
    retyped = [
        column
        for column in _refused_columns(roles, scope, columns, readings)
        if column.use.name not in program.converted
    ]
    schema = {**stored.schema, **{name: scope.columns[name].dtype for name in model.derive}, **program.converted}
    schema |= {column.use.name: column.typed.dtype for column in retyped if column.use.name in model.columns}
    categories = frozenset(
        name
        for name in union(model.regressors)
        if name in model.categorical or not is_number(schema[name]) or (name in columns and columns[name].use.category)
    )
    _check_types(model, schema, categories)
    if (reference := _labelled_references(model, scope)) != model.reference:
        roles = replace(roles, model=replace(model, reference=reference))
    doubtful = {name: found for name, c in columns.items() if c.labels and (found := doubtful_labels(c.labels))}
    counted = doubtful.keys() & set().union(*map(roles.roots, scope.counted))
    measured = [name for name in measured_columns(roles, categories) if schema[name].is_numeric() or name in counted]
    moderators = lacking_moderators(model, categories)
    return DerivedReader(stored, roles, schema, categories, readings, program, retyped, measured, doubtful, moderators)


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _is_refused_number(column: Column) -> bool:
    return column.typed.refused and not column.keeps_na


def _first_readings(columns: Collection[Column]) -> Readings:
    """A clock time in the first rows saves reading the file once for dates and again for timestamps."""
    timed = (column for column in columns if column.sample and any(":" in word for word in column.sample.words))
    return Readings(timed={Operand({"Column": column.use.name}, pl.String()).key for column in timed})


def _refused_columns(roles: Roles, scope: Scope, stored: Mapping[str, Column], readings: Readings) -> list[Column]:
    """Those that were refused as the file has them, and the text that the model derives from these."""
    model, found = roles.model, []
    for name, use in _all_uses(roles).items():
        use = replace(use, excusable=False)
        if name in stored and stored[name].typed.refused:
            column = replace(
                stored[name], use=replace(stored[name].use, excusable=False), sample=Tally(), keeps_na=False
            )
            # Outside the model only an NA is in doubt, and not once the SQL has said what to make of it.
            is_named = any("'NA'" in sql and name in names.values() for sql, names in roles.mentions.items())
            if name not in model.columns and (is_named or not stored[name].keeps_na):
                continue
            first = TEXT if stored[name].keeps_na else Typed(pl.Float64(), ".")
        elif (
            name in model.derive
            and name in model.columns
            and scope.columns[name].dtype == pl.String
            and not use.category
            and any(root in stored and _is_refused_number(stored[root]) for root in roles.roots(name))
        ):
            column, first = Column(0, use, TEXT, sample=Tally()), Typed(pl.Float64())
        else:
            continue
        found.append(replace(column, typed=readings.columns.get(name, first)))
    return found


def _labelled_references(model: Model, scope: Scope) -> dict[str, str]:
    """A level may be named by its code, unless another has that for its label."""
    found = dict(model.reference)
    for name, level in model.reference.items():
        labels = scope.columns[name].labels or {}
        if level not in labels.values():
            codes = {spelt(code): label for code, label in labels.items()}
            found[name] = codes.get(level.removesuffix(".0"), level)
    return found


def _check_types(model: Model, schema: Mapping[str, pl.DataType], categories: Collection[str]) -> None:
    numeric = [*(("--y", name) for name in model.y), *(("--numeric", name) for name in model.numeric)]
    numeric += [("--weights", model.weights or ""), ("--freq-weights", model.freq_weights or "")]
    slopes = union(model.slopes.values())
    numeric += [("A slope in --absorb", name) for name in slopes if schema[name] not in (pl.Date, pl.Datetime)]
    numeric += [("The model", name or "") for name in (*model.coordinates, model.exposure)]
    for option, name in numeric:
        if name and not is_number(schema[name]):
            is_date = schema[name].is_temporal()
            example = f"{as_name(name)} - date '2020-01-01'" if is_date else f"{as_name(name)} = 'yes'"
            raise InputError(
                f"{option} needs numbers, but '{name}' holds {'dates' if is_date else 'text'}. "
                f'Make a number of it with --derive, as in "number = {example}".'
            )
    if model.time and not (schema[model.time].is_numeric() or schema[model.time] in (pl.Date, pl.Datetime)):
        raise InputError(
            f"--time takes dates or whole periods, but '{model.time}' holds neither. "
            "Number the periods with --derive, as in 't = year * 12 + month'."
        )
    for name in model.columns:
        if schema[name].is_nested() or schema[name] == pl.Binary:
            raise InputError(f"'{name}' holds lists or bytes, which are neither numbers nor categories.")
    for name in model.reference:
        if name not in categories:
            raise InputError(f"--reference names '{name}', which is read as a number. Add --categorical {name}.")
