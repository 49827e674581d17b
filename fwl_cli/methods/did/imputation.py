"""Fit the untreated rows, average what that fit leaves of the treated ones, and gather Gardner's (2022) scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import MISSING, Batch, Floats, Ints, Mask, Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.keys import distinct
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.methods import submodel
from fwl_cli.methods.did.adoption import EVENT, Adoption, is_untreated
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.fitted import Fitted, LinearEstimates, Predictor

GAP = "\0gap in "
"""Before an outcome's name: the column of that outcome less its fitted untreated value, or NaN where there is none."""
TERMS_PER_PASS = 6  # Each is a value for every row of a batch.


class Imputed:
    def __init__(self, model: Model, adoption: Adoption) -> None:
        self._name, self._model, sample = adoption.term, model, adoption.sample
        untreated = sample.part(is_untreated)
        self._first_stage, predict = _first_stage(model, untreated)
        self._recode = partial(_recode, {f: _codes(sample, untreated, f) for f in sample.factors})
        self._gaps = sample.changed(partial(_gaps, sample.outcomes, predict, self._recode))
        self._by_horizon, self.treated_units = self._sum_gaps()
        if not self._by_horizon:
            raise NotEstimableError(
                f"No treated row can be imputed. Each needs an untreated row of its own {model.absorb[0][0]}, and one "
                f"of its own {model.absorb[1][0]}; so too for any other effect, and its controls must vary among the "
                "untreated rows. With no untreated unit beside the treated ones, no method can tell the effect."
            )
        self.horizons, self.untreated_rows = sorted(self._by_horizon), untreated.rows
        is_whole = self.rows([])[self._name] + untreated.rows == sample.rows
        self._predict = None if is_whole else predict
        self.sample = sample if is_whole else self._gaps.narrowed(partial(_is_imputed, sample.outcomes[0]), "unimputed")

    def _sum_gaps(self) -> tuple[Totals, Mask]:
        """For each horizon its rows, its weight and each outcome's weighted gaps; and the units that have such rows."""
        sample, panel, totals = self._gaps, self._model.absorb[0], Totals()
        units = np.zeros(len(sample.factors[panel]), bool)
        for sums, codes in sample.source.map(partial(_sums, sample.outcomes, self._model.weights, panel), "imputing"):
            totals += sums
            units[codes] = True
        return totals, units

    def _terms(self, horizons: Sequence[int]) -> dict[str, int | None]:
        return {self._name: None} | {f"{self._name}@{horizon}": horizon for horizon in horizons}

    def _total(self, horizon: int | None) -> Floats:
        total: Floats = (
            np.sum(list(self._by_horizon.values()), axis=0) if horizon is None else self._by_horizon[horizon]
        )
        return total

    def rows(self, horizons: Sequence[int]) -> dict[str, int]:
        return {term: int(self._total(horizon)[0]) for term, horizon in self._terms(horizons).items()}

    def averages(self, horizons: Sequence[int]) -> LinearEstimates:
        """The effect over all treated rows, then at each of `horizons`."""
        terms, outcomes = self._terms(horizons), self._gaps.outcomes
        totals = np.array([self._total(horizon) for horizon in terms.values()])
        coef = dict(zip(outcomes, totals[:, 2:].T / totals[:, 1], strict=True))
        means = _Means(list(terms.values()), np.diag(1 / totals[:, 1]), self._model.weights)
        sums = self._by_cluster(means, coef)

        def shares(rows: Floats) -> Mapping[Term, Floats]:
            return self._by_cluster(replace(means, mix=rows @ means.mix), {})[None]

        return LinearEstimates(list(terms), coef, {y: sums[y] for y in outcomes}, sums[None], shares, self._gaps)

    def _by_cluster(self, means: "_Means", coef: Mapping[str, Floats]) -> dict[str | None, dict[Term, Floats]]:
        """The totals of `_scores`, each (levels, means)."""
        sample, count = self._gaps, len(means.mix)
        sizes = {factor: len(sample.factors[factor]) for _, factor in self._model.cluster_crossings}
        sample.memory.require(16 * sum(sizes.values()) * count * (len(coef) + 1), "The event study")
        tables = {key: {factor: np.empty((size, count)) for factor, size in sizes.items()} for key in (*coef, None)}
        for start in range(0, count, TERMS_PER_PASS):
            chosen = slice(start, start + TERMS_PER_PASS)
            some, own = replace(means, mix=means.mix[chosen]), {y: b[chosen] for y, b in coef.items()}
            levers = self._first_stage.representer(partial(_loadings, some, self._predict), len(some.mix))
            scores = partial(_scores, some, own, sample.outcomes[0], levers, self._recode, sizes)
            for (key, factor), sums in Totals.of(sample.source.map(scores, "scores")).items():
                tables[key][factor][:, chosen] = sums.table
        return tables


