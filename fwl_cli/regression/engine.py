"""Fit one sample: sums, solve, real residuals."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.basis import Basis
from fwl_cli.regression.blocks import SPARSE_CELLS, Block, Combination, Frame
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.design import Design
from fwl_cli.regression.effects import Effects
from fwl_cli.regression.footprint import footprint, most_pair_bytes
from fwl_cli.regression.fwl import frisch_waugh_lovell
from fwl_cli.regression.grain import grain_of, written_errors
from fwl_cli.regression.leverage import leverage_of
from fwl_cli.regression.method import Method
from fwl_cli.regression.ols import full_regression
from fwl_cli.regression.pairs import largest_first, plan_pairs
from fwl_cli.regression.parameters import FactorCount, count_factors, spared_by_nesting
from fwl_cli.regression.refusals import Losses, check_identified, check_sample
from fwl_cli.regression.residuals import Measures, Task, measure
from fwl_cli.regression.sums import Sums, take_sums
from fwl_cli.regression.variance import LEVERAGE_POWERS, needs_of

T = TypeVar("T")
MOST_RETRIES = 3


@dataclass(frozen=True)
class Fitted:
    """A sample with its model solved, for every outcome that shares it."""

    design: Design
    frame: Frame
    sums: Sums  # of the centred dense columns
    basis: Basis
    raw_basis: Basis | None  # the same columns, without controls or effects
    factor_count: FactorCount
    nested: frozenset[Term]  # absorbed factors that are nested in a cluster
    losses: Losses
    methods: Mapping[str, Method]
    measures: tuple[Measures, ...]
    clock: Clock

    @cached_property
    def parameters(self) -> int:
        return _parameters(self.design, self.basis, self.factor_count)

    @property
    def cluster_parameters(self) -> int:
        effects = self.basis.effects
        return self.parameters - (spared_by_nesting(effects, self.factor_count, self.nested) if effects else 0)

    @property
    def outcomes(self) -> list[str]:
        """Those that could be fitted."""
        return [self.design.names[column] for column in self.basis.roles.outcomes]

    @cached_property
    def treatments(self) -> list[int]:
        """Their dense columns, in the order in which they are shown."""
        return sorted(self.basis.roles.treatments, key=self.design.ranks.__getitem__)

    @property
    def terms(self) -> list[str]:
        return [self.design.names[column] for column in self.treatments]

    def partialled(self) -> Floats:
        """Weights on the working columns: the residuals of `outcomes`, then of `terms`, on the controls."""
        roles, (outcomes, others) = self.basis.roles, self.methods["fwl"].steps
        treatments = self.basis.originals(roles.treatments) @ others.weights[: len(roles.treatments)]
        return np.vstack([outcomes.weights, treatments[[roles.treatments.index(c) for c in self.treatments]]])

    def residuals(self) -> Iterator[tuple[Ints, Floats]]:
        """For each batch, its rows' places in the input and their residuals, (outcomes + terms, rows)."""
        task = partial(_residuals, self.frame, self.basis.combine(self.partialled()))
        return self.design.sample.source.map(task, "writing")

    def map(self, function: Callable[[Block], T], stage: str, least_width: int = 0) -> Iterator[T]:
        """Apply `function` to every block of the sample. It may run in another process, so it must hold no source."""
        for results in self.design.sample.source.map(partial(_each_block, self.frame, least_width, function), stage):
            yield from results


def _each_block(frame: Frame, least_width: int, function: Callable[[Block], T], batch: Batch) -> list[T]:
    return [function(block) for block in frame.blocks(batch, least_width)]


def _residuals(frame: Frame, columns: Combination, batch: Batch) -> tuple[Ints, Floats]:
    values = np.empty((len(columns), len(batch)))
    for block in frame.blocks(batch):
        values[:, block.rows] = columns(block)
    return batch.rows, values


def fit_sample(model: Model, sample: Sample) -> Fitted:
    clock = Clock()
    with clock("sums"):
        design = Design(model, sample)
        check_sample(design)
        frame, sums = _first_pass(design)
    with clock("effects"):
        effects = _effects(design, frame, sums)
        factor_count = count_factors(design, effects) if effects else FactorCount()
        basis = _basis(design, frame, sums, effects, clock)
    losses = Losses(design, basis, sums.gram)
    raw_basis = None
    for _ in range(MOST_RETRIES):
        check_identified(losses, _parameters(design, basis, factor_count))
        if not basis.roles.outcomes:
            return Fitted(design, frame, sums, basis, None, factor_count, frozenset(), losses, {}, (), clock)
        with clock("residuals"):
            raw_basis = _raw_basis(design, frame, sums, basis) if model.treat else None
            methods, tasks = _tasks(design, basis, raw_basis, clock)
            measures, nested = measure(sample, frame, tasks, _may_nest(model, frame), clock)
            if measures[0].converged(tasks[0], basis):
                nested |= {f for f in model.absorb for cluster in model.cluster if set(cluster) <= set(f)}
                solved = (basis, raw_basis, factor_count, frozenset(nested), losses, methods, tuple(measures))
                return Fitted(design, frame, sums, *solved, clock)
        del measures, methods, tasks
        with clock("effects"):
            basis.refine()
    raise NotEstimableError(
        "No convergence: the residuals are still correlated with the controls or the fixed effects. "
        "Weights that span many orders of magnitude, or very thinly connected factors, can cause this."
    )


