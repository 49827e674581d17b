"""Linear combinations of the treatments' and the controls' coefficients, as regressions of their own.

A few combinations then cost a few scores a row, however many controls there are.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import FwlError, InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import term_name
from fwl_cli.regression import ols
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.inference.restrictions import Restrictions, UnknownTermError, read_test
from fwl_cli.regression.partial.cholesky import inverse_root
from fwl_cli.regression.partial.columns import Regression
from fwl_cli.regression.residuals import Task


@frozen()
class Terms:
    """Their coefficients are `rows` times those of the working controls and treatments, plus `offset`."""

    names: Sequence[str]
    rows: Floats  # (terms, regressors)
    offset: Floats  # (terms, outcomes)


def every_term(equations: Equations) -> Terms:
    """The treatments, then the controls. The working outcome and the centring each hold some of the latter's."""
    design, roles, transform = equations.design, equations.basis.roles, equations.basis.transform
    rows, offset = transform[:, [*roles.controls, *roles.treatments]], -transform[:, list(roles.outcomes)]
    centre = equations.frame.centre
    rows[0], offset[0] = rows[0] - centre @ rows, offset[0] - centre @ offset
    shown = equations.treatments + sorted(roles.controls, key=design.ranks.__getitem__)
    return Terms([design.names[column] for column in shown], rows[shown], offset[shown])


def combined(terms: Terms, fwl: Task, *, carried: bool = True) -> Task:
    """The regression whose regressors span just the levers of `terms`, which must be independent."""
    basis = fwl.basis
    full = ols.full_regression(basis, basis.roles, terms.rows.shape[1])
    root = inverse_root(full.regressors.cross(full.regressors))
    loadings, triangle = np.linalg.qr((terms.rows @ root).T)
    picks = np.linalg.solve(root.T, loadings).T
    orthonormal = loadings.T @ root.T @ full.regressors
    regression = Regression(orthonormal, fwl.regression.residuals, picks @ full.coef, np.eye(len(picks)))
    return Task(regression, basis, fwl.size, terms.names, triangle.T, terms.offset, picks=picks, carried=carried)


def tests_of(equations: Equations) -> Iterator[tuple[str, list[int] | Terms]]:
    """For each --test, the places of the treatments that it matches, or its restrictions' left less right sides."""
    every, count = every_term(equations), len(equations.treatments)
    for test in dict.fromkeys(equations.model.test):
        try:
            read = read_test(test, every.names[:count], every.names[count:])
        except UnknownTermError as error:
            raise _explained(error, test, equations) from None
        if isinstance(read, Restrictions):
            yield test, Terms(read.texts, read.rows @ every.rows, read.rows @ every.offset - read.values[:, None])
        else:
            yield test, read


def _explained(error: UnknownTermError, test: str, equations: Equations) -> FwlError:
    design, name = equations.design, error.name
    category, _, level = name.partition("=")
    if name in design.names and (column := design.names.index(name)) in equations.basis.lost:
        reason = equations.losses.reason(column)
        return NotEstimableError(f"--test {test!r}: '{name}' has no coefficient, since it is dropped: {reason}.")
    if category in map(term_name, design.control_factors):
        return InputError(
            f"--test {test!r}: the levels of the control '{category}' have coefficients only with --show-controls. "
            f'Add that, and name a level as "{category}={level or "LEVEL"}".'
        )
    in_another_fit = design.is_one_of_several and any(term.startswith(f"{category}=") for term in design.names)
    return NotEstimableError(str(error)) if level and in_another_fit else InputError(str(error))
