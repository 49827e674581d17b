"""The cross-products of the one-hot encoded design, without the design."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Source
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.keys import distinct
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block, Dummies, Formula, Frame, Part, cross
from fwl_cli.regression.design.pairs import Matrix, Pair, PairPlan, as_dense, in_threads


@frozen()
class Sums:
    gram: Floats  # (columns, columns)
    by_level: Mapping[Term, Floats]  # (levels, columns)
    pairs: Mapping[Pair, Matrix]  # (levels, levels); the factor with more levels comes first
    weights: Mapping[Term, Floats]  # (levels,): the sums of squares of the dummies


def products(
    block: Block, values: Floats, weights: Floats | None, parts: Sequence[Part], plans: Mapping[Pair, PairPlan]
) -> Totals:
    """The weighted cross-products of `values` (r, rows) and the dummies of `parts`, for the pairs in `plans`."""
    weighted = values if weights is None else values * weights
    totals = Totals(gram=cross(weighted, values))
    for part in parts:
        dummies = block.dummies(part)
        totals["levels", part] = dummies.cross(weighted)
        if dummies.times is not None:
            totals["squares", part] = dummies.cross(weighted[:1] * dummies.times)
    return Totals(totals | {pair: plan.sums(pair, block, weights) for pair, plan in plans.items()})


def own_squares(totals: Totals, part: Part) -> Floats:
    """Each dummy's cross-product with itself, given that the first of the values holds ones."""
    squares: Floats = totals.get(("squares", part), totals["levels", part]).table[:, 0]
    return squares


def take_sums(source: Source, frame: Frame, factors: Sequence[Term], plans: Mapping[Pair, PairPlan]) -> Sums:
    """One pass. `plans` holds every pair among the factors and the wide expansions, but for orthogonal ones."""
    totals = frame.total(source, partial(_of_model, [*factors, *frame.wide], plans), "cross-products")
    threads = min((plan.memory.threads for plan in plans.values() if not plan.dense), default=1)
    pairs = dict(zip(plans, in_threads(lambda p: plans[p].matrix(totals.pop(p)), list(plans), threads), strict=True))

    def with_columns(part: Part) -> Floats:
        """(levels, columns)."""
        wide = {
            first: np.diag(own_squares(totals, part)) if first == part else as_dense(crossed(pairs, part, first))
            for first in frame.wide
        }
        return frame.widened(totals["levels", part].table, wide)

    built = frame.widened(totals["gram"], {first: totals["levels", first].table.T for first in frame.wide})
    gram = frame.widened(built.T, {first: with_columns(first).T for first in frame.wide})
    among_factors = {pair: matrix for pair, matrix in pairs.items() if set(pair) <= set(factors)}
    weights = {factor: totals["levels", frame.owner(factor)].table[:, 0].copy() for factor in factors}
    return Sums(_finite(gram), {factor: with_columns(factor) for factor in factors}, among_factors, weights)


def sums_of(columns: Formula, source: Source, frame: Frame, factors: Sequence[Term]) -> Sums:
    """One pass over columns that are formed from the model's."""
    if frame.wide and factors:
        return _sums_in_turn(columns, source, frame, factors)
    totals = frame.total(source, partial(_of_formed, columns, factors), "refining", len(columns))
    return Sums(_finite(totals["gram"]), {factor: totals["levels", factor].table for factor in factors}, {}, {})


def _sums_in_turn(columns: Formula, source: Source, frame: Frame, factors: Sequence[Term]) -> Sums:
    """Wide columns make a batch's sums far larger than the batch, so each block adds straight to the grand total."""
    gram, tables = np.zeros((len(columns),) * 2), {f: np.zeros((frame.size(f), len(columns))) for f in factors}
    with np.errstate(over="ignore", invalid="ignore"):
        for batch in source.map(_itself, "refining"):
            for block in frame.blocks(batch, len(columns)):
                weighted = block.weighted(formed := columns(block))
                gram += cross(weighted, formed)
                for factor, table in tables.items():
                    dummies = block.dummies(factor)
                    levels, places = distinct(dummies.codes)
                    table[levels] += Dummies(places, len(levels), dummies.times).cross(weighted).table
    return Sums(_finite(gram), tables, {}, {})


def _itself(batch: Batch) -> Batch:
    return batch


def crossed(pairs: Mapping[Pair, Matrix], first: Part, second: Part) -> Matrix:
    """The table of two parts, in either order; None for a factor and its own slopes, which are orthogonal."""
    return pairs[second, first].T if (second, first) in pairs else pairs.get((first, second))


def _of_model(parts: Sequence[Part], plans: Mapping[Pair, PairPlan], block: Block) -> Totals:
    return products(block, block.values, block.weights, parts, plans)


def _of_formed(columns: Formula, factors: Sequence[Term], block: Block) -> Totals:
    return products(block, columns(block), block.weights, factors, {})


def _finite(gram: Floats) -> Floats:
    if not np.isfinite(gram).all():
        raise InputError("The squares of the model's terms overflow. Rescale the largest columns with --derive.")
    return gram
