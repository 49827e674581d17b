"""Gelbach's (2016) decomposition of the full less the raw coefficient. It needs the sums only, and no pass.

The full fit is y = Xβ + Σ H + e, where each H is one control's fitted contribution. The raw regression sends e to
zero, so raw = β + Σ (the raw coefficient of H). A control's shift is minus that coefficient. Controls that span a
common direction share one shift, since how they split it would depend on their order or their coding.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from fwl_cli.batch import Floats, factor_of
from fwl_cli.records.request import Term, term_name, whole_name
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.columns import Columns

NEGLIGIBLE = 1e-6  # of a column's norm


def shifts_by_control(equations: Equations, levers: Columns, errors: Columns) -> dict[Sequence[Term], Floats]:
    """`levers` are the raw regression's, and `errors` the full one's. Each shift is (terms, outcomes)."""
    sums, model = equations.sums, equations.model
    assert isinstance(levers.space, Basis)
    raw = levers.space.expand(levers.weights)[0]
    # A residual holds each dense control times minus its coefficient, and is net of the factors' effects.
    weights, effects = equations.basis.expand(errors.weights)
    slopes = raw @ sums.gram
    shifts = {term: np.zeros((len(levers), len(errors))) for term in (*model.controls, *model.absorb)}
    for expansion in equations.design.expansions:
        if expansion.term in shifts:
            shifts[expansion.term] += slopes[:, expansion.columns] @ weights[:, expansion.columns].T
    for factor, table in effects.items():
        shifts[equations.frame.owner(factor)] -= raw @ (sums.by_level[factor].T @ table)
    return {tuple(group): np.sum([shifts[term] for term in group], axis=0) for group in _inseparable(equations)}


def _inseparable(equations: Equations) -> list[list[Term]]:
    """Every control and absorbed factor once, in groups that do not overlap, in the order given."""
    model = equations.design.model
    labels = {term: place for place, term in enumerate(dict.fromkeys(model.controls + model.absorb))}
    for link in (*_by_coding(equations), *_among_factors(equations), *_by_dropped_columns(equations)):
        joined = {labels[equations.frame.owner(term)] for term in link}
        if len(joined) > 1:
            labels = {term: min(joined) if label in joined else label for term, label in labels.items()}
    groups: dict[int, list[Term]] = {}
    for term, label in labels.items():
        groups.setdefault(label, []).append(term)
    return list(groups.values())


def _is_category(equations: Equations, term: Term) -> bool:
    return term in equations.factors or factor_of(term, equations.design.sample.categories) == term


def _by_coding(equations: Equations) -> Iterator[Sequence[Term]]:
    """Overlaps that the design hides by omitting a reference level."""
    model = equations.design.model
    present = {frozenset(term): term for term in (*model.controls, *model.absorb)}
    bases: dict[str, Term] = {}
    for term in model.controls:
        yield term, bases.setdefault(whole_name(term_name(term)), term)  # The columns of one spline or polynomial.
        for name in factor_of(term, equations.design.sample.categories):
            if margin := present.get(frozenset(term) - {name}):
                yield term, margin
    if model.no_intercept:
        # Each category spans the constant, which the raw fit then lacks.
        yield [term for term in model.controls if _is_category(equations, term)]


def _among_factors(equations: Equations) -> Iterator[Sequence[Term]]:
    if effects := equations.basis.effects:
        plain = [factor for factor in effects.weights if factor in equations.design.factors]
        yield from (pair for pair in combinations(plain, 2) if effects.components(*pair) > 1)
        if len(effects.weights) > 2:
            # Factors can overlap although no two do, as age, year and cohort.
            varies = {factor: np.ptp(table, axis=0) > NEGLIGIBLE for factor, table in effects.null_directions().items()}
            yield from ([factor for factor in varies if varies[factor][source]] for source in range(len(varies)))


def _by_dropped_columns(equations: Equations) -> Iterator[Sequence[Term]]:
    """A dropped column ties its control to those that explain it.

    Not so a number that the categories explain: it is dropped in any order, and so is no part of the model.
    """
    design = equations.design
    owners = {column: expansion.term for expansion in design.expansions for column in expansion.columns}
    dropped = [column for column in design.roles.controls if column in equations.basis.lost and column in owners]
    if not dropped:
        return
    norms = np.sqrt(equations.sums.gram.diagonal() if design.model.no_intercept else equations.losses.variation)
    coefficients, effects = equations.regress(dropped)
    effect_norms = {}
    for factor, table in effects.items():
        weights = equations.sums.weights[factor]
        centre = 0 if design.model.no_intercept else weights @ table / weights.sum()
        effect_norms[factor] = np.sqrt(weights @ (table - centre) ** 2)
    for place, column in enumerate(dropped):
        floor = max(
            NEGLIGIBLE * norms[column],
            equations.basis.precision.stored[column],
            1e-7 * equations.basis.dense_norms[column],
        )
        involved = np.flatnonzero(np.abs(coefficients[place]) * norms > floor).tolist()
        partners = [owners[other] for other in involved if other in owners and other in design.roles.controls]
        partners += [factor for factor, sizes in effect_norms.items() if sizes[place] > floor]
        if _is_category(equations, owners[column]) or not all(_is_category(equations, term) for term in partners):
            yield [owners[column], *partners]
