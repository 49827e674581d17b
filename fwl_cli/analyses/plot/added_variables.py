"""The two columns to which FWL reduces a regression, with the controls and without them."""

from collections.abc import Sequence

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.frozen import frozen
from fwl_cli.regression.fitted import Columns, Fitted, Line, Rows

Subject = tuple[str, str]
"""A treatment term and an outcome."""


@frozen()
class Planes:
    """Places the rows of a block in each subject's raw plane, and then in each one's residual plane."""

    offsets: Floats  # (2 × subjects, 1): the means that the constant took out of the raw planes
    pivots: Floats  # (planes, 2): a point on each least-squares line

    def __call__(self, rows: Rows) -> Floats:
        """(planes, 2, rows)"""
        return np.concatenate([rows.values[0] + self.offsets, rows.values[1]]).reshape(len(self.pivots), 2, -1)


def planes_of(fitted: Fitted, subjects: Sequence[Subject]) -> tuple[Planes, list[Columns]]:
    """With the columns that it needs, and then each subject's own two."""
    names = [name for subject in subjects for name in subject]
    means = np.zeros(len(names)) if fitted.model.no_intercept else fitted.means(names)
    raw = _reduced(fitted, fitted.raw, subjects) if fitted.raw else fitted.columns(names)
    planes = Planes(means[:, None] * bool(fitted.raw), np.concatenate([means, np.zeros_like(means)]).reshape(-1, 2))
    return planes, [raw, _reduced(fitted, fitted.full, subjects), fitted.columns(names)]


def _reduced(fitted: Fitted, line: Line, subjects: Sequence[Subject]) -> Columns:
    """Each subject's x and y, less what the controls and the other treatments explain of them.

    With instruments, the treatments are their first-stage predictions, since it is on those that the least-squares
    slope is the 2SLS estimate.
    """
    columns = line.scatter[:0]
    for term, outcome in ((fitted.terms.index(x), fitted.outcomes.index(y)) for x, y in subjects):
        x = line.levers[[term]] * (1 / line.bread[term, [term]])
        columns = columns | x | line.scatter[[outcome]] + x * line.coef[term, [outcome]]
    return columns
