"""Conley's (1999) variance with a uniform kernel: the errors of any two rows within the cutoff may be correlated."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints
from fwl_cli.errors import InputError
from fwl_cli.level_sums import LevelSums
from fwl_cli.regression.design.blocks import Formula, Frame
from fwl_cli.regression.design.pairs import in_threads
from fwl_cli.regression.variance.sandwich import Covariance, FittedSandwich, Sandwich, Variance, outer_products

RADIUS = 6371.0  # km
LEAF_PAIRS = 2**16  # up to which every point of a branch is measured against every candidate
THREADED = 4096  # points from which the two halves of the tree get a thread each
PLACE_BYTES = 240  # beside its scores: a place's coordinates, and its share of the search for neighbours
CANCELLED = 1e-12  # of the variance without neighbours: what is left is rounding error


class Conley(Variance):
    takes_a_pass = True

    def covariances(self, sandwiches: Sequence[FittedSandwich]) -> list[Covariance]:
        """One search for neighbours serves all the regressions."""
        places, scores = self._by_place(sandwiches)
        chord = 2 * math.sin(min((self.model.cutoff or 0) / RADIUS, math.pi) / 2)
        around = neighbour_sums(_on_sphere(places), scores, chord, sandwiches[0].sample.memory.threads)
        ends = np.cumsum([len(each.regressors) * len(each.residuals) for each in sandwiches])[:-1]
        return list(map(_covariance, sandwiches, np.hsplit(scores, ends), np.hsplit(around, ends)))

    def undefined(self, term: str) -> str:
        return (
            f"The Conley variance of '{term}' is not positive at --cutoff {self.model.cutoff:g}, so it has no SE. "
            "A uniform kernel allows that, above all where the cutoff is large for the area. "
            "Use a shorter --cutoff, or --cluster by region."
        )

    def _by_place(self, sandwiches: Sequence[FittedSandwich]) -> tuple[Floats, Floats]:
        """The distinct places (places, 2), and the sums of their rows' scores (places, scores)."""
        sample, frame = sandwiches[0].sample, sandwiches[0].frame
        formulas = [(each.regressors.formula(), each.residuals.formula()) for each in sandwiches]
        place_bytes = PLACE_BYTES + 40 * sum(len(x) * len(e) for x, e in formulas)
        pieces, seen = [], 0
        for rows, *piece in sample.source.map(partial(_of_batch, frame, formulas, self.model.coordinates), "places"):
            pieces.append(piece)
            held, seen = sum(len(places) for places, _ in pieces), seen + rows
            if held > 3 * len(pieces[0][0]) + 2**18 or held * place_bytes > sample.memory.free:
                pieces = [list(_merged(*map(np.concatenate, zip(*pieces, strict=True))))]
                if (held := len(pieces[0][0])) * place_bytes > sample.memory.free:
                    sample.memory.require(held * sample.rows // seen * place_bytes, "The table of each place's scores")
        return _merged(*map(np.concatenate, zip(*pieces, strict=True)))


def _covariance(sandwich: Sandwich, scores: Floats, around: Floats) -> Covariance:
    size, outcomes = sandwich.size, len(sandwich.rss)
    meat = outer_products(scores, around, outcomes)
    meat[np.abs(meat) < CANCELLED * np.abs(outer_products(scores, scores, outcomes))] = 0
    correction = size.n / size.df
    return Covariance(
        sandwich.around((meat + meat.transpose(0, 2, 1)) * (correction / 2)), size.df, correction=correction
    )


def _of_batch(
    frame: Frame, formulas: Sequence[tuple[Formula, Formula]], coordinates: Sequence[str], batch: Batch
) -> tuple[int, Floats, Floats]:
    places = np.column_stack([batch.column(name) for name in coordinates]).astype(float)
    for name, degrees, kind, most in zip(coordinates, places.T, ("latitude", "longitude"), (90, 360), strict=True):
        if (outside := np.abs(degrees) > most).any():
            raise InputError(
                f"--coordinates: '{name}' is {degrees[outside.argmax()]:g} in row {batch.rows[outside.argmax()] + 1:,}"
                f", which is no {kind}. Give the latitude and then the longitude, both in degrees."
            )
    scores = np.empty((sum(len(x) * len(e) for x, e in formulas), len(batch)))
    for block in frame.blocks(batch, len(scores)):
        each = [(block.weighted(e(block))[:, None] * x(block)).reshape(len(x) * len(e), -1) for x, e in formulas]
        scores[:, block.rows] = np.vstack(each)
    return len(batch), *_merged(places, scores.T)


def _merged(places: Floats, scores: Floats) -> tuple[Floats, Floats]:
    latitudes = np.sort(places[:, 0])
    if (latitudes[1:] != latitudes[:-1]).all():
        return places, scores
    found, codes = np.unique(places[:, 0] + 1j * places[:, 1], return_inverse=True)
    return np.column_stack([found.real, found.imag]), LevelSums(codes, len(found), scores.T).table


def _on_sphere(places: Floats) -> Floats:
    """(3, places). In space, the date line and the poles are like anywhere else."""
    latitude, longitude = np.radians(places.T)
    return np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])


def neighbour_sums(points: Floats, values: Floats, reach: float, threads: int) -> Floats:
    """For each of `points` (3, n), the sum of `values` (n, r) over the points within `reach`, itself included.

    It descends a k-d tree. A candidate that is within reach of a whole branch is added once, one that is beyond all
    of it is dropped, and only the rest go on to its halves.
    """
    sums, values = np.empty(values.shape), np.ascontiguousarray(values)

    def descend(own: Ints, candidates: Ints, total: Floats, threads: int) -> None:
        here = points.take(own, axis=1)
        low, high = here.min(axis=1), here.max(axis=1)
        centre = (low + high)[:, None] / 2
        near = points.take(candidates, axis=1)
        here -= centre
        near -= centre
        squares, distances = np.einsum("ij,ij->j", here, here), np.einsum("ij,ij->j", near, near)
        radius = math.sqrt(squares.max())
        inside = distances <= (reach - radius) ** 2 if reach >= radius else np.zeros(len(candidates), bool)
        unsure = np.flatnonzero(~inside & (distances <= (reach + radius) ** 2))
        total, candidates = total + values[candidates[inside]].sum(axis=0), candidates[unsure]
        if len(own) * len(unsure) <= LEAF_PAIRS or len(own) == 1:
            # |p − q|² ≤ reach², with everything measured from the centre, so that a short cutoff keeps its digits.
            right = np.vstack([near.take(unsure, axis=1), distances[unsure]])
            slack = np.vstack([2 * here, np.full(len(own), -1.0)]).T @ right
            np.greater_equal(slack, (squares - reach**2)[:, None], out=slack)
            sums[own] = total + slack @ values.take(candidates, axis=0)
            return
        halves = np.array_split(own[np.argpartition(here[(high - low).argmax()], len(own) // 2)], 2)
        del here, near, squares, distances, inside, unsure  # or every level above a leaf would hold its own
        threads = threads if len(own) >= THREADED else 1
        list(in_threads(lambda half: descend(half, candidates, total, threads // 2), halves, threads))

    every = np.arange(len(values))
    descend(every, every, np.zeros(values.shape[1]), threads)
    return sums
