"""A Poisson fit's answer, and what each coefficient says about the outcome's mean."""

import math
import re

from fwl_cli.records.request import Model
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.report.figures import figure, last_place, significant
from fwl_cli.report.layout import Block, Line
from fwl_cli.report.views.methods import MethodView

_MOST_READINGS = 8
_LOGARITHM = re.compile(r"\s*ln\s*\(((?:[^()]|\([^()]*\))*)\)\s*", re.IGNORECASE)


class PoissonView(MethodView):
    name = "Poisson"
    compared = "The Poisson fit without controls, where there are any, and the last step solved both ways:"

    def answer(self, model: Model, fit: Fit) -> list[Block]:
        mean = f"mean {fit.outcome}" + (f" per unit of {model.exposure}" if model.exposure else "")
        # In a product of treatments, no coefficient is the effect of its own column alone.
        is_plain = len(fit.estimate) <= _MOST_READINGS and all(len(term) == 1 for term in model.treat)
        lines = [_reading(model, fit, term, mean) for term in fit.estimate] if is_plain else []
        return [
            *super().answer(model, fit),
            list(map(Line, lines or [f"A coefficient b multiplies {mean} by exp(b)."])),
        ]


def _reading(model: Model, fit: Fit, term: str, mean: str) -> str:
    estimate = fit.estimate[term]
    if logarithm := _LOGARITHM.fullmatch(model.derive.get(term, term)):
        change = figure(abs(estimate.coef), last_place([estimate]))
        direction = "lower" if estimate.coef < 0 else "higher"
        return f"An elasticity: with {logarithm[1].strip()} 1% higher, {mean} is about {change}% {direction}."
    if term in fit.treatments:
        cause = f"With {term} at 1 rather than 0" if fit.arms else f"With {term} higher by 1"
    else:
        references = (use.reference for name, use in fit.treatments.items() if term.startswith(f"{name}="))
        reference = next(references, None)
        cause = f"With {term}" + (f" rather than {reference}" if reference else "")
    return f"{cause}, {mean} changes by {_percent(estimate.coef)}{_interval(estimate)}."


def _interval(estimate: Estimate) -> str:
    if estimate.ci_low is None or estimate.ci_high is None:
        return ""
    return f" ({_percent(estimate.ci_low)} to {_percent(estimate.ci_high)})"


def _percent(coef: float) -> str:
    return "+∞" if coef > 700 else f"{'+' * (coef > 0)}{significant(100 * math.expm1(coef), 3)}%"


VIEW = PoissonView()
