"""The precision with which the dense columns are stored, which bounds how finely their rank can be judged."""

from collections.abc import Callable
from decimal import Decimal
from functools import cached_property

import numpy as np

from fwl_cli.batch import Batch, Floats, Mask
from fwl_cli.frozen import frozen
from fwl_cli.regression.design.blocks import Frame

SINGLE = 6e-8  # the relative error of single precision
SUSPECT = 2e-7  # a remainder above this share of its column's norm is never put down to another column's rounding
ROUNDED_DIGITS = range(7, 15)  # fewer significant digits are taken as exact, and more as a double's own
SAMPLE_ROWS = 100


@frozen()
class Precision:
    """Norms of rounding error, one for each dense column."""

    double: Floats
    single: Floats  # zero unless the column is stored in single precision
    measure_written: Callable[[], Floats]

    @cached_property
    def stored(self) -> Floats:
        return self.double + self.single

    @cached_property
    def written(self) -> Floats:
        """From the digits to which values were rounded when saved. It takes a look at the rows, so it is lazy."""
        return self.measure_written()

    def bound(self, weights: Floats, own: Mask, spread: Floats, left: Floats) -> Floats:
        """The norm up to which each of k remainders is rounding error.

        `weights` (k, columns) form them, and `left` holds their norms. `own` marks those of single-precision
        columns, and `spread` is the norm of each one's own column. A column that was computed from a rounded one,
        such as its square, shares that error exactly, so other columns' rounding explains only a tiny remainder.
        """
        sizes = np.abs(weights)
        double, single = sizes @ self.double, sizes @ self.single
        rounded = single + sizes @ self.written if ((double < left) & (left < SUSPECT * spread)).any() else single
        bound: Floats = double + np.maximum(single * own, np.minimum(rounded, SUSPECT * spread))
        return bound


def precision_of(gram: Floats, centre: Floats, coarse: Mask, relative_errors: Callable[[], Floats]) -> Precision:
    """`coarse` marks the columns in single precision."""
    centred = np.sqrt(gram.diagonal())
    stored = np.sqrt(np.maximum(gram.diagonal() + centre * (2 * gram[0] + centre * gram[0, 0]), 0))
    # Text files often hold 15 digits. That is allowed for, unless an offset would make it hide real variation.
    double = np.minimum(np.maximum(1e-7 * centred, 4e-16 * stored), 8e-15 * stored) + 4e-16 * centred
    return Precision(double, SINGLE * stored * coarse, lambda: relative_errors() * stored)


def written_errors(frame: Frame, batch: Batch) -> Floats:
    """Each dense column's relative error from the digits that its first values show."""
    errors = np.zeros(len(frame.centre))
    for expansion in frame.expansions:
        columns = (batch.column(name, slice(SAMPLE_ROWS)).astype(float) for name in expansion.numbers)
        errors[expansion.columns] = sum(map(_relative_error, columns))
    return errors


@np.errstate(over="ignore")
def _relative_error(values: Floats) -> float:
    values = values[values != 0]
    if (values == np.rint(values)).all():
        return 0.0
    numbers = [Decimal(repr(value)).normalize() for value in values.tolist()]
    digits = max(len(number.as_tuple().digits) for number in numbers)
    if digits < ROUNDED_DIGITS.start:
        return 0.0
    singles = values.astype(np.float32)
    if (singles == values).all() or (singles.astype(str).astype(float) == values).all():
        return 2 * SINGLE  # widened or printed from single precision
    if digits not in ROUNDED_DIGITS:
        return 0.0
    # The last digit's unit, whether the file fixed the decimals or the significant digits.
    finest = min(int(number.as_tuple().exponent) for number in numbers)
    units = 10.0 ** np.array([max(finest, number.adjusted() + 1 - digits) for number in numbers])
    return float(np.linalg.norm(units) / np.linalg.norm(values))
