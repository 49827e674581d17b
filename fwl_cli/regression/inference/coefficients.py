"""From a solution on the working columns to estimates and tests of the terms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.distributions import f_tail, t_critical, t_tails
from fwl_cli.errors import InputError
from fwl_cli.records.request import term_name
from fwl_cli.records.result import Estimate, Thin, WaldTest
from fwl_cli.regression.partial.cholesky import inverse, ordered_root
from fwl_cli.regression.residuals import Solution

VANISHED = 1e-17  # a variance below this share of the classical one is rounding error
SUSPECT = 1e-6  # and one below this share may be


class Coefficients:
    """One outcome's figures, in the units of the solution's terms."""

    def __init__(self, solution: Solution, outcome: int) -> None:
        self.solution, self.outcome, self.names, self.rows = solution, outcome, solution.names, solution.rows
        self.exact, self.df = bool(solution.exact[outcome]), solution.covariance.df
        self.coef = self.rows @ solution.coef[:, outcome] + solution.offset[:, outcome]
        self.unscaled = ((self.rows @ solution.bread) * self.rows).sum(axis=1)  # the diagonal of (X'X)⁻¹
        self.rss = 0.0 if self.exact else float(solution.rss[outcome])
        self.gave_way = False  # a multi-way variance was not positive
        self.vcov = self._covariance()

    def _covariance(self) -> Floats:
        vcov = self.mapped(self.solution.covariance.vcov)
        if self.exact:
            return np.zeros_like(vcov)
        classical = self.unscaled * self.rss / self.solution.size.n
        floor = VANISHED * classical
        if (vcov.diagonal() <= SUSPECT * classical).any():
            floor += self._rounding()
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

    def _rounding(self) -> Floats:
        """Of each term's variance, in which the other terms' scores cancel."""
        bread, gram = self.solution.bread, inverse(self.solution.bread)
        meat = np.einsum("ij,ij->i", gram @ self.solution.covariance.vcov[self.outcome], gram)
        rounding: Floats = 1e-14 * (np.abs(self.rows @ bread) @ np.sqrt(np.abs(meat))) ** 2
        return rounding

    @cached_property
    def _one_way(self) -> list[Floats]:
        return [self.mapped(vcov) for vcov in self.solution.covariance.one_way]

    def mapped(self, vcov: Floats) -> Floats:
        matrix: Floats = self.rows @ vcov[self.outcome] @ self.rows.T
        return matrix

    def term_df(self, term: int) -> float | None:
        carriers, own = self.solution.thin.get(term), self.solution.covariance.term_df
        df = carriers.df(self.df) if carriers else self.df
        return own[term] if own and df else df

    def estimates(self, level: float) -> dict[str, Estimate]:
        found = {}
        for term, (coef, variance) in enumerate(zip(self.coef.tolist(), self.vcov.diagonal().tolist(), strict=True)):
            se, df = math.sqrt(variance), self.term_df(term)
            t = coef / se if se else None
            if df is None or not (se or self.exact):
                found[self.names[term]] = Estimate(coef, se, t, None, None, None)
            else:
                p, margin = None if t is None else t_tails(t, df), t_critical(level, df) * se
                found[self.names[term]] = Estimate(coef, se, t, p, coef - margin, coef + margin, df=df)
        return found

    def thin(self) -> dict[str, Thin]:
        found = {}
        for term, carriers in self.solution.thin.items():
            df = self.term_df(term)
            if df is None or (df != self.df and not self.solution.covariance.term_df):
                se = math.sqrt(self.vcov[term, term])
                p = t_tails(float(self.coef[term]) / se, self.df) if se else None
                unit = term_name(carriers.unit) or "rows"
                found[self.names[term]] = Thin(carriers.effective, unit, p, carriers.rests_on)
        return found

    def wald(self, terms: Sequence[int], restrictions: int | None = None) -> WaldTest:
        """That `terms` are all zero. The statistic is divided by their number, or by `restrictions`."""
        names, q = tuple(self.names[term] for term in terms), restrictions or len(terms)
        statistic = self._statistic(terms)
        if statistic is None:
            return WaldTest(names, None, None)
        f, thin = statistic / q, tuple(self.names[term] for term in terms if term in self.solution.thin)
        if not thin and not self.solution.covariance.term_df:
            return WaldTest(names, f, f_tail(f, q, self.df), self.df)
        # Hotelling's T², since few clusters estimate a whole matrix worse than they do one variance.
        each = {self.names[term]: self.term_df(term) or 0 for term in terms}
        if (least := min(each.values())) < q - 1e-9:
            return WaldTest(names, f, None, None, tuple(name for name, df in each.items() if df < q))
        df = least - q + 1
        usual = None if self.solution.covariance.term_df or df == self.df else f_tail(f, q, self.df)
        return WaldTest(names, f, f_tail(f * df / least, q, df), df, thin, usual)

    def restrictions(self, level: float) -> WaldTest:
        """That every term is zero, where each is a restriction's left side less its right. One has an interval."""
        test = self.wald(range(len(self.names)))
        if len(self.names) > 1:
            return test
        (own,) = self.estimates(level).values()
        se = own.se if own.se or self.exact else None
        return replace(test, coef=own.coef, se=se, ci_low=own.ci_low, ci_high=own.ci_high)

    def _statistic(self, terms: Sequence[int]) -> float | None:
        if not self.vcov.diagonal()[terms].all():
            return None
        if len(terms) == 1:
            return float(self.coef[terms[0]] ** 2 / self.vcov[terms[0], terms[0]])
        # The same hypothesis in orthonormal rows, so that nearly collinear terms cost no digits.
        scale = np.sqrt(self.solution.bread.diagonal())
        orthonormal, triangle = np.linalg.qr((self.rows[terms] * scale).T)
        rows, offset = orthonormal.T / scale, self.solution.offset[terms, self.outcome]
        coef = rows @ self.solution.coef[:, self.outcome] + (np.linalg.solve(triangle.T, offset) if offset.any() else 0)
        statistic = quadratic_form(coef, rows @ self.solution.covariance.vcov[self.outcome] @ rows.T)
        if statistic is None and self.solution.covariance.one_way:
            found = [
                quadratic_form(coef, rows @ vcov[self.outcome] @ rows.T) for vcov in self.solution.covariance.one_way
            ]
            if None not in found:
                self.gave_way = True
                return min(value for value in found if value is not None)
        return statistic


def quadratic_form(coef: Floats, vcov: Floats) -> float | None:
    root, stands = ordered_root(vcov, 1e-9 * np.abs(vcov.diagonal()))
    return float(np.square(coef @ root).sum()) if stands.all() else None
