"""Numbers as a person reads them. None is ever cut: where fixed notation would be long, it turns scientific."""

import math
from collections.abc import Iterable, Sequence

from fwl_cli.records.result import Estimate

UNDEFINED = "n/a"
_SE_DIGITS = 3
_MOST_DIGITS = 9
_MOST_DECIMALS = 7


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def last_place(estimates: Iterable[Estimate]) -> int:
    """The power of ten of the last digit worth showing: the third of the smallest SE."""
    return min((_exponent(each.se or each.coef) for each in estimates), default=0) - _SE_DIGITS + 1


def figure(value: float | None, place: int) -> str:
    if value is None or not math.isfinite(value):
        return UNDEFINED
    exponent = _exponent(value)
    place = max(place, exponent - _MOST_DIGITS + 1)
    if value and (place < -_MOST_DECIMALS or exponent >= _MOST_DIGITS):
        return f"{value:.{max(exponent - place, 1)}e}"
    return f"{value:.{min(max(-place, 0), _MOST_DECIMALS)}f}"


def significant(value: float | None, digits: int = 3) -> str:
    return figure(value, _exponent(value or 0) - digits + 1)


def statistic(value: float | None) -> str:
    """A t, an F or a VIF."""
    return figure(value, -2) if value is None or not 1e5 <= abs(value) < math.inf else f"{value:.2e}"


def share(value: float | None) -> str:
    """An R². One that is nearly 0 or 1 keeps the digits that show it is not."""
    if value and abs(value) < 0.0005:
        return f"{value:.1e}"
    if value and 0.9995 <= value < 1:
        return figure(value, max(_exponent(1 - value), -_MOST_DECIMALS))
    return figure(value, -3)


def p_value(value: float | None) -> str:
    if value is not None and value < 0.001:
        return f"{value:.1e}" if value >= 1e-300 else "<1e-300"
    return figure(value, -3)


def degrees(df: float | None) -> str:
    return UNDEFINED if df is None else f"{df:.{int(df % 1 > 0)}f}"


def percent(level: float) -> str:
    return f"{level * 100:.10g}%"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    milliseconds = seconds * 1000
    return f"{milliseconds:.{0 if milliseconds >= 10 else 1 if milliseconds >= 1 else 2}f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(column: Sequence[str]) -> list[str]:
    """Pad figures to one width, with their decimal points in line unless that takes much more room."""
    parts = [text.partition(".") for text in column]
    left = max((len(whole) for whole, _, _ in parts), default=0)
    right = max((len(point + rest) for _, point, rest in parts), default=0)
    if left + right > (widest := max(map(len, column), default=0)) + 2:
        return [text.rjust(widest) for text in column]
    return [whole.rjust(left) + (point + rest).ljust(right) for whole, point, rest in parts]


def estimate_header(level: float) -> list[str]:
    return ["coef", "SE", "t", "p", f"{percent(level)} interval"]


def estimate_cells(estimates: Sequence[tuple[Estimate, int]]) -> list[tuple[str, ...]]:
    """The cells under `estimate_header`, for estimates that each come with their `last_place`."""
    lows = aligned([figure(each.ci_low, place) for each, place in estimates])
    highs = aligned([figure(each.ci_high, place) for each, place in estimates])
    columns = (
        aligned([figure(each.coef, place) for each, place in estimates]),
        aligned([figure(each.se, place) for each, place in estimates]),
        [statistic(each.t) for each, _ in estimates],
        [p_value(each.p) for each, _ in estimates],
        [UNDEFINED if UNDEFINED in low else f"{low} to {high}" for low, high in zip(lows, highs, strict=True)],
    )
    return list(zip(*columns, strict=True))
