"""The share of an outcome that the model explains. `column` is the outcome's dense column."""

import numpy as np

from fwl_cli.regression.engine import Fitted


def r_squared(fitted: Fitted, column: int, rss: float) -> float | None:
    """About the mean, or as R does without a constant, about zero."""
    about_zero = fitted.design.model.no_intercept
    return _share(rss, fitted.sums.gram[column, column] if about_zero else fitted.losses.variation[column])


def within_r_squared(fitted: Fitted, column: int, rss: float) -> float | None:
    """Of what the absorbed factors alone leave of the outcome."""
    basis, effects = fitted.basis, fitted.basis.effects
    columns = [*basis.roles.controls, column]
    weights = basis.originals(columns)[-1]
    total = weights @ basis.gram[np.ix_(columns, columns)] @ weights
    if effects and (absorbed := effects.among(fitted.design.model.absorb)) is not effects:
        # Add back what the categorical controls explain.
        sums = {factor: table[:, [column]] for factor, table in fitted.sums.by_level.items()}
        every, some = (e.eliminate(sums, basis.dense_norms[[column]]).explained[0, 0] for e in (effects, absorbed))
        total += max(every - some, 0)
    return _share(rss, total)


def _share(rss: float, total: float) -> float | None:
    return 1 - rss / float(total) if total else None
