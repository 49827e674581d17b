"""The restricted wild cluster bootstrap of t, and the interval that inverts it (Roodman and others 2019).

Under the null that a coefficient is its estimate less δ, the residuals are e + δ·x̃. A draw gives each cluster's a
random sign. Its coefficient and its cluster scores are linear in the signs and in δ, so five numbers give its t at
any δ, and no draw is refitted.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.records.result import Bootstrap
from fwl_cli.regression.variance.clusters.products import RUN_CELLS, ClusterProducts, Vectors

TIE = 1e-9
FARTHEST = 2.0**14  # standard errors, beyond which the interval counts as unbounded
STEP = 2**0.125  # between the nulls that are tried before bisection
FORMED_CLUSTERS = 300  # up to which the clusters' inner products are formed


def wild_bootstrap(
    products: ClusterProducts, pick: Floats, outcome: int, coef: float, *, draws: int, seed: int, level: float
) -> Bootstrap:
    """For the coefficient `coef`, which is the combination `pick` of the working regressors' coefficients.

    Where `draws` is 2 to the number of clusters, they are all the patterns of signs.
    """
    loadings = pick @ products.root
    loadings /= (norm := float(np.hypot.reduce(np.abs(loadings))))
    runs = [(run.split(run.apply(run.each(loadings))), run.split(run.residuals(outcome))) for run in products.runs()]
    levers, residuals = (products.joined(each) for each in zip(*runs, strict=True))
    scores, shares = (each.blocks[0][:, : len(loadings)] @ loadings for each in (residuals, levers))
    # δ is counted in SEs without a small-sample factor, which would cancel.
    unit = float(np.hypot.reduce(scores))
    at_zero, slope = _refit(levers, residuals, scores, unit), _refit(levers, levers, shares, 1.0)
    figures = []
    width = max(products.count, *(block.shape[1] for block in levers.blocks))
    for signs in _signs(products.count, draws, seed, 1 + RUN_CELLS // width):
        (a, left), (b, right) = at_zero(signs), slope(signs)
        figures.append(
            [a, b, *(np.einsum("ij,ij->i", *pair) for pair in ((left, left), (left, right), (right, right)))]
        )
    a, b, constant, linear, quadratic = np.hstack(figures)

    def p(shift: float) -> float:
        variances = constant + shift * (2 * linear + shift * quadratic)
        return float(np.count_nonzero(np.square(a + shift * b) >= shift * shift * (1 - TIE) * variances) / draws)

    se, alpha = unit * norm, round(1 - level, 12)
    low, high = (_farthest(lambda shift: p(shift) >= alpha, side) for side in (1, -1))
    return Bootstrap(
        p(coef / se), None if low is None else coef - low * se, None if high is None else coef - high * se, draws
    )


def _refit(levers: Vectors, errors: Vectors, scores: Floats, unit: float) -> Callable[[Floats], tuple[Floats, Floats]]:
    """From signs (draws, clusters) on some errors to the coefficient (draws,) and the cluster scores of each refit."""
    formed = errors.cross(levers) if len(scores) <= FORMED_CLUSTERS else None

    def refit(signs: Floats) -> tuple[Floats, Floats]:
        if formed is None:
            fitted = sum(signs @ own @ other.T for own, other in zip(errors.blocks, levers.blocks, strict=True))
        else:
            fitted = signs @ formed
        return signs @ scores / unit, (signs * scores - fitted) / unit

    return refit


def _signs(clusters: int, draws: int, seed: int, step: int) -> Iterator[Floats]:
    """(draws, clusters), `step` draws at a time. They depend on neither that nor the threads."""
    words, random = -(-clusters // 64), np.random.PCG64(seed)
    for start in range(0, draws, step):
        count = min(step, draws - start)
        every = math.log2(draws) >= clusters
        numbers = np.arange(start, start + count) if every else random.random_raw(count * words)
        bits = np.asarray(numbers, "<u8").view(np.uint8).reshape(count, -1)
        yield 1 - 2.0 * np.unpackbits(bits, axis=1, count=clusters, bitorder="little")


def _farthest(accepted: Callable[[float], bool], side: int) -> float | None:
    """The farthest shift on one side that the test accepts, since p need not fall all the way. It accepts zero."""
    outer = side * FARTHEST
    if accepted(outer):
        return None
    while abs(outer) > 1 / FARTHEST and not accepted(outer / STEP):
        outer /= STEP
    inner = outer / STEP
    for _ in range(36):
        middle = (inner + outer) / 2
        inner, outer = (middle, outer) if accepted(middle) else (inner, middle)
    return inner
