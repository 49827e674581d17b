"""Newton's method for the Poisson likelihood. Each step is a weighted linear fit of a working outcome.

With index η and mean μ = exposure · exp(η), the working outcome is η + (y − μ)/μ, and its weight is μ.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Floats, Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.methods.poisson.response import Margins, Response
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.fitted import Fitted, Predictor, Solved

SETTLED = 5e-4  # the largest move of any row's index; what is left after such a step is about half its square
ROUNDING = 1e-13  # of the likelihood, against the size of its terms
LONGEST_RISE = 4.0  # of any row's index, once the full step has failed
MOST_HALVINGS = 30
# A weight has a floor, which bounds the working outcome. The scores stay exact, and so does the solution.
LEAST_WEIGHT, LEAST_SHARE_OF_OUTCOME = 1e-200, 1e-9
WEIGHT, _INDEX, _GAIN = "\0weight", "\0index", "\0gain"

Index = Callable[[Batch], Floats]


def steps_model(model: Model, outcome: str) -> Model:
    """Without the variance, which only the last step needs."""
    return replace(model, y=(outcome,), weights=WEIGHT, freq_weights=None, se=None, cluster=())


def index_of(solved: Solved) -> Index:
    return partial(_predicted, solved.predictor())


def with_columns(sample: Sample, compute: Callable[[Batch], Mapping[str, Floats]]) -> Sample:
    """`compute` gives the outcome and WEIGHT. Two steps are alive at once, in each of two fits."""
    changed = sample.changed(compute, copies=4)
    return replace(changed, coarse=sample.coarse.difference(sample.outcomes), weights=(1.0, 1.0))


@frozen()
class _Point:
    index: Index
    sample: Sample  # with the working outcome and weight at this index
    likelihood: float  # per unit of the outcome's sum
    rounding: float


class Newton:
    def __init__(self, response: Response, model: Model, sample: Sample, margins: Margins) -> None:
        self.response, self.model, self.sample, self.margins = response, model, sample, margins
        self.steps = 0
        self.fall: Index = partial(_constant, 0.0)  # of each row's index, in the latest full step
        self._solved: Solved | None = None
        self._point: _Point | None = None

    def converges(self, most_steps: int) -> bool:
        """Go on until no row's index moves, or `most_steps` have been taken in all.

        The likelihood alone would pass over rows whose mean is tiny, and so over separation. A step that lowers no
        index by 1 proves that there is none: μ · (1 + its move) is positive and solves the score equations.
        """
        old = self._point or self._start()
        self._point = None
        while self.steps < most_steps:
            target = self._step(old.sample)
            self.fall = partial(_difference, old.index, target)
            new = self._at(target)
            gain = new.likelihood - old.likelihood  # half the weighted mean of the squared moves
            if abs(gain) <= SETTLED**2 + new.rounding and max(self._moves(old, target)) <= SETTLED:
                self._point = new
                return True
            if not gain >= -old.rounding:
                del new
                new = self._shorter(old, target)
            old = new
        self._point = old
        return False

    def last_step(self) -> Fitted:
        """With frequencies, the weight is that of all the row's copies."""
        assert self._point
        sample, start, self._point, self._solved = self._point.sample, self._solved, None, None
        return Fitted(replace(self.model, weights=WEIGHT), sample, start)

    def _start(self) -> _Point:
        """A step from means halfway between the outcome and its level's average; or a constant, if that is likelier."""
        rate = self.margins.outcome / self.margins.exposure
        finest = max(self.margins.rates.items(), key=lambda item: len(item[1]), default=None)
        guess = partial(_halfway, self.response, finest or rate)
        first = self._at(self._step(with_columns(self.sample, self._columns(guess))))
        level = 0.0 if self.model.no_intercept else math.log(rate)
        if first.likelihood >= level - math.exp(level) / rate - first.rounding:
            return first
        del first
        return self._at(partial(_constant, level))

    def _step(self, working: Sample) -> Index:
        self.steps += 1
        self._solved = Solved(steps_model(self.model, self.response.outcome), working, self._solved)
        if not self._solved.outcomes:
            raise NotEstimableError(
                f"The outcome '{self.response.outcome}' is constant, or explained exactly without the treatment."
            )
        return index_of(self._solved)

    def _columns(self, index: Index) -> "partial[Mapping[str, Floats]]":
        return partial(_working, self.response, self.margins.outcome / self.margins.weight, index)

    def _at(self, index: Index) -> _Point:
        working = with_columns(self.sample, self._columns(index))
        linear, total = np.sum(list(working.source.map(_likelihood, "likelihood")), axis=0) / self.margins.weight
        likelihood = float(linear - total) if np.isfinite([linear, total]).all() else -math.inf
        return _Point(index, working, likelihood, ROUNDING * (1 + abs(likelihood)) if likelihood > -math.inf else 0.0)

    def _moves(self, old: _Point, target: Index) -> tuple[float, float]:
        """The largest fall and the largest rise."""
        fall, rise = np.max(list(old.sample.source.map(partial(_moves, target), "likelihood")), axis=0)
        return float(fall), float(rise)

    def _shorter(self, old: _Point, target: Index) -> _Point:
        share = LONGEST_RISE / max(self._moves(old, target)[1], 2 * LONGEST_RISE)
        for halvings in range(MOST_HALVINGS):
            new = self._at(partial(_between, old.index, target, share / 2**halvings))
            if new.likelihood >= old.likelihood - old.rounding:
                return new
            del new
        raise no_convergence(self.response.outcome, self.steps)


