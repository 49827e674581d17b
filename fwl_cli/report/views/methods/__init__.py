"""What each --method adds to a fit's table. Each is a module here, named as the method, that defines `VIEW`."""

from importlib import import_module

from fwl_cli.records.request import Model
from fwl_cli.records.result import Fit, Result
from fwl_cli.report.layout import Block
from fwl_cli.report.views.estimates import term_columns, term_grid
from fwl_cli.report.views.readings import log_readings


class MethodView:
    """Least squares, whose answer is the comparison itself."""

    name = ""  # for titles and notes, such as "Poisson"
    compared = ""  # a line that says what the comparison below the answer holds
    most_fits_in_full = 3  # More are shown as one table.

    def answer(self, model: Model, fit: Fit) -> list[Block]:
        """What stands between the heading and the comparison."""
        if not self.name:
            return []
        terms = list(fit.estimate)
        return [term_grid(self.name, terms, term_columns(fit, terms, model.level))]

    def readings(self, model: Model, fit: Fit) -> list[str]:
        """What the answer says in percent."""
        return log_readings(model, fit)

    def overview(self, result: Result) -> list[Block] | None:
        """Many fits as one table, where the usual one would not do."""
        return None

    def brief(self, result: Result) -> list[Block] | None:
        """The same, for --brief."""
        return None


def view_of(model: Model) -> MethodView:
    if model.method == "ols":
        return MethodView()
    view: MethodView = import_module(f"{__name__}.{model.method}").VIEW
    return view
