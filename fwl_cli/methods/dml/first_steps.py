"""Steps 1 and 2: gather a sample's rows in memory, and put out-of-fold residuals in place of its outcomes and terms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwl_cli.batch import Batch, Floats, Ints, Sample, factor_of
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
    targets = dict(zip(names, np.hstack([block for batch in blocks for block in batch]), strict=True))
    weights = (
        _gathered(sample, partial(_column, model.weights)).astype(float) if model.weights else np.ones(sample.rows)
    )
    weights /= weights.mean()
    folds = deal(sample.rows, {cluster: _gathered(sample, partial(_codes, cluster)) for cluster in model.cluster}, seed)

    def having(columns: Mapping[str, Floats], outcomes: tuple[str, ...]) -> Sample:
        changed = sample.changed(partial(_looked_up, places, columns))
        return replace(changed, outcomes=outcomes, coarse=sample.coarse.difference(names), weights=(1.0, 1.0))

    on_controls = replace(model, y=names, treat=(), weights=WEIGHT, se=None, cluster=())
    lines = [
        Solved(on_controls, having({**targets, WEIGHT: np.where(fold, HELD_OUT, 1) * weights}, names)).predictor()
        for fold in folds
    ]
    fitter, steps = CrossFitter(*_features(model, sample), weights, folds, sample.memory.threads), {}
    for place, (name, target) in enumerate(targets.items()):
        starts = (_gathered(sample, partial(_predicted, line, place)) for line in lines)
        by_line, targets[name], trees = fitter.residuals(target, starts)
        total = fitter.squares(target - np.average(target, weights=weights))
        steps[name] = FirstStep(1 - fitter.squares(targets[name]) / total, 1 - fitter.squares(by_line) / total, trees)
    return having({**targets, WEIGHT: weights}, tuple(linear.outcomes)), CrossFit(len(folds), seed, steps)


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


def _predicted(line: Predictor, place: int, batch: Batch) -> Floats:
    values: Floats = line(batch)[place].copy()
    return values


def _looked_up(places: Ints, columns: Mapping[str, Floats], batch: Batch) -> Mapping[str, Floats]:
    """A sample's rows are in the input's order."""
    first = int(np.searchsorted(places, batch.rows[0])) if len(batch) else 0
    return {name: values[first : first + len(batch)] for name, values in columns.items()}
