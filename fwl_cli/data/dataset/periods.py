"""Whole numbers for the values of --time, so that neighbouring periods differ by one."""

import numpy as np
import polars as pl

from fwl_cli.batch import Ints

_LARGER = {  # each unit's next, and how many of it make that
    "nanosecond": ("microsecond", 1000),
    "microsecond": ("millisecond", 1000),
    "millisecond": ("second", 1000),
    "second": ("minute", 60),
    "minute": ("hour", 60),
    "month": ("quarter", 3),
    "quarter": ("year", 4),
}
_TICKS = {"ns": "nanosecond", "us": "microsecond", "ms": "millisecond"}
_YEARS = (1800, 2199)


def spacing(values: pl.Series) -> tuple[Ints, str]:
    """`values` are distinct and ascending. Numbers stay as they are. Dates count in the spacing that is named."""
    if values.dtype.is_temporal():
        ticks, unit = _ticks(values)
    else:
        # A value that is no whole number lies in a row that the filter leaves out.
        numbers = values.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        if not (spelled := _spelled_ticks(numbers)):
            return numbers, ""
        ticks, unit = spelled
    ticks = ticks - ticks[:1]
    count = step = max(int(np.gcd.reduce(ticks)), 1)
    while unit in _LARGER and count % _LARGER[unit][1] == 0:
        unit, count = _LARGER[unit][0], count // _LARGER[unit][1]
    return ticks // step, f"{count:,} {unit}{'s' * (count > 1)}"


def _ticks(values: pl.Series) -> tuple[Ints, str]:
    if values.dtype in (pl.Date, pl.Datetime) and len(values):
        # By the local calendar, since a day on which the clocks change has 23 or 25 hours.
        days = values.dt.date().to_physical().cast(pl.Int64).to_numpy()
        if np.diff(days).all():
            return _calendar_ticks(days)
    return values.to_physical().cast(pl.Int64).to_numpy(), _TICKS[getattr(values.dtype, "time_unit", "ns")]


def _spelled_ticks(numbers: Ints) -> tuple[Ints, str] | None:
    """Where all are dates in digits: 20204 (a quarter), 202012 (a month), 202052 (a week) or 20201231.

    Counted in ones, they would have a false gap at the end of each year. Numbers that pass no such end stay numbers.
    """
    if len(numbers) < 2:
        return None
    base = 10 ** max(len(str(numbers[0])) - 4, 0)
    years, parts = np.divmod(numbers, base)
    if years[0] < _YEARS[0] or years[-1] > _YEARS[1] or not parts.all():
        return None
    if base == 10_000 and numbers[0] // 100 < numbers[-1] // 100:
        dates = pl.Series(numbers).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        return None if dates.has_nulls() else _ticks(dates)
    if years[0] == years[-1]:
        return None
    if base == 10 and parts.max() == 4:
        return years * 4 + parts, "quarter"
    if base == 100 and parts.max() <= 12:
        return years * 12 + parts, "month"
    if base == 100 and parts.max() in (52, 53):
        return years * 52 + np.searchsorted(years[parts == 53], years) + parts, "week"
    return None


def _calendar_ticks(days: Ints) -> tuple[Ints, str]:
    """Months or weeks, where each has at most one date and all fall at about one place in it. Otherwise days.

    A date may stray by some days, as a month's last trading day does, or a Friday that is a holiday.
    """
    months = days.astype("M8[D]").astype("M8[M]")
    since_start, until_end = (days - edge.astype("M8[D]").astype(np.int64) for edge in (months, months + 1))
    if np.diff(months).all() and min(np.ptp(since_start), np.ptp(until_end)) < 7:
        return months.astype(np.int64), "month"
    weeks, weekdays = np.divmod(days + 3, 7)  # Day 0 was a Thursday.
    return (weeks, "week") if np.diff(weeks).all() and np.ptp(weekdays) <= 2 else (days, "day")
