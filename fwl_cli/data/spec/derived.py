"""A model's view of a table: its stored columns, its derived ones, and its filter, for every row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from fwl_cli.data.files.protocol import Reader, Table
from fwl_cli.data.spec.expressions import compile_sql
from fwl_cli.data.spec.roles import Roles
from fwl_cli.errors import InputError
from fwl_cli.records.request import Model, union
from fwl_cli.records.result import Caution

PASSES = ""
"""The Boolean column of the rows that pass --where. No option can name it, and without a filter it is absent."""


@dataclass(frozen=True)
class DerivedReader:
    stored: Reader  # may be shared with other models, and hold their columns too
    roles: Roles
    schema: Mapping[str, pl.DataType]  # derived columns included
    categories: frozenset[str]  # regressors that enter as dummies
    derived: Mapping[str, pl.Expr]
    condition: pl.Expr | None
    cautions: Sequence[Caution] = ()  # for every fit; complete once the reader has settled

    def read(self, part: Any) -> tuple[pl.DataFrame, Any]:
        return self.extend(*self.stored.read(part))

    def extend(self, frame: pl.DataFrame, evidence: Any) -> tuple[pl.DataFrame, Any]:
        """From what the stored reader gave for a part, to what this one gives."""
        # A NaN in the file is missing, and must not pass for an undefined result of SQL.
        inputs = {name for names in self.roles.mentions.values() for name in names.values()} - set(self.derived)
        floats = [name for name in inputs if frame[name].dtype.is_float()]
        frame = frame.with_columns(frame[name].alias("").fill_nan(None).alias(name) for name in floats)
        try:
            for name, expression in self.derived.items():
                frame = frame.with_columns(expression.alias(name))
            if self.condition is not None:
                frame = frame.with_columns(self.condition.fill_null(False).alias(PASSES))
        except pl.exceptions.PolarsError as error:
            raise InputError(f"--derive or --where failed on the file's values: {error}".splitlines()[0]) from error
        return frame, evidence

    def settle(self, evidence: Sequence[Any]) -> "DerivedReader":
        stored = self.stored.settle(evidence)
        return self if stored is self.stored else derived_reader(stored, self.roles)


def stored_reader(table: Table, models: Sequence[Roles]) -> Reader:
    """A first guess at the types of the columns that the models read. They agree on `uses` where they overlap."""
    found = {name: use for roles in models for name, use in uses(roles).items()}
    if not found:
        raise InputError(f"The model uses no column of {table.name}.")
    return table.reader(
        list(found),
        categories={name for name, use in found.items() if use == "category"},
        outcomes={name for name, use in found.items() if use == "number"},
    )


def uses(roles: Roles) -> Mapping[str, object]:
    """For each stored column that the model reads, all about the model that bears on how it is typed."""
    model = roles.model
    numbers = {*model.y, model.weight_column, model.time, *model.auxiliary}
    either = set(union(model.regressors)) - set(model.categorical)
    used = union((model.columns, *(names.values() for names in roles.mentions.values())))
    return {
        name: "number" if name in numbers else "category" if name in model.columns and name not in either else "either"
        for name in used
        if name not in model.derive
    }


def derived_reader(stored: Reader, roles: Roles) -> DerivedReader:
    """Raises InputError where the model does not suit the types, which may still be a guess."""
    model = roles.model
    schema, derived = dict(stored.schema), {}
    for name, sql in model.derive.items():
        derived[name] = compile_sql(sql, "--derive", roles.mentions[sql], schema)
        schema[name] = pl.DataFrame(schema=schema).select(derived[name]).dtypes[0]
    conditions = [compile_sql(sql, "--where", roles.mentions[sql], schema) for sql in model.where]
    _check_types(model, schema)
    categories = (name for name in union(model.regressors) if name in model.categorical or not is_number(schema[name]))
    condition = pl.all_horizontal(conditions) if conditions else None
    return DerivedReader(stored, roles, schema, frozenset(categories), derived, condition)


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _check_types(model: Model, schema: Mapping[str, pl.DataType]) -> None:
    numeric = [("--y", name) for name in model.y]
    numeric += [("--weights", model.weights or ""), ("--freq-weights", model.freq_weights or "")]
    for option, name in numeric:
        if name and not is_number(schema[name]):
            raise InputError(
                f"{option} needs numbers, but '{name}' holds text or dates. "
                f"""Make a number of it with --derive, as in "d = {name} = 'yes'"."""
            )
    if model.time and not schema[model.time].is_numeric():
        raise InputError(
            f"--time counts whole periods, but '{model.time}' holds text or dates. "
            "Number the periods with --derive, as in 't = year * 12 + month'."
        )
    for name in model.columns:
        if schema[name].is_nested() or schema[name] == pl.Binary:
            raise InputError(f"'{name}' has the type {schema[name]}, which is neither a number nor a category.")
    for name in model.reference:
        if name not in model.categorical and is_number(schema[name]):
            raise InputError(f"--reference names '{name}', which is read as a number. Add --categorical {name}.")
