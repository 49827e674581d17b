"""A model fitted to a sample: all that the rest of the program sees of `regression`. It is in the user's units."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Sample
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import LevelSums
from fwl_cli.records.request import Item, Model, Term, Value
from fwl_cli.records.result import Failure, Fit
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.comparison import compare
from fwl_cli.regression.design.blocks import Block, Formula, Frame
from fwl_cli.regression.effects.levels import LevelEffects, level_effects
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.footprint import footprint, largest_footprint
from fwl_cli.regression.inference.coefficients import Coefficients
from fwl_cli.regression.inference.estimate import AGREEMENT, Estimator
from fwl_cli.regression.inference.leave_out import largest_changes
from fwl_cli.regression.inference.linear import Inference, LinearEstimates, infer, terms_in_test
from fwl_cli.regression.inference.restrictions import read_test
from fwl_cli.regression.inference.shifts import shifts_by_control
from fwl_cli.regression.ols import WithDummies
from fwl_cli.regression.partial import leverage
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.columns import Columns
from fwl_cli.regression.prediction import Predictor, fitted_values, predictor_of, representer_of
from fwl_cli.regression.residuals import Solution
from fwl_cli.regression.subsets.choice import EntangledError, item_to_fix

__all__ = [
    "AGREEMENT",
    "Columns",
    "EntangledError",
    "Fitted",
    "LevelEffects",
    "Line",
    "LinearEstimates",
    "Predictor",
    "Rows",
    "Solved",
    "item_to_fix",
    "largest_footprint",
    "read_test",
    "terms_in_test",
]

T = TypeVar("T")
MOST_LEVERAGE_WORK = 2e9  # rows times the levels outside the largest factor


@frozen()
class Line:
    """A regression as FWL leaves it. A coefficient is the weighted inner product of its lever with the outcome."""

    coef: Floats  # (terms, outcomes)
    bread: Floats  # (terms, terms): (X'X)⁻¹
    rss: Floats  # (outcomes,); 0 where the fit is exact
    levers: Columns  # for each term, its residual on every other regressor, over that residual's sum of squares
    errors: Columns  # for each outcome, the residuals
    scatter: Columns  # the same; but with instruments, about the line on the first-stage predictions


@frozen()
class Rows:
    """A block of the sample's rows."""

    values: Sequence[Floats]  # (columns, rows), for each of the `Columns` that were asked for
    leverage: Floats | None  # per unit of weight: a row of weight w has w times this
    _block: Block

    @property
    def places(self) -> Ints:
        """Among the input's data rows, from 0."""
        return self._block.places

    @property
    def weights(self) -> Floats | None:
        return self._block.weights

    def weighted(self, values: Floats) -> Floats:
        return self._block.weighted(values)

    def codes(self, factor: Term) -> Ints:
        return self._block.batch.codes[factor][self._block.rows]

    def by_level(self, factor: Term, values: Floats) -> LevelSums:
        """The sums of `values` (r, rows)."""
        return self._block.dummies(factor).cross(values)


