"""One part of a file as arrays: read, derive, filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwl_cli.batch import Batch, Ints
from fwl_cli.data.dataset.coding import Dictionary, as_factor, unnamed
from fwl_cli.data.spec.derived import PASSES, DerivedReader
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
    reader: DerivedReader
    model: Model
    schema: Mapping[str, pl.DataType]  # derived columns included
    derived: Mapping[str, str]
    categories: frozenset[str]  # regressors that enter as dummies
    numbers: tuple[str, ...]
    factors: tuple[str, ...]

    def __call__(self, part: Any) -> Chunk:
        return self.chunk(*self.sift(self.reader.read(part)[0])[:2])

    def sift(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series | None, pl.DataFrame]:
        """The rows that pass the filter, whether each row did, and all the rows; with the derived columns."""
        if not self.model.where:
            return frame, None, frame
        passes = frame[PASSES]
        return frame.filter(passes), passes, frame

    def chunk(self, frame: pl.DataFrame, passes: pl.Series | None) -> Chunk:
        frame = frame.rechunk()  # here, since `to_numpy` would do it without letting other threads run
        return Chunk(
            {name: as_array(frame[name]) for name in self.numbers},
            {name: as_factor(frame[name]) for name in self.factors},
            frame.height if passes is None else len(passes),
            None if passes is None else passes.arg_true().cast(pl.Int64).to_numpy(),
        )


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


def plan_loading(reader: DerivedReader) -> Loader:
    model, categories = reader.roles.model, reader.categories
    regressors = union(model.regressors)
    weights = [model.weight_column] if model.weight_column else []
    numbers = union((model.y, [name for name in regressors if name not in categories], weights))
    factors = union(([name for name in regressors if name in categories], model.grouping_columns))
    schema = {name: reader.schema[name] for name in reader.schema}
    return Loader(reader, model, schema, model.derive, categories, numbers, factors)
