"""Steps 1 and 2: gather a sample's rows in memory, and put out-of-fold residuals in place of its outcomes and terms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwl_cli.batch import Batch, Floats, Ints, Sample, factor_of
from fwl_cli.methods import submodel
from fwl_cli.methods.dml.folds import deal
from fwl_cli.methods.dml.trees import CrossFitter, Features, tamed
from fwl_cli.records.request import Model, Term, union
from fwl_cli.records.result import CrossFit, FirstStep
from fwl_cli.regression.fitted import Fitted, Predictor, Rows, Solved

HELD_OUT = 1e-7  # a held-out row's weight in the linear fit; not zero, so that a level of one fold has an effect
WEIGHT = "\0weight"


def cross_fit(linear: Fitted) -> tuple[Sample, CrossFit]:
    """The sample also gains the column WEIGHT."""
    model, sample, names = linear.model, linear.sample, (*linear.outcomes, *linear.terms)
    places, seed = _gathered(sample, lambda batch: batch.rows), model.seed or 0
    blocks = linear.map(_values, [linear.columns(names)], "trees")
    values = np.hstack([block for batch in blocks for block in batch])
    targets = dict(zip(names, values, strict=True))
    weights = (
        _gathered(sample, partial(_column, model.weights)).astype(float) if model.weights else np.ones(sample.rows)
    )
    weights /= weights.mean()
    folds = deal(sample.rows, {cluster: _gathered(sample, partial(_codes, cluster)) for cluster in model.cluster}, seed)

    def having(columns: Mapping[str, Floats], outcomes: tuple[str, ...]) -> Sample:
        changed = sample.changed(partial(_looked_up, places, columns))
        return replace(changed, outcomes=outcomes, coarse=sample.coarse.difference(names), weights=(1.0, 1.0))

    on_controls = submodel(model, y=names, treat=(), weights=WEIGHT, se=None, cluster=())
    lines = [
        Solved(on_controls, having({**targets, WEIGHT: np.where(fold, HELD_OUT, 1) * weights}, names)).predictor()
        for fold in folds
    ]
    absorbed = [_gathered(sample, partial(_codes, factor)) for factor in model.absorb]
    fitter = CrossFitter(*_features(model, sample), absorbed, weights, folds, sample.memory.threads)
    first = len(linear.outcomes)  # The terms follow the outcomes.
    by_line, left, trees = np.zeros_like(values), np.zeros_like(values), [0] * len(names)

    def learn(place: int, taken: Floats) -> None:
        """The trees learn a column less `taken` times the terms, whose own residuals are then put back."""
        mix = np.concatenate([np.arange(first) == place, (np.arange(first, len(names)) == place) - taken])
        starts = (_gathered(sample, partial(_predicted, line, mix)) for line in lines)
        own_line, own, trees[place] = fitter.residuals(mix @ values, starts)
        by_line[place], left[place] = own_line + taken @ by_line[first:], own + taken @ left[first:]

    for place in range(first, len(names)):
        learn(place, np.zeros(len(linear.terms)))
    # The noise in the terms' trees would pull the estimate towards zero, in proportion to the effect, unless the
    # outcome's prediction shared it. So a first estimate of the effect is taken out of the outcome, and put back.
    crossed = (left[first:] * weights) @ np.hstack([columns for _, columns in linear.residuals()]).T
    for place in range(first):
        learn(place, np.linalg.solve(crossed[:, first:], crossed[:, place]))
    steps = {}
    for place, name in enumerate(names):
        total = fitter.squares(values[place] - np.average(values[place], weights=weights))
        r2, linear_r2 = (1 - fitter.squares(each[place]) / total for each in (left, by_line))
        steps[name] = FirstStep(r2, linear_r2, trees[place])
    residuals = having({**dict(zip(names, left, strict=True)), WEIGHT: weights}, tuple(linear.outcomes))
    return residuals, CrossFit(len(folds), seed, steps)


def _features(model: Model, sample: Sample) -> tuple[Features, list[int]]:
    """The controls' categories, as codes, and then their numbers; and the places of the categories."""
    factors = list(dict.fromkeys(filter(None, (factor_of(term, sample.categories) for term in model.controls))))
    numbers = [name for name in union(model.controls) if name not in sample.categories]
    features = np.empty((sample.rows, len(factors) + len(numbers)), np.float32)
    batches = list(sample.source.map(partial(_controls, factors, numbers), "trees"))
    for place, column in enumerate(features.T):
        values = np.concatenate([columns[place] for columns in batches], dtype=float)
        column[:] = values if place < len(factors) else tamed(values)
    return features, list(range(len(factors)))


def _gathered(sample: Sample, function: Callable[[Batch], NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(list(sample.source.map(function, "trees")))


def _controls(factors: list[Term], numbers: list[str], batch: Batch) -> list[NDArray[Any]]:
    return [*(batch.codes[factor] for factor in factors), *map(batch.column, numbers)]


def _values(blocks: Iterator[Rows]) -> list[Floats]:
    return [rows.values[0] for rows in blocks]


def _column(name: str, batch: Batch) -> NDArray[Any]:
    return batch.column(name)


def _codes(factor: Term, batch: Batch) -> Ints:
    return batch.codes[factor]


def _predicted(line: Predictor, mix: Floats, batch: Batch) -> Floats:
    values: Floats = mix @ line(batch)
    return values


def _looked_up(places: Ints, columns: Mapping[str, Floats], batch: Batch) -> Mapping[str, Floats]:
    """A sample's rows are in the input's order."""
    first = int(np.searchsorted(places, batch.rows[0])) if len(batch) else 0
    return {name: values[first : first + len(batch)] for name, values in columns.items()}
