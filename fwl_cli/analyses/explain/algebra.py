"""The few quantities of a fitted regression that every part of an explanation starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.regression.basis import Basis
from fwl_cli.regression.cholesky import inverse_root
from fwl_cli.regression.engine import Fitted
from fwl_cli.regression.summary import Summary


@dataclass(frozen=True)
class Squares:
    """The weighted sums of squares that a regression leaves."""

    outcomes: dict[str, float]  # of the residuals; 0 where the fit is exact
    terms: dict[str, float]  # of each treatment term, after every other regressor


def squares_of(fitted: Fitted) -> Squares:
    summary = Summary(fitted, 0.0)
    found = [summary.inference("fwl", place) for place in range(len(fitted.outcomes))]
    return Squares(
        {outcome: inference.rss for outcome, inference in zip(fitted.outcomes, found, strict=True)},
        dict(zip(fitted.terms, (1 / found[0].unscaled).tolist(), strict=True)),
    )


def levers_of(basis: Basis, treatments: Sequence[int]) -> Floats:
    """The treatments' rows of (X'X)⁻¹X', as weights (terms, working columns).

    A coefficient is the inner product of its lever with the outcome. The lever is the term's residual on every other
    regressor, over that residual's sum of squares.
    """
    axes = orthonormal(basis)
    return basis.transform[list(treatments)] @ axes.T @ axes


def residuals_of(basis: Basis) -> Floats:
    """The full regression's residuals, as weights (outcomes, working columns)."""
    axes, outcomes = orthonormal(basis), list(basis.roles.outcomes)
    residuals: Floats = np.eye(len(basis.gram))[outcomes] - basis.gram[outcomes] @ axes.T @ axes
    return residuals


def orthonormal(basis: Basis) -> Floats:
    """Weights (regressors, working columns) that make the dense regressors orthonormal, net of the factors."""
    regressors = [*basis.roles.controls, *basis.roles.treatments]
    weights = np.zeros((len(regressors), len(basis.gram)))
    weights[:, regressors] = inverse_root(basis.gram[np.ix_(regressors, regressors)]).T
    return weights
