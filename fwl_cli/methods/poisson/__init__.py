"""Poisson pseudo-maximum likelihood, as iterated weighted FWL. It assumes only that the mean is exponential."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import ClassVar

from fwl_cli.batch import Sample
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.methods import Answer, Command, Method, submodel
from fwl_cli.methods.poisson.newton import Newton, no_convergence
from fwl_cli.methods.poisson.response import Margins, Response, arms_of
from fwl_cli.methods.poisson.separation import without_empty_levels, without_separated
from fwl_cli.records.request import Model, Request
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.regression.fitted import Solved

PATIENCE = 8  # steps, after which separation is looked for; a fit that converges sooner has none
MOST_STEPS = 200
SEPARATES = "separates rows whose outcome is zero"
_LINEAR_ONLY = "holds only for a linear fit."


class Poisson(Method):
    default_se = "hc1"
    refused_options: ClassVar = {
        "instruments": "two stages of least squares are not consistent for an exponential mean. Use --method ols.",
        "extra_df": f"partialling out beforehand {_LINEAR_ONLY} Fit the original file.",
        "bootstrap": f"flipping the signs of residuals {_LINEAR_ONLY} For few clusters, use --se cr2.",
    }
    refused_commands: ClassVar = {
        "explain": f"its account of shifts, bounds and rows {_LINEAR_ONLY} "
        "To see what each control does, use `fwl fit` with --steps.",
    }
    without_scatter = "its coefficient is no slope of the outcome itself"

    def prepare(self, request: Request, command: Command) -> Request:
        if request.se == "cr3":
            raise InputError(f"--method poisson does not take --se cr3: a jackknife from sums {_LINEAR_ONLY} Use cr2.")
        return super().prepare(request, command)

    def shares_samples(self, model: Model) -> bool:
        return False

    def common_sample(self, model: Model, sample: Sample) -> Sample:
        return _converged(model, sample).sample

    def fit(self, model: Model, sample: Sample) -> Answer:
        if model.exposure in sample.outcomes:
            raise NotEstimableError(f"'{model.exposure}' is its own --exposure, so its rate is 1 in every row.")
        start, whole, newton = perf_counter(), sample, _converged(model, sample)
        if not model.treat:
            fitted = newton.last_step()
            return Answer(fitted.estimate(), fitted)
        response, sample, margins = newton.response, newton.sample, newton.margins
        # Before the last step, whose columns would otherwise be held beside these.
        raw = _raw(response, model, sample, margins) if model.controls or model.absorb else None
        seconds = perf_counter() - start
        fitted = newton.last_step()
        (fit,) = fitted.estimate()
        if not isinstance(fit, Fit):
            return Answer([fit], None)
        fit = replace(
            fit,
            raw=fit.raw if raw is None else raw if list(raw) == list(fit.fwl) else {},
            # These would describe the working outcome.
            fwl={term: replace(each, naive_se=None, partial_r2=None) for term, each in fit.fwl.items()},
            r2=None,
            within_r2=None,
            outcome_mean=margins.outcome / margins.weight,
            arms=arms_of(response, model, sample) if fit.arms else None,
            dropped_controls=_dropped_controls(fit, model, whole),
            iterations=newton.steps + 1,
            timings={**fit.timings, "sums": fit.timings["sums"] + seconds},
        )
        return Answer([fit], fitted)


def _converged(model: Model, sample: Sample) -> Newton:
    """On the rows that are not separated."""
    response = Response(sample.outcomes[0], model.exposure, model.weight_column)
    newton = Newton(response, model, *without_empty_levels(response, model, sample))
    while not newton.converges(min(max(PATIENCE, 2 * newton.steps), MOST_STEPS)):
        if (sample := without_separated(response, model, newton.sample, newton.fall)) is not newton.sample:
            newton = Newton(response, model, *without_empty_levels(response, model, sample))
        elif newton.steps >= MOST_STEPS:
            raise no_convergence(response.outcome, newton.steps)
    return newton


def _raw(response: Response, model: Model, sample: Sample, margins: Margins) -> Mapping[str, Estimate]:
    """The Poisson fit of the same rows without controls and effects; empty where there is none."""
    bare = submodel(model, controls=(), absorb=(), slopes={}, test=(), show_controls=False)
    newton = Newton(response, bare, sample, replace(margins, rates={}))
    with suppress(NotEstimableError):
        if newton.converges(MOST_STEPS) and isinstance(fit := newton.last_step().estimate()[0], Fit):
            return fit.estimate
    return {}


def _dropped_controls(fit: Fit, model: Model, whole: Sample) -> Mapping[str, str]:
    """A control that stood until the separated rows went is one that separated them."""
    if not fit.dropped_controls or not fit.dropped_rows.separated:
        return fit.dropped_controls
    before = Solved(replace(model, se=None, cluster=()), whole).dropped_controls
    return {term: reason if term in before else SEPARATES for term, reason in fit.dropped_controls.items()}


METHOD = Poisson()
