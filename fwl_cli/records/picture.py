"""What `fwl plot` draws, as frozen data in the units of its axes. Names are raw: each renderer escapes them."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from fwl_cli.frozen import frozen
from fwl_cli.records.result import Estimate, Fit, Result

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
SINCE = "periods since treatment"  # what runs across an event study
Pair = tuple[float, float]


@frozen()
class Axis:
    low: float
    high: float
    names: Mapping[float, str] | None = None  # by position, where the axis holds levels and not numbers


@frozen()
class Points:
    x: Floats
    y: Floats
    weights: Floats | None  # scaled to a mean of 1
    sampled: int | None  # the size of the seeded sample, where these are not all the rows


@frozen()
class Density:
    weights: Floats  # (y, x) of equal cells that fill the axes from their low ends, as shares of the heaviest cell


@frozen()
class BinMeans:
    x: Floats
    y: Floats


@frozen()
class Slope:
    """A line across the x axis, and the lines of its interval's ends, each at the axis's ends and where they cross."""

    estimate: Estimate
    x: Floats
    y: Floats
    low: Floats
    high: Floats


@frozen()
class Scatter:
    x: Axis
    y: Axis
    marks: Points | Density | BinMeans
    slope: Slope | None  # None where the instruments identify nothing without the controls
    outside: int  # rows, or bin means, beyond the axes
    outside_variation: float  # their share of the sum of squares along x
    jittered: bool


@frozen()
class Relation:
    """One outcome against one term. Each slope is that of least squares through all the rows of its scatter."""

    fit: Fit
    term: str
    raw: Scatter
    residual: Scatter
    category: str | None  # where the raw x axis is labelled with its two levels


@frozen()
class Entry:
    position: float
    estimate: Estimate | None  # None: a reference level, which is zero by construction


@frozen()
class Chart:
    """Estimates with their intervals, for the levels of a treatment, for groups or for several terms."""

    outcome: str
    subject: str  # the term or treatment, and the group; empty where the entries are the terms
    against: str  # the term's reference level, where the entries are groups
    across: str  # what the entries are levels of; empty where they are terms
    levels: Axis
    values: Axis
    entries: tuple[Entry, ...]
    upright: bool  # the levels run from left to right, and not down the side
    cut: int  # intervals that run beyond `values`


@frozen()
class Pooled:
    """A curve whose neighbouring specifications share columns."""

    edges: Floats  # (columns + 1,), counted in specifications
    low: Floats  # the least of their intervals' ends
    high: Floats
    included: Floats  # (items, columns): the share of them that has the item


@frozen()
class Curve:
    """One term's estimates over the specifications. Each array has one figure for each of them, from left to right."""

    outcome: str
    subject: str  # the term, and the group
    items: tuple[str, ...]
    ranked: bool  # by their estimates, as subsets are; steps keep their order
    coef: Floats
    low: Floats
    high: Floats
    significant: Mask
    included: Mask  # (items, specifications)
    values: Axis
    cut: int  # intervals that run beyond `values`
    findings: str  # their range, and how many have each sign

    def pooled(self, columns: int) -> Pooled:
        edges = np.unique(np.linspace(0, len(self.coef), columns + 1).round().astype(int))
        low, high = np.minimum.reduceat(self.low, edges[:-1]), np.maximum.reduceat(self.high, edges[:-1])
        included = np.add.reduceat(self.included, edges[:-1], axis=1, dtype=float) / np.diff(edges)
        return Pooled(edges.astype(float), low, high, included)

    def landmarks(self, marks: str) -> Iterator[tuple[str, str, int]]:
        """The name, the mark and the place of the specifications with no item and with all, if they were estimated."""
        found = {"no item": ~self.included.any(axis=0), "every item": self.included.all(axis=0)}
        for (name, where), mark in zip(found.items(), marks, strict=True):
            if where.any():
                yield name, mark, int(where.argmax())


@frozen()
class Wording:
    """The user's own words. None leaves the usual ones, and empty text leaves none."""

    title: str | None = None
    x: str | None = None
    y: str | None = None
    footnote: bool = True


@frozen()
class Picture:
    result: Result
    relations: tuple[Relation, ...]
    charts: tuple[Chart, ...]
    curves: tuple[Curve, ...] = ()
    sources: tuple[tuple[str, Result], ...] = ()  # several models by name, where `result` holds them as its groups
    wording: Wording = Wording()
