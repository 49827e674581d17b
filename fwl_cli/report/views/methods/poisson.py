"""A Poisson fit's answer, and what each coefficient says about the outcome's mean."""

from fwl_cli.records.request import Model
from fwl_cli.records.result import Fit
from fwl_cli.report.layout import Block, Line
from fwl_cli.report.views.methods import MethodView
from fwl_cli.report.views.readings import readings


class PoissonView(MethodView):
    name = "Poisson"
    compared = "The Poisson fit without controls, where there are any, and the last step solved both ways:"

    def answer(self, model: Model, fit: Fit) -> list[Block]:
        mean = f"mean {fit.outcome}" + (f" per unit of {model.exposure}" if model.exposure else "")
        lines = readings(model, fit, mean)
        return [
            *super().answer(model, fit),
            list(map(Line, lines or [f"A coefficient b multiplies {mean} by exp(b)."])),
        ]


VIEW = PoissonView()
