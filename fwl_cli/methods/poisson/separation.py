"""Rows that a Poisson fit can match only with a mean of exactly zero, so that some coefficient has no finite estimate.

They are separated: a combination of the regressors is zero wherever the outcome is positive, nowhere negative, and
positive in them. The search is the iterative rectifier of Correia, Guimarães and Zylkin (2021).
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Mask, Sample, factor_of
from fwl_cli.errors import NotEstimableError
from fwl_cli.methods import submodel
from fwl_cli.methods.poisson.newton import WEIGHT, Index, index_of, steps_model, with_columns
from fwl_cli.methods.poisson.response import Margins, Response, margins_of
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.regression.fitted import Solved

HEAVY = 1e6  # the weight of a row in which the combination is to be zero
# Each of these is a share of the combination's largest value.
VIOLATION = 1e-7  # what it may miss its conditions by
CLEARLY_POSITIVE = 1e-3  # smaller values wait for the next search
COLLAPSED = 1e-2  # what a step leaves of it, where there is none to find among the free rows
MOST_COLLAPSES, MOST_STEPS = 3, 25

Combination = Callable[[Batch], Floats]
"""Its largest value is 1."""


def without_empty_levels(response: Response, model: Model, sample: Sample) -> tuple[Sample, Margins]:
    """Drop each level of an effect or a categorical control whose outcome is always zero. That needs no search."""
    categories = [term for term in model.controls if factor_of(term, sample.categories) == term]
    while True:
        margins = margins_of(response, sample, [*model.absorb, *categories])
        if not margins.outcome:
            raise NotEstimableError(f"The outcome '{response.outcome}' is zero in all the rows used.")
        filled = {factor: rates > 0 for factor, rates in margins.rates.items() if not rates.all()}
        if not filled:
            return sample, margins
        sample = sample.narrowed(partial(_in_levels, filled), "separated")


def without_separated(response: Response, model: Model, sample: Sample, fall: Index) -> Sample:
    """Drop rows that the controls and effects separate, if any are found. Only the treatments' doing is an error.

    `fall` is how far a Newton step lowered each row's index. It tends to a separating combination, if there is one.
    """
    combination = _search(response, model, sample, partial(_rectified, response, fall, 1.0, False))
    if combination is None:
        return sample
    untreated = submodel(model, treat=())
    by_controls = _search(response, untreated, sample, combination) or _search(response, untreated, sample)
    if by_controls is None:
        raise _treatment_separates(response, model, sample, combination)
    while by_controls is not None:
        sample = sample.narrowed(partial(_is_zero, by_controls), "separated")
        sample = without_empty_levels(response, model, sample)[0]
        by_controls = _search(response, untreated, sample)
    return sample


def _search(response: Response, model: Model, sample: Sample, guess: Combination | None = None) -> Combination | None:
    """Regress a target on the regressors, and take the positive part of the fit for the next, until the two agree.

    A row whose target has fallen to zero is weighted as heavily as a positive outcome, which spares hundreds of
    steps. That can pin too many rows, so when the fit collapses, those that pull upwards start again from 1.
    What it finds is checked. What it misses keeps Newton's method from settling, which then gives a better guess.
    """
    model = replace(steps_model(model, response.outcome), show_controls=False)
    target, collapses, solved = guess or partial(_at_zeros, response), 0, None
    for step in range(MOST_STEPS):
        solved = Solved(model, with_columns(sample, partial(_columns, response, target)), solved)
        if not solved.outcomes:  # The regressors explain the target exactly.
            return target if max(sample.source.map(partial(_largest, target), "separation")) > COLLAPSED else None
        fit = index_of(solved)
        top, violation = np.max(list(sample.source.map(partial(_extremes, response, fit), "separation")), axis=0)
        collapses += top < COLLAPSED
        # A fit of ones keeps its inner product with any separating combination, so it would reach 1 somewhere.
        if (step == 0 and not guess and top < 0.99) or top <= 0 or collapses > MOST_COLLAPSES:
            return None
        target = partial(_rectified, response, fit, top, top < COLLAPSED)
        if top >= COLLAPSED and violation <= VIOLATION * top:
            return target
    return None


def _treatment_separates(
    response: Response, model: Model, sample: Sample, combination: Combination
) -> NotEstimableError:
    def is_needed(term: Term) -> bool:
        return not _search(response, submodel(model, treat=tuple(t for t in model.treat if t != term)), sample)

    culprits = [term for term in model.treat if len(model.treat) == 1 or is_needed(term)] or list(model.treat)
    rows = sum(sample.source.map(partial(_separated_rows, combination), "separation"))
    fact, remedy = f"it marks out {rows:,} row{'s' * (rows > 1)} in which '{response.outcome}' is always zero", ""
    if factor_of(term := culprits[0], sample.categories) == term:
        empty = np.flatnonzero(margins_of(response, sample, [term]).rates[term] == 0).tolist()
        if names := [sample.factors[term].name(code) for code in empty[:8]]:
            fact = f"'{response.outcome}' is always zero at its level{'s' * (len(names) > 1)} {', '.join(names)}"
            remedy = "Leave those rows out with --where, or join levels with --derive. "
    return NotEstimableError(
        f"The treatment {' with '.join(repr(term_name(term)) for term in culprits)} separates: {fact}, so its Poisson "
        f"coefficient is infinite. {remedy}--method ols gives the effect in the outcome's own units."
    )


def _in_levels(filled: Mapping[Term, Mask], batch: Batch) -> Mask:
    kept: Mask = np.all([levels[batch.codes[factor]] for factor, levels in filled.items()], axis=0)
    return kept


def _at_zeros(response: Response, batch: Batch) -> Floats:
    return np.asarray(response(batch) == 0, float)


def _rectified(response: Response, fit: Index, top: float, afresh: bool, batch: Batch) -> Floats:
    values = np.maximum(fit(batch) / top, 0) * (response(batch) == 0)
    return np.asarray(values > 0 if afresh else values, float)


def _columns(response: Response, target: Combination, batch: Batch) -> Mapping[str, Floats]:
    values = target(batch)
    return {response.outcome: values, WEIGHT: np.where(values > 0, 1.0, HEAVY)}


def _extremes(response: Response, fit: Index, batch: Batch) -> Floats:
    values, zero = fit(batch), response(batch) == 0
    return np.array([values[zero].max(initial=0), np.where(zero, -values, np.abs(values)).max(initial=0)])


def _largest(combination: Combination, batch: Batch) -> float:
    return float(combination(batch).max(initial=0))


def _is_zero(combination: Combination, batch: Batch) -> Mask:
    return combination(batch) < CLEARLY_POSITIVE


def _separated_rows(combination: Combination, batch: Batch) -> int:
    return int(np.count_nonzero(~_is_zero(combination, batch)))
