"""Columns that are known by their cross-products, and least squares among them. No row is touched here."""

from typing import Protocol

import numpy as np

from fwl_cli.batch import Floats, Mask
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.regression.design.blocks import Formula
from fwl_cli.regression.partial.cholesky import inverse, ordered_root


class Space(Protocol):
    """Some columns of the sample."""

    @property
    def gram(self) -> Floats:
        """Their weighted cross-products."""

    def formula(self, weights: Floats) -> Formula:
        """How a pass forms k combinations of them, `weights` (k, columns)."""


@frozen(timed=True)
class Columns:
    """k columns of the sample, which behave as a (k, rows) matrix would."""

    space: Space
    weights: Floats  # (k, the space's columns)

    __array_ufunc__ = None  # so that `array @ columns` comes here

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, chosen: slice | list[int] | Mask) -> "Columns":
        return Columns(self.space, self.weights[chosen])

    def __add__(self, other: "Columns") -> "Columns":
        return Columns(self.space, self.weights + other.weights)

    def __sub__(self, other: "Columns") -> "Columns":
        return Columns(self.space, self.weights - other.weights)

    def __mul__(self, factors: Floats) -> "Columns":
        """Each column times its own factor."""
        return Columns(self.space, self.weights * factors[:, None])

    def __rmatmul__(self, matrix: Floats) -> "Columns":
        return Columns(self.space, matrix @ self.weights)

    def __or__(self, other: "Columns") -> "Columns":
        """These, then those."""
        return Columns(self.space, np.concatenate([self.weights, other.weights]))

    def cross(self, other: "Columns") -> Floats:
        return self.weights @ self.space.gram @ other.weights.T

    def squares(self) -> Floats:
        squares: Floats = np.einsum("ij,ij->i", self.weights @ self.space.gram, self.weights)
        return squares

    def projected_on(self, others: "Columns") -> "Columns":
        return self.cross(others) @ inverse(others.cross(others)) @ others

    def formula(self) -> Formula:
        return self.space.formula(self.weights)


@frozen(timed=True)
class Regression:
    """Solved from the cross-products. The pass over its real residuals corrects `coef` and gives its variance."""

    regressors: Columns  # with instruments, their first-stage predictions
    residuals: Columns  # one for each outcome
    coef: Floats  # (regressors, outcomes)
    bread: Floats  # (regressors, regressors): the inverse of their cross-products


def regress(y: Columns, x: Columns, instruments: Columns | None = None) -> Regression:
    """Least squares; or its two stages, whose residuals use the real `x`."""
    fitted = x.projected_on(instruments) if instruments else x
    root, stands = ordered_root(fitted.cross(fitted), 1e-14 * x.squares())
    require_identified(stands)
    bread = root @ root.T
    coef = bread @ fitted.cross(y)
    return Regression(fitted, y - coef.T @ x, coef, bread)


def require_identified(stands: Mask) -> None:
    """The rank of the regressors is known, so only their first-stage predictions can fail to stand."""
    if not stands.all():
        raise NotEstimableError(
            "Given the controls, the instruments do not move each treatment separately, so the model is not "
            "identified. Choose other --instruments."
        )
