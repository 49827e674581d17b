"""One part of a file as arrays: read, derive, filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.batch import Batch, Ints
from fwl_cli.data.dataset.coding import Dictionary, as_factor, unnamed
from fwl_cli.data.files.protocol import Reader
from fwl_cli.data.spec.expressions import compile_sql
from fwl_cli.data.spec.roles import Roles
from fwl_cli.errors import InputError
from fwl_cli.records.request import Model, union


@dataclass(frozen=True)
class Chunk:
    """A part's rows that pass the filter, before their levels have codes."""

    numbers: Mapping[str, NDArray[Any]]
    factors: Mapping[str, pl.Series]
    size: int  # rows in the part
    passed: Ints | None  # the rows that pass, where there is a filter

    def encode(self, dictionaries: Mapping[str, Dictionary], first_row: int) -> Batch:
        rows = range(first_row, first_row + self.size) if self.passed is None else self.passed + first_row
        codes: dict[tuple[str, ...], Ints] = {
            (name,): dictionaries[name].encode(column) for name, column in self.factors.items()
        }
        return Batch(self.numbers, rows, codes)


@dataclass(frozen=True)
class Loader:
    reader: Reader
    model: Model
    schema: Mapping[str, pl.DataType]  # derived columns included
    derived: Mapping[str, pl.Expr]
    condition: pl.Expr | None
    inputs: frozenset[str]  # columns that SQL reads
    categories: frozenset[str]  # regressors that enter as dummies
    numbers: tuple[str, ...]
    factors: tuple[str, ...]

    def __call__(self, part: Any) -> Chunk:
        return self.chunk(*self.sift(self.reader.read(part)[0])[:2])

    def sift(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series | None, pl.DataFrame]:
        """The rows that pass the filter, whether each row did, and all the rows; with the derived columns."""
        # A NaN in the file is missing, and must not pass for an undefined result of SQL.
        floats = [name for name in self.inputs if frame[name].dtype.is_float()]
        frame = frame.with_columns(unnamed(frame[name]).fill_nan(None).alias(name) for name in floats)
        try:
            for name, expression in self.derived.items():
                frame = frame.with_columns(expression.alias(name))
            if self.condition is None:
                return frame, None, frame
            passes = frame.with_columns(self.condition.alias(""))[""].fill_null(False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"--derive or --where failed on the file's values: {error}".splitlines()[0]) from error
        return frame.filter(passes), passes, frame

    def chunk(self, frame: pl.DataFrame, passes: pl.Series | None) -> Chunk:
        frame = frame.rechunk()  # here, since `to_numpy` would do it without letting other threads run
        return Chunk(
            {name: as_array(frame[name]) for name in self.numbers},
            {name: as_factor(frame[name]) for name in self.factors},
            frame.height if passes is None else len(passes),
            None if passes is None else passes.arg_true().cast(pl.Int64).to_numpy(),
        )


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def as_array(column: pl.Series) -> NDArray[Any]:
    column = unnamed(column)
    if column.dtype == pl.Boolean:
        column = column.cast(pl.Int8)
    elif column.dtype in (pl.Int128, pl.UInt128, pl.Float16, pl.Null) or column.dtype.is_decimal():
        column = column.cast(pl.Float64)
    if column.has_nulls():
        # `to_numpy` would do this too, but without letting other threads run.
        column = column.cast(column.dtype if column.dtype.is_float() else pl.Float64).fill_null(np.nan)
    return column.to_numpy()


def counts_of(frequencies: NDArray[Any]) -> Ints:
    """The rows that each row stands for. One whose frequency is unusable stands for itself."""
    return np.where((frequencies >= 0) & (frequencies < 2.0**53), frequencies, 1).astype(np.int64)


def plan_loading(reader: Reader, roles: Roles) -> Loader:
    model = roles.model
    schema, derived = dict(reader.schema), {}
    for name, sql in model.derive.items():
        derived[name] = compile_sql(sql, "--derive", roles.mentions[sql], schema)
        schema[name] = _type_of(derived[name], schema)
    conditions = [compile_sql(sql, "--where", roles.mentions[sql], schema) for sql in model.where]
    _check_types(model, schema)
    regressors = union(model.regressors)
    categories = [name for name in regressors if name in model.categorical or not is_number(schema[name])]
    weights = [model.weight_column] if model.weight_column else []
    return Loader(
        reader,
        model,
        schema,
        derived,
        pl.all_horizontal(conditions) if conditions else None,
        frozenset(name for names in roles.mentions.values() for name in names.values() if name in reader.schema),
        frozenset(categories),
        union((model.y, [name for name in regressors if name not in categories], weights)),
        union((categories, model.grouping_columns)),
    )


def _type_of(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> pl.DataType:
    return pl.DataFrame(schema=schema).select(expression).dtypes[0]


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
