"""The Frisch–Waugh–Lovell theorem: three steps that give the coefficients and residuals of the full regression."""

from fwl_cli.regression.clock import Clock
from fwl_cli.regression.partial.basis import Basis
from fwl_cli.regression.partial.columns import Regression, regress


def frisch_waugh_lovell(basis: Basis, clock: Clock) -> Regression:
    # Step 1: regress the outcomes on the controls, and keep the residuals.
    with clock("fwl_step1"):
        y = basis.partial_out(basis.roles.outcomes)

    # Step 2: do the same for the treatments, and for any instruments.
    with clock("fwl_step2"):
        x = basis.partial_out(basis.roles.treatments)
        z = basis.partial_out(basis.roles.instruments)

    # Step 3: regress the first residuals on the second.
    with clock("fwl_step3"):
        return regress(y, x, instruments=z)
