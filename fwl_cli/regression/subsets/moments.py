"""What one pass gathers for the variance of every subset.

A subset's regressors and residuals are combinations of a few columns, so its scores are combinations of the products
of those columns, two at a time. Sums of the products by cluster, or their cross-products over the rows, therefore give
every subset's meat, and its effective number of clusters or rows too. Only a correction for leverage is not linear in
them, and is applied to each subset's own scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from fwl_cli.batch import Floats, Ints, Mask, Sample
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums, Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.design.blocks import Block, cross
from fwl_cli.regression.subsets.lines import Lines
from fwl_cli.regression.variance.clusters.cr1 import Clustered
from fwl_cli.regression.variance.sandwich import ROWS, Covariance, Sandwich, Size, Variance
from fwl_cli.regression.variance.scores import Scores

CACHED_CELLS = 2**17
SHORT_BLOCK = 1024  # rows, whose products stay in the cache while each subset meets them
HELD_CELLS = 2**21
LEAST_RUN = 8  # rows of one level that follow each other, from which summing the runs first is quicker
LEAST_MEAT = 1e-6  # of the sums that cancel to form it; a smaller one has lost too many digits


@frozen()
class Products:
    """Of each of `q` orthonormal columns with itself, with the later ones, and with each outcome's residual."""

    q: int
    outcomes: int

    def __len__(self) -> int:
        return self.q * (self.q + 1) // 2 + self.q * self.outcomes

    @cached_property
    def _pairs(self) -> tuple[Ints, ...]:
        return np.triu_indices(self.q, m=self.q + self.outcomes)

    def of(self, columns: Floats, weights: Floats | None) -> Floats:
        """From (q + outcomes, rows) to (products, rows)."""
        products, start = np.empty((len(self), columns.shape[1])), 0
        for i, column in enumerate(columns[: self.q] if weights is None else columns[: self.q] * weights):
            np.multiply(column, columns[i:], out=products[start : (start := start + len(columns) - i)])
        return products

    def of_runs(self, columns: Floats, weights: Floats | None, starts: Ints) -> Floats:
        """(products, runs): their sums over runs of rows. One product at a time stays in the cache."""
        weighted = columns if weights is None else columns[: self.q] * weights
        return np.array([np.add.reduceat(weighted[i] * columns[j], starts) for i, j in zip(*self._pairs, strict=True)])

    def weights(self, form: Floats) -> Floats:
        """Those that give Σ form[i, j] · column i · column j, for `form` (…, q, q + outcomes)."""
        first, second = self._pairs
        mirrored = (first < second) & (second < self.q)
        weights: Floats = form[..., first, second]
        weights[..., mirrored] += form[..., second[mirrored], first[mirrored]]
        return weights

    def errors(self, lines: Lines, outcome: int) -> Floats:
        """(subsets, q + outcomes): the residuals' coordinates."""
        own = np.broadcast_to(np.eye(self.outcomes)[outcome], (len(lines.errors), self.outcomes))
        return np.hstack([lines.errors[:, outcome], own])

    def scores(self, lines: Lines, outcome: int) -> Floats:
        """(subsets, terms, products)."""
        return self.weights(lines.regressors[..., None] * self.errors(lines, outcome)[:, None, None])

    def squares(self, form: Floats) -> Floats:
        """As `weights`, for a form (…, q, q) in the orthonormal columns alone."""
        return self.weights(np.concatenate([form, np.zeros((*form.shape[:-1], self.outcomes))], axis=-1))


