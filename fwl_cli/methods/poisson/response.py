"""The outcome of a Poisson fit as the user has it, and its sums."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Sample
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.request import Model, Term
from fwl_cli.records.result import Arm


@frozen()
class Response:
    """Reads a batch. It holds no data, so it can travel to a worker."""

    outcome: str
    exposure: str | None
    weights: str | None

    def __call__(self, batch: Batch) -> Floats:
        return np.asarray(batch.column(self.outcome), float)

    def weighted(self, batch: Batch, values: Floats) -> Floats:
        return values * batch.column(self.weights) if self.weights else values

    def exposures(self, batch: Batch) -> Floats:
        return np.asarray(batch.column(self.exposure), float) if self.exposure else np.ones(len(batch))


@frozen()
class Margins:
    """Weighted sums."""

    outcome: float
    exposure: float
    weight: float
    rates: Mapping[Term, Floats]  # for each factor that was asked for, the outcome over the exposure


def margins_of(response: Response, sample: Sample, factors: Sequence[Term]) -> Margins:
    sizes = {factor: len(sample.factors[factor]) for factor in factors}
    totals = Totals.of(sample.source.map(partial(_margins, response, sizes), "margins"))
    outcome, exposure, weight = totals["all"].tolist()
    return Margins(outcome, exposure, weight, {factor: np.divide(*totals[factor].table.T) for factor in factors})


def _margins(response: Response, sizes: Mapping[Term, int], batch: Batch) -> Totals:
    columns = response.weighted(batch, np.array([response(batch), response.exposures(batch)]))
    weight = batch.column(response.weights).sum(dtype=float) if response.weights else len(batch)
    totals = Totals({f: LevelSums(batch.codes[f], size, columns) for f, size in sizes.items()})
    totals["all"] = np.array([*columns.sum(axis=1), weight])
    return totals


def arms_of(response: Response, model: Model, sample: Sample) -> dict[str, Arm]:
    """For a treatment that is one category, or one column of 0 and 1."""
    treatment = model.sole_treatment
    levels = sample.factors[treatment] if treatment[0] in sample.categories else None
    size = len(levels) if levels else 2
    task = partial(_arm_sums, response, treatment, bool(levels), size, bool(model.freq_weights))
    rows, weights, sums = np.sum(list(sample.source.map(task, "arms")), axis=0)
    return {
        levels.name(code) if levels else str(code): Arm(round(rows[code]), float(sums[code] / weights[code]))
        for code in np.flatnonzero(rows).tolist()
    }


def _arm_sums(
    response: Response, treatment: Term, is_category: bool, size: int, repeated: bool, batch: Batch
) -> Floats:
    codes = batch.codes[treatment] if is_category else batch.column(treatment[0]).astype(np.intp)
    weights = response.weighted(batch, np.ones(len(batch)))
    columns = (weights if repeated else None, weights, weights * response(batch))
    return np.array([np.bincount(codes, column, size) for column in columns], float)
