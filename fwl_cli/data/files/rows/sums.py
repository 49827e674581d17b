"""How well a row's numbers agree with the sums or means of other rows, as the chance that they would by accident."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fwl_cli.data.files.rows.cells import Floats

Mask = NDArray[np.bool_]
Ints = NDArray[np.intp]


@dataclass(frozen=True)
class Match:
    """Each field is (rows,)."""

    chance: Floats  # 1 where nothing agrees
    is_whole: Mask  # every number agrees
    sums: Ints  # the varying columns that it sums
    means: Ints  # and those that it averages, to more digits than chance would give


def moments(values: Floats, centre: Floats) -> Floats:
    """(rows, 4, columns), which add up over rows: whether present, whether not zero, the deviation and its square."""
    present = ~np.isnan(values)
    deviation = np.where(present, values - centre, 0)
    return np.stack([present, present & (values != 0), deviation, deviation**2], axis=1)


def running(blocks: Floats, counted: Mask) -> Floats:
    """The moments of the counted blocks before each block, and then of all."""
    sums = np.zeros((len(blocks) + 1, *blocks.shape[1:]))
    np.multiply(blocks, counted[:, None, None], out=sums[1:])
    return np.cumsum(sums, axis=0, out=sums)


def match(values: Floats, others: Floats, centre: Floats) -> Match:
    """`values` is (rows, columns), and `others` the moments that each row may sum up. Either may have one row."""
    count, nonzero, deviation, squares = np.moveaxis(others, 1, 0)
    with np.errstate(all="ignore"):
        mean = centre + deviation / count
        spread = np.sqrt(np.fmax(0, squares / count - (deviation / count) ** 2))
        rounding, slack = _rounding(values), 2e-7 * abs(values)  # Stata keeps seven digits.
        # Published figures are rounded one by one, so they may miss their total by some units.
        missed = abs(mean * count - values)
        is_sum = missed <= rounding * (1 + np.sqrt(count)) + slack
        by_sum = np.where(
            is_sum & (nonzero > 1), 2 * np.fmax(missed, rounding) / np.fmax(spread, abs(values - mean)), 1
        )
        is_mean = abs(mean - values) <= rounding + slack
        by_mean = np.where(is_mean & (count > 1), 2 * np.fmax(abs(mean - values), rounding) / spread, 1)
    filled = (~np.isnan(values) & (count > 0)).sum(axis=1)
    agreeing = (is_sum | is_mean).sum(axis=1)
    # A row of totals may hold rates or an id. A row of means has no reason to miss in most columns.
    by_mean[2 * agreeing < filled] = 1
    chances = np.fmin(1, np.fmin(by_sum, by_mean))
    # Any of the columns could have been those that agree.
    choices = (1.0 + filled - agreeing) ** np.minimum((chances < 1).sum(axis=1), 2)
    return Match(
        np.fmin(1, chances.prod(axis=1) * choices),
        (agreeing == filled) & (filled > 0),
        ((by_sum < 0.2) & (nonzero > 2) & (spread > 0)).sum(axis=1),
        (by_mean < 0.2).sum(axis=1),
    )


def _rounding(values: Floats) -> Floats:
    """Half a unit of the last digit shown."""
    unit = 1e-12 * abs(values)
    for decimals in range(8, -1, -1):
        unit = np.where(abs(values.round(decimals) - values) <= 1e-13 * abs(values), 10.0**-decimals, unit)
    return unit / 2
