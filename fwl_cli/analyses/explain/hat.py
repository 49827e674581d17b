"""Each row's leverage: exact where that is within reach, and otherwise a lower bound."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fwl_cli.analyses.explain.algebra import orthonormal
from fwl_cli.batch import Floats
from fwl_cli.records.request import Term
from fwl_cli.regression.blocks import Block
from fwl_cli.regression.engine import Fitted
from fwl_cli.regression.footprint import footprint
from fwl_cli.regression.leverage import MOST_LEVELS, Leverage, levels_to_invert, leverage_of

MOST_WORK = 2e9  # rows times the levels outside the largest factor


@dataclass(frozen=True)
class Hat:
    leverage: Leverage
    inverses: Mapping[Term, Floats]  # of each level's weight, where `leverage` leaves the factors out

    @property
    def exact(self) -> bool:
        return not self.inverses

    @property
    def width(self) -> int:
        return self.leverage.width

    def __call__(self, block: Block) -> Floats:
        """Per unit of weight. The factors together give a row at least the leverage that any one gives it alone."""
        alone = [inverse[block.spread(factor).codes] for factor, inverse in self.inverses.items()]
        return self.leverage(block) + np.max(alone, axis=0) if alone else self.leverage(block)


def hat_of(fitted: Fitted) -> Hat:
    basis = fitted.basis
    if not basis.effects or _within_reach(fitted):
        return Hat(leverage_of(basis), {})
    dense = Leverage(basis.combine(orthonormal(basis)), None, 0)
    return Hat(dense, {factor: 1 / weights for factor, weights in basis.effects.weights.items()})


def _within_reach(fitted: Fitted) -> bool:
    design, sample, sizes = fitted.design, fitted.design.sample, fitted.frame.sizes
    inverted = levels_to_invert([sizes[factor] for factor in design.factors])
    as_hc2 = replace(design.model, y=sample.outcomes, se="hc2", cluster=())
    fits = footprint(as_hc2, sample.categories, sizes, sample.memory.threads) <= sample.memory.free
    return not inverted or (inverted <= MOST_LEVELS and inverted * sample.rows <= MOST_WORK and fits)