def _first_pass(design: Design) -> tuple[Frame, Sums]:
    model, sample = design.model, design.sample
    sizes = {factor: len(levels) for factor, levels in sample.factors.items()}
    alone = model if model.y == sample.outcomes else replace(model, y=sample.outcomes)
    needed = footprint(alone, sample.categories, sizes, sample.memory.threads)
    if needed > sample.memory.free:
        levels = [sizes[factor] for factor in design.factors]
        sample.memory.require(needed + most_pair_bytes(levels, sample.rows), "This model")
    sparse = sample.rows * design.width * len(design.factors) >= SPARSE_CELLS
    frame = Frame(design.expansions, model.weight_column, sizes, np.zeros(design.width), sparse)
    if not model.no_intercept:
        frame.centre[:] = sample.source.first(frame.means)
    pairs = plan_pairs(design.factors, sizes, sample.rows, sample.memory, needed)
    return frame, take_sums(sample, frame, design.factors, pairs)


def _effects(design: Design, frame: Frame, sums: Sums) -> Effects | None:
    weights = {factor: sums.by_level[factor][:, 0].copy() for factor in largest_first(design.factors, frame.sizes)}
    return Effects(weights, sums.pairs, design.sample.memory) if weights else None


def _basis(design: Design, frame: Frame, sums: Sums, effects: Effects | None, clock: Clock) -> Basis:
    def resum(columns: Combination) -> Sums:
        with clock("sums"):
            return take_sums(design.sample, frame, design.factors, columns=columns)

    coarse = np.zeros(design.width, bool)
    for expansion in design.expansions if design.sample.coarse else ():
        coarse[expansion.columns] = len(expansion.numbers) == 1 and expansion.numbers[0] in design.sample.coarse
    written = partial(design.sample.source.first, partial(written_errors, frame))
    return Basis(design.roles, sums, grain_of(sums.gram, frame.centre, coarse, written), effects, resum)


def _raw_basis(design: Design, frame: Frame, sums: Sums, basis: Basis) -> Basis:
    roles = replace(basis.roles, controls=() if design.model.no_intercept else (0,))
    # One centred treatment that stood beside the controls cannot be collinear with anything here.
    settled = len(roles.treatments) == 1 and not roles.instruments and not design.model.weight_column
    return Basis(roles, sums, basis.grain, None, partial(take_sums, design.sample, frame, (), ()), settled=settled)


def _parameters(design: Design, basis: Basis, factor_count: FactorCount) -> int:
    return factor_count.total + len(basis.roles.controls) + len(basis.roles.treatments) + design.model.extra_df


def _may_nest(model: Model, frame: Frame) -> list[tuple[Term, Term]]:
    """The pairs of an absorbed factor and a cluster whose nesting only the rows can tell."""
    unknown = [factor for factor in model.absorb if not any(set(cluster) <= set(factor) for cluster in model.cluster)]
    return [(f, cluster) for f in unknown for cluster in model.cluster if frame.sizes[f] >= frame.sizes[cluster]]


def _tasks(design: Design, basis: Basis, raw_basis: Basis | None, clock: Clock) -> tuple[dict[str, Method], list[Task]]:
    model = design.model

    def task(among: Basis, methods: list[Method]) -> Task:
        names = [name for method in methods for name in method.regressions]
        needs = {name: needs_of(model, design.sample, main=name == "fwl") for name in names}
        leverage = leverage_of(among) if names and model.se_type in LEVERAGE_POWERS else None
        checked, factors = (len(methods[0].weights), design.factors) if among is basis else (0, ())
        return Task(methods, needs, leverage, checked, max(among.roles.controls, default=0) + 1, factors)

    methods = {"fwl": frisch_waugh_lovell(basis, clock)}
    if not raw_basis:
        return methods, [task(basis, [methods["fwl"]])]
    with clock("ols"):
        methods["ols"] = full_regression(basis, "ols", with_controls=model.show_controls)
    tasks = [task(basis, [methods["fwl"], methods["ols"]])]
    # Instruments can be identified given the controls and yet not without them.
    with suppress(NotEstimableError):
        if not raw_basis.lost:
            methods["raw"] = full_regression(raw_basis, "raw")
            tasks.append(task(raw_basis, [methods["raw"]]))
    return methods, tasks
