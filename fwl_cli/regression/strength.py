"""The strength of instruments, and a confidence set that holds however weak they are."""

import math
from collections.abc import Mapping

import numpy as np

from fwl_cli.records.result import FirstStage
from fwl_cli.regression.distributions import t_critical
from fwl_cli.regression.engine import Fitted
from fwl_cli.regression.inference import Inference
from fwl_cli.regression.variance import Solution

Interval = tuple[float | None, float | None]


def judge_instruments(fitted: Fitted, solutions: Mapping[str, Solution], fwl: Inference) -> dict[str, FirstStage]:
    roles, method = fitted.basis.roles, fitted.methods["fwl"]
    count, solution = len(roles.instruments), solutions["first_stage"]
    stages = {}
    for term, column in zip(fitted.terms, fitted.treatments, strict=True):
        target = roles.treatments.index(column)
        noise = fitted.basis.noise(method.regressions["first_stage"].residuals[target] @ method.weights)
        exact = bool(math.sqrt(solution.rss[target]) <= noise)
        stage = Inference(solution, target, [""] * count, np.eye(count), exact=exact)
        f = stage.wald(list(range(count)), count - len(roles.treatments) + 1).f
        defined = count == 1 and not fwl.exact
        intervals = _robust_set(solutions["anderson_rubin"], fwl, stage, fitted.design.model.level) if defined else None
        stages[term] = FirstStage(f, intervals)
    return stages


def _robust_set(probes: Solution, fwl: Inference, stage: Inference, level: float) -> tuple[Interval, ...]:
    """`probes` holds every outcome's residual e, then every outcome's e − step·x."""
    places = (fwl.outcome, len(probes.rss) // 2 + fwl.outcome)
    at_zero, at_step = (float(Inference(probes, i, [""], np.eye(1)).vcov[0, 0]) for i in places)
    # The second probe's coefficient is −step times the first stage's.
    step = float((probes.coef[0, places[0]] - probes.coef[0, places[1]]) / stage.coef[0])
    strength = float(stage.coef[0]), float(stage.vcov[0, 0])
    return _anderson_rubin(float(fwl.coef[0]), strength, (at_zero, at_step), step, t_critical(level, probes.df))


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
