"""Each row's leverage in the full model, fixed effects included."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import iadd

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.frozen import frozen
from fwl_cli.keys import distinct
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block, Dummies, Formula
from fwl_cli.regression.design.pairs import Matrix
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.cholesky import inverse_root

MOST_LEVELS = 4000
"""Exact leverage inverts a dense matrix in the levels outside the largest factor."""


@frozen()
class _FactorShare:
    inverse: Floats  # (levels, 1), of the largest factor's weights
    crossed: Mapping[Term, Sequence[Matrix]]  # for it and each of its slopes, the pairs with each other factor
    roots: Mapping[Term, Floats]  # each other factor's rows of the root

    def __call__(self, block: Block) -> Floats:
        codes = block.dummies(next(iter(self.crossed))).codes
        times = [block.dummies(part).times for part in self.crossed]
        share: Floats = self.inverse[codes, 0] * sum(1 if each is None else each * each for each in times)
        if self.roots:
            # A row's other dummies, less what its level of the largest factor explains, in orthonormal terms.
            levels, places = distinct(codes)
            centred = reduce(iadd, (block.dummies(factor) @ root for factor, root in self.roots.items()))
            for blocks, each in zip(self.crossed.values(), times, strict=True):
                means = sum(pairs[levels] @ root for pairs, root in zip(blocks, self.roots.values(), strict=True))
                centred -= Dummies(places, len(levels), each) @ (means * self.inverse[levels])
            share += np.einsum("ij,ij->i", centred, centred)
        return share


@frozen()
class _LargestShare:
    """The factors together give a row at least the leverage that any one gives it alone."""

    inverses: Mapping[Term, Floats]  # of each level's weight

    def __call__(self, block: Block) -> Floats:
        share: Floats = np.max([inverse[block.dummies(f).codes] for f, inverse in self.inverses.items()], axis=0)
        return share


@frozen()
class Leverage:
    orthonormal: Formula  # the regressors, net of the factors
    factors: _FactorShare | _LargestShare | None
    width: int  # of its work on a row

    def __call__(self, block: Block) -> Floats:
        """Per unit of weight: a row of weight w has w times this."""
        columns = self.orthonormal(block, by_rows=self.factors is not None)
        squares: Floats = np.einsum("ij,ij->j", columns, columns)
        return squares + self.factors(block) if self.factors else squares


def leverage_of(basis: Basis, *, exact: bool = True) -> Leverage:
    """Unless `exact`, it is a lower bound that takes any number of levels."""
    regressors = basis.columns([*basis.roles.controls, *basis.roles.treatments])
    orthonormal = (inverse_root(regressors.cross(regressors)).T @ regressors).formula()
    if not basis.effects:
        return Leverage(orthonormal, None, len(regressors))
    if not exact:
        inverses = {factor: 1 / weights for factor, weights in basis.effects.weights.items()}
        return Leverage(orthonormal, _LargestShare(inverses), len(regressors))
    system = basis.effects.system
    roots = {factor: system.root[at] for factor, at in zip(system.others, system.places, strict=True)}
    return Leverage(orthonormal, _FactorShare(system.inverse, system.crossed, roots), len(regressors) + system.size)


def levels_to_invert(sizes: Sequence[int]) -> int:
    """What `MOST_LEVELS` limits, for factors of these sizes."""
    return sum(sizes) - max(sizes, default=0)
