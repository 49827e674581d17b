"""From a solved model to the record of each outcome."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fwl_cli.batch import Sample
from fwl_cli.errors import NotEstimableError
from fwl_cli.records.request import Model, term_name
from fwl_cli.records.result import Absorbed, Bootstrap, Caution, Estimate, Failure, Fit, FwlEstimate, WaldTest
from fwl_cli.regression.comparison import Comparison
from fwl_cli.regression.equations import Equations
from fwl_cli.regression.inference.bootstrap import wild_bootstrap
from fwl_cli.regression.inference.cautions import fit_cautions, sample_cautions
from fwl_cli.regression.inference.coefficients import Coefficients
from fwl_cli.regression.inference.combinations import Terms, tests_of
from fwl_cli.regression.inference.instruments import judge_instruments, overidentification
from fwl_cli.regression.partial.cholesky import inverse

AGREEMENT = 1e-6


class Estimator:
    def __init__(self, equations: Equations, comparison: Comparison) -> None:
        self.equations, self.comparison, self.solutions = equations, comparison, comparison.solutions
        self.model, self.sample = equations.model, equations.sample
        self.design, self.basis, self.losses = equations.design, equations.basis, equations.losses

    def records(self) -> Iterator[Fit | Failure]:
        """One for each outcome. Without a treatment, only the failures."""
        first = True
        for column in self.design.roles.outcomes:
            try:
                if column in self.basis.lost:
                    raise NotEstimableError(self.losses.cause(column, "outcome"))
                if "ols" in self.solutions:
                    yield self._fit(column, self._timings(first=first))
                    first = False
            except NotEstimableError as error:
                yield Failure(self.design.names[column], self.sample.group, str(error))

    def _timings(self, *, first: bool) -> dict[str, float]:
        """The first outcome carries the shared work. A method's own work is split evenly among the outcomes."""
        seconds, count = dict(self.equations.clock.seconds, read=0.0), len(self.basis.roles.outcomes)
        seconds["fwl_step1" if self.comparison.independent else "effects"] += seconds["elimination"]
        shared = {stage: seconds[stage] * first for stage in ("read", "sums", "effects", "residuals")}
        steps = {step: seconds[step] / count for step in ("fwl_step1", "fwl_step2", "fwl_step3")}
        return {**shared, "ols": seconds["ols"] / count, **steps, "fwl": sum(steps.values())}

    def _fit(self, column: int, timings: Mapping[str, float]) -> Fit:
        equations, comparison, design = self.equations, self.comparison, self.design
        model, sample, name = self.model, self.sample, design.names[column]
        outcome = self.basis.roles.outcomes.index(column)
        fwl = Coefficients(self.solutions["fwl"], outcome)
        estimates = fwl.estimates(model.level)
        full = Coefficients(self.solutions["ols"], outcome)
        ols = full.estimates(model.level)
        # An exact fit has no SE against which to measure a coefficient of zero.
        sizes = np.sqrt(fwl.unscaled * self.losses.variation[column]).tolist()
        difference = difference_of(ols, estimates, dict(zip(fwl.names, sizes, strict=True)) if fwl.exact else None)
        if not fwl.exact and (vanished := [term for term, estimate in estimates.items() if not estimate.se]):
            raise NotEstimableError(equations.variance.undefined(vanished[0]))
        _require_agreement(difference)
        dropped = {design.names[c]: self.losses.reason(c) for c in self.losses.among(design.roles.controls)}
        gram, raw, spare = equations.sums.gram, self.solutions.get("raw"), self.solutions.get("overid")
        fit = Fit(
            outcome=name,
            group=sample.group,
            n=sample.n,
            parameters=comparison.size.parameters,
            cluster_parameters=comparison.size.cluster_parameters if model.cluster else None,
            df=fwl.df,
            dropped_rows=sample.dropped,
            missing_by_column={c: n for c, n in sample.missing_by_column.items() if c == name or c not in model.y},
            dropped_controls={**equations.factor_count.dropped, **dropped},
            treatments=design.uses(model.treat, self.basis.lost),
            controls=design.uses(model.controls, self.basis.lost),
            absorbed={
                term_name(f): Absorbed(
                    len(sample.factors[f]), equations.factor_count.absorbed[f], f in comparison.nested
                )
                for f in model.absorb
            }
            | {
                term_name(slope): Absorbed(equations.frame.sizes[slope], count, False)
                for slope, count in equations.factor_count.slopes.items()
            },
            se_type=model.se_type,
            clusters={term_name(cluster): len(sample.factors[cluster]) for cluster in model.cluster},
            raw=_positive(Coefficients(raw, outcome), model.level) if raw else {},
            ols=_positive(full, model.level) if model.se == "conley" else ols,
            fwl=with_steps(model, fwl, estimates, self._inflation),
            vcov=named_vcov(fwl),
            joint=fwl.wald(range(len(fwl.names))),
            tests={test: self._test(fwl, test, terms) for test, terms in self._tests},
            first_stage=judge_instruments(self.solutions, fwl, model.level) if model.instruments else None,
            agree=difference < AGREEMENT,
            difference=difference,
            # About the mean; or without a constant, as R does, about zero.
            r2=_explained(fwl.rss, gram[column, column] if model.no_intercept else self.losses.variation[column]),
            within_r2=_explained(fwl.rss, self._within(column)) if model.absorb else None,
            timings=timings,
            warnings=(),
            estimate=estimates,
            thin=full.thin() | fwl.thin() if model.show_controls else fwl.thin(),
            outcome_mean=float(equations.frame.centre[column] + gram[0, column] / gram[0, 0]),
            arms=comparison.arms.get(name),
            shared_partialling=not comparison.independent,
            orthogonality=fwl.solution.orthogonality,
            bootstrap=self._bootstrap(fwl) if model.bootstrap else None,
            overid=overidentification(spare, outcome, classical=model.se_type == "iid") if spare else None,
        )
        warnings = tuple(self._cautions(fit, fwl))
        return replace(fit, warnings=warnings) if warnings else fit

    @cached_property
    def _inflation(self) -> Sequence[float]:
        """Each term's VIF. It is of the treatments themselves, and not of their first-stage predictions."""
        basis, treatments, solution = self.basis, self.equations.treatments, self.solutions["fwl"]
        rows, bread = solution.rows, solution.bread
        if self.model.instruments:
            x = basis.partial_out(basis.roles.treatments)
            rows, bread = basis.transform[np.ix_(treatments, basis.roles.treatments)], inverse(x.cross(x))
        return list(map(float, self.losses.variation[treatments] * ((rows @ bread) * rows).sum(axis=1)))

    def _within(self, column: int) -> float:
        """The sum of squares that the absorbed factors alone leave of an outcome."""
        basis, effects = self.basis, self.basis.effects
        columns = [*basis.roles.controls, column]
        total = float((basis.originals(columns)[-1:] @ basis.columns(columns)).squares()[0])
        if effects and (absorbed := effects.among([*self.model.absorb, *self.equations.frame.slopes])) is not effects:
            # Add back what the categorical controls explain.
            sums = {factor: table[:, [column]] for factor, table in self.equations.sums.by_level.items()}
            every, some = (e.eliminate(sums, basis.dense_norms[[column]]).explained[0, 0] for e in (effects, absorbed))
            total += max(every - some, 0)
        return total

    @cached_property
    def _tests(self) -> list[tuple[str, list[int] | Terms]]:
        return list(tests_of(self.equations)) if self.model.test else []

    def _test(self, fwl: Coefficients, test: str, terms: list[int] | Terms) -> WaldTest:
        if isinstance(terms, Terms):
            return Coefficients(self.solutions[f"--test {test}"], fwl.outcome).restrictions(self.model.level)
        return fwl.wald(terms)

    def _bootstrap(self, fwl: Coefficients) -> dict[str, Bootstrap]:
        model, solution = self.model, fwl.solution
        products = solution.by_cluster(model.cluster[0]).products
        draws = min(model.bootstrap or 0, 2 ** min(products.count, 62))
        test = partial(wild_bootstrap, products, draws=draws, seed=model.seed or 0, level=model.level)
        return {
            name: Bootstrap(None, None, None, draws)
            if fwl.exact or fwl.term_df(term) is None
            else test(solution.rows[term] @ solution.picks, fwl.outcome, float(fwl.coef[term]))
            for term, name in enumerate(fwl.names)
        }

    def _cautions(self, fit: Fit, fwl: Coefficients) -> Iterator[Caution]:
        yield from usual_cautions(self.model, self.sample, fit, fwl)
        if lacking := [term for term in self.solutions["ols"].names if term not in fit.ols]:
            message = f"The variance of {', '.join(map(repr, lacking))} is not positive"
            yield Caution("control_not_positive", f"{message}, so it is left out of the controls that are shown.")
        for name, use in fit.treatments.items():
            if use.kind == "category" and use.reference and not self.design.spans_constant:
                message = f"With --no-intercept, nothing stands for the level {use.reference} of '{name}'"
                yield Caution("reference_at_zero", f"{message}, so its effect is forced to zero.")
        for column in self.losses.among(self.design.roles.instruments):
            reason = self.losses.reason(column).replace("other controls", "the controls or other instruments")
            yield Caution("dropped_instrument", f"The instrument '{self.design.names[column]}' is dropped: {reason}.")


