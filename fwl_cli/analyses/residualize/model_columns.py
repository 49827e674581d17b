"""What the model gives for every row of the input, in the sample or not: derived columns, fitted values and errors.

All of it comes from the dataset's batches, so it does not matter how a column was derived.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from fwl_cli.batch import MISSING, Batch, Floats
from fwl_cli.data.sample.counts import Coder, Rule
from fwl_cli.data.sample.pool import Pool
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Term, union
from fwl_cli.regression.fitted import Fitted, Predictor


@frozen()
class Prediction:
    """From rows as they were read to each outcome's fitted values and errors. It can be pickled."""

    model: Model
    outcomes: Sequence[str]
    predictor: Predictor
    coders: Mapping[Term, Coder]
    rule: Rule  # of the sample

    @staticmethod
    def of(fitted: Fitted, pool: Pool) -> "Prediction":
        model, sample = pool.view.model, fitted.sample
        predictor = fitted.predictor(everywhere=sample.rows < pool.size)
        keys = pool.keys([factor for factor in sample.factors if factor in predictor.frame.sizes])
        coders = {factor: Coder(keys[factor], sample.factors[factor].keys) for factor in keys}
        rule = pool.rule([*sample.outcomes, *model.columns[len(model.y) :]])
        return Prediction(model, fitted.outcomes, predictor, coders, replace(rule, weights=model.weight_column))

    def __call__(self, batch: Batch) -> Iterator[Floats]:
        observed = np.array([batch.column(name) for name in self.outcomes], float)
        coded, used = replace(batch, codes={f: coder(batch) for f, coder in self.coders.items()}), self.rule(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.model.method == "poisson":
                # A zero may have been separated, and so be outside the sample although it meets the rule.
                fitted = np.exp(self.predictor(coded, used & (observed[0] > 0)))
                if self.model.exposure:
                    fitted *= np.where((exposure := batch.column(self.model.exposure)) > 0, exposure, np.nan)
                observed[observed < 0] = np.nan
            else:
                fitted = self.predictor(coded, used)
            errors = observed - fitted
        return (values for pair in zip(fitted, errors, strict=True) for values in pair)


@frozen()
class Added:
    name: str
    sources: Sequence[str]  # the model's columns that it rests on


def derived_columns(model: Model, header: Sequence[str]) -> list[Added]:
    names = [name for name in union((model.derive, model.columns)) if name in model.columns and name not in header]
    return [Added(name, [name]) for name in names]


def predicted_columns(model: Model) -> list[Added]:
    sources = union((*model.treat, *model.controls, *model.absorb, *model.slopes.values(), [model.exposure or ""]))
    return [each for y in model.y for each in (Added(f"{y}_fitted", sources), Added(f"{y}_error", [y, *sources]))]


def model_columns(pool: Pool, derived: Sequence[str], predictions: Sequence[Prediction]) -> Iterator[list[pl.Series]]:
    """For each part, the `derived` columns and then the predicted ones. Whatever is not finite is null."""
    dictionaries, schema = pool.dataset.dictionaries, pool.view.reader.schema
    coded = {name for name in derived if name in dictionaries}
    # Levels are looked up here, so that their tables need not travel to a worker.
    for own, predicted in pool.stream.map(partial(_arrays, derived, coded, predictions), "writing"):
        columns = []
        for name, values in zip(derived, own, strict=True):
            if name in coded:
                columns.append(_finite(dictionaries[name].series.gather(pl.Series(values).replace(MISSING, None))))
            else:
                is_exact = name in schema and (schema[name].is_integer() or schema[name] == pl.Boolean)
                columns.append(_finite(pl.Series(values)).cast(schema[name] if is_exact else pl.Float64, strict=False))
        yield columns + predicted


def _arrays(
    derived: Sequence[str], coded: set[str], predictions: Sequence[Prediction], batch: Batch
) -> tuple[list[np.ndarray], list[pl.Series]]:
    own = [batch.codes[(name,)] if name in coded else batch.column(name) for name in derived]
    return own, [_finite(pl.Series(values)) for prediction in predictions for values in prediction(batch)]


def _finite(column: pl.Series) -> pl.Series:
    if not column.dtype.is_float() or (finite := column.is_finite()).all():
        return column
    return column.set(~finite.fill_null(False), None)
