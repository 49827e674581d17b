"""The regressions on the instruments from which their strength is judged."""

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.regression.method import Regression, least_squares, project


def first_stages(gram: Floats, treatments: Floats, instruments: Floats, residuals: Floats) -> dict[str, Regression]:
    """Regressions on the instruments. Every argument but `gram` combines, in rows, the residualized columns.

    With several treatments, the outcome of each first stage is what two-stage least squares on the other treatments
    leaves of it (Sanderson and Windmeijer 2016).
    """
    targets = treatments
    if len(treatments) > 1:
        fitted = project(gram, treatments, instruments)
        others = ~np.eye(len(treatments), dtype=bool)
        stages = [least_squares(gram, treatments[~rest], treatments[rest], fitted[rest]) for rest in others]
        targets = np.vstack([stage.residuals for stage in stages])
    regressions = {"first_stage": least_squares(gram, targets, instruments, instruments)}
    if len(instruments) == 1:
        # The variance of e − d·x is quadratic in d, so three values of d give it. One of them is the first stage.
        probes = np.vstack([residuals, residuals - probe_steps(gram, treatments, residuals)[:, None] * treatments])
        regressions["anderson_rubin"] = least_squares(gram, probes, instruments, instruments)
    return regressions


def probe_steps(gram: Floats, treatment: Floats, residuals: Floats) -> Floats:
    """For each outcome, a d that makes d·x as large as its residual e."""
    squares = np.einsum("ij,ij->i", residuals @ gram, residuals)
    steps: Floats = np.sqrt(np.abs(squares) / (treatment @ gram @ treatment.T)[0, 0])
    return steps