def with_steps(
    model: Model, fwl: Coefficients, estimates: Mapping[str, Estimate], vifs: Sequence[float]
) -> dict[str, FwlEstimate]:
    """What only the three steps tell."""
    found = {}
    for (term, estimate), unscaled, vif in zip(estimates.items(), fwl.unscaled.tolist(), vifs, strict=True):
        explained = estimate.coef**2 / unscaled
        defined = not model.instruments and explained + fwl.rss
        found[term] = FwlEstimate(
            **vars(estimate),
            naive_se=math.sqrt(fwl.rss / (fwl.solution.size.n - len(estimates)) * unscaled),
            vif=vif,
            partial_r2=explained / (explained + fwl.rss) if defined else None,
        )
    return found


def named_vcov(fwl: Coefficients) -> dict[str, dict[str, float]]:
    return {a: dict(zip(fwl.names, row, strict=True)) for a, row in zip(fwl.names, fwl.vcov.tolist(), strict=True)}


def usual_cautions(model: Model, sample: Sample, fit: Fit, fwl: Coefficients) -> Iterator[Caution]:
    """Those that need nothing of the design."""
    yield from sample_cautions(model, sample, fwl.solution.carriers.values())
    hc1 = fwl.solution.hc1
    robust = {} if hc1 is None else dict(zip(fwl.names, np.sqrt(fwl.mapped(hc1).diagonal()).tolist(), strict=True))
    yield from fit_cautions(fit, robust, gave_way=fwl.gave_way)


def _explained(rss: float, total: float) -> float | None:
    return 1 - rss / float(total) if total else None


def _positive(found: Coefficients, level: float) -> dict[str, Estimate]:
    """A term whose variance is not positive gets no figures."""
    return {term: estimate for term, estimate in found.estimates(level).items() if estimate.se or found.exact}


def difference_of(
    ols: Mapping[str, Estimate], fwl: Mapping[str, Estimate], sizes: Mapping[str, float] | None = None
) -> float:
    gaps: Sequence[float] = [
        max(abs(ols[term].coef - own.coef), abs(ols[term].se - own.se))
        / (max(abs(own.coef), own.se, sizes[term] if sizes else 0) or 1)
        for term, own in fwl.items()
    ]
    return max(gaps)


def _require_agreement(difference: float) -> None:
    if not difference < AGREEMENT:
        raise NotEstimableError(
            f"Full OLS and FWL disagree by {difference:.1e} of the estimate, so neither is reported. "
            "The regressors are too nearly collinear: centre them, or leave some out."
        )
