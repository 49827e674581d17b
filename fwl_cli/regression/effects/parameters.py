"""How many parameters the factors stand for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Mask, Sample
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.keys import distinct
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.regression.design.blocks import Frame
from fwl_cli.regression.design.pairs import Matrix, as_dense, as_scipy
from fwl_cli.regression.design.terms import Design
from fwl_cli.regression.effects.elimination import Effects
from fwl_cli.regression.partial.cholesky import ordered_root

TESTED_LEVELS = 600  # controls with up to this many levels in all are tested dummy by dummy
MOST_TESTED_LEVELS = 3000  # and up to this many, where connected components cannot give the count
MOST_RANKED_LEVELS = 1500  # outside the largest factor, up to which redundant slopes are found
ABSORBED = "absorbed by the fixed effects"
COLLINEAR = "collinear with other controls"


@frozen()
class FactorCount:
    total: int = 0  # the constant included
    absorbed: Mapping[Term, int] = field(default_factory=dict)  # beyond the constant
    dropped: Mapping[str, str] = field(default_factory=dict)  # redundant dummies of the controls, with the reason
    slopes: Mapping[Term, int] = field(default_factory=dict)


def count_parameters(design: Design, frame: Frame, effects: Effects) -> FactorCount:
    """The slopes that vary within their level count, less any that the other factors make redundant."""
    plain = effects.among(design.factors)
    count = _count_factors(design, plain)
    slopes = {term: int(np.count_nonzero(slope.scale)) for term, slope in frame.slopes.items()}
    if slopes and 0 < effects.system.size <= MOST_RANKED_LEVELS:
        # A trend for every unit adds up to one that the years' effects already hold.
        redundant = effects.system.nullity() - plain.system.nullity()
        for term in reversed(slopes):
            slopes[term], redundant = max(slopes[term] - redundant, 0), max(redundant - slopes[term], 0)
    return replace(count, total=count.total + sum(slopes.values()), slopes=slopes)


def _count_factors(design: Design, effects: Effects) -> FactorCount:
    """Absorbed factors follow `reghdfe`'s rule. Among the controls, every independent dummy counts."""
    absorbed = [factor for factor in effects.weights if factor in design.model.absorb]
    dropped = {term_name(factor): ABSORBED for factor in design.control_factors if factor in absorbed}
    base, tested = _split(effects, absorbed, [factor for factor in design.control_factors if factor not in absorbed])
    added = _by_components(effects, base)
    by_rule = added if base == absorbed else _by_components(effects, absorbed)
    if len(base) == 2 and (untested := [factor for factor in base if factor not in absorbed]):
        later = max(untested, key=design.control_factors.index)
        if redundant := sum(len(effects.weights[factor]) - 1 for factor in base) - sum(added.values()):
            whole = redundant == len(effects.weights[later]) - 1
            name = term_name(later) + ("" if whole else f" ({redundant:,} of its levels)")
            dropped[name] = ABSORBED if absorbed else COLLINEAR
    total = 1 + sum(added.values())
    if tested:
        dummies = [(f, code) for f in tested for code in range(len(effects.weights[f]))]
        references = {(factor, _omitted(design, effects, factor)) for factor in tested}
        chosen = [i for i, dummy in enumerate(dummies) if dummy not in references]
        stands, alone = _independent(effects, base, tested, chosen)
        total += int(stands.sum())
        for place in (p for p in np.flatnonzero(~stands).tolist() if dummies[chosen[p]][0] not in absorbed):
            dropped[design.dummy_name(*dummies[chosen[place]])] = (
                COLLINEAR if alone[place] or not absorbed else ABSORBED
            )
    return FactorCount(total, by_rule, dropped)


def nested_in_clusters(model: Model, sample: Sample) -> frozenset[Term]:
    """The absorbed factors of which each level lies in one cluster. The first rows usually rule the others out."""
    sizes = {factor: len(levels) for factor, levels in sample.factors.items()}
    known = {f for f in model.absorb for cluster in model.cluster if set(cluster) <= set(f)}
    candidates = [(f, c) for f in model.absorb for c in model.cluster if f not in known and sizes[f] >= sizes[c]]
    homes = {pair: np.full(sizes[pair[0]], -1) for pair in candidates}
    for found in sample.source.map(partial(_homes, candidates), "nesting") if candidates else ():
        homes = {pair: table for pair, table in homes.items() if pair in found and _settle(table, *found[pair])}
        if not homes:
            break
    return frozenset(known | {factor for factor, _ in homes})


