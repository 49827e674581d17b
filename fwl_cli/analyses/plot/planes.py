"""The two columns to which FWL reduces a regression, with the controls and without them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.regression.basis import Basis
from fwl_cli.regression.blocks import Block, Combination
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.engine import Fitted
from fwl_cli.regression.fwl import frisch_waugh_lovell
from fwl_cli.regression.method import Method

Subject = tuple[int, int]
"""The dense columns of a treatment term and of an outcome."""


@dataclass(frozen=True)
class Planes:
    """Places the rows of a block in each subject's raw plane, and then in each one's residual plane."""

    columns: Sequence[int]  # each subject's x and y, among the dense columns
    raw: Combination
    residual: Combination
    pivots: Floats  # (planes, 2): a point on each least-squares line

    def __call__(self, block: Block) -> Floats:
        """(planes, 2, rows)"""
        values = np.empty((2, len(self.columns), block.values.shape[1]))
        self.raw(block, out=values[0])
        self.residual(block, out=values[1])
        return values.reshape(len(self.pivots), 2, -1)


def planes_of(fitted: Fitted, subjects: Sequence[Subject]) -> Planes:
    columns = [column for subject in subjects for column in subject]
    gram, centre = fitted.sums.gram, fitted.frame.centre
    means = np.zeros(len(columns)) if fitted.design.model.no_intercept else (centre + gram[0] / gram[0, 0])[columns]
    # Column 0 holds ones. Through it, the raw plane gets back the means that the constant took out.
    if fitted.raw_basis and "raw" in fitted.methods:
        raw = _reduced(fitted.raw_basis, frisch_waugh_lovell(fitted.raw_basis, Clock()), subjects).weights
        raw[:, 0] += means
    else:
        raw = np.eye(len(centre))[columns]
        raw[:, 0] = centre[columns]
    pivots = np.concatenate([means, np.zeros_like(means)]).reshape(-1, 2)
    return Planes(columns, Combination(raw, {}), _reduced(fitted.basis, fitted.methods["fwl"], subjects), pivots)


def _reduced(basis: Basis, fwl: Method, subjects: Sequence[Subject]) -> Combination:
    """Each subject's x and y, less what the controls and the other treatments explain of them.

    With instruments, the treatments are their first-stage predictions, since it is on those that the least-squares
    slope is the 2SLS estimate.
    """
    roles, regression = basis.roles, fwl.regressions["fwl"]
    treatments = regression.regressors @ fwl.weights
    weights = []
    for term, outcome in subjects:
        place, own = roles.outcomes.index(outcome), basis.transform[term, list(roles.treatments)]
        # A term's row of (X'X)⁻¹X' is its residual on the other terms, over that residual's sum of squares.
        lever = own @ regression.inverse
        x, coef = lever @ treatments / (lever @ own), regression.coef[:, place]
        weights += [x, fwl.weights[place] - coef @ treatments + (own @ coef) * x]
    return basis.combine(np.array(weights))
