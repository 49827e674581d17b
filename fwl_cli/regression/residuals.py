"""The second pass: form each method's real residuals, and measure how far they are from orthogonal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Sample
from fwl_cli.keys import distinct
from fwl_cli.records.request import Term
from fwl_cli.regression.basis import Basis
from fwl_cli.regression.blocks import Block, Frame, cross, squares
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.level_sums import LevelSums
from fwl_cli.regression.leverage import Leverage
from fwl_cli.regression.method import Method
from fwl_cli.regression.moments import Moments, Needs

TOLERANCE = 1e-10  # of a residual's projection on a control or on a factor, against its norm
SUMS_ERROR = 4e-13  # what the sums and the solver may leave of the columns that cancel to form it


@dataclass(frozen=True)
class Task:
    """Methods that fit the same regressors."""

    methods: Sequence[Method]
    needs: Mapping[str, Needs]  # by regression
    leverage: Leverage | None
    checked: int  # how many of the formed columns, from the first, are residuals on the controls, to be tested
    controls: int  # how many of the dense columns, from the first, they are tested against
    factors: Sequence[Term]

    @cached_property
    def width(self) -> int:
        return sum(len(step.weights) for method in self.methods for step in method.steps)


class Measures:
    """What the pass gathers for a task, from one batch or from all."""

    def __init__(self, task: Task, frame: Frame, room: float = np.inf) -> None:
        width = task.checked
        regressions = {name: found for method in task.methods for name, found in method.regressions.items()}
        self.moments = {name: Moments(regression, task.needs[name], room) for name, regression in regressions.items()}
        self.squares = np.zeros(width)
        self.crossed = np.zeros((width, task.controls))
        self.by_level = {factor: LevelSums(frame.sizes[factor], width, room) for factor in task.factors}

    def add(self, task: Task, block: Block, clock: Clock) -> None:
        leverage = task.leverage(block) if task.leverage else None
        formed, stop = np.empty((task.width, block.values.shape[1])), 0
        for method in task.methods:
            first = stop
            for step in method.steps:
                start, stop = stop, stop + len(step.weights)
                with clock(step.timer):
                    step.combination(block, out=formed[start:stop])
            for name, regression in method.regressions.items():
                with clock(method.timer_of(name)):
                    self.moments[name].add(regression, task.needs[name], block, formed[first:stop], leverage, clock)
        if task.checked:
            weighted = block.weighted(formed[: task.checked])
            self.squares += squares(weighted, formed[: task.checked])
            self.crossed += cross(weighted, block.values[: task.controls])
            block.add_by_level(weighted, self.by_level)

    def merge(self, other: "Measures") -> None:
        for name, moments in self.moments.items():
            moments.merge(other.moments[name])
        self.squares += other.squares
        self.crossed += other.crossed
        for factor, sums in self.by_level.items():
            sums.merge(other.by_level[factor])

    def converged(self, task: Task, basis: Basis) -> bool:
        """Whether FWL's residuals are orthogonal to the controls and levels, and each method's to its regressors.

        That vouches for FWL, and full OLS then has to agree with it.
        """
        controls = list(basis.roles.controls)
        drift = (np.abs(self.crossed[:, controls]) / basis.dense_norms[controls]).max(axis=1, initial=0)
        for factor, sums in self.by_level.items():
            assert basis.effects
            drift = np.maximum(
                drift, np.sqrt(np.einsum("lr,lr,l->r", sums.table, sums.table, 1 / basis.effects.weights[factor]))
            )
        verdicts = [(drift <= _allowed(basis, task.methods[0].weights, self.squares)).all()]
        for method in task.methods:
            for name, regression in method.regressions.items():
                moments = self.moments[name]
                drift = (np.abs(moments.crossed) / np.sqrt(moments.gram.diagonal())[:, None]).max(axis=0)
                verdicts.append(
                    (drift <= _allowed(basis, regression.residuals @ method.weights, moments.squares)).all()
                )
        return all(verdicts)


def _allowed(basis: Basis, weights: Floats, own: Floats) -> Floats:
    rounding = SUMS_ERROR * basis.norms + 4e-15 * (basis.dense_norms @ np.abs(basis.transform) + basis.effect_norms)
    allowed: Floats = TOLERANCE * np.sqrt(own) + np.abs(weights) @ rounding
    return allowed


@dataclass(frozen=True)
class _Pass:
    frame: Frame
    tasks: Sequence[Task]
    candidates: Sequence[tuple[Term, Term]]  # an absorbed factor, and a cluster that it may be nested in

    def __call__(self, batch: Batch) -> tuple[list[Measures], list[tuple[Ints, Ints] | None], Clock]:
        clock = Clock()
        with clock("residuals"):
            measures = [Measures(task, self.frame, len(batch)) for task in self.tasks]
            factors = {f for task in self.tasks for needs in task.needs.values() for f in needs.by_level}
            widths = [max(task.width, task.leverage.width if task.leverage else 0) for task in self.tasks]
            for block in self.frame.blocks(batch, max(widths)):
                # Finding each row's level is shared work, and must not fall on the method that comes first.
                for factor in factors.union(self.tasks[0].factors):
                    block.spread(factor)
                for task, found in zip(self.tasks, measures, strict=True):
                    found.add(task, block, clock)
            homes = [_homes(batch.codes[factor], batch.codes[cluster]) for factor, cluster in self.candidates]
        return measures, homes, clock


def _homes(codes: Ints, clusters: Ints) -> tuple[Ints, Ints] | None:
    """Each level with its cluster, unless one lies in several."""
    if len(codes) > 2048 and _homes(codes[:2048], clusters[:2048]) is None:
        return None
    levels, places = distinct(codes)
    homes = np.empty(len(levels), clusters.dtype)
    homes[places] = clusters
    return (levels, homes) if np.array_equal(homes[places], clusters) else None


def measure(
    sample: Sample, frame: Frame, tasks: Sequence[Task], candidates: Sequence[tuple[Term, Term]], clock: Clock
) -> tuple[list[Measures], set[Term]]:
    """Each task's measures, and the candidate factors that are nested in their cluster."""
    start, spent = perf_counter(), Clock()
    totals = [Measures(task, frame) for task in tasks]
    homes = {pair: np.full(frame.sizes[pair[0]], -1) for pair in candidates}
    for measures, batch_homes, batch_clock in sample.source.map(_Pass(frame, tasks, candidates), "residuals"):
        for total, found in zip(totals, measures, strict=True):
            total.merge(found)
        for pair, placed in zip(candidates, batch_homes, strict=True):
            if pair in homes and not (placed and _settled(homes[pair], *placed)):
                del homes[pair]
        for stage, seconds in batch_clock.seconds.items():
            spent.charge(stage, seconds)
    # Threads work at the same time, so their seconds are scaled to those that passed.
    share = min(1.0, (perf_counter() - start) / sum(spent.seconds.values()))
    for stage, seconds in spent.seconds.items():
        clock.charge(stage, seconds * share)
    return totals, {factor for factor, _ in homes}


def _settled(known: Ints, levels: Ints, homes: Ints) -> bool:
    before = known[levels]
    known[levels] = homes
    return bool(((before < 0) | (before == homes)).all())