class Solved:
    """A model solved from its sums, in one pass. Nothing has tested it, so it suits the steps of an iteration."""

    def __init__(self, model: Model, sample: Sample, start: "Solved | None" = None) -> None:
        """`start` has the same terms and levels, but other values or weights. The solver sets out from its effects."""
        self.model, self.sample = model, sample
        self._equations: Equations = Equations(model, sample, Clock(), start._equations if start else None)
        self.weight = float(self._equations.sums.gram[0, 0])  # of all the rows
        self.width = self._equations.design.width  # the columns that each pass reads

    @cached_property
    def outcomes(self) -> list[str]:
        """Those that could be fitted: the regressors explain the others exactly."""
        return [self._equations.design.names[column] for column in self._equations.basis.roles.outcomes]

    @cached_property
    def terms(self) -> list[str]:
        return [self._equations.design.names[column] for column in self._equations.treatments]

    @property
    def instruments(self) -> list[str]:
        """Those that the controls and the other instruments do not explain."""
        return [self._equations.design.names[column] for column in self._equations.basis.roles.instruments]

    @property
    def dropped_controls(self) -> set[str]:
        equations = self._equations
        lost = equations.losses.among(equations.design.roles.controls)
        return {*equations.factor_count.dropped, *(equations.design.names[column] for column in lost)}

    def predictor(self, *, everywhere: bool = False) -> Predictor:
        """The full model's fitted values, one for each of `outcomes`.

        With `everywhere` it takes the batches of `Sample.everywhere`, and gives NaN where they are not identified.
        """
        return predictor_of(self._equations, everywhere=everywhere)

    def effects(self) -> list[LevelEffects]:
        """For each absorbed factor. `Sample.factors` says what its codes stand for."""
        return level_effects(self._equations, *fitted_values(self._equations))

    def representer(self, loadings: Callable[[Batch], Floats], count: int) -> Predictor:
        """For `count` sums Σ loading · prediction over `Sample.everywhere`, the v that make each equal Σ w · v · y.

        `loadings` gives (count, rows), and is zero wherever the prediction is not identified.
        """
        return representer_of(self._equations, loadings, count)


