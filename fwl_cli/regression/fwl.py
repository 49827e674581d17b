"""The Frisch–Waugh–Lovell procedure."""

import numpy as np

from fwl_cli.regression.basis import Basis
from fwl_cli.regression.cholesky import inverse
from fwl_cli.regression.clock import Clock
from fwl_cli.regression.instruments import first_stages
from fwl_cli.regression.method import Method, Regression, Step, least_squares, project


def frisch_waugh_lovell(basis: Basis, clock: Clock) -> Method:
    roles, gram = basis.roles, basis.gram
    controls = np.array(roles.controls, int)

    def residuals_of(columns: tuple[int, ...], timer: str) -> Step:
        weights = np.eye(len(gram))[list(columns)]
        weights[:, controls] = -(weights @ gram[:, controls]) @ controls_inverse
        return Step(timer, weights, basis.combine(weights))

    # Step 1: regress the outcomes on the controls, and keep the residuals.
    with clock("fwl_step1"):
        controls_inverse = inverse(gram[controls[:, None], controls])
        outcomes = residuals_of(roles.outcomes, "fwl_step1")

    # Step 2: do the same for the treatments and any instruments. The controls are already factorised.
    with clock("fwl_step2"):
        treatments = residuals_of(roles.treatments + roles.instruments, "fwl_step2")

    # Step 3: regress the first residuals on the second.
    with clock("fwl_step3"):
        formed = np.concatenate([outcomes.weights, treatments.weights])
        crossed, each = formed @ gram @ formed.T, np.eye(len(formed))
        first, second = len(roles.outcomes), len(roles.outcomes) + len(roles.treatments)
        y, x, instruments = each[:first], each[first:second], each[second:]
        regressions: dict[str, Regression] = {}
        if len(x):
            regressions["fwl"] = least_squares(
                crossed, y, x, project(crossed, x, instruments) if len(instruments) else x
            )

    if len(instruments):
        originals = basis.originals(roles.treatments) @ x
        regressions |= first_stages(crossed, originals, instruments, regressions["fwl"].residuals)
    return Method([outcomes, treatments], regressions, "fwl_step3")
