"""Each row's exact leverage in the full model, fixed effects included."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.keys import distinct
from fwl_cli.records.request import Term
from fwl_cli.regression.basis import Basis
from fwl_cli.regression.blocks import Block, Combination
from fwl_cli.regression.cholesky import inverse_root
from fwl_cli.regression.pairs import Matrix

MOST_LEVELS = 4000
"""Exact leverage inverts a dense matrix in the levels outside the largest factor."""


@dataclass(frozen=True)
class _FactorShare:
    largest: Term
    inverse: Floats  # (levels, 1), of the largest factor's weights
    others: Sequence[tuple[Term, Matrix, Floats]]  # each with its pairs with the largest, and its rows of the root

    def __call__(self, block: Block) -> Floats:
        codes = block.spread(self.largest).codes
        share: Floats = self.inverse[codes, 0]
        if self.others:
            # A row's other dummies, less their means in its level of the largest factor, in orthonormal terms.
            levels, places = distinct(codes)
            means = sum(pairs[levels] @ root for _, pairs, root in self.others) * self.inverse[levels]
            centred = means.take(places, axis=0)
            for factor, _, root in self.others:
                centred -= root.take(block.spread(factor).codes, axis=0)
            share += np.einsum("ij,ij->i", centred, centred)
        return share


@dataclass(frozen=True)
class Leverage:
    orthonormal: Combination  # the dense regressors, net of the factors
    factors: _FactorShare | None
    width: int  # of its work on a row

    def __call__(self, block: Block) -> Floats:
        """Per unit of weight: a row of weight w has w times this."""
        columns = self.orthonormal(block)
        squares: Floats = np.einsum("ij,ij->j", columns, columns)
        return squares + self.factors(block) if self.factors else squares


def leverage_of(basis: Basis) -> Leverage:
    regressors = [*basis.roles.controls, *basis.roles.treatments]
    weights = np.zeros((len(regressors), len(basis.gram)))
    weights[:, regressors] = inverse_root(basis.gram[np.ix_(regressors, regressors)]).T
    if not basis.effects:
        return Leverage(basis.combine(weights), None, 0)
    system = basis.effects.system
    others = [
        (f, pairs, system.root[at]) for f, pairs, at in zip(system.others, system.crossed, system.places, strict=True)
    ]
    return Leverage(basis.combine(weights), _FactorShare(system.largest, system.inverse, others), system.size)


def levels_to_invert(sizes: Sequence[int]) -> int:
    """What `MOST_LEVELS` limits, for factors of these sizes."""
    return sum(sizes) - max(sizes, default=0)
