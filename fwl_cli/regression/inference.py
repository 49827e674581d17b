"""From a solution on the working columns to estimates and tests of the terms."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import InputError
from fwl_cli.records.result import Estimate, WaldTest
from fwl_cli.regression.cholesky import ordered_root
from fwl_cli.regression.distributions import f_tail, t_critical, t_tails
from fwl_cli.regression.variance import Solution

VANISHED = 1e-17  # a variance below this share of the classical one is rounding error


class Inference:
    """One outcome's figures, for terms whose coefficients are `rows` (terms, working) times the solution's."""

    def __init__(
        self,
        solution: Solution,
        outcome: int,
        names: Sequence[str],
        rows: Floats,
        offset: Floats | float = 0.0,
        *,
        exact: bool = False,
    ) -> None:
        self.solution, self.outcome, self.names, self.rows, self.exact = solution, outcome, names, rows, exact
        self.coef = rows @ solution.coef[:, outcome] + offset
        self.unscaled = ((rows @ solution.bread) * rows).sum(axis=1)  # the diagonal of (X'X)⁻¹
        self.rss = 0.0 if exact else float(solution.rss[outcome])
        self.gave_way = False  # a multi-way variance was not positive
        self.vcov = self._covariance()

    def _covariance(self) -> Floats:
        vcov = self.mapped(self.solution.vcov)
        if self.exact:
            return np.zeros_like(vcov)
        floor = VANISHED * self.unscaled * self.rss / self.solution.size.n
        for term in (vcov.diagonal() <= floor).nonzero()[0].tolist():
            largest = max(self._one_way, key=lambda matrix: matrix[term, term], default=vcov)
            stands = largest[term, term] > floor[term]
            self.gave_way |= bool(stands)
            vcov[term] = vcov[:, term] = largest[term] * stands
        if not np.isfinite(vcov).all():
            raise InputError(
                "The variance overflows. Bring the outcome and the treatments to like units with --derive."
            )
        return vcov

    @cached_property
    def _one_way(self) -> list[Floats]:
        return [self.mapped(vcov) for vcov in self.solution.one_way]

    def mapped(self, vcov: Floats) -> Floats:
        matrix: Floats = self.rows @ vcov[self.outcome] @ self.rows.T
        return matrix

    def estimates(self, level: float) -> dict[str, Estimate]:
        df, found = self.solution.df, {}
        critical = t_critical(level, df)
        for name, coef, variance in zip(self.names, self.coef.tolist(), self.vcov.diagonal().tolist(), strict=True):
            se = math.sqrt(variance)
            t = coef / se if se else None
            p = None if t is None else t_tails(t, df)
            found[name] = Estimate(coef, se, t, p, coef - critical * se, coef + critical * se, df=df)
        return found

    def wald(self, terms: Sequence[int], restrictions: int | None = None) -> WaldTest:
        """That `terms` are all zero. The statistic is divided by their number, or by `restrictions`."""
        names, restrictions = tuple(self.names[term] for term in terms), restrictions or len(terms)
        statistic = self._statistic(terms)
        if statistic is None:
            return WaldTest(names, None, None)
        return WaldTest(
            names, statistic / restrictions, f_tail(statistic / restrictions, restrictions, self.solution.df)
        )

    def _statistic(self, terms: Sequence[int]) -> float | None:
        if not self.vcov.diagonal()[terms].all():
            return None
        if len(terms) == 1:
            return float(self.coef[terms[0]] ** 2 / self.vcov[terms[0], terms[0]])
        # The same hypothesis in orthonormal rows, so that nearly collinear terms cost no digits.
        scale = np.sqrt(self.solution.bread.diagonal())
        rows = np.linalg.qr((self.rows[terms] * scale).T)[0].T / scale
        coef = rows @ self.solution.coef[:, self.outcome]
        statistic = _quadratic_form(coef, rows @ self.solution.vcov[self.outcome] @ rows.T)
        if statistic is None and self.solution.one_way:
            found = [_quadratic_form(coef, rows @ vcov[self.outcome] @ rows.T) for vcov in self.solution.one_way]
            if None not in found:
                self.gave_way = True
                return min(value for value in found if value is not None)
        return statistic


def _quadratic_form(coef: Floats, vcov: Floats) -> float | None:
    root, stands = ordered_root(vcov, 1e-9 * np.abs(vcov.diagonal()))
    return float(np.square(coef @ root).sum()) if stands.all() else None
