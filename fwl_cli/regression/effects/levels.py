"""Each absorbed level's effect and slopes, in the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fwl_cli.batch import Floats, Ints, Mask
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block
from fwl_cli.regression.equations import Equations

NEGLIGIBLE = 1e-6  # of the random changes that leave every fitted value as it is


@dataclass(frozen=True)
class LevelEffects:
    """Of one absorbed factor, by its codes.

    Within each connected set, the effects of every factor but the first average zero over the weighted rows, so the
    first holds the constant. An effect is the value where the slopes' variables and the numeric regressors are zero,
    and the categorical ones at their reference.
    """

    factor: Term
    effects: Floats  # (levels, outcomes)
    slopes: Mapping[str, Floats]  # by variable, (levels, outcomes); NaN where it does not vary, and then counts as 0
    rows: Ints  # in frequency weights, where there are any
    sets: Ints  # from 1: the rows link the levels of one set to each other, and to no other
    unique: Mask  # otherwise, other figures with the same normalisation give the same fitted values


def level_effects(equations: Equations, weights: Floats, tables: Mapping[Term, Floats]) -> list[LevelEffects]:
    """The fitted values are `weights` (outcomes, columns) on the centred columns, less the `tables`."""
    model, frame, effects = equations.model, equations.frame, equations.basis.effects
    if not model.absorb or not effects:
        return []
    # The last column goes through the same steps. Whatever is left of it is what the data leave open.
    null = effects.null_directions()
    found = {f: np.column_stack([-table, null[f].sum(axis=1)]) for f, table in tables.items()}
    found[model.absorb[0]][:, :-1] += weights[:, 0] - weights @ frame.centre
    doubts = {factor: np.zeros(frame.sizes[factor]) for factor in model.absorb}
    for term, slope in reversed(list(frame.slopes.items())):
        doubts[slope.factor] += np.abs(found[term][:, -1])
        found[term] *= slope.scale[:, None]
        for part, loadings in slope.loadings.items():
            found[part] -= found[term] * loadings[:, None]
    sets = _connected_sets(equations)
    for factor in equations.design.control_factors:
        if factor not in model.absorb:
            found[model.absorb[0]] += found[factor][equations.design.reference_code(factor)]
    for factor in model.absorb[1:]:
        own = effects.weights[factor]
        sums = np.column_stack([np.bincount(sets[factor], own * column) for column in found[factor].T])
        means = sums / np.bincount(sets[factor], own)[:, None]
        found[factor] -= means[sets[factor]]
        found[model.absorb[0]] += means[sets[model.absorb[0]]]
    counts = frame.total(equations.sample.source, partial(_rows, model.absorb, bool(model.freq_weights)), "levels")
    return [
        LevelEffects(
            factor,
            found[factor][:, :-1],
            {
                slope.name: np.where(slope.scale[:, None] > 0, found[term][:, :-1], np.nan)
                for term, slope in frame.slopes.items()
                if slope.factor == factor
            },
            counts[factor].table[:, 0].round().astype(np.int64),
            sets[factor] + 1,
            doubts[factor] + np.abs(found[factor][:, -1]) < NEGLIGIBLE,
        )
        for factor in model.absorb
    ]


def _rows(factors: Sequence[Term], repeated: bool, block: Block) -> Totals:
    counts = block.weighted(block.values[:1]) if repeated else block.values[:1]
    return Totals({factor: block.dummies(factor).cross(counts) for factor in factors})


def _connected_sets(equations: Equations) -> dict[Term, Ints]:
    """From 0, in the order of the first factor's levels."""
    effects, (first, *others) = equations.basis.effects, equations.model.absorb
    if not others or not effects:
        return {first: np.zeros(equations.frame.sizes[first], int)}
    from scipy.sparse import block_array, csr_array, hstack
    from scipy.sparse.csgraph import connected_components

    links = hstack([csr_array(effects.crossed(first, factor)) for factor in others])
    graph = block_array([[None, links], [csr_array(links.shape[::-1]), None]])
    ends = np.cumsum([equations.frame.sizes[factor] for factor in (first, *others)])
    return dict(zip((first, *others), np.split(connected_components(graph, directed=False)[1], ends[:-1]), strict=True))
