"""From a fitted sample to the record of each outcome."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from fwl_cli.batch import Floats
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.records.request import term_name
from fwl_cli.records.result import Absorbed, Caution, Estimate, Failure, Fit, FwlEstimate, WaldTest
from fwl_cli.regression.cautions import fit_cautions, sample_cautions
from fwl_cli.regression.cholesky import inverse
from fwl_cli.regression.engine import Fitted
from fwl_cli.regression.inference import Inference
from fwl_cli.regression.r_squared import r_squared, within_r_squared
from fwl_cli.regression.strength import judge_instruments
from fwl_cli.regression.variance import Size, Solution, effective_clusters, solve

AGREEMENT = 1e-6


def summarise(fitted: Fitted, read_seconds: float) -> Iterator[Fit | Failure]:
    """A record for each outcome. Without a treatment, only the failures."""
    design = fitted.design
    summary = Summary(fitted, read_seconds) if "ols" in fitted.methods else None
    for column in design.roles.outcomes:
        try:
            if column in fitted.basis.lost:
                raise NotEstimableError(fitted.losses.cause(column, "outcome"))
            if summary:
                yield summary.fit(column)
        except NotEstimableError as error:
            yield Failure(design.names[column], design.sample.group, str(error))


class Summary:
    def __init__(self, fitted: Fitted, read_seconds: float) -> None:
        self.fitted, self.design, self.basis = fitted, fitted.design, fitted.basis
        self.model, self.sample = fitted.design.model, fitted.design.sample
        self.terms = fitted.terms
        self.moments = {name: found for measures in fitted.measures for name, found in measures.moments.items()}
        self.solutions = self._solutions()
        seconds = fitted.clock.seconds
        steps = {step: seconds[step] for step in ("fwl_step1", "fwl_step2", "fwl_step3")}
        shared = {stage: seconds[stage] for stage in ("sums", "effects", "residuals")}
        shared["residuals"] += seconds.get("raw", 0.0)
        self.timings = {"read": read_seconds, **shared, "ols": seconds["ols"], **steps, "fwl": sum(steps.values())}

    def _solutions(self) -> dict[str, Solution]:
        fitted, roles, n = self.fitted, self.basis.roles, self.sample.n
        raw = len(roles.treatments) + (not self.model.no_intercept)
        extra = len(roles.instruments) - len(roles.treatments)
        full = Size(n, fitted.parameters, fitted.cluster_parameters)
        sizes = {"ols": full, "fwl": full, "raw": Size(n, raw, raw)}
        first_stage = Size(n, full.parameters + extra, full.cluster_parameters + extra)
        solutions = {}
        for method in fitted.methods.values():
            for name, regression in method.regressions.items():
                with fitted.clock(method.timer_of(name)):
                    size = sizes.get(name, first_stage)
                    solutions[name] = solve(regression, self.moments[name], size, self.model, self.sample)
        return solutions

    def fit(self, column: int) -> Fit:
        fitted, design, model, sample = self.fitted, self.design, self.model, self.sample
        outcome = self.basis.roles.outcomes.index(column)
        fwl = self.inference("fwl", outcome)
        estimates = self._fwl_estimates(fwl)
        ols = self.inference("ols", outcome, exact=fwl.exact).estimates(model.level)
        difference = _difference(ols, estimates)
        _require_defined(estimates, difference, exact=fwl.exact)
        roles, losses = design.roles, fitted.losses
        dropped = {design.names[c]: losses.reason(c) for c in losses.among(roles.controls)}
        fit = Fit(
            outcome=design.names[column],
            group=sample.group,
            n=sample.n,
            parameters=fitted.parameters,
            cluster_parameters=fitted.cluster_parameters if model.cluster else None,
            df=fwl.solution.df,
            dropped_rows=sample.dropped,
            missing_by_column=self._missing_by_column(design.names[column]),
            dropped_controls={**fitted.factor_count.dropped, **dropped},
            treatments=design.uses(model.treat, self.basis.lost),
            controls=design.uses(model.controls, self.basis.lost),
            absorbed={
                term_name(f): Absorbed(len(sample.factors[f]), fitted.factor_count.absorbed[f], f in fitted.nested)
                for f in model.absorb
            },
            se_type=model.se_type,
            clusters={term_name(cluster): len(sample.factors[cluster]) for cluster in model.cluster},
            raw=self.inference("raw", outcome).estimates(model.level) if "raw" in self.solutions else {},
            ols=ols,
            fwl=estimates,
            vcov={
                a: dict(zip(self.terms, row, strict=True)) for a, row in zip(self.terms, fwl.vcov.tolist(), strict=True)
            },
            joint=fwl.wald(list(range(len(self.terms)))),
            tests={pattern: self._test(fwl, pattern) for pattern in model.test},
            first_stage=judge_instruments(fitted, self.solutions, fwl) if model.instruments else None,
            agree=difference < AGREEMENT,
            difference=difference,
            r2=r_squared(fitted, column, fwl.rss),
            within_r2=within_r_squared(fitted, column, fwl.rss) if model.absorb else None,
            timings=self.timings,
            warnings=(),
            estimate=fwl.estimates(model.level),
        )
        warnings = tuple(self._cautions(fit, fwl))
        return replace(fit, warnings=warnings) if warnings else fit

    def inference(self, name: str, outcome: int, *, exact: bool | None = None) -> Inference:
        """The figures of "fwl", "ols" or "raw", in the terms' own units."""
        fitted, solution = self.fitted, self.solutions[name]
        basis = fitted.raw_basis if name == "raw" and fitted.raw_basis else self.basis
        roles, method = basis.roles, fitted.methods[name]
        if exact is None:
            residual = method.regressions[name].residuals[outcome] @ method.weights
            exact = bool(math.sqrt(solution.rss[outcome]) <= basis.noise(residual))
        if name != "ols" or not self.model.show_controls:
            rows = basis.transform.take(fitted.treatments, 0).take(roles.treatments, 1)
            return Inference(solution, outcome, self.terms, rows, exact=exact)
        # The working outcome and the centring each hold some of the controls' coefficients.
        column, centre = roles.outcomes[outcome], fitted.frame.centre
        rows, offset = basis.transform[:, [*roles.controls, *roles.treatments]], -basis.transform[:, column]
        rows[0], offset[0] = rows[0] - centre @ rows, offset[0] - centre @ offset
        shown = fitted.treatments + sorted(roles.controls, key=self.design.ranks.__getitem__)
        return Inference(
            solution, outcome, [self.design.names[c] for c in shown], rows[shown], offset[shown], exact=exact
        )

    def _fwl_estimates(self, fwl: Inference) -> dict[str, FwlEstimate]:
        variation = self.fitted.losses.variation[self.fitted.treatments].tolist()
        unscaled, left = fwl.unscaled.tolist(), fwl.unscaled
        if self.model.instruments:
            formed = self.fitted.methods["fwl"].steps[1].weights[: len(self.terms)]
            left = ((fwl.rows @ inverse(formed @ self.basis.gram @ formed.T)) * fwl.rows).sum(axis=1)
        estimates = {}
        for i, (term, estimate) in enumerate(fwl.estimates(self.model.level).items()):
            explained = estimate.coef**2 / unscaled[i]
            estimates[term] = FwlEstimate(
                **vars(estimate),
                naive_se=math.sqrt(fwl.rss / (self.sample.n - len(self.terms)) * unscaled[i]),
                vif=variation[i] * float(left[i]),
                partial_r2=None
                if self.model.instruments or not explained + fwl.rss
                else explained / (explained + fwl.rss),
            )
        return estimates

    def _missing_by_column(self, outcome: str) -> dict[str, int]:
        counts = self.sample.missing_by_column.items()
        return {name: count for name, count in counts if name == outcome or name not in self.model.y}

    def _test(self, fwl: Inference, pattern: str) -> WaldTest:
        pieces = [pattern] if pattern in self.terms else [piece.strip() for piece in pattern.split(",")]
        chosen: set[int] = set()
        for piece in pieces:
            matches = [i for i, term in enumerate(self.terms) if term == piece]
            matches = matches or [i for i, term in enumerate(self.terms) if _matches(term, piece)]
            if not matches:
                shown = ", ".join(self.terms[:12]) + (", …" if len(self.terms) > 12 else "")
                names_a_level = "=" in piece and any(term.startswith(piece.partition("=")[0]) for term in self.terms)
                kind = NotEstimableError if names_a_level and self.design.is_one_of_several else InputError
                raise kind(f"--test: no treatment term matches '{piece}'. The terms are {shown}.")
            chosen.update(matches)
        return fwl.wald(sorted(chosen))

    def _cautions(self, fit: Fit, fwl: Inference) -> Iterator[Caution]:
        shares = self.moments["fwl"].shares
        effective = {term_name(cluster): effective_clusters(sums.table) for cluster, sums in shares.items()}
        yield from sample_cautions(self.model, self.sample, effective)
        hc1: Floats | None = fwl.solution.hc1 if self.model.se is None else None
        robust = {} if hc1 is None else dict(zip(self.terms, np.sqrt(fwl.mapped(hc1).diagonal()).tolist(), strict=True))
        yield from fit_cautions(fit, robust, gave_way=fwl.gave_way)
        for name, use in fit.treatments.items():
            if use.kind == "category" and use.reference and not self.design.spans_constant:
                message = f"With --no-intercept, nothing stands for the level {use.reference} of '{name}'"
                yield Caution("reference_at_zero", f"{message}, so its effect is forced to zero.")
        for column in self.fitted.losses.among(self.design.roles.instruments):
            reason = self.fitted.losses.reason(column).replace("other controls", "the controls or other instruments")
            yield Caution("dropped_instrument", f"The instrument '{self.design.names[column]}' is dropped: {reason}.")


def _matches(term: str, pattern: str) -> bool:
    """A glob, or the name of the category whose levels the terms are."""
    return fnmatchcase(term, pattern) or term.startswith(f"{pattern}=")


def _difference(ols: Mapping[str, Estimate], fwl: Mapping[str, Estimate]) -> float:
    gaps: Sequence[float] = [
        max(abs(ols[term].coef - own.coef), abs(ols[term].se - own.se)) / (max(abs(own.coef), own.se) or 1)
        for term, own in fwl.items()
    ]
    return max(gaps)


def _require_defined(estimates: Mapping[str, Estimate], difference: float, *, exact: bool) -> None:
    if not exact and (vanished := [term for term, estimate in estimates.items() if not estimate.se]):
        raise NotEstimableError(
            f"The robust SE of '{vanished[0]}' is undefined: the term rests on rows or clusters that the model fits "
            "exactly, so their scores cancel. Use more clusters, or --se iid."
        )
    if not difference < AGREEMENT:
        raise NotEstimableError(
            f"Full OLS and FWL disagree by {difference:.1e} of the estimate, so neither is reported. "
            "The regressors are too nearly collinear: centre them, or leave some out."
        )
