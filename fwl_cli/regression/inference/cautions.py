"""Warnings: an estimate stands, but a reader should know this about it."""

from collections.abc import Collection, Iterator, Mapping

from fwl_cli.batch import Sample
from fwl_cli.records.request import Model, term_name
from fwl_cli.records.result import Caution, Fit
from fwl_cli.regression.variance.carriers import LEAST, Carriers

HIGH_VIF = 100
WEAK_F = 10
ROBUST_GAP = 0.1


def sample_cautions(model: Model, sample: Sample, carriers: Collection[Carriers]) -> Iterator[Caution]:
    """`carriers` are those of the terms that few clusters or rows carry."""
    for cluster in model.cluster:
        if model.se_type == "cluster" and (effective := [each.effective for each in carriers if each.unit == cluster]):
            allowed = model.df == "effective" and min(effective) >= LEAST
            yield Caution(
                "few_clusters",
                f"The treatment's variation rests on about {min(effective):.1f} of the "
                f"{len(sample.factors[cluster]):,} clusters of '{term_name(cluster)}'. With so few, the SE tends to be "
                "too small" + (", which the degrees of freedom allow for." if allowed else "."),
            )
    if model.se == "dk":
        periods = sample.factors[model.periods]
        times = periods.values[-1].numbers()[periods.positions[-1]]
        # The scores sum to zero, so this variance falls to zero as the lags come to cover all the periods.
        if 2 * (model.lags or 0) > (span := int(times.max() - times.min()) + 1):
            yield Caution(
                "long_lags",
                f"--lags {model.lags} covers over half of the {span:,} periods, so the Driscoll–Kraay SE is far too "
                f"small. Use about --lags {int(span**0.25)}, or --cluster.",
            )
    for factor, count in sample.emptied.items():
        yield Caution(
            "missing_levels",
            f"Missing values remove every row of {count:,} level{'s' * (count > 1)} of '{term_name(factor)}'.",
        )
    if sample.ungrouped:
        yield Caution("missing_group", f"A column of --by is missing in {sample.ungrouped:,} rows, which no fit uses.")
    if model.absorb and model.se is None and not model.cluster:
        yield Caution(
            "unclustered_effects",
            "The SE is classical, although rows that share a fixed effect often share errors too. "
            f"Consider --cluster {term_name(model.absorb[0])}, or confirm with --se iid.",
        )


def fit_cautions(fit: Fit, hc1: Mapping[str, float], *, gave_way: bool) -> Iterator[Caution]:
    """`hc1` holds the robust SEs, where no SE was chosen."""
    if all(estimate.se == 0 for estimate in fit.fwl.values()):
        yield Caution(
            "exact_fit", f"The regressors explain '{fit.outcome}' exactly, so the SE is zero. Is it computed from them?"
        )
    vifs = {term: estimate.vif or 0 for term, estimate in fit.fwl.items()}
    if vifs[worst := max(vifs, key=vifs.__getitem__)] > HIGH_VIF:
        yield Caution(
            "collinear_treatment",
            f"'{worst}' is nearly collinear with the other regressors (VIF {vifs[worst]:,.0f}): "
            f"the estimate rests on {100 / vifs[worst]:.2g}% of its variance.",
        )
    gaps = {term: abs(se / fit.fwl[term].se - 1) for term, se in hc1.items() if fit.fwl[term].se}
    if gaps and gaps[worst := max(gaps, key=gaps.__getitem__)] > ROBUST_GAP:
        yield Caution(
            "robust_se_differs",
            f"The HC1 SE of '{worst}' is {hc1[worst]:.4g}, against the classical {fit.fwl[worst].se:.4g}. "
            "Choose with --se hc1 or --se iid.",
        )
    if gave_way:
        yield Caution(
            "multiway_not_positive",
            "The multi-way clustered variance is not positive, so the largest one-way variance stands in for it.",
        )
    for term, stage in (fit.first_stage or {}).items():
        if stage.f is None and fit.clusters:
            yield Caution(
                "weak_instruments",
                f"The first-stage F for '{term}' is undefined, as it is with more instruments than clusters, "
                "so the instruments may be weak.",
            )
        elif stage.f is not None and stage.f < WEAK_F:
            advice = "Rely on the Anderson–Rubin set." if stage.anderson_rubin else "Its SE and interval can mislead."
            yield Caution(
                "weak_instruments",
                f"The instruments for '{term}' are weak: the first-stage F is {stage.f:.3g}, below {WEAK_F}. {advice}",
            )
