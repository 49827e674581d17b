"""The memory that a fit needs beside its batches."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

from fwl_cli.batch import factor_of, factors_of
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.regression.design.pairs import pair_bytes
from fwl_cli.regression.partial.leverage import levels_to_invert
from fwl_cli.regression.variance import variance_of


def footprint(model: Model, categories: Collection[str], sizes: Mapping[Term, int], threads: int) -> int:
    """Bytes, without the tables of pairs, whose size only the first pass tells. `sizes` has each factor's levels."""

    def count(terms: Collection[Term]) -> int:
        return sum(sizes.get(factor_of(term, categories), 1) for term in terms)

    factors, variance = _effects(model, categories), variance_of(model)
    outcomes, targets = len(model.y), count(model.treat + model.instruments)
    width = 1 + outcomes + targets + count([term for term in model.controls if term not in factors])
    levels = [sizes[factor] * (1 + len(model.slopes.get(term_name(factor), ()))) for factor in factors]
    # Two tables of sums while a round of refinement replaces one; effects and residual sums for both methods.
    per_level = (3 if variance.needs_leverage else 2) * width + 4 * (outcomes + targets) + 6
    shown = width if model.show_controls else targets
    inverted = levels_to_invert(levels)
    cells = (
        (12 + 3 * threads) * width**2
        + (per_level + 6 * bool(model.slopes)) * sum(levels)
        + 8 * width * inverted
        + variance.cells(sizes, outcomes * (shown + 2 * targets) + targets + 4)
        + (6 * inverted**2 if variance.needs_leverage else 0)
    )
    return 8 * cells


def largest_footprint(
    model: Model, categories: Collection[str], values: Mapping[str, int], rows: int, threads: int
) -> int:
    """An upper bound, pairs included, from the rows and each column's number of `values`."""
    sizes = {f: min(rows, math.prod(values[name] for name in f)) for f in factors_of(model, categories)}
    pairs = most_pair_bytes([sizes[factor] for factor in _effects(model, categories)], rows)
    return footprint(model, categories, sizes, threads) + pairs * (1 + len(model.auxiliary) * bool(model.slopes))


def most_pair_bytes(levels: Sequence[int], rows: int) -> int:
    return sum(pair_bytes(first, second, rows) for first, second in combinations(levels, 2))


def _effects(model: Model, categories: Collection[str]) -> list[Term]:
    controls = [term for term in model.controls if factor_of(term, categories) == term and not model.show_controls]
    return list(dict.fromkeys([*model.absorb, *controls]))
