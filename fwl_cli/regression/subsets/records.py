"""A subset's record is that of the fit without items, with the figures that the controls change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fwl_cli.batch import Ints
from fwl_cli.records.request import term_name
from fwl_cli.records.result import Caution, Fit
from fwl_cli.regression.inference.coefficients import Coefficients
from fwl_cli.regression.inference.estimate import difference_of, named_vcov, usual_cautions, with_steps
from fwl_cli.regression.subsets.family import Family

AGREEMENT = 1e-9  # a subset on which the methods differ by more is fitted alone

# The fields of a Fit that no control changes, and those that `_Writer` writes anew. Where any other is filled in, each
# subset is fitted alone, so a field that is added to Fit is never copied unseen.
KEPT = frozenset(
    {"outcome", "group", "n", "dropped_rows", "missing_by_column", "dropped_controls", "treatments", "absorbed"}
    | {"se_type", "clusters", "raw", "agree", "outcome_mean", "arms"}
)
WRITTEN = frozenset(
    {"estimate", "ols", "fwl", "vcov", "joint", "tests", "thin", "r2", "within_r2", "parameters", "cluster_parameters"}
    | {"df", "controls", "difference", "shared_partialling", "orthogonality", "timings", "warnings"}
)


def subset_records(family: Family) -> list[Sequence[Fit] | None]:
    """For each subset, counting in binary, a fit for each outcome; or None, where it has to be fitted alone."""
    first, seconds, count = family.first, family.clock.seconds, len(family.included)
    own = {stage: seconds[stage] / count / len(first) for stage in ("ols", "fwl_step3")}
    timings = dict.fromkeys(first[0].timings, 0.0) | own | {"fwl": own["fwl_step3"]}
    found: list[Sequence[Fit] | None] = [None] * count
    known = all(name in KEPT | WRITTEN for fit in first for name, value in vars(fit).items() if value is not None)
    with family.clock("residuals"):
        writers = [_Writer(family, outcome, timings) for outcome in range(len(first))]
        for chosen, columns in family.groups() if known and all(writer.start for writer in writers) else ():
            each = [writer.fits(chosen, columns) for writer in writers]
            for subset, *fits in zip(chosen.tolist(), *each, strict=True):
                found[subset] = fits if all(fits) else None
    shared = {"sums": seconds["sums"], "effects": seconds["effects"] + seconds["elimination"]}
    shared["residuals"] = seconds["residuals"]
    carried = {stage: spent + shared.get(stage, 0) for stage, spent in first[0].timings.items()}
    found[0] = [replace(first[0], timings=carried), *first[1:]]
    return found


class _Writer:
    """Of one outcome's records."""

    def __init__(self, family: Family, outcome: int, timings: Mapping[str, float]) -> None:
        self.family, self.outcome, self.first = family, outcome, family.first[outcome]
        self.timings = timings
        (solution,) = family.solutions(np.zeros(1, int), 0, outcome)
        self.start = solution and Coefficients(solution, 0)
        codes = {caution.code for caution in self._cautions(self.first, self.start)} if self.start else ()
        self.lasting = [caution for caution in self.first.warnings if caution.code not in codes]
        uses = {**self.first.controls, **family.uses}
        self.controls = [
            (name, uses[name], 0 if name in self.first.controls else family.bits(name))
            for name in map(term_name, family.fullest.controls)
        ]

    def fits(self, subsets: Ints, columns: int) -> Iterator[Fit | None]:
        family = self.family
        by_fwl = family.solutions(subsets, columns, self.outcome)
        by_ols = family.solutions(subsets + len(family.included), columns, self.outcome)
        for subset, fwl, ols in zip(subsets.tolist(), by_fwl, by_ols, strict=True):
            yield self._fit(subset, Coefficients(fwl, 0), Coefficients(ols, 0)) if fwl and ols else None

    def _fit(self, subset: int, fwl: Coefficients, full: Coefficients) -> Fit | None:
        first, start, model, size = self.first, self.start, self.family.model, fwl.solution.size
        assert start
        estimates, ols = fwl.estimates(model.level), full.estimates(model.level)
        difference = difference_of(ols, estimates)
        if not (difference < AGREEMENT and all(estimate.se for estimate in estimates.values())):
            return None
        left = fwl.rss / start.rss
        vifs = [
            (first.fwl[term].vif or 0) * ratio
            for term, ratio in zip(fwl.names, (fwl.unscaled / start.unscaled).tolist(), strict=True)
        ]
        fit = replace(
            first,
            timings=self.timings,
            shared_partialling=True,  # Full OLS too starts from what the fixed controls leave.
            parameters=size.parameters,
            cluster_parameters=size.cluster_parameters if model.cluster else None,
            df=fwl.df,
            controls={name: use for name, use, bits in self.controls if not bits or bits & subset},
            ols=ols,
            fwl=with_steps(model, fwl, estimates, vifs),
            vcov=named_vcov(fwl),
            joint=fwl.wald(range(len(fwl.names))),
            tests={key: fwl.wald([*map(fwl.names.index, test.terms)]) for key, test in first.tests.items()},
            difference=difference,
            r2=None if first.r2 is None else 1 - (1 - first.r2) * left,
            within_r2=None if first.within_r2 is None else 1 - (1 - first.within_r2) * left,
            warnings=(),
            estimate=estimates,
            thin=fwl.thin(),
            orthogonality=fwl.solution.orthogonality,
        )
        warnings = (*self._cautions(fit, fwl), *self.lasting)
        return replace(fit, warnings=warnings) if warnings else fit

    def _cautions(self, fit: Fit, fwl: Coefficients) -> Iterator[Caution]:
        return usual_cautions(self.family.model, self.family.sample, fit, fwl)
