"""Many regressions at once, on columns that are known by their coordinates in an orthonormal basis of q columns."""

import numpy as np

from fwl_cli.batch import Floats, Ints, Mask
from fwl_cli.frozen import frozen


@frozen()
class Lines:
    """One regression for each subset."""

    regressors: Floats  # (subsets, terms, q): orthonormal, and spanning what the controls leave of the treatments
    rows: Floats  # (subsets, terms, terms): from the regressors' coefficients to the terms'
    coef: Floats  # (subsets, terms, outcomes), of the regressors
    errors: Floats  # (subsets, outcomes, q): what the residuals hold beyond those of the fullest model

    @property
    def levers(self) -> Floats:
        """(subsets, terms, q): each term's residual on all other regressors, with unit norm."""
        rows = self.rows / np.abs(self.rows).max(axis=2, keepdims=True)
        levers: Floats = rows / np.linalg.norm(rows, axis=2, keepdims=True) @ self.regressors
        return levers

    def __getitem__(self, chosen: slice | Ints) -> "Lines":
        return Lines(*(array[chosen] for array in vars(self).values()))

    @staticmethod
    def joined(parts: "list[Lines]") -> "Lines":
        return Lines(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def by_fwl(z: Floats, x: Floats, y: Floats, included: Mask) -> Lines:
    """The three steps, for the controls `z`, treatments `x` and outcomes `y`, each (columns, q).

    `included` (subsets, columns of z) chooses the controls.
    """
    left = left_by(z, included)
    # The second projection removes what rounding left of the first.
    y_left, x_left = y @ left @ left, x @ left @ left
    regressors, triangle = np.linalg.qr(x_left.mT)
    coef = regressors.mT @ y_left.mT
    return Lines(regressors.mT, np.linalg.inv(triangle), coef, y_left - (regressors @ coef).mT)


def by_ols(z: Floats, x: Floats, y: Floats, included: Mask) -> Lines:
    """The same from one system in the controls and the treatments."""
    everything = np.hstack([included, np.ones((len(included), len(x)), bool)])
    columns, levers = _solved(np.vstack([z, x]), everything)
    regressors, triangle = np.linalg.qr(levers[:, len(z) :].mT)
    return Lines(regressors.mT, triangle.mT, regressors.mT @ y.T, y - y @ levers.mT @ columns)


def left_by(columns: Floats, included: Mask) -> Floats:
    """(subsets, q, q): the projection on what the included columns leave."""
    chosen, levers = _solved(columns, included)
    left: Floats = np.eye(columns.shape[1]) - levers.mT @ chosen
    return left


def _solved(columns: Floats, included: Mask) -> tuple[Floats, Floats]:
    """X' and (X'X)⁻¹X' for each subset, both (subsets, columns, q), with zeros for a column that is left out."""
    norms = np.linalg.norm(columns, axis=1, keepdims=True)
    chosen = columns / norms * included[:, :, None]
    stand_ins = np.eye(len(columns)) * ~included[:, :, None]
    levers = np.linalg.solve(chosen @ chosen.mT + stand_ins, chosen)
    # One step of Newton's method wins back the digits that the cross-products cost.
    levers += (np.eye(len(columns)) - levers @ chosen.mT) @ levers
    return chosen * norms, levers / norms