class Fitted(Solved):
    """Solved both ways, and borne out by its real residuals. It serves every outcome that shares the sample."""

    def __init__(self, model: Model, sample: Sample, start: Solved | None = None) -> None:
        super().__init__(model, sample, start)
        self._comparison = compare(self._equations)
        self.parameters = self._comparison.size.parameters
        self.cluster_parameters = self._comparison.size.cluster_parameters

    def estimate(self) -> list[Fit | Failure]:
        """A record for each outcome. Without a treatment, only the failures."""
        return list(Estimator(self._equations, self._comparison).records())

    def subsets(self, fullest: Model, items: Sequence[Item], fits: Sequence[Fit]) -> list[Sequence[Fit] | None]:
        """This model's `fits` with each subset of `items`, counting in binary; None for one that must be fitted alone.

        `fullest` has all the items, and `item_to_fix` finds none among them. Raises EntangledError.
        """
        from fwl_cli.regression.subsets.family import Family
        from fwl_cli.regression.subsets.records import subset_records

        return subset_records(Family(self.model, fullest, items, self.sample, fits, self._comparison.solutions["fwl"]))

    @cached_property
    def full(self) -> Line:
        """With instruments, its levers are those of the first-stage predictions."""
        return _line(self._comparison.solutions["fwl"])

    @cached_property
    def raw(self) -> Line | None:
        """Without the controls and effects, where that is identified."""
        solution = self._comparison.solutions.get("raw")
        return _line(solution) if solution else None

    def constant(self, outcome: str) -> tuple[float, Floats]:
        """Under --method experiment: its coefficient, and the covariance of `terms` and then it."""
        found = Coefficients(self._comparison.solutions["constant"], self.outcomes.index(outcome))
        return float(found.coef[-1]), found.vcov

    def infer(self, linear: LinearEstimates, outcome: str, tests: Sequence[str]) -> Inference:
        """Of other estimates from these rows, by the same rules for degrees of freedom and for tests."""
        like = Coefficients(self._comparison.solutions["fwl"], self.outcomes.index(outcome))
        return infer(linear, outcome, tests, self.model, like)

    def columns(self, names: Sequence[str]) -> Columns:
        """Some of `terms` and `outcomes` as they are."""
        equations = self._equations
        chosen = [equations.design.names.index(name) for name in names]
        weights = np.eye(self.width)[chosen]
        weights[:, 0] = equations.frame.centre[chosen]
        return Columns(WithDummies(equations.frame, equations.sums), weights)

    def means(self, names: Sequence[str]) -> Floats:
        means: Floats = self.columns(names).weights @ self._equations.sums.gram[0] / self.weight
        return means

    def partialled(self) -> Columns:
        """What the controls and effects leave of `outcomes`, then of `terms`."""
        basis, treatments = self._equations.basis, self._equations.basis.roles.treatments
        x = basis.originals(treatments) @ basis.partial_out(treatments)
        return basis.partial_out(basis.roles.outcomes) | x[list(map(treatments.index, self._equations.treatments))]

    def levels(self, treatment: Term) -> Mapping[tuple[Value, ...], str | None]:
        """For each level of a treatment's categories, in order, its term; None where it has none."""
        design, estimated = self._equations.design, set(self._equations.treatments)
        expansion = next(each for each in design.expansions if each.term == treatment)
        columns = [expansion.columns[slot] if slot >= 0 else None for slot in np.asarray(expansion.slots).tolist()]
        levels = self.sample.factors[expansion.factor]
        return {levels.value(i): design.names[c] if c in estimated else None for i, c in enumerate(columns)}

    def shifts(self) -> Mapping[Sequence[Term], Floats]:
        """What each control, or group that overlaps, adds to the raw coefficients: (terms, outcomes)."""
        return shifts_by_control(self._equations, self.raw.levers, self.full.errors) if self.raw else {}

    def without_each(self, cluster: Term, count: int) -> tuple[Ints, Floats]:
        """The codes of some clusters, among them the `count` that move each coefficient most, and the changes.

        A change is the coefficient without the cluster less that with it, or NaN: (terms, those clusters, outcomes).
        """
        solution = self._comparison.solutions["fwl"]
        return largest_changes(solution, self._equations, cluster, count, has_leverage=self.has_exact_leverage)

    @cached_property
    def has_exact_leverage(self) -> bool:
        """Otherwise `Rows.leverage` is a lower bound."""
        sample, sizes = self.sample, self._equations.frame.sizes
        inverted = leverage.levels_to_invert([sizes[factor] for factor in self._equations.factors])
        as_hc2 = replace(self.model, y=sample.outcomes, se="hc2", cluster=())
        fits = footprint(as_hc2, sample.categories, sizes, sample.memory.threads) <= sample.memory.free
        return not inverted or (
            inverted <= leverage.MOST_LEVELS and inverted * sample.rows <= MOST_LEVERAGE_WORK and fits
        )

    def map(
        self,
        function: Callable[[Iterator[Rows]], T],
        columns: Collection[Columns],
        stage: str,
        *,
        with_leverage: bool = False,
    ) -> Iterator[T]:
        """Apply `function` to each batch's blocks. It may run in another process, so it must hold no source."""
        hat = leverage.leverage_of(self._equations.basis, exact=self.has_exact_leverage) if with_leverage else None
        task = partial(_apply, function, self._equations.frame, [each.formula() for each in columns], hat)
        return self.sample.source.map(task, stage)

    def residuals(self) -> Iterator[tuple[Ints, Floats]]:
        """For each batch, its rows' places in the input and (columns, rows): `partialled`, then `instruments` alike."""
        basis, columns = self._equations.basis, self.partialled()
        if instruments := basis.roles.instruments:
            columns = columns | basis.originals(instruments) @ basis.partial_out(instruments)
        return self.sample.source.map(partial(_formed, self._equations.frame, columns.formula()), "writing")


def _line(solution: Solution) -> Line:
    each = [Coefficients(solution, outcome) for outcome in range(len(solution.rss))]
    levers = solution.rows @ solution.bread
    coef, rss = np.array([found.coef for found in each]).T, np.array([found.rss for found in each])
    basis = solution.residuals.space
    assert isinstance(basis, Basis)
    scatter = basis.partial_out(basis.roles.outcomes) - solution.coef.T @ solution.regressors
    return Line(coef, levers @ solution.rows.T, rss, levers @ solution.regressors, solution.residuals, scatter)


def _apply(
    function: Callable[[Iterator[Rows]], T],
    frame: Frame,
    formulas: Sequence[Formula],
    hat: leverage.Leverage | None,
    batch: Batch,
) -> T:
    blocks = frame.blocks(batch, max(2 * sum(map(len, formulas)), hat.width if hat else 0))
    return function(Rows([form(block) for form in formulas], hat(block) if hat else None, block) for block in blocks)


def _formed(frame: Frame, formula: Formula, batch: Batch) -> tuple[Ints, Floats]:
    return batch.rows, frame.evaluate(formula, batch)
