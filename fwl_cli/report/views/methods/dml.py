"""The cross-fitted answer, and how much better than a line the trees predict."""

from fwl_cli.records.request import Model
from fwl_cli.records.result import Fit
from fwl_cli.report.figures import duration, share
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views.methods import MethodView


class DmlView(MethodView):
    name = "DML"
    compared = "The linear fit, for comparison:"

    def answer(self, model: Model, fit: Fit) -> list[Block]:
        if not fit.dml:
            return super().answer(model, fit)
        rows = [
            Row(name, [share(step.linear_r2), share(step.r2), f"{step.trees:,}"])
            for name, step in fit.dml.steps.items()
        ]
        whole = " of whole clusters" if model.cluster else ""
        time = f", in {duration(fit.timings['trees'])}" if "trees" in fit.timings else ""
        return [
            *super().answer(model, fit),
            Grid([Row("out-of-fold R²", ["linear", "with trees", "trees"], "strong")], rows),
            [Line(f"Cross-fitted in {fit.dml.folds} folds{whole}, with --seed {fit.dml.seed}{time}.", "quiet")],
        ]


VIEW = DmlView()
