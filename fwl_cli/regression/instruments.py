"""The strength of instruments, and an interval that holds however weak they are."""

import math

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.regression.method import Regression, least_squares, project

Interval = tuple[float | None, float | None]


def first_stages(gram: Floats, treatments: Floats, instruments: Floats, residuals: Floats) -> dict[str, Regression]:
    """Regressions on the instruments. Every argument but `gram` combines, in rows, the residualized columns.

    With several treatments, the outcome of each first stage is what two-stage least squares on the other treatments
    leaves of it (Sanderson and Windmeijer 2016).
    """
    targets = treatments
    if len(treatments) > 1:
        fitted = project(gram, treatments, instruments)
        others = ~np.eye(len(treatments), dtype=bool)
        stages = [least_squares(gram, treatments[~rest], treatments[rest], fitted[rest]) for rest in others]
        targets = np.vstack([stage.residuals for stage in stages])
    regressions = {"first_stage": least_squares(gram, targets, instruments, instruments)}
    if len(instruments) == 1:
        # The variance of e − d·x is quadratic in d, so three values of d give it. One of them is the first stage.
        probes = np.vstack([residuals, residuals - probe_steps(gram, treatments, residuals)[:, None] * treatments])
        regressions["anderson_rubin"] = least_squares(gram, probes, instruments, instruments)
    return regressions


def probe_steps(gram: Floats, treatment: Floats, residuals: Floats) -> Floats:
    """For each outcome, a d that makes d·x as large as its residual e."""
    squares = np.einsum("ij,ij->i", residuals @ gram, residuals)
    steps: Floats = np.sqrt(np.abs(squares) / (treatment @ gram @ treatment.T)[0, 0])
    return steps


def anderson_rubin(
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
