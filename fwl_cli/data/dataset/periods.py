"""Whole numbers for the values of --time, so that neighbouring periods differ by one."""

import numpy as np
import polars as pl

from fwl_cli.batch import Ints


def period_numbers(values: pl.Series) -> Ints:
    """`values` are distinct and ascending. Numbers stay as they are, and dates count in their own spacing."""
    if not values.dtype.is_temporal():
        # A value that is no whole number lies in a row that the filter leaves out.
        return values.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
    ticks = values.to_physical().cast(pl.Int64).to_numpy()
    if values.dtype in (pl.Date, pl.Datetime) and len(values):
        # By the local calendar, since a day on which the clocks change has 23 or 25 hours.
        days = values.dt.date().to_physical().cast(pl.Int64).to_numpy()
        if np.diff(days).all():
            ticks = _calendar_ticks(days)
    ticks = ticks - ticks[:1]
    return np.asarray(ticks // max(int(np.gcd.reduce(ticks)), 1))


def _calendar_ticks(days: Ints) -> Ints:
    """Months or weeks, where each has at most one date and all fall at about one place in it. Otherwise days.

    A date may stray by some days, as a month's last trading day does, or a Friday that is a holiday.
    """
    months = days.astype("M8[D]").astype("M8[M]")
    since_start, until_end = (days - edge.astype("M8[D]").astype(np.int64) for edge in (months, months + 1))
    if np.diff(months).all() and min(np.ptp(since_start), np.ptp(until_end)) < 7:
        return months.astype(np.int64)
    weeks, weekdays = np.divmod(days + 3, 7)  # Day 0 was a Thursday.
    return weeks if np.diff(weeks).all() and np.ptp(weekdays) <= 2 else days
