"""The strength of instruments, whether they agree, and a confidence set that holds however weak they are."""

import math
from collections.abc import Mapping
from functools import reduce
from operator import or_

import numpy as np

from fwl_cli.distributions import chi2_tail, t_critical
from fwl_cli.records.result import FirstStage, Overidentification
from fwl_cli.regression.inference.coefficients import Coefficients, quadratic_form
from fwl_cli.regression.partial.cholesky import inverse_root
from fwl_cli.regression.partial.columns import Columns, Regression, regress
from fwl_cli.regression.residuals import Solution

Interval = tuple[float | None, float | None]


def first_stages(x: Columns, z: Columns, residuals: Columns) -> dict[str, Regression]:
    """The regressions on the instruments `z` from which their strength is judged. All are net of the controls.

    With several treatments, the outcome of each first stage is what two-stage least squares on the other treatments
    leaves of it (Sanderson and Windmeijer 2016).
    """
    stages = [regress(x[~rest], x[rest], z).residuals for rest in ~np.eye(len(x), dtype=bool)] if len(x) > 1 else [x]
    regressions = {"first_stage": regress(reduce(or_, stages), z)}
    if len(z) == 1:
        # The variance of e − d·x is quadratic in d, so three values of d give it. One of them is the first stage.
        steps = np.sqrt(np.abs(residuals.squares()) / x.squares())
        regressions["anderson_rubin"] = regress(residuals | residuals - steps[:, None] @ x, z)
    return regressions


def spare_instruments(z: Columns, second_stage: Regression) -> Regression:
    """The residuals on the combinations of the instruments that the estimate does not use, made orthonormal."""
    orthonormal = inverse_root(z.cross(z)).T @ z
    used = orthonormal.cross(second_stage.regressors)
    spare = np.linalg.qr(used, mode="complete")[0][:, used.shape[1] :].T @ orthonormal
    return Regression(spare, second_stage.residuals, spare.cross(second_stage.residuals), np.eye(len(spare)))


def overidentification(spare: Solution, outcome: int, *, classical: bool) -> Overidentification:
    """Sargan's N·R², or the J of two-step GMM, which is the score test of the spare instruments (Wooldridge 1995)."""
    moments, covariance, df = spare.coef[:, outcome], spare.covariance, len(spare.coef)
    statistic: float | None = None
    if classical and not spare.exact[outcome]:
        statistic = spare.size.n * float(moments @ moments / spare.rss[outcome])
    elif not spare.exact[outcome] and covariance.df >= df:  # With no more clusters than that, J is their number.
        statistic = quadratic_form(moments, covariance.vcov[outcome] / covariance.correction)
    return Overidentification(statistic, df, None if statistic is None else chi2_tail(statistic, df))


def judge_instruments(solutions: Mapping[str, Solution], fwl: Coefficients, level: float) -> dict[str, FirstStage]:
    first_stage, stages = solutions["first_stage"], {}
    count = len(first_stage.names)
    for target, term in enumerate(fwl.names):
        stage = Coefficients(first_stage, target)
        f = stage.wald(range(count), count - len(fwl.names) + 1).f
        df = stage.term_df(0) if count == 1 and not fwl.exact else None
        intervals = _robust_set(solutions["anderson_rubin"], fwl, stage, t_critical(level, df)) if df else None
        stages[term] = FirstStage(f, intervals)
    return stages


def _robust_set(
    probes: Solution, fwl: Coefficients, stage: Coefficients, critical: float
) -> tuple[Interval, ...] | None:
    """`probes` holds every outcome's residual e, then every outcome's e − step·x."""
    at_zero, at_step = (Coefficients(probes, place) for place in (fwl.outcome, len(probes.rss) // 2 + fwl.outcome))
    if any(each.gave_way or not (each.vcov[0, 0] or each.exact) for each in (at_zero, at_step, stage)):
        return None  # A variance that is not positive has been replaced, so the three no longer lie on one parabola.
    # The second probe's coefficient is −step times the first stage's.
    step = float((at_zero.coef[0] - at_step.coef[0]) / stage.coef[0])
    strength = float(stage.coef[0]), float(stage.vcov[0, 0])
    variances = float(at_zero.vcov[0, 0]), float(at_step.vcov[0, 0])
    return _anderson_rubin(float(fwl.coef[0]), strength, variances, step, critical)


def _anderson_rubin(
    coef: float, strength: tuple[float, float], probes: tuple[float, float], step: float, critical: float
) -> tuple[Interval, ...]:
    """The effects coef + d at which the instrument does not predict e − d·x (Anderson and Rubin 1949).

    `strength` is the first stage's coefficient and variance. `probes` are the variances of the instrument's
    coefficient at d = 0, where that coefficient is zero, and at d = `step`.
    """
    (slope, slope_variance), (at_zero, at_step) = strength, probes
    covariance = (at_zero + step**2 * slope_variance - at_step) / (2 * step)
    # (d·slope)² ≤ critical²·(at_zero − 2d·covariance + d²·slope_variance), as a·d² + 2b·d + c ≤ 0.
    a, b, c = slope**2 - critical**2 * slope_variance, critical**2 * covariance, -(critical**2) * at_zero
    discriminant = b * b - a * c
    if discriminant <= 0 or a == 0:
        return ((None, None),)
    far = -(b + math.copysign(math.sqrt(discriminant), b))
    low, high = sorted((coef + far / a, coef + c / far))
    return ((low, high),) if a > 0 else ((None, low), (high, None))
