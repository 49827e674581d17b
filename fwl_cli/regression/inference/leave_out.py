"""What leaving out a cluster does to each coefficient, exactly, for the clusters that may move it most.

With a the lever and H a cluster's leverage, the change is −a'(I − H)⁻¹e. That lies within |a|·|e|·h/(1 − h) of −a'e,
where h is the trace of H. Among many small clusters, this rules out nearly all before their cross-products are taken.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from fwl_cli.batch import Floats, Ints
from fwl_cli.errors import InputError
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block, Formula
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.partial.leverage import Leverage, leverage_of
from fwl_cli.regression.refusals import effect_levels
from fwl_cli.regression.residuals import Solution
from fwl_cli.regression.variance.clusters.leverage import LEFT_OUT, ClusterLeverage
from fwl_cli.regression.variance.clusters.products import ClusterProducts, cells_of, too_large

SCREENED = 5000  # clusters, from which it is quicker to rule most out first


def largest_changes(
    solution: Solution, equations: Equations, cluster: Term, count: int, *, has_leverage: bool
) -> tuple[Ints, Floats]:
    """As `Fitted.without_each`."""
    sample = equations.sample
    codes: Ints = np.arange(len(sample.factors[cluster]))
    if screened := has_leverage and len(codes) >= max(SCREENED, count):
        codes = _candidates(solution, equations, cluster, count)
    if limit := too_large(len(codes), effect_levels(equations.design)):
        raise InputError(f"That needs each cluster's exact leverage. {limit}")
    if screened:
        leverage = ClusterLeverage(ClusterProducts(equations.basis, cluster, sample, only=codes))
    else:
        leverage = solution.by_cluster(cluster)
    found = (leverage.corrected(pick, LEFT_OUT) for pick in solution.rows @ solution.picks)
    return codes, np.array([np.where(each.needed[:, None], np.nan, 0.0 - each.scores) for each in found])


def _candidates(solution: Solution, equations: Equations, cluster: Term, count: int) -> Ints:
    basis, sample, terms = equations.basis, equations.sample, len(solution.rows)
    nested: dict[Term, Floats] = {}  # the largest factor and its slopes, with the inverse of each level's weight
    if basis.effects:
        system, frame = basis.effects.system, equations.frame
        if len(cells_of(sample.source, frame, cluster, system.eliminated[0])) == len(system.inverse):
            nested = dict.fromkeys(system.eliminated, system.inverse[:, 0])
    columns = (solution.rows @ solution.bread @ solution.regressors | solution.residuals).formula()
    width = len(columns) + terms * len(solution.rss) + 1
    needed = 16 * width * len(sample.factors[cluster]) * (1 + sample.memory.threads)
    sample.memory.require(needed, "The table of each cluster's scores")
    hat = leverage_of(basis)
    gather = partial(_sums, cluster, columns, terms, hat, nested)
    totals = equations.frame.total(sample.source, gather, "clusters", max(width, hat.width))
    scores, norms, trace = np.abs(totals["scores"].table), np.sqrt(totals["squares"].table), totals["trace"].table
    slack = (norms[:, :terms, None] * norms[:, None, terms:]).reshape(scores.shape) * trace / np.maximum(1 - trace, 0.1)
    slack = np.where(trace < 0.9, slack + 1e-9 * scores, np.inf)
    return np.flatnonzero((scores + slack >= np.partition(scores - slack, -count, axis=0)[-count]).any(axis=1))


def _sums(
    cluster: Term, columns: Formula, terms: int, hat: Leverage, nested: Mapping[Term, Floats], block: Block
) -> Totals:
    values, leverage, clusters = columns(block), hat(block), block.dummies(cluster)
    # A nested factor has a leverage of 1 in directions that hold neither lever nor residual.
    for part, inverse in nested.items():
        dummies = block.dummies(part)
        leverage -= inverse[dummies.codes] * (1 if dummies.times is None else dummies.times**2)
    weighted = block.weighted(values)
    return Totals(
        scores=clusters.cross((weighted[:terms, None] * values[terms:]).reshape(-1, len(leverage))),
        squares=clusters.cross(weighted * values),
        trace=clusters.cross(block.weighted(np.maximum(leverage, 0))[None]),
    )
