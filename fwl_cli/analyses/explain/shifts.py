"""Gelbach's (2016) decomposition of the full less the raw coefficient. It needs the sums only, and no pass.

The full fit is y = Xβ + Σ H + e, where each H is one control's fitted contribution. The raw regression sends e to
zero, so raw = β + Σ (the raw coefficient of H). A control's shift is minus that coefficient.
"""

import math
from collections.abc import Mapping

import numpy as np

from fwl_cli.analyses.explain.algebra import levers_of, residuals_of
from fwl_cli.analyses.explain.overlaps import inseparable
from fwl_cli.batch import Floats
from fwl_cli.records.explanation import JOINER
from fwl_cli.records.request import term_name
from fwl_cli.records.result import Fit
from fwl_cli.regression.engine import Fitted
from fwl_cli.regression.summary import AGREEMENT


class Shifts:
    def __init__(self, fitted: Fitted) -> None:
        self.outcomes, self.terms = fitted.outcomes, fitted.terms
        self.by_group = _by_group(fitted)

    def of(self, fit: Fit, term: str) -> dict[str, float] | None:
        """None where rounding keeps the shifts from adding up."""
        place = self.terms.index(term), self.outcomes.index(fit.outcome)
        shifts = {name: float(table[place]) for name, table in self.by_group.items()}
        if term not in fit.raw:
            return None
        full, raw = fit.fwl[term], fit.raw[term]
        gap = abs(math.fsum(shifts.values()) - (full.coef - raw.coef))
        return shifts if gap <= AGREEMENT * max(abs(full.coef), abs(raw.coef), full.se, raw.se) else None


def _by_group(fitted: Fitted) -> Mapping[str, Floats]:
    """Each is (terms, outcomes)."""
    raw, sums, model = fitted.raw_basis, fitted.sums, fitted.design.model
    if raw is None or raw.lost:
        return {}
    levers = raw.combine(levers_of(raw, fitted.treatments)).weights
    # A residual holds each dense control times minus its coefficient, and is net of the factors' effects.
    residuals = fitted.basis.combine(residuals_of(fitted.basis))
    slopes = levers @ sums.gram
    shifts = {term: np.zeros((len(levers), len(residuals))) for term in (*model.controls, *model.absorb)}
    for expansion in fitted.design.expansions:
        if expansion.term in shifts:
            shifts[expansion.term] += slopes[:, expansion.columns] @ residuals.weights[:, expansion.columns].T
    for factor, effects in residuals.effects.items():
        shifts[factor] -= levers @ (sums.by_level[factor].T @ effects)
    return {
        JOINER.join(map(term_name, group)): np.sum([shifts[term] for term in group], axis=0)
        for group in inseparable(fitted)
    }
