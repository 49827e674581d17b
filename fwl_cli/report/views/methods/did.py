"""The averages of the imputed effects, with the leads before them."""

from fwl_cli.records.request import Model
from fwl_cli.records.result import Fit
from fwl_cli.report.figures import counted
from fwl_cli.report.layout import Block, Line
from fwl_cli.report.views import phrases
from fwl_cli.report.views.estimates import term_columns, term_grid
from fwl_cli.report.views.inference import test_line
from fwl_cli.report.views.methods import MethodView


class ImputationView(MethodView):
    name = "imputation"
    compared = "For comparison, the two-way fit of the same rows:"

    def answer(self, model: Model, fit: Fit) -> list[Block]:
        assert fit.did is not None
        terms, found = list(fit.estimate), fit.did
        columns = term_columns(fit, terms, model.level)
        lines = [
            f"{terms[0]} is the mean effect over {counted(found.rows[terms[0]], 'treated row')} of "
            f"{counted(found.treated_units, 'unit')} in {counted(found.cohorts, 'cohort')}, imputed from "
            f"{counted(found.untreated_rows, 'untreated row')}."
        ]
        if terms[1:]:
            columns["rows"] = [f"{found.rows[term]:,}" for term in terms]
            leads = "; k < 0 is a placebo" if model.leads else ""
            lines.append(f"{terms[0]}@k is the effect k periods after adoption{leads}.")
        lines += [test_line(model, fit, name) for name in fit.tests]
        lines += phrases.thin_lines([fit], tabled=True)
        return [term_grid(self.name, terms, columns), list(map(Line, lines))]


VIEW = ImputationView()
