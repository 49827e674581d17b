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


def spacing(values: pl.Series) -> tuple[Ints, str]:
    """`values` are distinct and ascending. Numbers stay as they are. Dates count in the spacing that is named."""
    if not values.dtype.is_temporal():
        # A value that is no whole number lies in a row that the filter leaves out.
        return values.cast(pl.Int64, strict=False).fill_null(0).to_numpy(), ""
    ticks, unit = values.to_physical().cast(pl.Int64).to_numpy(), _TICKS[getattr(values.dtype, "time_unit", "ns")]
    if values.dtype in (pl.Date, pl.Datetime) and len(values):
        # By the local calendar, since a day on which the clocks change has 23 or 25 hours.
        days = values.dt.date().to_physical().cast(pl.Int64).to_numpy()
        if np.diff(days).all():
            ticks, unit = _calendar_ticks(days)
    ticks = ticks - ticks[:1]
    count = step = max(int(np.gcd.reduce(ticks)), 1)
    while unit in _LARGER and count % _LARGER[unit][1] == 0:
        unit, count = _LARGER[unit][0], count // _LARGER[unit][1]
    return ticks // step, f"{count:,} {unit}{'s' * (count > 1)}"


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