def no_convergence(outcome: str, steps: int) -> NotEstimableError:
    return NotEstimableError(
        f"No convergence: the Poisson fit of '{outcome}' is still moving after {steps} steps. A regressor may all but "
        "separate the zeros from the other rows, or have extreme values. Leave it out, or take its logarithm."
    )


def _working(response: Response, unit: float, index: Index, batch: Batch) -> Mapping[str, Floats]:
    """Means are counted in `unit`, the outcome's average, which keeps their squares in range."""
    eta, y = index(batch), response(batch) / unit
    with np.errstate(over="ignore", invalid="ignore"):
        mean = eta - math.log(unit)
        np.exp(mean, out=mean)
        if response.exposure:
            mean *= batch.column(response.exposure)
        weight = y * LEAST_SHARE_OF_OUTCOME
        weight += LEAST_WEIGHT
        np.maximum(weight, mean, out=weight)
        working = np.subtract(y, mean, out=mean)
        working /= weight
        working += eta
        y *= eta
    return {
        response.outcome: working,
        WEIGHT: response.weighted(batch, weight),
        _INDEX: eta,
        _GAIN: response.weighted(batch, y),
    }


def _likelihood(batch: Batch) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([batch.column(_GAIN).sum(), batch.column(WEIGHT).sum()])


def _moves(target: Index, batch: Batch) -> Floats:
    moves = target(batch) - batch.column(_INDEX)
    return np.array([-moves.min(initial=0), moves.max(initial=0)])


def _halfway(response: Response, average: float | tuple[Term, Floats], batch: Batch) -> Floats:
    rate = average[1][batch.codes[average[0]]] if isinstance(average, tuple) else average
    own = response(batch) / batch.column(response.exposure) if response.exposure else response(batch)
    return np.log((own + rate) / 2)


def _constant(level: float, batch: Batch) -> Floats:
    return np.full(len(batch), level)


def _predicted(predictor: Predictor, batch: Batch) -> Floats:
    values: Floats = predictor(batch)[0]
    return values


def _difference(old: Index, new: Index, batch: Batch) -> Floats:
    return old(batch) - new(batch)


def _between(old: Index, new: Index, share: float, batch: Batch) -> Floats:
    return (1 - share) * old(batch) + share * new(batch)
