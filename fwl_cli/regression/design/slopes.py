"""Make each absorbed slope orthogonal, within every level, to the constant and to the earlier slopes.

Its columns are then one more factor, with the same weights, that can be eliminated together with its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Floats, Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.regression.design.blocks import Block, Frame, Slope

ROUNDING = 1e-13  # of the variable's size in a level: a remainder below it is no variation
COLLINEAR = 1e-11  # the same, of what the earlier slopes explain
DOUBTFUL = 1e-13, 1e-9  # likewise


def slope_terms(model: Model) -> dict[Term, tuple[Term, str]]:
    """Each slope's name, with its factor and its variable."""
    return {
        (f"{term_name(factor)}[{name}]",): (factor, name)
        for factor in model.absorb
        for name in model.slopes.get(term_name(factor), ())
    }


def with_slopes(frame: Frame, model: Model, sample: Sample) -> Frame:
    """Gram–Schmidt, twice, which takes two light passes for each slope.

    The second loadings are kept apart. Added to the first, they would be rounded away beside a date or a year's cube.
    """
    for term, (factor, name) in slope_terms(model).items():
        size, loadings = frame.sizes[factor], list[tuple[Term, Floats]]()
        earlier = [factor, *(other for other, slope in frame.slopes.items() if slope.factor == factor)]
        slope = Slope(factor, name, loadings, np.ones(size), np.zeros(size))
        frame = replace(frame, sizes={**frame.sizes, term: size}, slopes={**frame.slopes, term: slope})
        for _ in range(2):
            light = replace(frame, expansions=())
            totals = light.total(sample.source, partial(_sums, term, earlier), "slopes")
            weight, squares, *crossed = totals[term].table.T
            loadings += [(part, sums / weight) for part, sums in zip(earlier, crossed, strict=True)]
        left = np.sqrt(np.maximum(squares / weight - sum((sums / weight) ** 2 for sums in crossed), 0))
        slope.noise[:] = sum((ROUNDING if part == factor else COLLINEAR) * np.abs(each) for part, each in loadings)
        slope.scale[:] = np.divide(1, left, out=np.zeros(size), where=left > slope.noise)
        _require_digits(slope, left)
    return frame


def _require_digits(slope: Slope, left: Floats) -> None:
    """A remainder that is more than rounding error, and yet has too few digits, can be neither kept nor dropped."""
    if np.mean((DOUBTFUL[0] * slope.cancelled < left) & (left < DOUBTFUL[1] * slope.cancelled)) > 0.01:
        raise NotEstimableError(
            f"Within the levels of '{term_name(slope.factor)}', the slope on '{slope.name}' is too nearly collinear "
            "with the earlier ones. Centre a variable before taking its powers, as in --derive 't = year - 2000', or "
            "leave that slope out."
        )


def _sums(term: Term, earlier: Sequence[Term], block: Block) -> Totals:
    slope = block.frame.slopes[term]
    left, columns = slope.remainder(block), (block.dummies(part).times for part in earlier)
    values = np.array([block.values[0], left * left, *(left if times is None else left * times for times in columns)])
    return Totals({term: block.dummies(slope.factor).cross(block.weighted(values))})
