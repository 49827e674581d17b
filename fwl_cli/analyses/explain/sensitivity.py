"""How strong an omitted confounder would have to be, by Cinelli and Hazlett (2020)."""

import math

from fwl_cli.distributions import t_critical
from fwl_cli.frozen import frozen
from fwl_cli.records.explanation import Bound
from fwl_cli.records.result import Estimate

MULTIPLES = (1, 2, 3)


@frozen()
class ClassicalEstimate:
    coef: float
    se: float
    df: int  # at least 2: the confounder takes one
    level: float

    @property
    def f(self) -> float:
        """Cohen's partial f of the treatment with the outcome."""
        return abs(self.coef) / self.se / math.sqrt(self.df)


def robustness_value(estimate: ClassicalEstimate) -> float:
    """The partial R², with both treatment and outcome, at which a confounder can bring the estimate to zero."""
    return _equal_strength(estimate.f)


def robustness_value_alpha(estimate: ClassicalEstimate) -> float:
    """The same, for bringing zero into the confidence interval."""
    f, critical = estimate.f, t_critical(estimate.level, estimate.df - 1) / math.sqrt(estimate.df - 1)
    if f <= critical:
        return 0.0
    if f * critical > 1:
        # The worst confounder then explains less of the outcome than it may, since that would shrink the SE.
        return (f * f - critical**2) / (1 + f * f)
    return _equal_strength(f - critical)


def _equal_strength(f: float) -> float:
    """The root of r² / (1 − r) = f², in a form that keeps its digits when f is large."""
    return 2 * f / (f + math.hypot(f, 2))


def bounds(estimate: ClassicalEstimate, chosen: Estimate | None, treatment: float, outcome: float) -> list[Bound]:
    """`treatment` and `outcome` are the benchmark's partial R² with each. `chosen` has any SE but the classical."""
    return [_bound(estimate, chosen, treatment, outcome, multiple) for multiple in MULTIPLES]


def _bound(estimate: ClassicalEstimate, chosen: Estimate | None, treatment: float, outcome: float, k: int) -> Bound:
    """For a confounder that is orthogonal to the controls, and biases the estimate away from zero."""
    if k * treatment >= 1 - treatment or outcome >= 1:
        return Bound(k)
    r2_treatment = k * treatment / (1 - treatment)
    # Holding the treatment fixed makes the confounder and the benchmark correlated.
    collider = k * treatment**2 / ((1 - k * treatment) * (1 - treatment))
    r2_outcome = min((math.sqrt(k) + math.sqrt(collider)) ** 2 / (1 - collider) * outcome / (1 - outcome), 1.0)
    df = estimate.df
    bias = estimate.se * math.sqrt(df * r2_outcome * r2_treatment / (1 - r2_treatment))
    coef = estimate.coef - math.copysign(bias, estimate.coef)
    change = math.sqrt((1 - r2_outcome) / (1 - r2_treatment) * df / (df - 1))
    se = (chosen or estimate).se * change
    if chosen is None:
        margin = t_critical(estimate.level, df - 1) * se
    elif chosen.df is None:
        return Bound(k, r2_treatment, r2_outcome, coef, se)
    else:
        # Noise that a confounder takes from the rows need not be the noise on which a robust SE rests.
        margin = t_critical(estimate.level, chosen.df) * max(se, chosen.se)
    return Bound(k, r2_treatment, r2_outcome, coef, se, coef - margin, coef + margin)