@frozen()
class Moments(Variance):
    """It takes a variance's place in the pass over the fullest model's residuals."""

    inner: Variance
    products: Products
    by_row: bool
    # For a variance that needs leverage: the lines, and the weights that give what each lacks of the fullest's.
    lines: Lines | None = field(default=None, repr=False)
    lacking: Floats | None = field(default=None, repr=False)

    @property
    def scored(self) -> Sequence[Term]:
        return self.inner.scored

    @property
    def needs_leverage(self) -> bool:
        return self.inner.needs_leverage

    def gather(self, scores: Scores) -> Totals:
        block, columns = scores.block, np.concatenate([scores.x, scores.e])
        totals = Totals({factor: self._by_level(block, columns, factor) for factor in self.scored})
        if self.by_row:
            repeats = self.repeats(block)
            weights = block.weights if repeats is None else np.sqrt(repeats)
            for rows in pieces(columns.shape[1], max(CACHED_CELLS // len(self.products), 512)):
                products = self.products.of(columns[:, rows], None if weights is None else weights[rows])
                totals += Totals({ROWS: cross(products, products)})
        if scores.leverage is not None:
            for rows in pieces(columns.shape[1], SHORT_BLOCK):
                meat = self._corrected(_part(block, rows), columns[:, rows], scores.leverage[rows])
                totals += Totals(meat=np.concatenate(list(meat)))
        return totals

    def _by_level(self, block: Block, columns: Floats, factor: Term) -> LevelSums:
        dummies, weights = block.dummies(factor), block.weights
        starts = np.flatnonzero(np.diff(dummies.codes, prepend=-1))
        if len(starts) > columns.shape[1] // LEAST_RUN:
            return dummies.cross(self.products.of(columns, weights))
        return LevelSums(dummies.codes[starts], dummies.size, self.products.of_runs(columns, weights, starts))

    def _corrected(self, block: Block, columns: Floats, fullest: Floats) -> Iterator[Floats]:
        """The meat of some lines at a time, (lines, outcomes, terms, terms)."""
        assert self.lines and self.lacking is not None
        products, terms = self.products.of(columns, None), self.lines.rows.shape[1]
        for some in pieces(len(self.lacking), max(CACHED_CELLS // 4 // (terms * SHORT_BLOCK), 4)):
            lines, leverage = self.lines[some], fullest - self.lacking[some] @ products
            x = (lines.regressors.reshape(-1, self.products.q) @ columns[: self.products.q]).reshape(
                len(leverage), terms, -1
            )
            errors = (self.products.errors(lines, outcome) @ columns for outcome in range(self.products.outcomes))
            yield np.stack([self.inner.gather(_OwnScores(block, x, e, leverage))["meat"] for e in errors], 1)


def _part(block: Block, rows: slice) -> Block:
    start, stop, _ = rows.indices(block.values.shape[1])
    weights = None if block.weights is None else block.weights[rows]
    places = slice(block.rows.start + start, block.rows.start + stop)
    return Block(block.frame, block.batch, places, block.values[:, rows], weights)


class _OwnScores(Scores):
    """Each of the errors has its own regressors, (errors, terms, rows), and its own leverage."""

    def squared(self, errors: Floats) -> Any:
        scores = self.x * errors[:, None]
        return scores @ scores.mT


class Gathered:
    """The moments after the pass. For each unit it has a table (levels, products) that stands for its sums."""

    def __init__(self, moments: Moments, totals: Totals, sample: Sample) -> None:
        self.products, self.sample = moments.products, sample
        self._meat: Floats | None = totals.pop("meat", None)
        self._tables: dict[Term, Floats] = {}
        while totals:
            unit, total = totals.popitem()
            if unit == ROWS:
                self._tables[unit] = _root(total)
            elif isinstance(moments.inner, Clustered) and len(total.table) > len(self.products):
                self._tables[unit] = _root(cross(total.table.T, total.table.T))
            else:
                self._tables[unit] = total.table
        self._norms = {unit: np.sqrt(np.einsum("ij,ij->j", table, table)) for unit, table in self._tables.items()}

    def at_once(self, terms: int) -> int:
        """How many lines fit in the working memory."""
        longest = max([2 * len(self.products), *map(len, self._tables.values())])
        return max(HELD_CELLS // (longest * terms), 1)

    def covariance(
        self, variance: Variance, lines: Lines, places: Ints, outcome: int, rss: Floats, size: Size
    ) -> tuple[Covariance, Mask]:
        """For the lines at `places` among all, which take the place of outcomes; and which kept enough digits."""
        weights, sound = self.products.scores(lines, outcome), np.ones(len(rss), bool)
        gathered: dict[object, Floats] = {}
        for unit in variance.scored or variance.units:
            scores = gathered[unit] = self._tables[unit] @ weights.reshape(-1, len(self.products)).T
            meat = np.einsum("ij,ij->j", scores, scores).reshape(weights.shape[:2])
            sound &= (meat > LEAST_MEAT * (np.abs(weights) @ self._norms[unit]) ** 2).all(axis=1)
        if ROWS in gathered:
            own = gathered.pop(ROWS).T.reshape(*weights.shape[:2], -1)
            gathered["meat"] = (
                self._meat[places, outcome] if variance.needs_leverage and self._meat is not None else own @ own.mT
            )
        return variance.covariance(Sandwich(np.eye(weights.shape[1]), rss, size, self.sample, gathered)), sound

    def effective_numbers(self, units: Sequence[Term], lines: Lines) -> Mapping[Term, Floats]:
        """G* (subsets, terms). The levers have unit norm, so their shares sum to 1."""
        levers = lines.levers
        weights = self.products.squares(levers[..., None] * levers[..., None, :])
        return {unit: 1 / np.square(weights @ self._tables[unit].T).sum(axis=2) for unit in units}


def _root(gram: Floats) -> Floats:
    """A square table whose columns have these cross-products."""
    scale = np.sqrt(gram.diagonal()) + 1e-300
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    root: Floats = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * scale
    return root


def pieces(count: int, most: int) -> Iterator[slice]:
    return (slice(start, start + most) for start in range(0, count, most))
