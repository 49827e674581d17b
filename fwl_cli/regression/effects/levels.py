"""Each absorbed level's effect and slopes, in the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Floats, Ints, Mask
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block
from fwl_cli.regression.effects.connections import joined, linked_sets
from fwl_cli.regression.effects.elimination import Effects
from fwl_cli.regression.equations import Equations

NEGLIGIBLE = 1e-6  # of the random changes that leave every fitted value as it is


@frozen()
class LevelEffects:
    """Of one absorbed factor, by its codes.

    Within each connected set, the effects of every factor but the first average zero over the rows, so the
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
    # One factor, or two without slopes, leave nothing open but a constant for each connected set.
    # The last column goes through the same steps. Whatever is left of it is what the data leave open.
    is_settled = len(equations.factors) == len(model.absorb) == 2 or len({frame.owner(f) for f in tables}) == 1
    null = {f: np.zeros((len(t), 1)) for f, t in tables.items()} if is_settled else effects.null_directions()
    found = {f: np.column_stack([-table, null[f].sum(axis=1)]) for f, table in tables.items()}
    found[model.absorb[0]][:, :-1] += weights[:, 0] - weights @ frame.centre
    doubts = {factor: np.zeros(frame.sizes[factor]) for factor in model.absorb}
    for term, slope in reversed(list(frame.slopes.items())):
        doubts[slope.factor] += np.abs(found[term][:, -1])
        found[term] *= slope.scale[:, None]
        for part, loadings in slope.loadings:
            found[part] -= found[term] * loadings[:, None]
    sets, counts = _connected_sets(effects, model.absorb), _rows(equations, effects)
    for factor in equations.design.control_factors:
        if factor not in model.absorb:
            found[model.absorb[0]] += found[factor][equations.design.reference_code(factor)]
    for factor in model.absorb[1:]:
        own = counts[factor]
        sums = np.column_stack([np.bincount(sets[factor], own * column) for column in found[factor].T])
        means = sums / np.bincount(sets[factor], own)[:, None]
        found[factor] -= means[sets[factor]]
        found[model.absorb[0]] += means[sets[model.absorb[0]]]
    return [
        LevelEffects(
            factor,
            found[factor][:, :-1],
            {
                slope.name: np.where(slope.scale[:, None] > 0, found[term][:, :-1], np.nan)
                for term, slope in frame.slopes.items()
                if slope.factor == factor
            },
            counts[factor].round().astype(np.int64),
            sets[factor] + 1,
            doubts[factor] + np.abs(found[factor][:, -1]) < NEGLIGIBLE,
        )
        for factor in model.absorb
    ]


def _rows(equations: Equations, effects: Effects) -> Mapping[Term, Floats]:
    model = equations.model
    if not model.weights:
        return effects.weights
    bare = replace(equations.frame, expansions=(), weights=model.freq_weights)
    totals = bare.total(equations.sample.source, partial(_weights, model.absorb), "levels")
    return {factor: totals[factor].table[:, 0] for factor in model.absorb}


def _weights(factors: Sequence[Term], block: Block) -> Totals:
    return Totals({factor: block.dummies(factor).cross(block.weighted(block.values)) for factor in factors})


def _connected_sets(effects: Effects, factors: Sequence[Term]) -> dict[Term, Ints]:
    """From 0, in the order of the first factor's levels. Every row links a level of the first to the others'."""
    first, *others = factors
    stored = [(first, other) if (first, other) in effects.pairs else (other, first) for other in others]
    if not others or any(effects.components(*pair) == 1 for pair in stored):
        return {factor: np.zeros(len(effects.weights[factor]), int) for factor in factors}
    pairs = [dict(zip(pair, linked_sets(effects.pairs[pair]), strict=True)) for pair in stored]
    levels = np.arange(len(effects.weights[first]))
    sets: Ints = levels
    firsts = [np.unique(pair[first], return_index=True)[1] for pair in pairs]  # one level for each of the pair's sets
    for pair, leaders in zip(pairs, firsts, strict=True):
        sets = joined(sets, levels, leaders[pair[first]])
    return {first: sets} | {f: sets[leaders[pair[f]]] for f, pair, leaders in zip(others, pairs, firsts, strict=True)}
