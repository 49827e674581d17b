"""The system that is left in the other factors' levels once the largest factor is eliminated.

With D the largest factor's level weights, C its pairs with the other levels and A their own cross-products, that
system is the Schur complement S = A − C' D⁻¹ C. It is singular: effects are fixed only up to constants.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, combinations, compress, pairwise, permutations
from typing import TypeVar

import numpy as np

from fwl_cli.batch import Floats, Mask
from fwl_cli.frozen import frozen
from fwl_cli.keys import present
from fwl_cli.records.request import Term
from fwl_cli.regression.design.pairs import Matrix, Pair, as_dense, as_scipy, band_of, by_rows, in_threads
from fwl_cli.regression.design.sums import crossed
from fwl_cli.regression.partial.cholesky import ordered_root
from fwl_cli.sparse import Sparse

T = TypeVar("T")
BAND_ENTRIES = 2**19
SMALL_LEVELS = 64
FEW_NEIGHBOURS = 100
ROUNDING = 1e-13  # the share of a level's weight below which what is left of it is rounding error


@frozen()
class Band:
    """A run of the levels of the largest factor, or of one of its slopes: the unit of work for a thread."""

    factor: Term
    levels: slice
    inverse: Floats  # (levels, 1), of their weights
    pairs: Sequence[Matrix]  # C, one block for each other factor
    places: Sequence[slice]  # of those factors among the other levels

    def spread(self, effects: Floats) -> Floats:
        """C @ effects."""
        total: Floats = product(self.pairs[0], effects[self.places[0]])
        for block, place in zip(self.pairs[1:], self.places[1:], strict=True):
            total += product(block, effects[place])
        return total

    def divide(self, sums: Floats) -> Floats:
        """D⁻¹ @ sums, in place. NumPy is slow along rows of a few numbers, so those go column by column."""
        np.multiply(sums, self.inverse, out=sums, order="F" if sums.shape[1] < 7 else "K")
        return sums

    def gather(self, means: Matrix) -> Floats:
        """C' @ means."""
        return np.vstack([as_dense(product(block.T, means)) for block in self.pairs])


