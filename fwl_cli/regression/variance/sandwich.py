"""What every variance offers. Each is bread × meat × bread over the regressors' scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from fwl_cli.batch import Floats, Sample
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.design.blocks import Block, Frame
from fwl_cli.regression.partial.columns import Columns
from fwl_cli.regression.variance.clusters.leverage import ClusterLeverage
from fwl_cli.regression.variance.scores import Scores

ROWS: Term = ()
"""As a unit of independence: each row by itself."""


@frozen()
class Size:
    n: int
    parameters: int
    cluster_parameters: int  # leaves out the effects that are nested in a cluster

    @property
    def df(self) -> int:
        return self.n - self.parameters


@frozen()
class Sandwich:
    """A regression after the pass over its residuals."""

    bread: Floats  # (regressors, regressors)
    rss: Floats  # (outcomes,)
    size: Size
    sample: Sample
    gathered: Mapping[object, Floats]  # the totals of `Variance.gather`

    def around(self, meat: Floats) -> Floats:
        """`meat` is (outcomes, regressors, regressors)."""
        return self.bread @ meat @ self.bread


@frozen(timed=True)
class FittedSandwich(Sandwich):
    """With what a variance needs to take a pass of its own."""

    names: Sequence[str]
    rows: Floats  # (terms, regressors): they give the terms' coefficients from the regressors'
    picks: Floats  # (regressors, the basis's regressors): likewise
    regressors: Columns
    residuals: Columns
    frame: Frame
    by_cluster: Callable[[Term], ClusterLeverage]  # made once for all the regressions on one basis


@frozen(timed=True)
class Covariance:
    vcov: Floats  # (outcomes, regressors, regressors)
    df: int  # the conventional one
    one_way: Sequence[Floats] = ()  # stand-ins, where `vcov` can fail to be positive
    correction: float = 1.0  # the small-sample factor that `vcov` holds
    term_df: Sequence[float] = ()  # where each term has degrees of freedom of its own


@frozen()
class Variance:
    """It holds no data, so it can travel to a worker."""

    model: Model
    takes_a_pass: ClassVar[bool] = False  # of its own, for all of a model's regressions together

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

    def refuse(self, sample: Sample, effects: Sequence[int]) -> None:
        """Raise, before any sum is taken, where it is not defined. `effects` has the levels of each factor."""

    def gather(self, scores: Scores) -> Totals:
        """What it needs from one block."""
        return Totals({factor: scores.by_level(factor) for factor in self.scored})

    def covariances(self, sandwiches: Sequence[FittedSandwich]) -> list[Covariance]:
        """Of a model's regressions. A variance defines this if it takes a pass, and otherwise `covariance`."""
        return [self.covariance(sandwich) for sandwich in sandwiches]

    def covariance(self, sandwich: Sandwich) -> Covariance:
        raise NotImplementedError

    def undefined(self, term: str) -> str:
        """Why the variance of a term is not positive."""
        return (
            f"The robust SE of '{term}' is undefined: the term rests on rows or clusters that the model fits "
            "exactly, so their scores cancel. Use more clusters, or --se iid."
        )


def outer_products(left: Floats, right: Floats, outcomes: int) -> Floats:
    """From scores (levels, outcomes × terms) to their cross-products (outcomes, terms, terms)."""
    return np.array([a.T @ b for a, b in zip(np.hsplit(left, outcomes), np.hsplit(right, outcomes), strict=True)])
