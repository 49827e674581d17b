"""Double machine learning for the partially linear model (Chernozhukov and others 2018).

Steps 1 and 2 are cross-fitted: a linear fit, and boosted trees on what it leaves. Step 3 keeps the controls, which
takes out the error of the linear fit. Otherwise that error, which both steps share, would bias the estimate.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from time import perf_counter
from typing import ClassVar

from fwl_cli.batch import Sample, factor_of
from fwl_cli.errors import InputError, missing_extra
from fwl_cli.methods import Answer, Command, Method, submodel
from fwl_cli.records.request import Model, Request, union
from fwl_cli.records.result import Caution, CrossFit, FirstStep, Fit
from fwl_cli.regression.fitted import Fitted, read_test

LEAST_LEFT = 0.02  # by the trees, of the variance that the linear fit leaves of a term
LIBRARY_BYTES = 80 * 2**20
BYTES_PER_ROW, BYTES_PER_CONTROL, BYTES_PER_FACTOR, BYTES_PER_TARGET = 450, 36, 56, 64
_OF_THE_LINEAR_FIT = ("raw", "ols", "fwl", "agree", "difference", "shared_partialling", "orthogonality")
_OF_THE_DATA = ("treatments", "outcome_mean", "arms")


class DoubleMachineLearning(Method):
    default_se = "hc1"
    refused_options: ClassVar = {
        "scheduler": "the trees need all the rows on one machine. Leave it out.",
        "instruments": "it assumes that the controls remove all confounding. Use --method ols.",
        "freq_weights": "a row's copies would have to go to different folds. Repeat the rows, or use --weights.",
        "no_intercept": "the trees fit a constant. Leave it out.",
        "extra_df": "the trees need the original columns. Fit the original file.",
        "show_controls": "trees have no coefficients. Leave it out.",
    }
    refused_commands: ClassVar = {
        "explain": "its account of shifts, bounds and rows holds only for a linear fit. Leave --method out.",
    }

    def prepare(self, request: Request, command: Command) -> Request:
        if request.se in ("nw", "dk", "conley"):
            raise InputError(
                f"--method dml does not take --se {request.se}: neighbouring rows would fall in different folds, and "
                "predict each other's errors. Use --cluster with blocks of time or space, which the folds keep whole."
            )
        request = super().prepare(request, command)
        if not (request.controls or request.steps or request.optional):
            raise InputError("--method dml takes the controls out with trees, and none was given. Add --controls.")
        if not find_spec("lightgbm"):
            raise missing_extra("--method dml", "dml")
        return request

    def footprint(self, model: Model, rows: int, terms: int = 1) -> int:
        per_row = BYTES_PER_CONTROL * len(union(model.controls)) + BYTES_PER_TARGET * (len(model.y) + terms)
        per_row += BYTES_PER_FACTOR * len(model.absorb)
        return LIBRARY_BYTES + rows * (BYTES_PER_ROW + per_row)

    def fit(self, model: Model, sample: Sample) -> Answer:
        if model.slopes:
            raise InputError(
                "--method dml does not take absorbed slopes, which would hide the controls' curves from the trees. "
                "Absorb the factor alone, and add the column to --controls."
            )
        terms = sum(len(sample.factors[f]) if (f := factor_of(t, sample.categories)) else 1 for t in model.treat)
        sample.memory.require(self.footprint(model, sample.rows, terms), f"Growing trees on {sample.rows:,} rows")
        linear = Fitted(model, sample)
        records = linear.estimate()
        if not model.controls or not linear.outcomes:
            return Answer(records, linear)
        for test in model.test:
            read_test(test, linear.terms)  # It refuses the controls, which have no coefficients here.
        from fwl_cli.methods.dml.first_steps import WEIGHT, cross_fit

        start = perf_counter()
        residuals, steps = cross_fit(linear)
        seconds = perf_counter() - start
        weights = WEIGHT if model.weights else None
        last = submodel(model, treat=tuple((term,) for term in linear.terms), weights=weights)
        fitted = Fitted(last, residuals)
        answers = {record.outcome: record for record in fitted.estimate()}
        for i, record in enumerate(records):
            if isinstance(record, Fit):
                answer = answers[record.outcome]
                records[i] = _joined(record, answer, steps, seconds) if isinstance(answer, Fit) else answer
        return Answer(records, fitted, linear)


def _joined(linear: Fit, answer: Fit, steps: CrossFit, seconds: float) -> Fit:
    own = {name: step for name, step in steps.steps.items() if name == linear.outcome or name in linear.fwl}
    return replace(
        answer,
        **{name: getattr(linear, name) for name in (*_OF_THE_LINEAR_FIT, *_OF_THE_DATA)},
        r2=None,
        within_r2=None,
        dml=replace(steps, steps=own),
        timings={**linear.timings, "trees": seconds},
        warnings=(*answer.warnings, *_cautions(linear, own)),
    )


def _cautions(linear: Fit, steps: Mapping[str, FirstStep]) -> Iterator[Caution]:
    for term in linear.fwl:
        if 1 - steps[term].r2 < LEAST_LEFT * (1 - steps[term].linear_r2):
            yield Caution(
                "predictable_treatment",
                f"The controls predict {steps[term].r2:.1%} of the variance of '{term}'. What is left may be the "
                "trees' own error, and then the estimate means nothing.",
            )


METHOD = DoubleMachineLearning()
