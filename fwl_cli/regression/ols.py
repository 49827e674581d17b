"""The full regression: every regressor in one system."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Formula, Frame
from fwl_cli.regression.design.pairs import as_dense
from fwl_cli.regression.design.sums import Sums, crossed
from fwl_cli.regression.design.terms import Roles
from fwl_cli.regression.partial.cholesky import inverse, ordered_root
from fwl_cli.regression.partial.columns import Columns, Regression, Space, require_identified

MOST_PARAMETERS = 1000  # up to which the dummies join the system


class WithDummies:
    """The model's columns, then a dummy for each level of `factors`. It knows nothing but the sums."""

    def __init__(self, frame: Frame, sums: Sums, factors: Sequence[Term] = ()) -> None:
        self.frame, self.sums, self.factors = frame, sums, factors
        ends = list(accumulate((frame.sizes[factor] for factor in factors), initial=len(sums.gram)))
        self.places = dict(zip(factors, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def gram(self) -> Floats:
        by_level, factors = self.sums.by_level, self.factors

        def block(first: Term, second: Term) -> Floats:
            pairs = crossed(self.sums.pairs, first, second)
            return np.diag(self.sums.weights[first] * (first == second)) if pairs is None else as_dense(pairs)

        rows = [[by_level[first], *(block(first, second) for second in factors)] for first in factors]
        return np.block([[self.sums.gram, *(by_level[f].T for f in factors)], *rows]) if rows else self.sums.gram

    def dummies(self) -> list[int]:
        """All of the first factor's. A later factor spans the constant too, so its heaviest level is left out."""
        weights = self.gram.diagonal()
        later = [self.places[factor] for factor in self.factors[1:] if factor not in self.frame.slopes]
        omitted = {at.start + int(weights[at].argmax()) for at in later}
        return [column for column in range(len(self.sums.gram), len(weights)) if column not in omitted]

    def formula(self, weights: Floats) -> Formula:
        effects = {factor: np.ascontiguousarray(-weights[:, at].T) for factor, at in self.places.items()}
        return self.frame.formula(weights[:, : len(self.sums.gram)], effects)


def full_regression(space: Space, roles: Roles, shown: int, dummies: Sequence[int] = ()) -> Regression:
    """OLS, or two-stage least squares where there are instruments. It reports the last `shown` regressors."""
    gram, exogenous = space.gram, [*dummies, *roles.controls]
    each = Columns(space, np.eye(len(gram)))

    def root_of(normal: Floats, columns: list[int]) -> Floats:
        """R, with R R' a generalised inverse: some of the dummies may be redundant."""
        floor = 1e-14 * gram.diagonal()[columns]
        floor[: len(dummies)] *= 100
        root, stands = ordered_root(normal, floor)
        require_identified(stands[len(dummies) :])
        return root[:, stands]

    columns = [*exogenous, *roles.treatments]
    y, x, normal = each[list(roles.outcomes)], each[columns], gram.take(columns, 0).take(columns, 1)
    fitted, first = x, len(exogenous)
    if roles.instruments:
        instruments = [*exogenous, *roles.instruments]
        root = root_of(gram[np.ix_(instruments, instruments)], instruments)
        loadings = gram[np.ix_(roles.treatments, instruments)] @ root
        fitted = x[:first] | loadings @ root.T @ each[instruments]
        normal[first:, first:] = loadings @ loadings.T
    root = root_of(normal, columns)
    coef = root @ (root.T @ y.cross(fitted).T)
    # Their rows of (X'X)⁻¹X' are all that the shown regressors' variance needs.
    rows = root[-shown:] @ root.T
    bread = rows[:, -shown:]
    regressors = fitted if shown == len(x) else inverse(bread) @ rows @ fitted
    return Regression(regressors, y - coef.T @ x, coef[-shown:], bread)
