"""Tails of Student's t and of F."""

from functools import cache


def f_tail(f: float, numerator: int, denominator: int) -> float:
    from scipy.special import fdtrc

    return float(fdtrc(numerator, denominator, f))


def t_tails(t: float, df: int) -> float:
    """The two-sided p-value."""
    return f_tail(t * t, 1, df)


@cache
def t_critical(level: float, df: int) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(df, (1 - level) / 2))
