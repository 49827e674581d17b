"""The full regression: every regressor in one system."""

import numpy as np

from fwl_cli.regression.basis import Basis
from fwl_cli.regression.cholesky import inverse
from fwl_cli.regression.method import Method, Regression, Step, least_squares, project


def full_regression(basis: Basis, name: str, *, with_controls: bool = False) -> Method:
    """OLS, or two-stage least squares where there are instruments. It reports the treatments, or all regressors."""
    roles, gram, each = basis.roles, basis.gram, np.eye(len(basis.gram))
    first = len(roles.controls)
    fitted = regressors = each.take(roles.controls + roles.treatments, 0)
    if roles.instruments:
        exogenous = each[[*roles.controls, *roles.instruments]]
        fitted = np.vstack([regressors[:first], project(gram, regressors[first:], exogenous)])
    joint = least_squares(gram, each.take(roles.outcomes, 0), regressors, fitted)

    if with_controls:
        levers, coef, bread = fitted, joint.coef, joint.inverse
    else:
        # The treatments' rows of (X'X)⁻¹X' are all that their variance needs.
        rows = joint.inverse[first:]
        bread = rows[:, first:]
        levers, coef = inverse(bread) @ rows @ fitted, joint.coef[first:]
    weights = np.concatenate([levers, joint.residuals])
    steps, formed = [Step(name, weights, basis.combine(weights))], np.eye(len(weights))
    return Method(steps, {name: Regression(formed[: len(levers)], formed[len(levers) :], coef, bread)}, name)
