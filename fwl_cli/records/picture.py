"""What `fwl plot` draws, as frozen data in the units of its axes. Names are raw: each renderer escapes them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fwl_cli.records.result import Estimate, Fit, Result

Floats = NDArray[np.float64]
Pair = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    names: Mapping[float, str] | None = None  # by position, where the axis holds levels and not numbers


@dataclass(frozen=True)
class Points:
    x: Floats
    y: Floats
    weights: Floats | None  # scaled to a mean of 1
    sampled: int | None  # the size of the seeded sample, where these are not all the rows


@dataclass(frozen=True)
class Density:
    weights: Floats  # (y, x) of equal cells that fill the axes from their low ends, as shares of the heaviest cell


@dataclass(frozen=True)
class BinMeans:
    x: Floats
    y: Floats


@dataclass(frozen=True)
class Slope:
    """A line across the x axis, and the lines of its interval's ends, each at the axis's ends and where they cross."""

    estimate: Estimate
    x: Floats
    y: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Scatter:
    x: Axis
    y: Axis
    marks: Points | Density | BinMeans
    slope: Slope | None  # None where the instruments identify nothing without the controls
    outside: int  # rows, or bin means, beyond the axes
    outside_variation: float  # their share of the sum of squares along x
    jittered: bool


@dataclass(frozen=True)
class Relation:
    """One outcome against one term. Each slope is that of least squares through all the rows of its scatter."""

    fit: Fit
    term: str
    raw: Scatter
    residual: Scatter
    category: str | None  # where the raw x axis is labelled with its two levels


@dataclass(frozen=True)
class Entry:
    position: float
    estimate: Estimate | None  # None: a reference level, which is zero by construction


@dataclass(frozen=True)
class Chart:
    """Estimates with their intervals, for the levels of a treatment, for groups or for several terms."""

    outcome: str
    subject: str  # the term or treatment, and the group; empty where the entries are the terms
    across: str  # what the entries are levels of; empty where they are terms
    levels: Axis
    values: Axis
    entries: tuple[Entry, ...]
    upright: bool  # the levels run from left to right, and not down the side
    cut: int  # intervals that run beyond `values`


@dataclass(frozen=True)
class Picture:
    result: Result
    relations: tuple[Relation, ...]
    charts: tuple[Chart, ...]
