"""What one regression gathers from its real residuals: the sums for its coefficients, and the meat of its variance."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.records.request import Term
from fwl_cli.regression.blocks import Block, cross, squares
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.level_sums import LevelSums
from fwl_cli.regression.method import Regression

LEVERAGE_ONE = 1e-9  # a row this close to a leverage of 1 is fitted exactly, and adds nothing


@dataclass(frozen=True)
class Needs:
    """Which sums a regression's variance needs."""

    by_row: bool  # squared scores
    only_to_warn: bool  # those serve a warning, and are not the method's own work
    by_level: Mapping[Term, int]  # scores summed within these factors, of these sizes
    shares: Mapping[Term, int]  # the regressors' variation within these clusters
    frequencies: bool
    leverage_power: float  # scores are divided by this power of 1 − leverage


class Moments:
    def __init__(self, regression: Regression, needs: Needs, room: float = np.inf) -> None:
        terms, outcomes = regression.coef.shape
        # Regressors of about unit norm keep squared scores in range, whatever the units.
        self.scale = np.sqrt(regression.inverse.diagonal())
        self.gram = np.zeros((terms, terms))
        self.crossed = np.zeros((terms, outcomes))
        self.squares = np.zeros(outcomes)
        self.meat = np.zeros((outcomes if needs.by_row else 0, terms, terms))
        self.scores = {factor: LevelSums(size, outcomes * terms, room) for factor, size in needs.by_level.items()}
        self.shares = {factor: LevelSums(size, terms, room) for factor, size in needs.shares.items()}

    def add(
        self, regression: Regression, needs: Needs, block: Block, formed: Floats, leverage: Floats | None, clock: Clock
    ) -> None:
        x, e = _combined(regression.regressors * self.scale[:, None], formed), _combined(regression.residuals, formed)
        wx, we = block.weighted(x), block.weighted(e)
        self.gram += cross(wx, x)
        self.crossed += cross(wx, e)
        self.squares += squares(we, e)
        if self.scores:
            block.add_by_level((we[:, None] * x).reshape(-1, x.shape[1]), self.scores)
        if needs.by_row:
            with clock("residuals") if needs.only_to_warn else nullcontext():
                self._add_meat(x, e if needs.frequencies else we, needs, block, leverage)
        if self.shares:
            with clock("residuals"):
                own = x if len(x) == 1 else regression.inverse / np.outer(self.scale, self.scale) @ x
                block.add_by_level(block.weighted(own * own), self.shares)

    def _add_meat(self, x: Floats, errors: Floats, needs: Needs, block: Block, leverage: Floats | None) -> None:
        """A frequency repeats a row, each copy with its own leverage. An analytic weight scales the row's score."""
        if leverage is not None:
            room = 1 - (leverage if needs.frequencies else block.weighted(leverage))
            errors = errors * ((room > LEVERAGE_ONE) / np.maximum(room, LEVERAGE_ONE) ** needs.leverage_power)
        for meat, error in zip(self.meat, errors, strict=True):
            scores = x * error
            meat += cross(block.weighted(scores) if needs.frequencies else scores, scores)

    def merge(self, other: "Moments") -> None:
        self.gram += other.gram
        self.crossed += other.crossed
        self.squares += other.squares
        self.meat += other.meat
        for mine, theirs in ((self.scores, other.scores), (self.shares, other.shares)):
            for factor, sums in mine.items():
                sums.merge(theirs[factor])


def _combined(weights: Floats, formed: Floats) -> Floats:
    """`weights @ formed`, without the product where it only picks and scales a run of rows."""
    if formed.shape[1] > 4096 and np.count_nonzero(weights) == len(weights):
        first = int(np.abs(weights[0]).argmax())
        factors = weights.diagonal(first)
        if len(factors) == len(weights) and factors.all():
            rows = formed[first : first + len(weights)]
            return rows if (factors == 1).all() else rows * factors[:, None]
    return weights @ formed
