"""Models that a sample cannot answer, each refused with its cause."""

from collections.abc import Sequence

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import term_name
from fwl_cli.regression.design.terms import Design
from fwl_cli.regression.effects.parameters import ABSORBED, COLLINEAR
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.variance.sandwich import Variance

WEIGHT_RANGE = 1e10  # past it, a light row's link between two heavy levels is lost in their rounding error


def check_sample(design: Design, variance: Variance) -> None:
    """What the solver and the chosen SE need of the sample. It is known before any sums are taken."""
    model, sample = design.model, design.sample
    least, greatest = sample.weights
    if len(design.factors) > 1 and greatest > WEIGHT_RANGE * least:
        raise InputError(
            f"The weights run from {least:.3g} to {greatest:.3g}. With several factors, the limit is a ratio of "
            f"{WEIGHT_RANGE:g}. Leave out the negligible rows: "
            f"--where '{model.weight_column} > {2 * greatest / WEIGHT_RANGE:.2g}'"
        )
    variance.refuse(sample, effect_levels(design))


def effect_levels(design: Design) -> list[int]:
    """For each factor, its levels, counted again for each of its slopes."""
    slopes = design.model.slopes
    return [len(design.sample.factors[f]) * (1 + len(slopes.get(term_name(f), ()))) for f in design.factors]


class Losses:
    """Words for the columns that the test of rank removed."""

    def __init__(self, design: Design, basis: Basis, gram: Floats) -> None:
        """`gram` holds the cross-products of the dense columns."""
        self.design, self.basis = design, basis
        self.variation = np.maximum(gram.diagonal() - gram[0] ** 2 / gram[0, 0], 0)

    def among(self, columns: Sequence[int]) -> list[int]:
        return [column for column in columns if column in self.basis.lost and column not in self.design.spare]

    def reason(self, column: int) -> str:
        """For a control or an instrument."""
        if self._constant(column):
            return "constant"
        return ABSORBED if self.basis.lost[column].absorbed and self.design.model.absorb else COLLINEAR

    def cause(self, column: int, role: str) -> str:
        """For a treatment or an outcome."""
        design, loss = self.design, self.basis.lost[column]
        subject = f"The {role} '{design.names[column]}'"
        if self._constant(column):
            return f"{subject} is constant in the rows used."
        if loss.absorbed:
            factors = ", ".join(term_name(factor) for factor in (*design.factors, *self.basis.frame.slopes))
            verb = "absorbed by the fixed effects" if design.model.absorb else "explained exactly by the controls"
            return f"{subject} is {verb} ({factors}): it has no variation within them."
        partners = ", ".join(f"'{design.names[partner]}'" for partner in loss.partners)
        others = "regressors" if set(loss.partners) & set(design.roles.treatments) else "controls"
        return f"{subject} is explained exactly by the other {others}, above all {partners}. Leave one of them out."

    def _constant(self, column: int) -> bool:
        basis = self.basis
        return bool(
            self.variation[column] <= basis.precision.stored[column] ** 2 + 1e-14 * basis.dense_norms[column] ** 2
        )


def check_identified(losses: Losses, parameters: int) -> None:
    design, roles, n = losses.design, losses.basis.roles, losses.design.sample.n
    lost = losses.among(design.roles.treatments)
    first_stage = parameters + max(len(roles.instruments) - len(roles.treatments), 0)
    if n <= first_stage:
        counted = f" (--extra-df {design.model.extra_df} included)" if design.model.extra_df else ""
        raise NotEstimableError(
            f"No degrees of freedom are left: {n:,} row{'s' * (n > 1)} for at least {first_stage + len(lost):,} "
            f"parameters{counted}. Use fewer controls, or more rows."
        )
    if lost or (design.roles.treatments and not roles.treatments):
        raise NotEstimableError(losses.cause((lost or design.roles.treatments)[0], "treatment"))
    _check_references(losses)
    if design.model.instruments and len(roles.instruments) < len(roles.treatments):
        gone = [f"'{design.names[c]}' is {losses.reason(c)}" for c in losses.among(design.roles.instruments)]
        raise NotEstimableError(
            f"Too few instruments: {len(roles.instruments)} for {len(roles.treatments)} treatment "
            f"term{'s' * (len(roles.treatments) > 1)}{''.join(f'; {text}' for text in gone)}. Add to --instruments."
        )


def _check_references(losses: Losses) -> None:
    """Leaving out a level's slope that nothing else spans would force it to zero, so that is never done."""
    model = losses.design.model
    for name in model.reference:
        terms = [term for term in model.regressors if name in term]
        if terms and set(terms) <= set(model.treat):
            uses = losses.design.uses(terms, losses.basis.lost)
            if all(use.reference is None for use in uses.values()):
                others = term_name(tuple(column for column in terms[0] if column != name))
                raise InputError(
                    f"--reference {name}: every level has a term of its own in '{term_name(terms[0])}', so none is "
                    f"left out. For differences from that level, add '{others}' to --treat or --controls."
                )
