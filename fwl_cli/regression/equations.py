"""The first pass and the solve: the normal equations of a model, with their rank decided."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from fwl_cli.batch import Floats, Sample
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.design.blocks import Frame, Part
from fwl_cli.regression.design.pairs import plan_pairs
from fwl_cli.regression.design.slopes import with_slopes
from fwl_cli.regression.design.sums import Sums, take_sums
from fwl_cli.regression.design.terms import Design
from fwl_cli.regression.effects.elimination import Effects
from fwl_cli.regression.effects.parameters import FactorCount, count_parameters
from fwl_cli.regression.footprint import footprint, most_pair_bytes
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.cholesky import inverse
from fwl_cli.regression.partial.precision import precision_of, written_errors
from fwl_cli.regression.refusals import Losses, check_sample
from fwl_cli.regression.variance import variance_of


class Equations:
    def __init__(self, model: Model, sample: Sample, clock: Clock, start: "Equations | None" = None) -> None:
        self.model, self.sample, self.clock, self.variance = model, sample, clock, variance_of(model)
        with clock("sums"):
            self.design = Design(model, sample)
            check_sample(self.design, self.variance)
            sizes = {factor: len(levels) for factor, levels in sample.factors.items()}
            frame = Frame(self.design.expansions, model.weight_column, sizes, np.zeros(self.design.width))
            self.frame = frame = with_slopes(frame, model, sample)
            # Largest first, each followed by its slopes.
            by_size = sorted(self.design.factors, key=lambda factor: -sizes[factor])
            self.factors = [part for f in by_size for part in (f, *frame.slopes) if frame.owner(part) == f]
            self.sums = self._first_pass()
        with clock("effects"):
            self.basis: Basis = self._basis(start.basis if start else None)
        self.losses = Losses(self.design, self.basis, self.sums.gram)

    def _first_pass(self) -> Sums:
        model, sample, frame = self.model, self.sample, self.frame
        alone = model if model.y == sample.outcomes else replace(model, y=sample.outcomes)
        needed = footprint(alone, sample.categories, frame.sizes, sample.memory.threads)
        self.spare_bytes = sample.memory.free - needed
        if self.spare_bytes < 0:
            pairs = most_pair_bytes([frame.sizes[factor] for factor in self.factors], sample.rows)
            sample.memory.require(needed + pairs, "This model")
        if not model.no_intercept:
            frame.centre[frame.built] = sample.source.first(frame.means)
        parts: list[Part] = [*self.factors, *frame.wide]
        owners = {part: frame.owner(part) if isinstance(part, tuple) else part for part in parts}
        crossings = [(first, second) for first, second in combinations(parts, 2) if owners[first] != owners[second]]
        plans = plan_pairs(crossings, frame, sample.rows, sample.memory, needed)
        return take_sums(sample.source, frame, self.factors, plans)

    def _basis(self, start: Basis | None) -> Basis:
        design, sample, sums = self.design, self.sample, self.sums
        with self.clock("elimination"):
            effects = Effects(sums.weights, sums.pairs, sample.memory) if sums.weights else None
        coarse = np.zeros(design.width, bool)
        for expansion in design.expansions if sample.coarse else ():
            coarse[expansion.columns] = len(expansion.numbers) == 1 and expansion.numbers[0] in sample.coarse
        written = partial(sample.source.first, partial(written_errors, self.frame))
        precision = precision_of(sums.gram, self.frame.centre, coarse, written)
        return Basis(design.roles, sums, precision, effects, self.frame, sample, self.clock, start=start)

    def without_controls(self) -> Basis:
        """The same treatments and outcomes, without controls or effects."""
        model, basis = self.model, self.basis
        roles = replace(basis.roles, controls=() if model.no_intercept else (0,))
        # One centred treatment that stood beside the controls cannot be collinear with anything here.
        settled = len(roles.treatments) == 1 and not roles.instruments and not model.weight_column
        return Basis(roles, self.sums, basis.precision, None, self.frame, self.sample, Clock(), settled=settled)

    def regress(self, columns: list[int]) -> tuple[Floats, Mapping[Term, Floats]]:
        """Dropped `columns` on the regressors that stand: the coefficients (columns, all), and the effects."""
        basis, sums = self.basis, self.sums
        regressors = basis.columns([*basis.roles.controls, *basis.roles.treatments])
        elimination = basis.effects.eliminate(sums.by_level, basis.dense_norms) if basis.effects else None
        within = sums.gram - elimination.explained if elimination else sums.gram
        working = regressors.weights @ basis.transform.T
        coefficients = within[columns] @ working.T @ inverse(regressors.cross(regressors)) @ working
        return coefficients, elimination.effects(np.eye(len(within))[columns] - coefficients) if elimination else {}

    @cached_property
    def factor_count(self) -> FactorCount:
        with self.clock("effects"):
            effects = self.basis.effects
            return count_parameters(self.design, self.frame, effects) if effects else FactorCount()

    @property
    def parameters(self) -> int:
        roles = self.basis.roles
        return self.factor_count.total + len(roles.controls) + len(roles.treatments) + self.model.extra_df

    @property
    def treatments(self) -> list[int]:
        """Their columns, in the order in which they are shown."""
        return sorted(self.basis.roles.treatments, key=self.design.ranks.__getitem__)
