"""Fitted values, for the sample's rows or for any others, and the weight that each row has in them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from fwl_cli.batch import Batch, Floats, Ints, Mask
from fwl_cli.frozen import frozen
from fwl_cli.level_sums import Totals
from fwl_cli.records.request import Term
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.design.blocks import Formula, Frame, Part
from fwl_cli.regression.effects.connections import linked_sets
from fwl_cli.regression.effects.elimination import Effects
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.fwl import frisch_waugh_lovell
from fwl_cli.regression.partial.cholesky import inverse

NEGLIGIBLE = 1e-5  # of a change in the coefficients that the sample cannot detect
LEAST_SPREAD = 1e-200  # so that a column of zeros tolerates no other value, whatever its unit


@frozen()
class Predictor:
    """From a batch to k values for each row, (k, rows). It can be pickled."""

    frame: Frame  # of the regressors alone
    formula: Formula
    doubts: Formula | None = None
    """Combinations of the regressors that vanish in the sample. Where one does not, nothing is identified."""

    def __call__(self, batch: Batch, used: Mask | None = None) -> Floats:
        """A row that is `used` was fitted, if its levels are known. No rounding error can then put it in doubt."""
        if self.doubts is None:
            return self.frame.evaluate(self.formula, batch)
        with np.errstate(invalid="ignore", over="ignore"):
            known = self.frame.complete(batch)
            if len(self.doubts) and (doubted := known.copy() if used is None else known & ~used).any():
                known[doubted] = (np.abs(self.frame.evaluate(self.doubts, batch.only(doubted))) <= NEGLIGIBLE).all(0)
            # A code of MISSING takes some other level's figures, which is cheaper than leaving its row out.
            values = self.frame.evaluate(self.formula, batch)
        values[~(known & np.isfinite(values))] = np.nan
        return values


def predictor_of(equations: Equations, *, everywhere: bool) -> Predictor:
    frame = _of_regressors(equations)
    return Predictor(frame, frame.formula(*fitted_values(equations)), _doubts(equations, frame) if everywhere else None)


def fitted_values(equations: Equations) -> tuple[Floats, Mapping[Term, Floats]]:
    """As weights (outcomes, columns) on the centred columns, less effects (levels, outcomes)."""
    basis, outcomes = equations.basis, list(equations.basis.roles.outcomes)
    weights, effects = basis.expand(-frisch_waugh_lovell(basis, Clock()).residuals.weights)
    weights[:, 0] += equations.frame.centre[outcomes]
    weights[:, outcomes] = 0
    return weights, effects


def _of_regressors(equations: Equations) -> Frame:
    roles, frame = equations.design.roles, equations.frame
    unused = {*roles.instruments, *roles.outcomes}
    expansions = [each for each in frame.expansions if unused.isdisjoint(each.columns)]
    used = {*equations.factors, *(each.factor for each in expansions)}
    return replace(
        frame, expansions=expansions, weights=None, sizes={f: n for f, n in frame.sizes.items() if f in used}
    )


def _doubts(equations: Equations, frame: Frame) -> Formula:
    """What the other regressors leave of each dropped one, and effects that cancel in every row."""
    basis, roles = equations.basis, equations.design.roles
    dropped = [column for column in basis.lost if column in (*roles.controls, *roles.treatments)]
    weights, tables = np.eye(len(frame.centre))[dropped], {f: np.zeros((frame.size(f), 0)) for f in equations.factors}
    if dropped:
        coefficients, effects = equations.regress(dropped)
        spread = np.maximum(basis.dense_norms, basis.precision.stored / NEGLIGIBLE)[dropped]
        spread = np.maximum(spread / np.sqrt(equations.sums.gram[0, 0]), LEAST_SPREAD)
        weights, tables = (weights - coefficients) / spread[:, None], {f: t / spread for f, t in effects.items()}
    if basis.effects and len(tables) > 1:
        null = _null_effects(basis.effects, frame)
        weights = np.vstack([weights, np.zeros((len(null), len(frame.centre)))])
        tables = {f: np.column_stack([t, *(each.get(f, np.zeros(len(t))) for each in null)]) for f, t in tables.items()}
    return frame.formula(weights, tables)


def _null_effects(effects: Effects, frame: Frame) -> list[Mapping[Term, Floats | Ints]]:
    """Effects that cancel in every row of the sample.

    The numbers of two factors' connected sets are such effects, and for two factors they settle it exactly. Random
    ones alone would not: among many sets, some would come too close to be told apart.
    """
    plain, null = [f for f in effects.weights if f not in frame.slopes], list[Mapping[Term, Floats | Ints]]()
    for first, second in combinations(plain, 2):
        if effects.components(first, second) > 1:
            sets = dict(zip((first, second), linked_sets(effects.pairs[first, second]), strict=True))
            null.append({first: sets[first], second: -sets[second]})
    if len(plain) > 2 or (len(plain) == 2 and frame.slopes):
        random = effects.null_directions()
        null += [{f: table[:, column] for f, table in random.items()} for column in range(len(random))]
    return null


def representer_of(equations: Equations, loadings: Callable[[Batch], Floats], count: int) -> Predictor:
    """With Z the regressors and dummies, it is Z (Z'WZ)⁻¹ Σ loading · z."""
    basis, frame = equations.basis, _of_regressors(equations)
    totals = Totals.of(
        equations.sample.everywhere.map(partial(_loaded, frame, equations.factors, loadings), "imputing")
    )
    if not totals:
        return Predictor(frame, Formula(np.zeros((count, len(frame.built))), {}))
    by_level = {part: totals[part].table for part in (*equations.factors, *frame.wide)}
    regressors = basis.columns([*basis.roles.controls, *basis.roles.treatments])
    net = frame.formula(*basis.expand(regressors.weights))
    right = totals["built"] @ net.weights.T - sum(by_level[part].T @ table for part, table in net.tables.items())
    weights, effects = basis.expand((right @ inverse(regressors.cross(regressors)) @ regressors).weights)
    if basis.effects:
        sums = {factor: by_level[factor] for factor in equations.factors}
        norms = np.sqrt(sum((1 / basis.effects.weights[f]) @ table**2 for f, table in sums.items()))
        solved = basis.effects.eliminate(sums, norms).effects(np.eye(count))
        effects = {factor: table - solved[factor] for factor, table in effects.items()}
    return Predictor(frame, frame.formula(weights, effects))


def _loaded(frame: Frame, factors: list[Term], loadings: Callable[[Batch], Floats], batch: Batch) -> Totals:
    totals, values = Totals(), loadings(batch)
    loaded, parts = np.asarray(values.any(axis=0)), list[Part]([*factors, *frame.wide])
    values = values[:, loaded]
    for block in frame.blocks(batch.only(loaded), len(values)):
        own = values[:, block.rows]
        totals += Totals({part: block.dummies(part).cross(own) for part in parts})
        totals += Totals(built=own @ block.values.T)
    return totals
