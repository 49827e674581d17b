"""From a request to an explanation of each treatment term in each fit."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from fwl_cli.analyses.explain import sensitivity
from fwl_cli.analyses.explain.benchmark import Benchmark, Squares, find_benchmark, joint_name, partial_r2, squares_of
from fwl_cli.analyses.explain.ids import find_id, with_ids
from fwl_cli.analyses.explain.influence import influential_clusters
from fwl_cli.analyses.explain.refits import Refits
from fwl_cli.analyses.explain.rows import RowFindings
from fwl_cli.pipeline import FittedSample, Run, open_run
from fwl_cli.records.explanation import Explained, Explanation, SeFactors
from fwl_cli.records.request import Progress, Request
from fwl_cli.records.result import Fit, fit_key
from fwl_cli.regression.fitted import AGREEMENT, Fitted

_SENSITIVITY = ("robustness_value", "robustness_value_alpha", "bounds")
_INFLUENCE = ("influential_rows", "flips")
INSTRUMENTED = "It holds for least squares, and this model has instruments."
EXACT_FIT = "The model fits every row exactly."
ONE_DF = "A further control would leave no degrees of freedom."
ROUNDED = "The regressors are so nearly collinear that rounding keeps the shifts from adding up."


def explain(
    request: Request, benchmark: Sequence[str] = (), progress: Progress | None = None, id: str | None = None
) -> Explained:
    with open_run(request, progress, command="explain") as run:
        chosen = find_benchmark(benchmark, run) if benchmark else None
        column = find_id(id, run) if id else None
        found: dict[Hashable, Mapping[str, Explanation]] = {}
        result = run.result(_explain_each(run, chosen, found))
        explained = Explained(result, tuple(found[fit_key(fit)] for fit in result.fits))
        return with_ids(explained, column, run) if column else explained


def _explain_each(
    run: Run, benchmark: Benchmark | None, found: dict[Hashable, Mapping[str, Explanation]]
) -> Iterator[FittedSample]:
    """Pass each sample on, having entered its explanations in `found` under the `fit_key` of their fit."""
    for sample in run.samples():
        if sample.fitted and sample.fits:
            explainer = _Explainer(sample.fitted, sample.fits)
            # The fitted model goes before any refit is made, so that the two never need memory at once.
            sample = replace(sample, fitted=None)
            explainer.compare_with(benchmark, sample.fits[0])
            found.update({fit_key(fit): explainer.explain(Refits(run, sample.pool, fit)) for fit in sample.fits})
            del explainer
        yield sample
        del sample


class _Explainer:
    """For the fits that share one sample."""

    def __init__(self, fitted: Fitted, fits: tuple[Fit, ...]) -> None:
        self.model, self.sample = fitted.model, fitted.sample
        self.weight, self.outcomes, self.terms = fitted.weight, fitted.outcomes, fitted.terms
        self.squares = squares_of(fitted)
        self.shifts = None if self.model.instruments else fitted.shifts()
        self.rows = None if self.model.instruments else RowFindings(fitted, fits)
        self.clusters = {} if self.model.instruments else influential_clusters(fitted)
        self.benchmark: str | None = None
        self.short: Squares | str | None = None  # what the fit without the benchmark leaves, or why there is none

    def compare_with(self, benchmark: Benchmark | None, fit: Fit) -> None:
        self.benchmark = benchmark.name if benchmark else None
        if benchmark and not self.model.instruments:
            self.short = benchmark.squares_without(self.model, self.sample, fit)

    def explain(self, refits: Refits) -> dict[str, Explanation]:
        return {term: self._explain(refits, term) for term in refits.fit.fwl}

    def _explain(self, refits: Refits, term: str) -> Explanation:
        fit = refits.fit
        found = Explanation(self._se_factors(fit, term), benchmark=self.benchmark)
        by_cluster = ["influential_clusters"] * bool(self.model.cluster)
        if self.shifts is None or self.rows is None:
            return _undefined(found, INSTRUMENTED, "shifts", *_SENSITIVITY, *_INFLUENCE, *by_cluster, "concentration")
        found = replace(found, shifts=self._shifts(fit, term), concentration=self.rows.concentration[term])
        if found.shifts is None:
            found = _undefined(found, ROUNDED, "shifts")
        if not self.squares.outcomes[fit.outcome]:
            return _undefined(found, EXACT_FIT, *_SENSITIVITY, *_INFLUENCE, *by_cluster)
        if isinstance(self.clusters, str):
            found = _undefined(found, self.clusters, *by_cluster)
        else:
            found = replace(found, influential_clusters=self.clusters.get((fit.outcome, term)))
        return _with_influence(self._with_sensitivity(found, fit, term), self.rows, refits, term)

    def _shifts(self, fit: Fit, term: str) -> dict[str, float] | None:
        """None where rounding keeps them from adding up."""
        if term not in fit.raw or self.shifts is None:
            return None
        place, full, raw = (self.terms.index(term), self.outcomes.index(fit.outcome)), fit.fwl[term], fit.raw[term]
        shifts = {joint_name(self.model, group): float(table[place]) for group, table in self.shifts.items()}
        gap = abs(math.fsum(shifts.values()) - (full.coef - raw.coef))
        return shifts if gap <= AGREEMENT * max(abs(full.coef), abs(raw.coef), full.se, raw.se) else None

    def _se_factors(self, fit: Fit, term: str) -> SeFactors:
        """Analytic weights are taken to average 1, so that both factors keep their columns' units."""
        noise = math.sqrt(self.squares.outcomes[fit.outcome] / self.weight * fit.n / (fit.n - fit.parameters))
        variation = math.sqrt(self.squares.terms[term] / self.weight)
        return SeFactors(noise, variation, fit.n, noise / (variation * math.sqrt(fit.n)))

    def _with_sensitivity(self, found: Explanation, fit: Fit, term: str) -> Explanation:
        df = fit.n - fit.parameters
        if df < 2:
            return _undefined(found, ONE_DF, *_SENSITIVITY)
        coef, se = fit.fwl[term].coef, found.se_factors.classical_se
        estimate = sensitivity.ClassicalEstimate(coef, se, df, self.model.level)
        found = replace(
            found,
            robustness_value=sensitivity.robustness_value(estimate),
            robustness_value_alpha=sensitivity.robustness_value_alpha(estimate),
        )
        if not isinstance(self.short, Squares):
            return _undefined(found, self.short, "bounds") if self.short else found
        treatment = partial_r2(self.squares.terms[term], self.short.terms[term])
        outcome = partial_r2(self.squares.outcomes[fit.outcome], self.short.outcomes[fit.outcome])
        chosen = None if fit.se_type == "iid" else fit.fwl[term]
        return replace(found, bounds=tuple(sensitivity.bounds(estimate, chosen, treatment, outcome)))


def _with_influence(found: Explanation, rows: RowFindings, refits: Refits, term: str) -> Explanation:
    own = rows.by_term[refits.fit.outcome, term]
    found = replace(found, influential_rows=own.influential(refits), influence_exact=rows.exact)
    if rows.unsearched:
        return _undefined(found, rows.unsearched, "flips")
    return replace(found, flips=own.flips(refits, rows.effort))


def _undefined(found: Explanation, reason: str, *parts: str) -> Explanation:
    asked = [part for part in parts if part != "bounds" or found.benchmark]
    return replace(found, undefined={**found.undefined, **dict.fromkeys(asked, reason)})
