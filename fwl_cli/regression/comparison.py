"""Solve a model by FWL, by full OLS and without its controls, until the real residuals bear the solutions out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Term
from fwl_cli.records.result import Arm
from fwl_cli.regression import ols
from fwl_cli.regression.effects.parameters import nested_in_clusters, spared_by_nesting
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.fwl import frisch_waugh_lovell
from fwl_cli.regression.inference.arms import arm_sums, arms_of
from fwl_cli.regression.inference.combinations import Terms, combined, every_term, tests_of
from fwl_cli.regression.inference.instruments import first_stages, spare_instruments
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.columns import Regression
from fwl_cli.regression.refusals import check_identified
from fwl_cli.regression.residuals import ResidualPass, Solution, Task
from fwl_cli.regression.variance.classical import Classical
from fwl_cli.regression.variance.sandwich import Size

MOST_RETRIES = 3
JOINT_BYTES = 56  # for each cell of the joint system, while it is factorised


@frozen()
class Comparison:
    solutions: Mapping[str, Solution]  # "fwl"; with a treatment "ols" and mostly "raw"; and one for each other test
    size: Size
    nested: frozenset[Term]  # absorbed factors that are nested in a cluster
    independent: bool  # full OLS shared only the sums with FWL
    arms: Mapping[str, Mapping[str, Arm]]  # by outcome


def compare(equations: Equations) -> Comparison:
    model, basis, clock = equations.model, equations.basis, equations.clock
    with clock("effects"):
        nested = nested_in_clusters(model, equations.sample)
    for _ in range(MOST_RETRIES):
        check_identified(equations.losses, parameters := equations.parameters)
        spared = spared_by_nesting(basis.effects, equations.factor_count, nested) if basis.effects else 0
        size, independent = Size(equations.sample.n, parameters, parameters - spared), _can_be_joint(equations)
        if not basis.roles.outcomes:
            return Comparison({}, size, nested, independent, {})
        with clock("residuals"):
            tasks = _tasks(equations, size, independent)
            variance = equations.variance if model.treat else Classical(model)
            second = ResidualPass(tasks, equations.frame, equations.sample, variance, clock)
            totals = second.run(arm_sums(equations.design))
            if second.converged(totals):
                solutions = second.solutions(totals)
                return Comparison(_joined(solutions), size, nested, independent, arms_of(equations.design, totals[0]))
        del tasks, second, totals
        with clock("effects"):
            basis.refine()
    raise NotEstimableError(
        "No convergence: the residuals are still correlated with the controls or the fixed effects. "
        "Weights that span many orders of magnitude, or very thinly connected factors, can cause this."
    )


def _can_be_joint(equations: Equations) -> bool:
    """Whether full OLS can do without FWL's elimination of the levels, and without refined columns."""
    columns = equations.design.width + sum(equations.frame.sizes[factor] for factor in equations.factors)
    small = equations.parameters - equations.model.extra_df <= ols.MOST_PARAMETERS
    fits = small and JOINT_BYTES * columns**2 <= equations.spare_bytes
    return not equations.basis.refined and (fits or not equations.factors)


def _tasks(equations: Equations, size: Size, independent: bool) -> dict[str, Task]:
    model, basis, clock = equations.model, equations.basis, equations.clock
    roles, treatments = basis.roles, equations.treatments
    names = [equations.design.names[column] for column in treatments]

    def task(regression: Regression, among: Basis, size: Size) -> Task:
        return Task(regression, among, size, names, among.transform.take(treatments, 0).take(roles.treatments, 1))

    fwl = task(frisch_waugh_lovell(basis, clock), basis, size)
    with_hc1 = bool(names) and model.se_type == "iid"
    tasks = {"fwl": replace(fwl, timer="fwl_step3", tested=True, with_hc1=with_hc1)}
    if not names:
        return tasks
    with clock("ols"):
        shown = len(names) + len(roles.controls) * model.show_controls
        joint = ols.WithDummies(equations.frame, equations.sums, equations.factors) if independent else None
        full = ols.full_regression(joint or basis, roles, shown, joint.dummies() if joint else ())
    tasks["ols"] = replace(task(full, basis, size), timer="ols", carried=False)
    if shown > len(names):
        every = every_term(equations)
        tasks["ols"] = replace(tasks["ols"], names=every.names, rows=every.rows, offset=every.offset, carried=True)
    if model.method == "experiment":  # Lift needs the covariance of the arms and the constant.
        every, count = every_term(equations), len(names) + 1
        constant = Terms(every.names[:count], every.rows[:count], every.offset[:count])
        tasks["constant"] = combined(constant, fwl, carried=False)
    for test, terms in tests_of(equations) if model.test else ():
        if isinstance(terms, Terms):
            tasks[f"--test {test}"] = combined(terms, fwl)
    # Instruments can be identified given the controls and yet not without them.
    with suppress(NotEstimableError):
        if not (raw := equations.without_controls()).lost:
            count = len(raw.roles.controls) + len(names)
            tasks["raw"] = task(ols.full_regression(raw, raw.roles, len(names)), raw, Size(size.n, count, count))
    if roles.instruments:
        extra, z = len(roles.instruments) - len(names), basis.partial_out(roles.instruments)
        x = basis.originals(roles.treatments) @ basis.partial_out(roles.treatments)
        x = x[[roles.treatments.index(column) for column in treatments]]
        first = Size(size.n, size.parameters + extra, size.cluster_parameters + extra)
        for name, regression in first_stages(x, z, fwl.regression.residuals).items():
            own = name == "first_stage"
            tasks[name] = Task(
                regression, basis, first, [""] * len(z), np.eye(len(z)), tested=own, carried=own and len(z) == 1
            )
        if extra:
            spare = spare_instruments(z, fwl.regression)
            tasks["overid"] = Task(spare, basis, size, [""] * extra, np.eye(extra), carried=False, under_null=True)
    return tasks


def _joined(solutions: dict[str, Solution]) -> dict[str, Solution]:
    """Whether the fit is exact, and what carries each treatment, is judged once for both methods."""
    if full := solutions.get("ols"):
        fwl = solutions["fwl"]
        controls = {term: carriers for term, carriers in full.thin.items() if term >= len(fwl.names)}
        solutions["ols"] = replace(full, exact=fwl.exact, thin={**fwl.thin, **controls})
    if probes := solutions.get("anderson_rubin"):
        solutions["anderson_rubin"] = replace(probes, exact=np.zeros_like(probes.exact))
    return solutions