class Reduced:
    def __init__(self, weights: Mapping[Term, Floats], pairs: Mapping[Pair, Matrix], threads: int) -> None:
        """`weights` lists the factors largest first."""
        first = next(iter(weights))
        self.eliminated = [factor for factor in weights if crossed(pairs, first, factor) is None]  # with its slopes
        self.others = list(weights)[len(self.eliminated) :]
        self.pairs, self.threads = pairs, threads
        self.weights = np.concatenate([np.zeros(0), *(weights[factor] for factor in self.others)])
        self.size = len(self.weights)
        ends = accumulate((len(weights[factor]) for factor in self.others), initial=0)
        self.places = [slice(*bounds) for bounds in pairwise(ends)]
        self.crossed = {part: [by_rows(pairs[part, f]) for f in self.others] for part in self.eliminated}
        self.inverse = 1 / weights[first][:, None]
        # A band's result has a row for each of the other levels, so it takes many entries for each.
        entries = len(self.inverse) + self.entries
        self.bands = self._cut(1 + min(entries // BAND_ENTRIES, 1 + entries // (64 * self.size + 1) // 2 * 2))

    def _cut(self, count: int) -> list[Band]:
        """Into bands of about equal work."""
        if count == 1:
            return [Band(part, slice(None), self.inverse, blocks, self.places) for part, blocks in self.crossed.items()]
        work = sum((block.row_starts for block in self._sparse), np.arange(len(self.inverse) + 1) * 4)
        cuts = present(np.searchsorted(work, np.linspace(0, work[-1], count + 1).round().astype(int))).tolist()
        return [
            Band(part, cut, self.inverse[cut], [band_of(block, cut) for block in blocks], self.places)
            for part, blocks in self.crossed.items()
            for cut in map(slice, cuts, cuts[1:])
        ]

    @property
    def _sparse(self) -> list[Sparse]:
        """The sparse blocks of C for the largest factor. Its slopes' blocks have their entries in the same places."""
        return [block for block in self.crossed[self.eliminated[0]] if not isinstance(block, np.ndarray)]

    @property
    def entries(self) -> int:
        """Of C."""
        return sum(block.size for blocks in self.crossed.values() for block in blocks)

    @cached_property
    def products(self) -> float:
        """The multiplications that forming S takes among the sparse blocks of C."""
        degrees = sum(np.diff(block.row_starts) for block in self._sparse)
        return float(np.square(degrees, dtype=float).sum()) * len(self.eliminated)

    def looks_thin(self) -> bool:
        """Whether the levels of a large factor meet few others, judged by how often sampled links coincide."""
        if not self._sparse or self.products > 8 * self.entries:
            return False
        block = self._sparse[0]
        starts, columns = block.row_starts, block.columns
        rows = np.flatnonzero(np.diff(starts) > 1)
        rows = np.random.default_rng(0).choice(rows, min(len(rows), 2**14), replace=False)
        first, last = columns[starts[rows]] * np.int64(block.shape[1]), columns[starts[rows + 1] - 1]
        # Where sizes are skewed, links among the largest levels coincide by chance, as shuffled ones do.
        real, chance = (len(rows) - len(present(first + ends)) for ends in (last, np.roll(last, 1)))
        return bool(len(rows) ** 2 < 2 * (real - 2 * chance) * FEW_NEIGHBOURS * block.shape[1])

    def each(self, function: Callable[[Band], T]) -> Iterator[T]:
        return in_threads(function, self.bands, self.threads if self.bands[len(self.eliminated) :] else 1)

    def apply(self, effects: Floats) -> Floats:
        """S @ effects, without forming S."""
        result, (is_small, columns) = np.ascontiguousarray(self.weights[:, None] * effects), self._small
        effects = np.ascontiguousarray(effects)
        rest = [i for i in range(len(self.others)) if not is_small[self.places[i].start]]
        places = [self.places[i] for i in rest]

        def pieces(task: Band | tuple[int, ...]) -> Iterable[tuple[slice, Floats]]:
            if not isinstance(task, Band):
                block = crossed(self.pairs, *(self.others[i] for i in task))
                return [] if block is None else [(self.places[task[0]], product(block, effects[self.places[task[1]]]))]
            band = replace(task, pairs=[task.pairs[i] for i in rest], places=places)
            means = band.divide(band.spread(effects))
            return [(place, -product(block.T, means)) for place, block in zip(places, band.pairs, strict=True)]

        if is_small.any():
            result -= columns @ effects[is_small]
            result[is_small] -= columns.T @ (effects * ~is_small[:, None])
        tasks = [*(self.bands if rest else ()), *permutations(range(len(self.others)), 2)]
        for found in in_threads(pieces, tasks, self.threads if self.entries > BAND_ENTRIES else 1):
            for place, piece in found:
                result[place] += piece
        return result

    @cached_property
    def _small(self) -> tuple[Mask, Floats]:
        """The levels of the small factors, such as years, and their columns of C' D⁻¹ C, which cost one iteration."""
        blocks = self.crossed[self.eliminated[0]]
        small = [isinstance(block, np.ndarray) and block.shape[1] <= SMALL_LEVELS for block in blocks]
        is_small = np.repeat(small, [block.shape[1] for block in blocks])

        def explained(band: Band) -> Floats:
            return band.gather(np.hstack(list(compress(band.pairs, small))) * band.inverse)

        return is_small, sum(self.each(explained) if any(small) else (), np.zeros((self.size, is_small.sum())))

    def diagonal(self) -> Floats:
        """Of S; or a little more, where a pair is stored twice."""

        def explained(band: Band) -> Floats:
            squares = (block.squared() if isinstance(block, Sparse) else np.square(block) for block in band.pairs)
            return np.concatenate([block.T @ band.inverse[:, 0] for block in squares])

        return self.weights - sum(self.each(explained), np.zeros(self.size))

    def sparse(self) -> Matrix:
        """S as a sparse matrix."""
        from scipy.sparse import block_array, csr_array

        own, explained = (
            block_array([[csr_array(as_scipy(block)) for block in row] for row in blocks], format="csr")
            for blocks in (self._own(sparse=True), self._explained())
        )
        return own - explained

    @cached_property
    def dense(self) -> Floats:
        """S."""
        own, explained = (np.block([list(map(as_dense, row)) for row in m]) for m in (self._own(), self._explained()))
        matrix: Floats = own - explained
        return matrix

    @cached_property
    def root(self) -> Floats:
        """R, with R R' a generalised inverse of S."""
        if any(crossed(self.pairs, *pair) is None for pair in combinations([*self.eliminated, *self.others], 2)):
            # Slopes can leave a polynomial in the years open. Setting the last years to zero would extrapolate it.
            scale = self.weights[:, None] ** -0.5
            values, vectors = np.linalg.eigh(self.dense * scale * scale.T)
            kept: Floats = vectors[:, values > ROUNDING] * scale / np.sqrt(values[values > ROUNDING])
            return kept
        root, stands = ordered_root(self.dense, ROUNDING * self.weights)
        return root[:, stands]

    def nullity(self) -> int:
        scale = self.weights**-0.5
        return int((np.linalg.eigvalsh(self.dense * scale * scale[:, None]) < 1e-11).sum())

    def formed_entries(self) -> int:
        """An estimate of the entries of S, from a few of its rows."""
        sparse = [block.scipy for block in self._sparse]
        estimate = 2 * self.size * (self.size - sum(block.shape[1] for block in sparse))
        for block in sparse:
            chosen = np.linspace(0, block.shape[1] - 1, min(32, block.shape[1])).astype(int)
            rows = block[:, chosen].T.tocsr()
            estimate += sum((rows @ other).nnz for other in sparse) * block.shape[1] // len(chosen)
        return min(int(estimate), self.size**2)

    def _own(self, *, sparse: bool = False) -> list[list[Matrix]]:
        """The blocks of A."""

        def block(i: int, j: int) -> Matrix:
            if (pairs := crossed(self.pairs, self.others[i], self.others[j])) is not None:
                return pairs
            if not sparse:
                return np.diag(self.weights[self.places[i]] * (i == j))
            from scipy.sparse import diags_array

            return diags_array(self.weights[self.places[i]] * (i == j))

        return [[block(i, j) for j in range(len(self.others))] for i in range(len(self.others))]

    def _explained(self) -> list[list[Matrix]]:
        """The blocks of C' D⁻¹ C."""
        count = len(self.others)
        upper = [(i, j) for i in range(count) for j in range(i, count)]

        def block(left: Matrix, right: Matrix, inverse: Floats) -> Matrix:
            if isinstance(left, np.ndarray) and not isinstance(right, np.ndarray):
                return block(right, left, inverse).T
            return product(left.T, scale_rows(right, inverse))

        def products(band: Band) -> list[Matrix]:
            pairs = list(map(as_scipy, band.pairs))
            return [block(pairs[i], pairs[j], band.inverse) for i, j in upper]

        # Adding sparse matrices copies them, so the bands here are few.
        totals: dict[tuple[int, int], Matrix] = {}
        for pieces in in_threads(products, self._cut(min(len(self.bands), 8)), self.threads):
            totals = {key: totals[key] + piece if totals else piece for key, piece in zip(upper, pieces, strict=True)}
        return [[totals[i, j] if i <= j else totals[j, i].T for j in range(count)] for i in range(count)]


def product(left: Matrix, right: Matrix) -> Matrix:
    """`left @ right`. Unlike `@`, `np.dot` lets other threads run when the result is small."""
    if not isinstance(right, np.ndarray):
        return as_scipy(left) @ right
    return np.dot(left, right) if isinstance(left, np.ndarray) else left @ right


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """`matrix` is NumPy's or SciPy's, and `factors` is (rows, 1)."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors
    scaled = copy(matrix)
    scaled.data = matrix.data * np.repeat(factors[:, 0], np.diff(matrix.indptr))
    return scaled
