"""Difference in differences by imputation (Borusyak, Jaravel and Spiess 2024), beside the two-way fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from fwl_cli.batch import Batch, Mask, Sample
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.methods import Answer, Command, Method, submodel
from fwl_cli.methods.did.adoption import EVENT, Adoption, adoption_of, is_untreated
from fwl_cli.methods.did.imputation import Imputed
from fwl_cli.records.request import Model, Request
from fwl_cli.records.result import Caution, Failure, Fit, Imputation
from fwl_cli.regression.fitted import Fitted, terms_in_test

EVERY_HORIZON = -1  # what `fwl plot` asks for by default
MOST_DRAWN = 40
LEADS = "leads"


class DifferenceInDifferences(Method):
    refused_options: ClassVar[Mapping[str, str]] = {
        "se": "its SE is Gardner's, clustered by --panel. --cluster chooses other clusters.",
        "bootstrap": "the wild bootstrap is built for one regression, and this has two stages. "
        "Its degrees of freedom allow for few treated clusters.",
        "freq_weights": "a repeated row would repeat its period. Use --weights.",
        "instruments": "the treatment is not a regressor in it. Use --method ols.",
        "no_intercept": "the effects of --panel and --time include the constant. Leave it out.",
        "extra_df": "it fits the controls on the untreated rows alone. Fit the original file.",
        "show_controls": "the controls are fitted on the untreated rows alone, where their SEs are not gathered. "
        "Use --method ols.",
    }
    without_scatter = "its effects are averages of imputed rows, and no slope"
    refused_commands: ClassVar[Mapping[Command, str]] = {
        "explain": "it takes one regression apart, and this estimate is an average of imputed effects. "
        "Use --leads to probe it, or --method ols to explain the two-way fit.",
        "residualize": "a regression on residuals would give the two-way estimate. Use --method ols for that.",
    }

    def prepare(self, request: Request, command: Command) -> Request:
        r = super().prepare(request, command)
        if not r.panel or not r.time:
            raise InputError("--method did needs the unit and the period. Name them with --panel COL and --time COL.")
        if r.horizon is not None and r.horizon < 0:
            raise InputError(f"--horizon is {r.horizon}, but counts periods from adoption, which is 0.")
        if r.leads is not None and r.leads < 1:
            raise InputError(f"--leads is {r.leads}, but counts periods before adoption, from 1.")
        is_event_study = command == "plot" and not r.steps and not r.optional
        horizon = EVERY_HORIZON if is_event_study and r.horizon is None else r.horizon
        return replace(r, absorb=(r.panel, r.time, *r.absorb), cluster=r.cluster or (r.panel,), horizon=horizon)

    def model_for(self, model: Model, outcomes: Sequence[str]) -> Model:
        """The panel and the time stay the first two of `absorb`. As a pair, they would be a level for every row."""
        if len(model.treat) != 1 or len(model.treat[0]) != 1:
            raise InputError("--method did takes one treatment, of 0 and 1. For effects by group, use --by.")
        factors = tuple((name,) for name in model.periods)
        return replace(model, absorb=tuple(dict.fromkeys(factors + model.absorb)), panel=None, time=None)

    def common_sample(self, model: Model, sample: Sample) -> Sample:
        return Imputed(model, adoption_of(model, sample)).sample

    def fit(self, model: Model, sample: Sample) -> Answer:
        adoption = adoption_of(model, sample)
        imputed = Imputed(model, adoption)
        horizons, leads = _horizons(model, imputed), _leads(model, adoption)
        averages, two_way = imputed.averages(horizons), Fitted(replace(model, test=()), imputed.sample)
        of_leads = [test for test in model.test if _is_of_leads(model, test, averages.names, leads)]
        of_averages = [test for test in model.test if test not in of_leads]
        placebos = _fit_leads(replace(model, test=tuple(of_leads)), adoption.sample, leads)
        overall, *later = averages.names
        counts = imputed.rows(horizons) | {name: adoption.rows_before[lead] for name, lead in leads.items()}
        rows = {term: counts[term] for term in (overall, *leads, *later)}
        adopted, cautions = adoption.first[imputed.treated_units], _cautions(model, adoption, imputed, horizons, leads)

        def record(fit: Fit | Failure) -> Fit | Failure:
            placebo = placebos.get(fit.outcome)
            if isinstance(fit, Failure) or isinstance(placebo, Failure):
                return placebo if isinstance(placebo, Failure) else fit
            own = two_way.infer(averages, fit.outcome, of_averages)
            estimates = {**own.estimates, **(placebo.estimate if placebo else {})}
            return replace(
                fit,
                estimate={term: estimates[term] for term in rows},
                thin={**own.thin, **(placebo.thin if placebo else {})},
                joint=own.first,
                r2=None,  # Those of the two-way fit would pass for the answer's.
                within_r2=None,
                tests={**({LEADS: placebo.joint, **placebo.tests} if placebo else {}), **own.tests},
                did=Imputation(rows, imputed.untreated_rows, len(adopted), len(np.unique(adopted)), own.vcov),
                warnings=(*own.cautions, *cautions),
            )

        return Answer(list(map(record, two_way.estimate())), two_way)


def _is_of_leads(model: Model, test: str, averages: Sequence[str], leads: Mapping[str, int]) -> bool:
    try:
        named = terms_in_test(test, [*averages, *leads])
    except InputError as error:
        raise NotEstimableError(str(error)) if model.by else error from None  # Another group may have the term.
    if named & leads.keys() and named - leads.keys():
        raise InputError(
            f"--test {test!r} joins leads and effects, which come from separate fits. Test them apart, "
            f"as in --test '{averages[0]}@-*' '{averages[0]}@[0-9]*'."
        )
    return named <= leads.keys()


def _horizons(model: Model, imputed: Imputed) -> list[int]:
    """Those that were asked for and have rows."""
    if model.horizon is None:
        return []
    if model.horizon > imputed.horizons[-1] and not model.by:
        raise InputError(
            f"--horizon is {model.horizon}, but no treated row that can be imputed lies more than "
            f"{imputed.horizons[-1]} periods after adoption. Use --horizon {imputed.horizons[-1]}."
        )
    if model.horizon == EVERY_HORIZON:
        return imputed.horizons[:MOST_DRAWN]
    return [horizon for horizon in imputed.horizons if horizon <= model.horizon]


def _leads(model: Model, adoption: Adoption) -> dict[str, int]:
    """By term, from the earliest: those that were asked for and have rows."""
    if model.leads is None:
        return {}
    found = sorted(adoption.rows_before, reverse=True)
    leads = [lead for lead in found if lead <= model.leads]
    kind = NotEstimableError if model.by else InputError
    if len(found) < 2:
        raise kind("--leads needs two periods before adoption, to test one against the other. Leave it out.")
    if found[0] <= model.leads:
        raise kind(
            f"--leads {model.leads} leaves no earlier period to compare with: no unit has a row more than "
            f"{found[0]} periods before its adoption. Use --leads {found[1]}."
        )
    if not leads:
        raise kind(f"--leads {model.leads}: no row lies that close before adoption. Use --leads {found[-1]}.")
    return {f"{adoption.term}@{-lead}": lead for lead in leads}


def _fit_leads(model: Model, sample: Sample, leads: Mapping[str, int]) -> dict[str, Fit | Failure]:
    """On the untreated rows alone, so that no effect leaks into them. By outcome."""
    if not leads:
        return {}
    placebo = submodel(model, treat=tuple((name,) for name in leads))
    try:
        untreated = sample.narrowed(is_untreated, "filtered")
        records = Fitted(placebo, untreated.changed(partial(_lead_dummies, leads))).estimate()
    except NotEstimableError as error:
        records = [Failure(outcome, sample.group, str(error)) for outcome in sample.outcomes]
    advice = "--leads cannot be fitted on the untreated rows, so use fewer or none."
    return {r.outcome: replace(r, message=f"{advice} {r.message}") if isinstance(r, Failure) else r for r in records}


def _lead_dummies(leads: Mapping[str, int], batch: Batch) -> dict[str, Mask]:
    event = batch.column(EVENT)
    return {name: event == -lead for name, lead in leads.items()}


def _cautions(
    model: Model, adoption: Adoption, imputed: Imputed, horizons: list[int], leads: Mapping[str, int]
) -> list[Caution]:
    found, cautions = {*horizons, *(-lead for lead in leads.values())}, []
    if lost := imputed.sample.dropped.unimputed:
        message = f"The effect leaves out {lost:,} of the treated rows, which no untreated rows can stand in for."
        cautions.append(Caution("unimputed_rows", message))
    ((treatment,),), sample = model.treat, adoption.sample
    if sample.emptied.get(model.absorb[0]) and sample.missing_by_column.get(treatment):
        filled = f"coalesce({model.derive[treatment]}, false)" if treatment in model.derive else "0"
        message = f"Rows in which '{treatment}' is missing are left out. If never-treated units are among them, "
        cautions.append(Caution("missing_treatment", f"{message}make it {filled} to compare with those too."))
    asked = range(-(model.leads or 0), 0 if model.horizon is None else model.horizon + 1)
    if empty := len(asked) - sum(event in asked for event in found):
        first = next(event for event in asked if event not in found)
        more = f" and {empty - 1:,} more" if empty > 1 else ""
        message = f"No row that can be used lies at period {first}{more} from adoption, so there is no term for it."
        cautions.append(Caution("empty_periods", message))
    if found and adoption.uncertain:
        cautions.append(
            Caution(
                "uncertain_adoption",
                f"In {adoption.uncertain:,} of the units, rows are absent just before the first treated one. "
                "Periods are counted from that row, though adoption may have come earlier.",
            )
        )
    return cautions


METHOD = DifferenceInDifferences()
