"""Inference for estimates Σ c·y that are no regression's coefficients, from their scores in each cluster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fwl_cli.batch import Floats, Sample
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Term
from fwl_cli.records.result import Caution, Estimate, Thin, WaldTest
from fwl_cli.regression.inference.cautions import sample_cautions
from fwl_cli.regression.inference.coefficients import Coefficients
from fwl_cli.regression.inference.restrictions import Restrictions, read_test
from fwl_cli.regression.residuals import Solution
from fwl_cli.regression.variance.carriers import ENOUGH, LEAST, Carriers
from fwl_cli.regression.variance.sandwich import Covariance

GAVE_WAY = Caution("multiway_not_positive", "The largest one-way variance stands in for a multi-way one below zero.")

ByCluster = Mapping[Term, Floats]
"""For each crossing of the model's clusters, (levels, terms)."""


@frozen()
class LinearEstimates:
    names: Sequence[str]
    coef: Mapping[str, Floats]  # by outcome, (terms,)
    scores: Mapping[str, ByCluster]  # by outcome, Σ c·e
    shares: ByCluster  # Σ c²/w
    shares_of: Callable[[Floats], ByCluster]  # the same, for combinations (k, terms)
    sample: Sample  # whose codes the levels have


@frozen()
class Inference:
    estimates: Mapping[str, Estimate]
    thin: Mapping[str, Thin]
    vcov: Mapping[str, Mapping[str, float]]
    first: WaldTest  # that the first term is zero
    tests: Mapping[str, WaldTest]
    cautions: Sequence[Caution]


def terms_in_test(test: str, names: Sequence[str]) -> set[str]:
    read = read_test(test, names)
    places = np.flatnonzero(read.rows.any(axis=0)).tolist() if isinstance(read, Restrictions) else read
    return {names[place] for place in places}


def infer(linear: LinearEstimates, outcome: str, tests: Sequence[str], model: Model, like: Coefficients) -> Inference:
    """With no small-sample factor. `like` is a regression on the same rows: it gives the df and the rounding."""
    names, each = linear.names, {factor: table.T @ table for factor, table in linear.scores[outcome].items()}
    vcov = np.sum([sign * each[factor] for sign, factor in model.cluster_crossings], axis=0)
    one_way = [each[cluster][None] for cluster in model.cluster] if model.cluster[1:] else []
    own = slice(like.outcome, like.outcome + 1)
    solution = replace(
        like.solution,
        coef=linear.coef[outcome][:, None],
        bread=np.diag(linear.shares[model.cluster[0]].sum(axis=0)),
        rss=like.solution.rss[own],
        exact=like.solution.exact[own],
        covariance=Covariance(vcov[None], like.df, one_way),
    )

    def combined(texts: Sequence[str], rows: Floats, values: Floats, shares: ByCluster) -> Solution:
        found = {i: few for i in range(len(rows)) if (few := _carriers(shares, i, model, linear.sample))}
        thin = found if model.df == "effective" else {}
        return replace(solution, names=texts, rows=rows, offset=-values[:, None], carriers=found, thin=thin)

    terms = Coefficients(combined(names, np.eye(len(names)), np.zeros(len(names)), linear.shares), 0)

    def tested(read: list[int] | Restrictions) -> WaldTest:
        if not isinstance(read, Restrictions):
            return terms.wald(read)
        sides = combined(read.texts, read.rows, read.values, linear.shares_of(read.rows))
        return Coefficients(sides, 0).restrictions(model.level)

    results = {test: tested(read_test(test, names)) for test in tests}
    return Inference(
        terms.estimates(model.level),
        terms.thin(),
        {name: dict(zip(names, row, strict=True)) for name, row in zip(names, terms.vcov.tolist(), strict=True)},
        terms.wald([0]),
        results,
        [*sample_cautions(model, linear.sample, terms.solution.carriers.values()), *[GAVE_WAY] * terms.gave_way],
    )


def _carriers(shares: ByCluster, term: int, model: Model, sample: Sample) -> Carriers | None:
    own = {unit: shares[unit][:, term] / shares[unit][:, term].sum() for unit in model.cluster}
    effective, unit = min((1 / float(s @ s), unit) for unit, s in own.items())
    rests_on = sample.level_name(unit, int(own[unit].argmax())) if effective < LEAST else None
    return Carriers(effective, unit, rests_on) if effective < ENOUGH else None
