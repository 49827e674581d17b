"""Each cluster's own cross-products of the regressors, fixed effects included, and of them with the residuals.

Let the columns of U be an orthonormal basis of all the regressors, with rows scaled by √w. A coefficient is then
l'U'y for some loadings l. All that CR2, the jackknife and the wild bootstrap need of cluster g is C = U_g'U_g and
U_g'e_g. C is as wide as the model has parameters, so it is never formed, but applied to vectors from sums by cluster
and level. A vector has a coordinate for each dense column, for each independent level outside the largest factor, and
for each level of that factor that the cluster meets.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import TypeVar

import numpy as np

from fwl_cli.batch import MISSING, Batch, Floats, Ints, Sample, Source
from fwl_cli.frozen import frozen
from fwl_cli.keys import present
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.request import Term, term_name
from fwl_cli.regression.design.blocks import Block, Dummies, Formula, Frame, cross
from fwl_cli.regression.design.pairs import Matrix, PairPlan, SparsePairs, as_dense
from fwl_cli.regression.partial import leverage
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.cholesky import inverse_root

T = TypeVar("T")
CHOSEN: Term = ("",)  # as a factor: the clusters that were chosen. No column has this name.
MOST_WORK = 2e10  # the clusters, times the square of the levels outside the largest factor
NOISE = 1e12  # by which the squares of some levels' effects may cancel, before what is left is rounding error
RUN_CELLS = 2**20  # the numbers that a run of clusters works on at a time
LOOP_CELLS = 2000  # products of a row's values that take as long as one turn of a Python loop


def too_large(clusters: int, effects: Sequence[int]) -> str | None:
    """The limit that a model passes, in words. `effects` has the levels of each factor."""
    most = min(leverage.MOST_LEVELS, int((MOST_WORK / clusters) ** 0.5))
    if (levels := leverage.levels_to_invert(effects)) <= most:
        return None
    return (
        f"With {clusters:,} clusters it is limited to {most:,} levels outside the largest factor, "
        f"and this model has {levels:,}."
    )


@frozen()
class Vectors:
    """One for each cluster, as the rows of blocks that lie side by side. A block after the first is sparse."""

    blocks: Sequence[Matrix]

    def __getitem__(self, clusters: Ints) -> "Vectors":
        return Vectors([block[clusters] for block in self.blocks])

    def cross(self, other: "Vectors") -> Floats:
        """(clusters, the other's clusters)."""
        crossed: Floats = np.sum([as_dense(a @ b.T) for a, b in zip(self.blocks, other.blocks, strict=True)], axis=0)
        return crossed

    def squares(self) -> Floats:
        squares: Floats = np.sum([(block * block).sum(axis=1) for block in self.blocks], axis=0)
        return squares

    def squared_crosses(self) -> float:
        """The sum of the squares of `self.cross(self)`, which would be too large to form."""
        dense, *rest = self.blocks
        total = np.square(dense @ dense.T if len(dense) < dense.shape[1] else dense.T @ dense).sum()
        for sparse in rest:
            by_cluster, by_level = (
                np.square(n, dtype=float).sum() for n in (np.diff(sparse.indptr), np.bincount(sparse.indices))
            )
            gram = sparse.T @ sparse if by_cluster < by_level else sparse @ sparse.T
            step = 1 + RUN_CELLS // sparse.shape[1]
            mixed = (np.square(sparse.T @ dense[:, at : at + step]).sum() for at in range(0, dense.shape[1], step))
            total += np.square(gram.data).sum() + 2 * sum(mixed)
        return float(total)


class ClusterProducts:
    """It takes two passes: one for the levels that each cluster meets, and one for the sums."""

    def __init__(self, basis: Basis, cluster: Term, sample: Sample, only: Ints | None = None) -> None:
        """With `only`, the ascending codes of some clusters, it holds just those."""
        source, frame = sample.source, basis.frame
        name, self.count = term_name(cluster), len(sample.factors[cluster] if only is None else only)
        if only is not None:
            places = np.full(frame.size(cluster), MISSING, np.int32)
            places[only] = np.arange(len(only))
            source, cluster = _Some(source, partial(_renumbered, cluster, places)), CHOSEN
            frame = replace(frame, sizes={**frame.sizes, CHOSEN: len(only)})
        regressors, y = (
            basis.columns([*basis.roles.controls, *basis.roles.treatments]),
            basis.columns(basis.roles.outcomes),
        )
        self.root = inverse_root(regressors.cross(regressors))
        """Its rows are the loadings of the working regressors' coefficients."""
        orthonormal = self.root.T @ regressors
        columns = orthonormal | y - y.cross(orthonormal) @ orthonormal
        self.system = basis.effects.system if basis.effects else None
        self.width = len(orthonormal)
        system, self.outcomes = self.system, len(y)
        root = system.root if system and system.size else np.zeros((0, 0))
        self.level_root = root[:, system.weights @ np.square(root) < NOISE] if system else root
        groups = [system.eliminated, *([other] for other in system.others)] if system else []
        largest, self.depth = (groups[0][0], len(groups[0])) if groups else ((), 1)
        cells = cells_of(source, frame, cluster, largest) if groups else np.zeros(0, int)
        # The largest factor's slopes lie beside it, as if they were further levels.
        self.largest = self.depth * (frame.size(largest) if groups else 1)
        self.owners, self.levels = np.divmod((self.depth * cells[:, None] + range(self.depth)).ravel(), self.largest)
        self.nested = only is None and len(self.levels) <= self.largest
        sizes = [self.count * frame.size(group[0]) if i else len(self.levels) for i, group in enumerate(groups)]
        needed = 8 * (1 + sample.memory.threads) * (len(columns) + 1) * (self.count * self.width + sum(sizes))
        sample.memory.require(needed, f"The table of the sums within each cluster of '{name}'")
        names = f"levels in the clusters of '{name}'"
        pairs = [*combinations(range(len(groups)), 2), *[(0, 0)] * (self.depth > 1 and not self.nested)]
        plans = {
            (a, b): PairPlan((sizes[a], sizes[b]), False, names, sample.rows, sample.memory, needed) for a, b in pairs
        }
        homes = np.argsort(self.levels[:: self.depth]) if self.nested else None
        gather = _Gather(columns.formula(), self.width, cluster, groups, sizes, cells, homes, plans)
        totals = frame.total(source, gather, "clusters", 2 * len(columns))
        self.gram = np.empty((self.count, self.width, len(columns)))
        for i in range(self.width):
            self.gram[:, i, i:] = totals.pop(("gram", i)).table
            self.gram[:, i + 1 :, i] = self.gram[:, i, i + 1 : self.width]
        self.sums = [totals["levels", i].table for i in range(len(groups))]  # (cells, columns + 1), the weights last
        self.pairs = {pair: plan.matrix(totals.pop(pair)).scipy for pair, plan in plans.items()}

    def runs(self) -> Iterator["Run"]:
        levels = self.system.size if self.system else 0
        work = np.bincount(self.owners, minlength=self.count) * (self.width + levels * (not self.nested))
        ends = np.cumsum(work + self.width * (self.width + levels))
        cuts = np.unique([0, *np.searchsorted(ends, np.arange(RUN_CELLS, ends[-1], RUN_CELLS)), self.count]).tolist()
        return (Run(self, start, stop) for start, stop in pairwise(cuts))

    def joined(self, pieces: Sequence[tuple[Floats, Floats]]) -> Vectors:
        """From `Run.split` of a vector of each run. It must be net of the largest factor, if that is nested."""
        dense, cells = (np.concatenate(each) for each in zip(*pieces, strict=True))
        if self.nested:
            return Vectors([dense])
        from scipy.sparse import csr_array

        return Vectors([dense, csr_array((cells, (self.owners, self.levels)), shape=(self.count, self.largest))])


class Run:
    """Some consecutive clusters. Their vectors lie in one flat array: first all the dense coordinates."""

    def __init__(self, products: ClusterProducts, start: int, stop: int) -> None:
        self.products, self.clusters, self.count = products, slice(start, stop), stop - start
        system, cells = products.system, slice(*np.searchsorted(products.owners, [start, stop]).tolist())
        self.owners, self.levels = products.owners[cells] - start, products.levels[cells]
        self.root = products.level_root
        self.places = system.places if system else []
        self.inverse = system.inverse[self.levels // products.depth, 0] if system else np.zeros(0)
        self.width = products.width + self.root.shape[1]
        spans = [cells, *(slice(start * (at.stop - at.start), stop * (at.stop - at.start)) for at in self.places)]
        self.sums = [sums[span] for sums, span in zip(products.sums, spans, strict=False)]
        self.pairs = {(a, b): _block(matrix, spans[a], spans[b]) for (a, b), matrix in products.pairs.items()}

    def split(self, vector: Floats) -> tuple[Floats, Floats]:
        """The dense coordinates (clusters, width), and those of the largest factor's levels."""
        return vector[: self.count * self.width].reshape(self.count, -1), vector[self.count * self.width :]

    def each(self, loadings: Floats) -> Floats:
        """The vector in which every cluster has these."""
        vector = np.zeros(self.count * self.width + len(self.owners))
        self.split(vector)[0][:, : len(loadings)] = loadings
        return vector

    def dots(self, left: Floats, right: Floats) -> Floats:
        """(clusters,)."""
        (a, b), (c, d) = self.split(left), self.split(right)
        dots: Floats = np.einsum("ij,ij->i", a, c) + np.bincount(self.owners, b * d, self.count)
        return dots

    def scaled(self, vector: Floats, factors: Floats) -> Floats:
        """Each cluster's coordinates times its own factor."""
        dense, cells = self.split(vector)
        return np.concatenate([(dense * factors[:, None]).ravel(), cells * factors[self.owners]])

    def residuals(self, outcome: int) -> Floats:
        """U_g'e_g."""
        column = self.products.width + outcome
        return self._coordinates(self.products.gram[self.clusters, :, column], [sums[:, column] for sums in self.sums])

    def apply(self, vector: Floats) -> Floats:
        """C times it."""
        k, (dense, cells) = self.products.width, self.split(vector)
        slopes = dense[:, :k]
        crossed: Floats = np.einsum("gij,gj->gi", self.products.gram[self.clusters, :, :k], slopes)
        if not self.sums:
            return crossed.ravel()
        # What the coordinates stand for: each cluster's own effects for every factor.
        others = dense[:, k:] @ self.root.T
        effects = [others[:, at].ravel() for at in self.places]
        taken = sum(pairs @ each for pairs, each in zip(self._whole_pairs, effects, strict=True))
        effects.insert(0, cells * np.sqrt(self.inverse) - taken * self.inverse)
        by_level = [sums[:, -1] * each for sums, each in zip(self.sums, effects, strict=True)]
        if not self.products.nested:
            by_level[0] += np.einsum("ij,ij->i", self.sums[0][:, :k], slopes[self.owners])
            crossed += LevelSums(self.owners, self.count, self.sums[0][:, :k].T * effects[0]).table
        for part in range(1, len(effects)):
            table = self.sums[part].reshape(self.count, -1, self.sums[part].shape[1])[:, :, :k]
            by_level[part] += np.einsum("glk,gk->gl", table, slopes).ravel()
            crossed += np.einsum("glk,gl->gk", table, effects[part].reshape(self.count, -1))
        for (a, b), pairs in self.pairs.items():
            by_level[b] += pairs.T @ effects[a]
            if a or not self.products.nested:
                by_level[a] += pairs @ effects[b]
        return self._coordinates(crossed, by_level)

    def _coordinates(self, crossed: Floats, by_level: Sequence[Floats]) -> Floats:
        """U_g'v, from the cross-products of v with the dense columns and with each factor's dummies."""
        if not by_level:
            return crossed.ravel()
        cells, *others = by_level
        if self.products.nested:
            cells = np.zeros_like(cells)  # Every vector here is net of a nested factor.
        else:
            others = [own - p.T @ (cells * self.inverse) for own, p in zip(others, self._whole_pairs, strict=True)]
        levels = np.hstack([crossed[:, :0], *(own.reshape(self.count, -1) for own in others)])
        return np.concatenate([np.hstack([crossed, levels @ self.root]).ravel(), cells * np.sqrt(self.inverse)])

    @cached_property
    def _whole_pairs(self) -> list[Matrix]:
        """As `pairs` with the largest factor, but over all of a level's rows, in whatever cluster."""
        system = self.products.system
        if self.products.nested or not system or not system.size:
            return [self.pairs[0, 1 + part] for part in range(len(self.places))]
        from scipy.sparse import csr_array, vstack

        whole, depth = [], self.products.depth
        order = np.arange(len(self.levels)).reshape(depth, -1).T.ravel()
        for blocks in zip(*system.crossed.values(), strict=True):
            stacked = [csr_array(block[self.levels[::depth] // depth]) for block in blocks]
            rows, size = vstack(stacked, format="csr")[order] if depth > 1 else stacked[0], blocks[0].shape[1]
            columns = rows.indices + np.repeat(self.owners * size, np.diff(rows.indptr))
            whole.append(csr_array((rows.data, columns, rows.indptr), shape=(len(self.levels), self.count * size)))
        return whole


def _block(matrix: Matrix, rows: slice, columns: slice) -> Matrix:
    """A diagonal block of a block-diagonal sparse matrix."""
    starts = matrix.indptr[rows.start : rows.stop + 1]
    entries, shape = slice(starts[0], starts[-1]), (rows.stop - rows.start, columns.stop - columns.start)
    return type(matrix)((matrix.data[entries], matrix.indices[entries] - columns.start, starts - starts[0]), shape)


@frozen()
class _Some:
    """A source whose batches are narrowed first."""

    source: Source
    narrow: Callable[[Batch], Batch]

    def map(self, function: Callable[[Batch], T], stage: str) -> Iterator[T]:
        return self.source.map(partial(_in_turn, self.narrow, function), stage)

    def first(self, function: Callable[[Batch], T]) -> T:
        return next(self.map(function, "clusters"))


def _in_turn(narrow: Callable[[Batch], Batch], function: Callable[[Batch], T], batch: Batch) -> T:
    return function(narrow(batch))


def _renumbered(cluster: Term, places: Ints, batch: Batch) -> Batch:
    codes = places[batch.codes[cluster]]
    return replace(batch, codes={**batch.codes, CHOSEN: codes}).only(codes != MISSING)


def cells_of(source: Source, frame: Frame, cluster: Term, factor: Term) -> Ints:
    """The pairs of a cluster and a level that occur, each as one number, in order."""
    if cluster == factor:
        return np.arange(frame.size(factor)) * (frame.size(factor) + 1)
    found: list[Ints] = []
    for cells in source.map(partial(_cells_of, cluster, factor, frame.size(factor)), "clusters"):
        found.append(cells)
        if sum(map(len, found)) > 3 * len(found[0]):
            found = [present(np.concatenate(found))]
    return present(np.concatenate(found))


def _cells_of(cluster: Term, factor: Term, size: int, batch: Batch) -> Ints:
    return present(batch.codes[cluster].astype(np.int64) * size + batch.codes[factor])


@frozen()
class _Gather:
    """What the pass does to each block. It holds no source, so it can travel to a worker."""

    columns: Formula  # the orthonormal ones, then the residuals
    width: int  # of the orthonormal ones
    cluster: Term
    groups: Sequence[Sequence[Term]]  # the largest factor with its slopes, then each other factor or slope alone
    sizes: Sequence[int]  # each group's cells
    cells: Ints  # the largest factor's
    homes: Ints | None  # the cell of each of its levels, where it is nested
    plans: Mapping[tuple[int, int], PairPlan]

    def __call__(self, block: Block) -> Totals:
        values, clusters = self.columns(block), block.dummies(self.cluster)
        weighted, weights = block.weighted(values), block.weighted(block.values[0])
        totals = self._grams(clusters.codes, clusters.size, weighted, values)
        split: list[tuple[int, Dummies]] = []
        for place, group in enumerate(self.groups):
            first = block.dummies(group[0])
            if place or self.homes is None:
                codes: Ints = clusters.codes * first.size + first.codes
                codes = codes if place else np.searchsorted(self.cells, codes)
            else:
                codes = self.homes[first.codes]
            for depth, part in enumerate(group):
                own = Dummies(codes * len(group) + depth, self.sizes[place], block.dummies(part).times)
                totals += Totals({("levels", place): own.cross(np.vstack([weighted, _times(weights, own.times)]))})
                split.append((place, own))
        for (a, left), (b, right) in combinations(split, 2):
            if (a, b) in self.plans:
                products = _times(_times(weights, left.times), right.times).copy()
                totals += Totals({(a, b): SparsePairs(self.plans[a, b], left.codes, right.codes, products)})
        return totals

    def _grams(self, codes: Ints, size: int, weighted: Floats, values: Floats) -> Totals:
        """Each row of the upper triangle."""
        rows, met = range(self.width), present(codes)
        if self.width < 4 or len(met) * LOOP_CELLS > values.size * self.width // 2:
            return Totals({("gram", i): LevelSums(codes, size, weighted[i] * values[i:]) for i in rows})
        order = np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable")
        ends = np.searchsorted(codes[order], met[1:])
        left, right = (np.split(each.take(order, axis=1), ends, axis=1) for each in (weighted[: self.width], values))
        grams = np.array(list(map(cross, left, right)))
        return Totals({("gram", i): LevelSums(met, size, grams[:, i, i:].T) for i in rows})


def _times(values: Floats, factor: Floats | None) -> Floats:
    return values if factor is None else values * factor
