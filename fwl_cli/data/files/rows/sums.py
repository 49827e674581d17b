"""How well a row's numbers agree with the sums or means of other rows, as the chance that they would by accident."""

import numpy as np

from fwl_cli.batch import Floats, Ints, Mask
from fwl_cli.frozen import frozen

_MOST_LAYERS = 4  # With totals by sex and by age, those by sex hold each row twice.


@frozen()
class Agreement:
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


def match(values: Floats, others: Floats, centre: Floats) -> Agreement:
    """`values` is (rows, columns), and `others` the moments that each row may sum up. Either may have one row."""
    count, nonzero, deviation, _ = np.moveaxis(others, 1, 0)
    with np.errstate(all="ignore"):
        mean, spread = centre + deviation / count, spread_of(others)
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
    return Agreement(
        np.fmin(1, chances.prod(axis=1) * choices),
        (agreeing == filled) & (filled > 0),
        ((by_sum < 0.2) & (nonzero > 2) & (spread > 0)).sum(axis=1),
        (by_mean < 0.2).sum(axis=1),
    )


def together(own: Floats, others: Floats, centre: Floats) -> Agreement:
    """Whether some rows add up to what others do, given the moments of both. `others` has several candidates."""
    layers = np.concatenate([times * others for times in range(1, _MOST_LAYERS + 1)])
    return match(_totals(own, others[0], centre)[None], layers, centre)


def is_nearly_sum(own: Floats, others: Floats, centre: Floats) -> bool:
    """As totals are where some of their rows have been withheld."""
    with np.errstate(all="ignore"):
        whole = others[2] + others[0] * centre
        ratio, is_firm = _totals(own, others, centre) / whole, abs(whole) > 3 * spread_of(others) * others[0] ** 0.5
    return bool(((ratio > 0.98) & (ratio < 1.3) & is_firm).sum() > 1)


def is_far_larger(own: Floats, others: Floats, centre: Floats) -> bool:
    """In the mean of some column."""
    with np.errstate(all="ignore"):
        mean, usual = centre + own[2] / own[0], centre + others[2] / others[0]
        error = spread_of(others) * np.sqrt(1 / own[0] + 1 / others[0])
    return bool(((abs(mean) > 1.5 * abs(usual)) & (abs(mean - usual) > 4 * error)).any())


def _totals(own: Floats, others: Floats, centre: Floats) -> Floats:
    """NaN unless they are of fewer rows: a level with as many as the rest has the same sum of years or ids."""
    return np.where((own[0] > 0) & (own[0] * 1.5 <= others[0]), own[2] + own[0] * centre, np.nan)


def spread_of(summed: Floats) -> Floats:
    count, _, deviation, squares = np.moveaxis(summed, -2, 0)
    return np.asarray(np.sqrt(np.fmax(0, squares / count - (deviation / count) ** 2)))


def _rounding(values: Floats) -> Floats:
    """Half a unit of the last digit shown."""
    unit = 1e-12 * abs(values)
    for decimals in range(8, -1, -1):
        unit = np.where(abs(values.round(decimals) - values) <= 1e-13 * abs(values), 10.0**-decimals, unit)
    return unit / 2