def _first_stage(model: Model, untreated: Sample) -> tuple[Fitted, Callable[[Batch], Floats]]:
    """The effects and controls on the untreated rows, and from any batch to each outcome's fitted values."""
    plain = submodel(model, treat=(), cluster=(), test=(), adjust=None)
    fitted = Fitted(plain, untreated)
    if len(fitted.outcomes) == len(untreated.outcomes):
        return fitted, fitted.predictor(everywhere=True)
    # An outcome that is fitted exactly, such as one that is 0 until adoption, has no predictor of its own.
    # A fit is linear in its outcome, so it is the mean of the fits with some noise added and taken away.
    names = [sign + outcome for sign in ("\0+", "\0-") for outcome in untreated.outcomes]
    scales = np.max(list(untreated.source.map(partial(_largest, untreated.outcomes), "imputing")), axis=0)
    noisy = untreated.changed(partial(_with_noise, untreated.outcomes, names, np.where(scales, scales, 1)))
    fitted = Fitted(replace(plain, y=tuple(names)), replace(noisy, outcomes=tuple(names)))
    return fitted, partial(_mean_of_pairs, fitted.predictor(everywhere=True))


def _largest(outcomes: Sequence[str], batch: Batch) -> Floats:
    return np.array([np.abs(batch.column(name), dtype=float).max(initial=0) for name in outcomes])


def _with_noise(outcomes: Sequence[str], names: Sequence[str], scales: Floats, batch: Batch) -> dict[str, Floats]:
    values = np.array([batch.column(name) for name in outcomes], float)
    noise = scales[:, None] * np.sin(np.square(batch.rows, dtype=float))
    return dict(zip(names, (*(values + noise), *(values - noise)), strict=True))


def _mean_of_pairs(predict: Predictor, batch: Batch) -> Floats:
    above, below = np.split(predict(batch), 2)
    return (above + below) / 2


def _codes(sample: Sample, part: Sample, factor: Term) -> Ints | None:
    """From the sample's codes to the part's, unless they are the same."""
    whole, kept = sample.factors[factor].keys, part.factors[factor].keys
    if len(kept) == len(whole):
        return None
    codes = np.full(len(whole), MISSING, np.int32)
    codes[np.searchsorted(whole, kept)] = np.arange(len(kept))
    return codes


def _recode(tables: Mapping[Term, Ints | None], batch: Batch) -> Batch:
    return replace(
        batch, codes={f: batch.codes[f] if new is None else new[batch.codes[f]] for f, new in tables.items()}
    )


def _gaps(
    outcomes: Sequence[str], predict: Callable[[Batch], Floats], recode: Callable[[Batch], Batch], batch: Batch
) -> dict[str, Floats]:
    fitted = predict(recode(batch))
    return {GAP + name: batch.column(name) - values for name, values in zip(outcomes, fitted, strict=True)}


def _is_imputed(outcome: str, batch: Batch) -> Mask:
    """An untreated row always is."""
    known: Mask = ~np.isnan(batch.column(GAP + outcome))
    return known


def _weights(column: str | None, batch: Batch) -> Floats:
    return batch.column(column).astype(float, copy=False) if column else np.ones(len(batch))


def _sums(outcomes: Sequence[str], weight_column: str | None, panel: Term, batch: Batch) -> tuple[Totals, Ints]:
    batch = batch.only((batch.column(EVENT) >= 0) & _is_imputed(outcomes[0], batch))
    (horizons, places), weights = distinct(batch.column(EVENT)), _weights(weight_column, batch)
    columns = (None, weights, *(weights * batch.column(GAP + name) for name in outcomes))
    sums = np.array([np.bincount(places, column, len(horizons)) for column in columns], float)
    return Totals(zip(horizons.tolist(), sums.T, strict=True)), batch.codes[panel]


@frozen()
class _Means:
    """Combinations of the weighted sums over the treated rows at some horizons. None stands for all horizons."""

    horizons: Sequence[int | None]
    mix: Floats  # (means, horizons)
    weight_column: str | None

    def __call__(self, batch: Batch) -> Floats:
        """(means, rows): what each row counts for, per unit of weight."""
        event, values = batch.column(EVENT), np.zeros((len(self.mix), len(batch)))
        for mean, place in np.argwhere(self.mix).tolist():
            horizon = self.horizons[place]
            values[mean] += (event >= 0 if horizon is None else event == horizon) * self.mix[mean, place]
        return values


def _loadings(means: _Means, predict: Callable[[Batch], Floats] | None, batch: Batch) -> Floats:
    """`predict` is given where some rows cannot be imputed."""
    loadings = means(batch)
    if means.weight_column:
        loadings *= batch.column(means.weight_column)
    return loadings * ~np.isnan(predict(batch)[0]) if predict else loadings


def _scores(
    means: _Means,
    coef: Mapping[str, Floats],
    any_outcome: str,
    levers: Predictor,
    recode: Callable[[Batch], Batch],
    sizes: Mapping[Term, int],
    batch: Batch,
) -> Totals:
    """Each estimate is Σ c·y. By cluster: Σ c·e for each outcome, and Σ c²/w under the key None.

    A treated row's e is its gap less the estimate, and an untreated row's is its gap.
    """
    totals, treated, known = Totals(), batch.column(EVENT) >= 0, _is_imputed(any_outcome, batch)
    for is_treated, rows in ((True, batch.only(treated & known)), (False, batch.only(~treated & known))):
        per_weight = means(rows) if is_treated else -levers(recode(rows))
        c = per_weight * rows.column(means.weight_column) if means.weight_column else per_weight
        codes = {factor: rows.codes[factor].astype(np.intp) for factor in sizes}
        for key in (*coef, None):
            other = per_weight if key is None else rows.column(GAP + key)
            values = c * (other - coef[key][:, None] if key is not None and is_treated else other)
            totals += Totals({(key, factor): LevelSums(codes[factor], size, values) for factor, size in sizes.items()})
    return totals
