"""What a method hands to the pass over the real residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import NotEstimableError
from fwl_cli.regression.blocks import Combination
from fwl_cli.regression.cholesky import inverse, ordered_root


@dataclass(frozen=True)
class Step:
    """Some columns that a method forms from each block."""

    timer: str
    weights: Floats  # (formed, working columns)
    combination: Combination  # the same, on the dense columns


@dataclass(frozen=True)
class Regression:
    """Least squares among a method's formed columns, solved from the sums. The pass corrects `coef`."""

    regressors: Floats  # (terms, formed); with instruments, the fitted treatments
    residuals: Floats  # (outcomes, formed)
    coef: Floats  # (terms, outcomes)
    inverse: Floats  # (terms, terms), of the regressors' cross-products


@dataclass(frozen=True)
class Method:
    steps: Sequence[Step]
    regressions: Mapping[str, Regression]
    timer: str  # for the regressions

    @cached_property
    def weights(self) -> Floats:
        return np.concatenate([step.weights for step in self.steps])

    def timer_of(self, regression: str) -> str:
        """Only the first regression is the method's own. Those on the instruments serve both methods."""
        return self.timer if regression == next(iter(self.regressions)) else "residuals"


def project(gram: Floats, targets: Floats, onto: Floats) -> Floats:
    """The fitted values of `targets` on `onto`. All three are combinations, in rows, of the columns of `gram`."""
    crossed = onto @ gram
    return (crossed @ targets.T).T @ inverse(crossed @ onto.T) @ onto


def least_squares(gram: Floats, outcomes: Floats, regressors: Floats, fitted: Floats) -> Regression:
    """OLS where `fitted` is `regressors`, and otherwise the second stage, whose residuals use the real regressors."""
    crossed = fitted @ gram
    normal = crossed @ fitted.T
    if fitted is not regressors:
        _require_identified(normal, np.einsum("ij,ij->i", regressors @ gram, regressors))
    bread = inverse(normal)
    coef = bread @ (crossed @ outcomes.T)
    return Regression(fitted, outcomes - coef.T @ regressors, coef, bread)


def _require_identified(normal: Floats, squares: Floats) -> None:
    if not ordered_root(normal, 1e-14 * squares)[1].all():
        raise NotEstimableError(
            "Given the controls, the instruments do not move each treatment separately, so the model is not "
            "identified. Choose other --instruments."
        )
