"""Regress columns on the dummies of any number of factors, from their sums by level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.model import Allowance, Term
from fwl_cli.regression.pairs import Matrix, Pair, as_dense, components
from fwl_cli.regression.reduced import Band, Reduced, scale_rows, transposed_product
from fwl_cli.regression.solver import Solver


class Effects:
    def __init__(self, weights: Mapping[Term, Floats], pairs: Mapping[Pair, Matrix], memory: Allowance) -> None:
        """`weights` holds the weight of each level, for one factor or more, largest first."""
        self.weights, self.pairs, self.memory = weights, pairs, memory
        self.system = Reduced(weights, pairs, memory.threads)
        self.solver = Solver(self.system, memory)
        self.components = cache(lambda first, second: components(pairs[first, second]))

    def among(self, factors: Sequence[Term]) -> "Effects":
        if set(factors) == set(self.weights):
            return self
        return Effects({f: weights for f, weights in self.weights.items() if f in factors}, self.pairs, self.memory)

    def crossed(self, first: Term, second: Term) -> Matrix:
        """The pairs of two factors, in either order."""
        return self.pairs[first, second] if (first, second) in self.pairs else self.pairs[second, first].T

    def eliminate(self, sums: Mapping[Term, Matrix], norms: Floats) -> "Elimination":
        """`sums[f]` is (levels, r): the sums by level of r columns, whose norms are `norms`."""
        system, largest = self.system, sums[self.system.largest]

        def reduce(band: Band) -> tuple[Floats, Floats | float]:
            own = largest[band.levels]
            means = scale_rows(own, band.inverse)
            return as_dense(transposed_product(own, means)), band.gather(means) if system.size else 0.0

        explained = np.zeros((len(norms), len(norms)))
        right = np.vstack([explained[:0], *(as_dense(sums[factor]) for factor in system.others)])
        for square, crossed in system.each(reduce):
            explained += square
            right -= crossed
        solved = self.solver(right, norms) if system.size else right
        rest = right.T @ solved
        return Elimination(system, largest, solved, explained + (rest + rest.T) / 2)


@dataclass(frozen=True)
class Elimination:
    system: Reduced
    sums: Floats  # of the largest factor, (levels, r)
    solved: Floats  # the other factors' effects, (levels, r)
    explained: Floats  # (r, r): the part of the columns' cross-products that the factors account for

    def effects(self, weights: Floats) -> dict[Term, Floats]:
        """Each factor's effects, (levels, k), on k combinations of the columns. `weights` is (k, r)."""
        system, others = self.system, self.solved @ weights.T

        def substitute(band: Band) -> Floats:
            sums = self.sums[band.levels] @ weights.T
            return (sums - band.spread(others) if system.size else sums) * band.inverse

        tables = {factor: others[place] for factor, place in zip(system.others, system.places, strict=True)}
        return {system.largest: np.vstack(list(system.each(substitute))), **tables}
