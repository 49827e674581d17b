"""A Poisson fit's answer, and what each coefficient says about the outcome's mean."""

from fwl_cli.records.request import Model
from fwl_cli.records.result import Fit
from fwl_cli.report.views.methods import MethodView
from fwl_cli.report.views.readings import readings


class PoissonView(MethodView):
    name = "Poisson"
    compared = "The Poisson fit's last step, solved both ways:"

    def readings(self, model: Model, fit: Fit) -> list[str]:
        # At a given exposure, the mean and the rate change by the same percentage.
        mean = f"mean {fit.outcome}"
        return readings(model, fit, mean) or [f"A coefficient b multiplies {mean} by exp(b)."]


VIEW = PoissonView()
