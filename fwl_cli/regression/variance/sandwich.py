"""What every variance offers. Each is bread × meat × bread over the regressors' scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fwl_cli.batch import Floats, Sample
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.design.blocks import Block
from fwl_cli.regression.variance.scores import Scores

ROWS: Term = ()
"""As a unit of independence: each row by itself."""


@dataclass(frozen=True)
class Size:
    n: int
    parameters: int
    cluster_parameters: int  # leaves out the effects that are nested in a cluster

    @property
    def df(self) -> int:
        return self.n - self.parameters


@dataclass(frozen=True)
class Sandwich:
    """A regression after the pass over its residuals."""

    bread: Floats  # (terms, terms)
    rss: Floats  # (outcomes,)
    size: Size
    sample: Sample
    gathered: Mapping[object, Floats]  # the totals of `Variance.gather`

    def around(self, meat: Floats) -> Floats:
        """`meat` is (outcomes, terms, terms)."""
        return self.bread @ meat @ self.bread


@dataclass(frozen=True)
class Covariance:
    vcov: Floats  # (outcomes, terms, terms)
    df: int  # the conventional one
    one_way: Sequence[Floats] = ()  # stand-ins, where `vcov` can fail to be positive


@dataclass(frozen=True)
class Variance(ABC):
    """It holds no data, so it can travel to a worker."""

    model: Model

    @property
    def units(self) -> Sequence[Term]:
        """The clusters, or `ROWS`, whose effective number limits a term's degrees of freedom."""
        return ()

    @property
    def needs_leverage(self) -> bool:
        return False

    @property
    def scored(self) -> Sequence[Term]:
        """The factors within whose levels it sums the scores."""
        return ()

    def repeats(self, block: Block) -> Floats | None:
        """How many rows each stands for. Its weight is that of them all: in a Poisson step, not their number."""
        name = self.model.freq_weights
        return np.asarray(block.batch.column(name, block.rows), float) if name else None

    def cells(self, sizes: Mapping[Term, int], scores: int) -> int:
        """The numbers that it holds, for `scores` scores a row and factors of these `sizes`."""
        return scores * sum(sizes[factor] for factor in self.scored)

    def refuse(self, sample: Sample, effects: Sequence[int]) -> None:  # noqa: B027
        """Raise, before any sum is taken, where it is not defined. `effects` has the levels of each factor."""

    def gather(self, scores: Scores) -> Totals:
        """What it needs from one block."""
        return Totals({factor: scores.by_level(factor) for factor in self.scored})

    @abstractmethod
    def covariance(self, sandwich: Sandwich) -> Covariance: ...


def outer_products(left: Floats, right: Floats, outcomes: int) -> Floats:
    """From scores (levels, outcomes × terms) to their cross-products (outcomes, terms, terms)."""
    return np.array([a.T @ b for a, b in zip(np.hsplit(left, outcomes), np.hsplit(right, outcomes), strict=True)])
