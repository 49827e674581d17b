"""Make each absorbed slope orthogonal, within every level, to the constant and to the earlier slopes.

Its columns are then one more factor, with the same weights, that can be eliminated together with its own.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Sample
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.regression.design.blocks import Block, Frame, Slope

ROUNDING = 1e-13  # of the variable's size in a level: a remainder below it is no variation
COLLINEAR = 1e-7  # the same, of what the earlier slopes explain


def slope_terms(model: Model) -> dict[Term, tuple[Term, str]]:
    """Each slope's name, with its factor and its variable."""
    return {
        (f"{term_name(factor)}[{name}]",): (factor, name)
        for factor in model.absorb
        for name in model.slopes.get(term_name(factor), ())
    }


def with_slopes(frame: Frame, model: Model, sample: Sample) -> Frame:
    """Gram–Schmidt, twice, which takes two light passes for each slope."""
    for term, (factor, name) in slope_terms(model).items():
        size = frame.sizes[factor]
        earlier = [factor, *(other for other, slope in frame.slopes.items() if slope.factor == factor)]
        slope = Slope(factor, name, {part: np.zeros(size) for part in earlier}, np.ones(size), np.zeros(size))
        frame = replace(frame, sizes={**frame.sizes, term: size}, slopes={**frame.slopes, term: slope})
        for _ in range(2):
            light = replace(frame, expansions=())
            totals = light.total(sample.source, partial(_sums, term), "slopes")
            weight, squares, *crossed = totals[term].table.T
            for part, sums in zip(earlier, crossed, strict=True):
                slope.loadings[part][:] += sums / weight
        left = np.sqrt(np.maximum(squares / weight - sum((sums / weight) ** 2 for sums in crossed), 0))
        mean, *others = (np.abs(loading) for loading in slope.loadings.values())
        slope.noise[:] = ROUNDING * mean + COLLINEAR * sum(others)
        slope.scale[:] = np.divide(1, left, out=np.zeros(size), where=left > slope.noise)
    return frame


def _sums(term: Term, block: Block) -> Totals:
    slope = block.frame.slopes[term]
    left, earlier = slope.remainder(block), (block.dummies(part).times for part in slope.loadings)
    values = np.array([block.values[0], left * left, *(left if times is None else left * times for times in earlier)])
    return Totals({term: block.dummies(slope.factor).cross(block.weighted(values))})