def _homes(pairs: Sequence[tuple[Term, Term]], batch: Batch) -> dict[tuple[Term, Term], tuple[Ints, Ints]]:
    """Each level with its cluster, for the factors of which no level lies in several."""
    found = {}
    for pair in pairs:
        codes, clusters = (batch.codes[factor] for factor in pair)
        for rows in (slice(4096), slice(None)):
            levels, places = distinct(codes[rows])
            homes = np.empty(len(levels), clusters.dtype)
            homes[places] = clusters[rows]
            if not np.array_equal(homes[places], clusters[rows]):
                break
        else:
            found[pair] = levels, homes
    return found


def _settle(known: Ints, levels: Ints, homes: Ints) -> bool:
    before = known[levels]
    known[levels] = homes
    return bool(((before < 0) | (before == homes)).all())


def spared_by_nesting(effects: Effects, count: FactorCount, nested: Collection[Term]) -> int:
    """What the cluster correction leaves out of K. As in `reghdfe`, the other factors are counted among themselves."""
    counted = _by_components(effects, [factor for factor in count.absorbed if factor not in nested])
    return max(sum(count.absorbed.values()) - sum(counted.values()), 0)


def _omitted(design: Design, effects: Effects, factor: Term) -> int:
    """The reference level, unless it is so light that the other dummies would pass for the constant."""
    weights = effects.weights[factor]
    code = 0 if factor in design.model.absorb else design.reference_code(factor)
    return code if weights[code] > 1e-7 * weights.sum() else int(weights.argmax())


def _split(effects: Effects, absorbed: list[Term], controls: list[Term]) -> tuple[list[Term], list[Term]]:
    """The factors that are counted by their components, largest first, and those that are tested."""
    sizes = {factor: len(weights) for factor, weights in effects.weights.items()}
    if len(sizes) == 1:
        return list(sizes), []
    base, tested = set(absorbed), list(controls)
    while len(base) < 2 and sum(sizes[factor] for factor in tested) > TESTED_LEVELS:
        largest = max(tested, key=sizes.__getitem__)
        base.add(largest)
        tested.remove(largest)
    beyond_two = sum(list(sizes.values())[2:])
    if len(absorbed) <= 2 and sum(sizes[factor] for factor in tested) > max(TESTED_LEVELS, beyond_two):
        # Two factors are counted exactly, whichever they are, so the largest two can be spared the test.
        base = set(list(sizes)[:2])
        tested = [factor for factor in (*absorbed, *controls) if factor not in base]
    if sum(sizes[factor] for factor in tested) > MOST_TESTED_LEVELS:
        names = " ".join(term_name(factor) for factor in sizes if factor in controls and sizes[factor] > 100)
        raise InputError(
            "The independent dummies of three large factors cannot be counted exactly, as --controls requires. "
            f"Move them to --absorb: --absorb {names}"
        )
    return [factor for factor in sizes if factor in base], tested


def _by_components(effects: Effects, factors: Sequence[Term]) -> dict[Term, int]:
    """Exact for two factors, and an upper bound for more."""
    return {
        factor: len(effects.weights[factor]) - max((effects.components(e, factor) for e in factors[:i]), default=1)
        for i, factor in enumerate(factors)
    }


def _independent(
    effects: Effects, base: Sequence[Term], tested: Sequence[Term], chosen: list[int]
) -> tuple[Mask, Mask]:
    """Which of the `chosen` dummies add to `base` and those before them, and which add to `base` alone."""
    weights = np.concatenate([effects.weights[factor] for factor in tested])
    total = effects.weights[tested[0]].sum()
    gram: Floats = np.block(
        [[np.diag(effects.weights[f]) if f == g else as_dense(effects.crossed(f, g)) for g in tested] for f in tested]
    )
    if base:
        sums = {factor: _side_by_side([effects.crossed(factor, other) for other in tested]) for factor in base}
        gram -= effects.among(base).eliminate(sums, np.sqrt(weights)).explained
    else:
        gram -= np.outer(weights, weights / total)
    # Rounding error grows with the weight of all the levels that cancel a dummy, not with its own.
    floor = np.clip(1e-13 * total, 1e-11 * weights, 1e-5 * weights)[chosen]
    gram = gram[np.ix_(chosen, chosen)]
    return ordered_root(gram, floor)[1], gram.diagonal() > floor


def _side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.hstack(blocks)
    from scipy.sparse import csr_array, hstack

    return hstack([csr_array(as_scipy(block)) for block in blocks], format="csr")
