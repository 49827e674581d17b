"""The effective number of clusters, or rows, that carry a term, and the degrees of freedom that follow from it.

With s a cluster's share of the sum of squares of the term's residual on all other regressors, it is G* = (Σs)² / Σs²,
as in Carter, Schnepel and Steigerwald (2017) when errors are independent.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from fwl_cli.batch import Floats, Ints, Sample
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block, Formula, Frame, Part
from fwl_cli.regression.partial.columns import Columns
from fwl_cli.regression.variance.sandwich import ROWS, Variance

ENOUGH, LEAST = 20 - 1e-9, 1.5 - 1e-9  # less rounding error, since a balanced design can land on either
POOLS = 256
CLUSTERS_PER_TERM = 20  # from which the bound on G* can clear the levels of a treatment, if clusters weigh alike
TABLE_CELLS, MOST_PASSES = (
    2**21,
    8,
)  # Each batch holds its shares by cluster, so a pass takes only some terms.


@frozen()
class Carriers:
    """Of a term whose G* is below `ENOUGH`."""

    effective: float
    unit: Term  # the cluster that gives the least G*, or ROWS
    rests_on: str | None  # where G* is below `LEAST`

    def df(self, conventional: int) -> float | None:
        if self.effective < LEAST:
            return None
        return conventional if self.effective - 1 > conventional - 1e-9 else max(self.effective - 1, 1)


def shares(variance: Variance, block: Block, levers: Floats, *, pooled: bool) -> Totals:
    """`levers` (terms, rows) are the terms' residuals, of unit norm; they are overwritten.

    Pooling clusters can only lower G*, so a small table shows of most terms that enough carry them.
    """
    totals, squares = Totals(), np.square(levers, out=levers)
    weighted = block.weighted(squares)
    for unit in variance.units:
        if unit == ROWS:
            # A row of frequency f is f rows.
            each = weighted if (repeats := variance.repeats(block)) is None else weighted / repeats
            totals[unit] = np.array([weighted.sum(axis=1), np.einsum("ij,ij->i", weighted, each)])
            if not pooled:
                totals["heaviest"] = _Heaviest(each.max(axis=1), block.places[each.argmax(axis=1)])
        elif pooled and block.dummies(unit).size > POOLS:
            totals[unit] = LevelSums(block.dummies(unit).stored & (POOLS - 1), POOLS, weighted)
        else:
            totals[unit] = block.dummies(unit).cross(weighted)
    return totals


def effective_numbers(totals: Totals, units: Sequence[Term]) -> Floats:
    """(units, terms), from the total of `shares`."""

    def effective(unit: Term) -> Floats:
        table = totals[unit] if unit == ROWS else totals[unit].table
        total, squares = table if unit == ROWS else (table.sum(axis=0), np.einsum("ij,ij->j", table, table))
        found: Floats = total**2 / squares
        return found

    return np.array([effective(unit) for unit in units])


def is_bound_likely(variance: Variance, sample: Sample, terms: int) -> bool:
    """Whether the clusters are so many that `least_numbers` is worth a try."""
    return all(unit == ROWS or len(sample.factors[unit]) >= CLUSTERS_PER_TERM * terms for unit in variance.units)


def extent(variance: Variance, block: Block) -> Totals:
    """What `least_numbers` needs of a block."""
    parts: list[Part] = [*block.frame.slopes, *block.frame.wide]
    times = {part: block.dummies(part).times for part in parts}
    totals = Totals({("times", part): _Greatest(np.abs(own).max()) for part, own in times.items() if own is not None})
    totals["built"] = _Greatest(np.array([-block.values.min(axis=1), block.values.max(axis=1)]))
    weights = block.weighted(block.values[:1])
    for unit in variance.units:
        if unit == ROWS:
            repeats = variance.repeats(block)
            totals[unit] = _Greatest((weights if repeats is None else weights / repeats).max())
        else:
            totals[unit] = block.dummies(unit).cross(weights)
    return totals


def least_numbers(extents: Totals, levers: Formula, units: Sequence[Term]) -> Floats:
    """(terms,): a lower bound on G*, for `levers` of unit norm that are too many to form in every row.

    No share exceeds the heaviest cluster's weight times the lever's largest square, and G* ≥ 1 / the largest share.
    """
    below, above = extents["built"].value
    ends = np.array([levers.weights * -below, levers.weights * above])
    low, high = ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
    for part, table in levers.tables.items():
        least, most = table.min(axis=0), table.max(axis=0)
        if times := extents.get(("times", part)):
            least = -(most := np.maximum(-least, most) * times.value)
        low, high = low - most, high - least
    heaviest = max(extents[unit].value if unit == ROWS else extents[unit].table.max() for unit in units)
    bound: Floats = 1 / (heaviest * np.maximum(-low, high) ** 2)
    return bound


def few_carriers(
    levers: Columns, variance: Variance, frame: Frame, sample: Sample, *, screen: bool
) -> dict[int, Carriers]:
    """Of those `levers` that few carry. They have unit norm. With `screen`, many are first tried on pooled clusters."""

    def total(terms: list[int], *, pooled: bool) -> Totals:
        gather = partial(_shares_of, variance, levers[terms].formula(), pooled)
        return frame.total(sample.source, gather, "clusters", len(terms))

    clusters = sum(len(sample.factors[unit]) if unit != ROWS else 1 for unit in variance.units)
    terms, step = list(range(len(levers))), max(TABLE_CELLS // clusters, -(-len(levers) // MOST_PASSES))
    if screen and len(terms) > step:
        terms = in_doubt(effective_numbers(total(terms, pooled=True), variance.units).min(axis=0))
    runs = (terms[at : at + step] for at in range(0, len(terms), step))
    found = (zip(run, carriers_in(total(run, pooled=False), variance, sample), strict=True) for run in runs)
    return {term: carriers for term, carriers in chain.from_iterable(found) if carriers}


def in_doubt(bounds: Floats) -> list[int]:
    """The terms that a lower bound on G* does not clear."""
    return [term for term, bound in enumerate(bounds.tolist()) if not bound >= ENOUGH]


def are_exact(pooled: Totals, variance: Variance, sample: Sample) -> bool:
    """Whether pooled shares lost nothing: no clusters were joined, and no row has to be named."""
    if ROWS in variance.units:
        return bool(effective_numbers(pooled, [ROWS]).min() >= LEAST)
    return all(len(sample.factors[unit]) <= POOLS for unit in variance.units)


def carriers_in(totals: Totals, variance: Variance, sample: Sample) -> list[Carriers | None]:
    found: list[Carriers | None] = []
    for term, numbers in enumerate(effective_numbers(totals, variance.units).T):
        unit, effective, rests_on = variance.units[int(numbers.argmin())], float(numbers.min()), None
        if effective < LEAST and unit == ROWS:
            rests_on = f"row {totals['heaviest'].places[term] + 1}"
        elif effective < LEAST:
            rests_on = sample.level_name(unit, int(totals[unit].table[:, term].argmax()))
        found.append(Carriers(effective, unit, rests_on) if effective < ENOUGH else None)
    return found


def _shares_of(variance: Variance, levers: Formula, pooled: bool, block: Block) -> Totals:
    return shares(variance, block, levers(block), pooled=pooled)


@frozen()
class _Greatest:
    value: Floats

    def __add__(self, other: "_Greatest") -> "_Greatest":
        return _Greatest(np.maximum(self.value, other.value))


@frozen()
class _Heaviest:
    """For each term, the row with the largest share."""

    shares: Floats
    places: Ints

    def __add__(self, later: "_Heaviest") -> "_Heaviest":
        wins = later.shares > self.shares
        return _Heaviest(np.where(wins, later.shares, self.shares), np.where(wins, later.places, self.places))
