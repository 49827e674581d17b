"""The system that is left in the other factors' levels once the largest factor is eliminated.

With D the largest factor's level weights, C its pairs with the other levels and A their own cross-products, that
system is the Schur complement S = A − C' D⁻¹ C. It is singular: effects are fixed only up to constants.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import cross
from fwl_cli.regression.design.pairs import Matrix, Pair, as_dense
from fwl_cli.regression.partial.cholesky import ordered_root

T = TypeVar("T")
BAND_LEVELS = 2**15
ROUNDING = 1e-13  # the share of a level's weight below which what is left of it is rounding error


@dataclass(frozen=True)
class Band:
    """A run of the largest factor's levels: the unit of work for a thread."""

    levels: slice
    inverse: Floats  # (levels, 1), of their weights
    pairs: Sequence[Matrix]  # C, one block for each other factor
    places: Sequence[slice]  # of those factors among the other levels

    def spread(self, effects: Floats) -> Floats:
        """C @ effects."""
        total: Floats = self.pairs[0] @ effects[self.places[0]]
        for block, place in zip(self.pairs[1:], self.places[1:], strict=True):
            total += block @ effects[place]
        return total

    def gather(self, means: Matrix) -> Floats:
        """C' @ means."""
        return np.vstack([as_dense(transposed_product(block, means)) for block in self.pairs])


class Reduced:
    def __init__(self, weights: Mapping[Term, Floats], pairs: Mapping[Pair, Matrix], threads: int) -> None:
        """`weights` lists the factors largest first."""
        self.largest, *self.others = weights
        self.pairs, self.threads = pairs, threads
        self.weights = np.concatenate([np.zeros(0), *(weights[factor] for factor in self.others)])
        self.size = len(self.weights)
        ends = accumulate((len(weights[factor]) for factor in self.others), initial=0)
        self.places = [slice(*bounds) for bounds in pairwise(ends)]
        self.crossed = [pairs[self.largest, factor] for factor in self.others]
        self.inverse = 1 / weights[self.largest][:, None]
        step = max(BAND_LEVELS, 2 * self.size)
        cuts = [slice(start, start + step) for start in range(0, len(self.inverse), step)]
        self.bands = [
            Band(cut, self.inverse[cut], [c[cut] if len(cuts) > 1 else c for c in self.crossed], self.places)
            for cut in cuts
        ]

    def each(self, function: Callable[[Band], T]) -> Iterator[T]:
        if len(self.bands) == 1:
            yield function(self.bands[0])
            return
        with ThreadPoolExecutor(self.threads) as pool:
            yield from pool.map(function, self.bands)

    def apply(self, effects: Floats) -> Floats:
        """S @ effects, without forming the blocks of S between factors whose pairs are sparse."""
        sparse = [i for i, block in enumerate(self.crossed) if not isinstance(block, np.ndarray)]
        places = [self.places[i] for i in sparse]

        def explained(band: Band) -> list[Floats]:
            means = replace(band, pairs=[band.pairs[i] for i in sparse], places=places).spread(effects)
            means *= band.inverse
            return [band.pairs[i].T @ means for i in sparse]

        result: Floats = self._formed @ effects
        for pieces in self.each(explained) if sparse else ():
            for place, piece in zip(places, pieces, strict=True):
                result[place] -= piece
        return result

    def diagonal(self) -> Floats:
        def explained(band: Band) -> Floats:
            return np.concatenate([(block**2).T @ band.inverse[:, 0] for block in band.pairs])

        return self.weights - sum(self.each(explained), np.zeros(self.size))

    def sparse(self, *, whole: bool = True) -> Matrix:
        """S as a sparse matrix. Unless `whole`, it lacks what `apply` works out."""
        from scipy.sparse import block_array, csr_array

        own, explained = (
            block_array([[csr_array(block) for block in row] for row in blocks], format="csr")
            for blocks in (self._own(sparse=True), self._explained(whole=whole))
        )
        return own - explained

    @cached_property
    def root(self) -> Floats:
        """R, with R R' a generalised inverse of S."""
        own, explained = (np.block([list(map(as_dense, row)) for row in m]) for m in (self._own(), self._explained()))
        root, stands = ordered_root(own - explained, ROUNDING * self.weights)
        return root[:, stands]

    def entries(self) -> tuple[int, int]:
        """The entries of C, and an estimate of those of S from a few of its rows."""
        sparse = [block for block in self.crossed if not isinstance(block, np.ndarray)]
        estimate = 2 * self.size * (self.size - sum(block.shape[1] for block in sparse))
        for block in sparse:
            chosen = np.linspace(0, block.shape[1] - 1, min(32, block.shape[1])).astype(int)
            rows = block[:, chosen].T.tocsr()
            estimate += sum((rows @ other).nnz for other in sparse) * block.shape[1] // len(chosen)
        return sum(block.size for block in self.crossed), min(estimate, self.size**2)

    @cached_property
    def _formed(self) -> Matrix:
        return self.sparse(whole=False)

    def _own(self, *, sparse: bool = False) -> list[list[Matrix]]:
        """The blocks of A."""

        def block(i: int, j: int) -> Matrix:
            if i != j:
                return self.pairs[self.others[i], self.others[j]] if i < j else block(j, i).T
            if not sparse:
                return np.diag(self.weights[self.places[i]])
            from scipy.sparse import diags_array

            return diags_array(self.weights[self.places[i]])

        return [[block(i, j) for j in range(len(self.others))] for i in range(len(self.others))]

    def _explained(self, *, whole: bool = True) -> list[list[Matrix]]:
        """The blocks of C' D⁻¹ C. Unless `whole`, those between two sparse blocks of C are left at zero."""
        count = len(self.others)
        upper = [(i, j) for i in range(count) for j in range(i, count)]

        def product(left: Matrix, right: Matrix, inverse: Floats) -> Matrix:
            if isinstance(left, np.ndarray) and not isinstance(right, np.ndarray):
                return product(right, left, inverse).T
            if whole or isinstance(right, np.ndarray):
                return transposed_product(left, scale_rows(right, inverse))
            return type(left)((left.shape[1], right.shape[1]))

        def products(band: Band) -> list[Matrix]:
            return [product(band.pairs[i], band.pairs[j], band.inverse) for i, j in upper]

        totals: dict[tuple[int, int], Matrix] = {}
        for pieces in self.each(products):
            totals = {key: totals[key] + piece if totals else piece for key, piece in zip(upper, pieces, strict=True)}
        return [[totals[i, j] if i <= j else totals[j, i].T for j in range(count)] for i in range(count)]


def transposed_product(left: Matrix, right: Matrix) -> Matrix:
    both_dense = isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    return cross(left.T, right.T) if both_dense else left.T @ right


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """`factors` is (rows, 1)."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors
    data = matrix.data * np.repeat(factors[:, 0], np.diff(matrix.indptr))
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)
