"""Regress columns on the dummies of any number of factors, from their sums by level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.records.request import Allowance, Term
from fwl_cli.regression.design.pairs import Matrix, Pair, as_dense
from fwl_cli.regression.design.sums import crossed
from fwl_cli.regression.effects.connections import linked_sets
from fwl_cli.regression.effects.schur import Band, Reduced, product, scale_rows
from fwl_cli.regression.effects.solver import Solver


class Effects:
    def __init__(self, weights: Mapping[Term, Floats], pairs: Mapping[Pair, Matrix], memory: Allowance) -> None:
        """`weights` holds the weight of each level, for one factor or more, largest first."""
        self.weights, self.pairs, self.memory = weights, pairs, memory
        self.system = Reduced(weights, pairs, memory.threads)
        self.solver = Solver(self.system, memory)
        self.components = cache(lambda first, second: int(linked_sets(pairs[first, second])[1].max()) + 1)

    def among(self, factors: Sequence[Term]) -> "Effects":
        if set(factors) == set(self.weights):
            return self
        return Effects({f: weights for f, weights in self.weights.items() if f in factors}, self.pairs, self.memory)

    def crossed(self, first: Term, second: Term) -> Matrix:
        """The pairs of two factors, in either order."""
        return crossed(self.pairs, first, second)

    def null_directions(self) -> dict[Term, Floats]:
        """Random effects (levels, factors) that change no fitted value; each column starts from one factor.

        They are planted in one factor at a time, and solved for. What differs from the planted effects is the answer.
        """
        random, factors = np.random.default_rng(0), list(self.weights)
        planted = {f: random.standard_normal(len(weights)) for f, weights in self.weights.items()}

        def sums_of(first: Term, second: Term) -> Floats:
            pairs = self.crossed(first, second)
            return (
                self.weights[first] * planted[first] * (first == second) if pairs is None else pairs @ planted[second]
            )

        sums = {first: np.column_stack([sums_of(first, second) for second in factors]) for first in factors}
        norms = np.sqrt([self.weights[f] @ planted[f] ** 2 for f in factors])
        solved = self.eliminate(sums, norms).effects(np.eye(len(factors)))
        for place, factor in enumerate(factors):
            solved[factor][:, place] -= planted[factor]
        return solved

    def eliminate(
        self, sums: Mapping[Term, Matrix], norms: Floats, start: Floats | None = None, *, rough: bool = False
    ) -> "Elimination":
        """`sums[f]` is (levels, r): the sums by level of r columns, whose norms are `norms`.

        `rough` suits columns of which only a few combinations will be formed.
        """
        system, largest = self.system, {part: sums[part] for part in self.system.eliminated}

        def reduce(band: Band) -> tuple[Floats, Floats | float]:
            own = largest[band.factor][band.levels]
            means = scale_rows(own, band.inverse)
            return as_dense(product(own.T, means)), band.gather(means) if system.size else 0.0

        explained = np.zeros((len(norms), len(norms)))
        right = np.vstack([explained[:0], *(as_dense(sums[factor]) for factor in system.others)])
        for square, taken in system.each(reduce):
            explained += square
            right -= taken
        solved, left = self.solver(right, norms, start, rough=rough) if system.size else (right, None)
        scale = np.where(norms > 0, norms, 1)
        return Elimination(self.solver, largest, explained, right, solved, left, scale, explained[:0])


@dataclass
class Elimination:
    solver: Solver
    sums: Mapping[Term, Floats]  # of the largest factor and its slopes, (levels, r)
    by_largest: Floats  # (r, r): the part of the columns' cross-products that it accounts for
    right: Floats  # the other factors' sums, net of it, (levels, r)
    solved: Floats  # their effects
    left: Floats | None  # what a rough solve left of `right`
    norms: Floats  # (r,)
    finished: Floats  # (k, r), orthonormal: the combinations of the normalised columns of which nothing is left

    @property
    def explained(self) -> Floats:
        """The part of the columns' cross-products that all the factors account for."""
        rest = (self.right if self.left is None else self.right + self.left).T @ self.solved
        return self.by_largest + (rest + rest.T) / 2

    def finish(self, weights: Floats) -> None:
        """Complete a rough solve for the combinations `weights` (k, r)."""
        if self.left is None or not len(weights):
            return
        wanted = weights * self.norms
        wanted /= np.maximum(np.linalg.norm(wanted, axis=1, keepdims=True), 1e-300)
        for _ in range(2):  # Once leaves a small remainder far from orthogonal.
            wanted -= wanted @ self.finished.T @ self.finished
        _, sizes, directions = np.linalg.svd(wanted, full_matrices=False)
        if len(fresh := directions[sizes > 1e-7]):
            remainder = self.left @ (fresh / self.norms).T
            self.solved += self.solver(remainder, np.ones(len(fresh)))[0] @ (fresh * self.norms)
            self.left -= remainder @ (fresh * self.norms)
            self.finished = np.vstack([self.finished, fresh])

    def effects(self, weights: Floats) -> dict[Term, Floats]:
        """Each factor's effects, (levels, k), on k combinations of the columns. `weights` is (k, r)."""
        self.finish(weights)
        system, others = self.solver.system, self.solved @ weights.T

        largest = {part: np.empty((len(system.inverse), len(weights))) for part in system.eliminated}

        def substitute(band: Band) -> None:
            own = np.matmul(self.sums[band.factor][band.levels], weights.T, out=largest[band.factor][band.levels])
            own -= band.spread(others) if system.size else 0
            band.divide(own)

        list(system.each(substitute))
        tables = {factor: others[place] for factor, place in zip(system.others, system.places, strict=True)}
        return largest | tables
