"""White's (1980) variance, and MacKinnon and White's (1985) corrections of it: HC0 to HC3."""

from collections.abc import Sequence

import numpy as np

from fwl_cli.batch import Sample
from fwl_cli.errors import InputError
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.partial import leverage
from fwl_cli.regression.variance.sandwich import ROWS, Covariance, Sandwich, Variance
from fwl_cli.regression.variance.scores import Scores

LEVERAGE_POWERS = {"hc2": 0.5, "hc3": 1.0}  # residuals are divided by this power of 1 − leverage
LEVERAGE_ONE = 1e-9  # a row this close to a leverage of 1 is fitted exactly, and adds nothing


class Robust(Variance):
    """HC1, where the model names no SE."""

    @property
    def units(self) -> Sequence[Term]:
        return (ROWS,)

    @property
    def needs_leverage(self) -> bool:
        return self.model.se in LEVERAGE_POWERS

    def refuse(self, sample: Sample, effects: Sequence[int]) -> None:
        if self.needs_leverage and (inverted := leverage.levels_to_invert(effects)) > leverage.MOST_LEVELS:
            raise InputError(
                f"--se {self.model.se} needs exact leverage, which is limited to {leverage.MOST_LEVELS:,} levels "
                f"outside the largest factor; this model has {inverted:,}. Use --cluster, or --se hc1."
            )

    def gather(self, scores: Scores) -> Totals:
        """A frequency repeats a row, each copy with its own leverage. An analytic weight scales the row's score."""
        block, repeats = scores.block, self.repeats(scores.block)
        errors = block.weighted(scores.e if repeats is None else scores.e / np.sqrt(repeats))
        if self.needs_leverage and scores.leverage is not None:
            room = 1 - block.weighted(scores.leverage if repeats is None else scores.leverage / repeats)
            power = LEVERAGE_POWERS[self.model.se_type]
            errors = errors * ((room > LEVERAGE_ONE) / np.maximum(room, LEVERAGE_ONE) ** power)
        return Totals(meat=scores.squared(errors))

    def covariance(self, sandwich: Sandwich) -> Covariance:
        n, df = sandwich.size.n, sandwich.size.df
        correction = n / df if self.model.se in ("hc1", None) else 1.0
        return Covariance(sandwich.around(sandwich.gathered["meat"]) * correction, df, correction=correction)
