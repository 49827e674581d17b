"""Tails of Student's t, of F and of chi-square.

`scipy.special` has them, but importing it takes a third of a small fit's time. The tests hold these to its values.
"""

import math
from functools import lru_cache


def f_tail(f: float, numerator: int, denominator: float) -> float:
    return _tail(f * numerator / denominator, denominator / 2, numerator / 2)[0]


def chi2_tail(statistic: float, df: int) -> float:
    """With whole `df` it is a finite sum."""
    if (half := statistic / 2) <= 0:
        return 1.0
    powers = (df / 2 - step for step in range(1, df // 2 + 1))
    terms = (math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(math.fsum(terms) + df % 2 * math.erfc(math.sqrt(half)), 1.0)


@lru_cache(8)  # Both methods usually have the same t.
def t_tails(t: float, df: float) -> float:
    """The two-sided p-value."""
    return f_tail(t * t, 1, df)


@lru_cache(1024)
def t_critical(level: float, df: float) -> float:
    """Newton's method on log p against log t, which is concave, so that it converges from any start."""
    t = 2.0
    for _ in range(100):
        p, density = _tail(t * t / df, df / 2, 0.5)
        step = max(-1.0, min(1.0, math.log(p / (1 - level)) * p / (2 * density)))
        t *= math.exp(step)
        if abs(step) < 1e-8:
            break
    return t


def _tail(ratio: float, a: float, b: float) -> tuple[float, float]:
    """The incomplete beta function I_x(a, b) at x = 1 / (1 + ratio), and its factor x^a (1 − x)^b / B(a, b)."""
    if not 0 < ratio < math.inf:
        return float(ratio <= 0), 0.0
    x, y = 1 / (1 + ratio), ratio / (1 + ratio)
    factor = math.exp(-a * math.log1p(ratio) + b * math.log(y) - _log_beta(a, b))
    # Each side's fraction converges quickly in its own tail.
    if y > (b + 2) / (a + b + 4):
        return factor and factor / _fraction(a, b, x, y), factor
    return 1 - factor / _fraction(b, a, y, x), factor


def _fraction(a: float, b: float, x: float, y: float) -> float:
    """The continued fraction of DiDonato and Morris (1992), by Lentz's method. It loses no digits as x nears 1."""
    lead = a * y - b * x + 1
    value = upper = a * lead / (a + 1) or 1e-300
    lower = 0.0
    for m in range(1, 10_000):
        span = a + 2 * m - 1
        share = m * (b - m) * x / span
        top = (a + m - 1) * (a + b + m - 1) * share * x / span
        bottom = m + share + (a + m) * (lead + m * (1 + y)) / (span + 2)
        lower, upper = 1 / (bottom + top * lower), bottom + top / upper
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return value


def _log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if large < 100:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    def stirling(z: float) -> float:
        return (1 / 12 - (1 / 360 - 1 / (1260 * z * z)) / (z * z)) / z

    # log Γ(large + small) − log Γ(large), whose two terms would cancel.
    rise = (large - 0.5) * math.log1p(small / large) + small * math.log(large + small) - small
    return math.lgamma(small) - rise - stirling(large + small) + stirling(large)
