"""The titles, labels and notes of a picture, which the file and the terminal share. All text here is raw."""

from collections.abc import Iterator
from dataclasses import dataclass

from fwl_cli.records.picture import BinMeans, Chart, Density, Picture, Points, Relation, Scatter
from fwl_cli.records.request import Model
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.report.figures import counted, figure, last_place, percent, statistic
from fwl_cli.report.views import phrases
from fwl_cli.report.views.notices import fit_label

_NOTABLE_VARIATION = 0.05


@dataclass(frozen=True)
class Labels:
    title: str
    figures: str
    x: str
    y: str
    outside: str


def heading(picture: Picture) -> str:
    model, fits = picture.result.model, picture.result.fits
    outcomes = list(dict.fromkeys(fit.outcome for fit in fits))
    return phrases.title(model, outcomes, fits) + (f", by {phrases.listed(model.by)}" if model.by else "")


def sample(picture: Picture) -> str:
    model, fits = picture.result.model, picture.result.fits
    rows = phrases.span([fit.n for fit in fits], "row") + (" used" if len(fits) == 1 else " in each fit")
    dropped = phrases.dropped_rows(fits) if len(fits) == 1 else ""
    used = ", ".join(filter(None, [rows, dropped]))
    return phrases.joined(used, phrases.weighting(model), phrases.errors(model, fits), phrases.extra_df(model))


def raw_labels(model: Model, relation: Relation) -> Labels:
    scatter, fit = relation.raw, relation.fit
    if not scatter.slope:
        return Labels("No controls", "no slope is identified", relation.term, fit.outcome, _outside(scatter))
    others = [term for term in fit.fwl if term != relation.term]
    net = f", net of {others[0] if len(others) == 1 else 'other treatments'}" if others else ""
    x = relation.category or _term(model, relation)
    figures = _figures("No controls", scatter.slope.estimate, model, relation)
    return Labels(*figures, x + net, fit.outcome + net, _outside(scatter))


def residual_labels(model: Model, relation: Relation) -> Labels:
    figures = _figures("DML" if relation.fit.dml else "FWL", relation.fit.estimate[relation.term], model, relation)
    x, y = f"{_term(model, relation)}, residual", f"{relation.fit.outcome}, residual"
    return Labels(*figures, x, y, _outside(relation.residual))


def _figures(name: str, estimate: Estimate, model: Model, relation: Relation) -> tuple[str, str]:
    place = last_place(scatter.slope.estimate for scatter in (relation.raw, relation.residual) if scatter.slope)
    coef, low, high = (figure(value, place) for value in (estimate.coef, estimate.ci_low, estimate.ci_high))
    interval = "no interval" if estimate.ci_low is None else f"{percent(model.level)} CI {low} to {high}"
    return f"{name}: slope {coef}", interval


def removed(model: Model, relation: Relation) -> str:
    """What the residuals are net of."""
    if relation.fit.dml:
        return "net of cross-fitted trees" + " and other treatments" * (len(relation.fit.fwl) > 1)
    if len(relation.fit.fwl) > 1:
        return "net of all other regressors"
    named = [name for name, present in (("controls", model.controls), ("fixed effects", model.absorb)) if present]
    if not named:
        return "nothing to remove" if model.no_intercept else "net of the means only"
    return f"net of {' and '.join(named)}"


def chart_labels(model: Model, chart: Chart) -> Labels:
    title = f"{chart.outcome} on {chart.subject}" if chart.subject else chart.outcome
    values = f"estimate and {percent(model.level)} CI"
    x, y = (chart.across, values) if chart.upright else (values, chart.across)
    return Labels(title, "", x, y, f"{counted(chart.cut, 'interval')} cut at the edge" if chart.cut else "")


def notes(picture: Picture, *, shows_weights: bool) -> Iterator[str]:
    """What a reader must know to read the marks rightly."""
    model, result = picture.result.model, picture.result
    if picture.relations:
        scatters = [scatter for relation in picture.relations for scatter in (relation.raw, relation.residual)]
        yield f"Slopes are fitted {'by 2SLS ' if model.instruments else ''}to all rows."
        yield from dict.fromkeys(filter(None, (_marks(model, each, shows_weights) for each in scatters)))
        if any(scatter.jittered for scatter in scatters):
            yield "Tied values are jittered."
        if model.instruments:
            yield "The treatment is drawn as the instruments predict it, since 2SLS uses only that part."
        if model.no_intercept:
            yield "With no intercept, lines pass through the origin."
    if any(entry.estimate is None for chart in picture.charts for entry in chart.entries):
        yield "A hollow point is a reference level, which is zero by construction."
    if alone := [term for fit in result.fits for term, thin in fit.thin.items() if thin.rests_on]:
        yield f"No interval is drawn for a term that rests on one cluster or row: {phrases.listed(alone, 4)}."
    if strengths := _first_stages(model, result.fits):
        yield strengths
    for fit in result.fits:
        for pattern, test in fit.tests.items():
            subject = ", ".join(filter(None, [pattern, fit_label(result, fit)]))
            yield f"Joint test of {subject}: {phrases.wald(test, fit.df)}."
    if result.failures:
        failed = phrases.listed((fit_label(result, failure) for failure in result.failures), 4)
        yield f"Not drawn: {counted(len(result.failures), 'fit')} that failed ({failed})."


def _marks(model: Model, scatter: Scatter, shows_weights: bool) -> str:
    match scatter.marks:
        case BinMeans():
            means, equal = ("weighted means", "weight") if model.weight_column else ("means", "size")
            return (
                f"Points are {means} in bins of about equal {equal}, with ties kept together: "
                "a picture of the linear fit, not an estimate of a curve."
            )
        case Density():
            what = "weighted density" if model.weights else "density"
            return f"Shading is the {what} of all rows, on a square-root scale."
        case Points(weights=weights, sampled=sampled):
            drawn = f"Points are a seeded sample of {sampled:,} rows." if sampled else ""
            weighed = "Larger points weigh more." if shows_weights else "Points do not show their weights; --bins does."
            return f"{drawn} {'' if weights is None else weighed}".strip()


def _first_stages(model: Model, fits: tuple[Fit, ...]) -> str:
    """The intervals drawn are too short where instruments are weak, so the picture says how strong they are."""
    found = [(fit.fwl[term], stage) for fit in fits for term, stage in (fit.first_stage or {}).items()]
    strengths = [stage.f for _, stage in found if stage.f is not None]
    if len(found) != 1:
        return f"The least first-stage F is {statistic(min(strengths))}." if strengths else ""
    ((estimate, stage),) = found
    text = f"First-stage F {statistic(stage.f)}"
    if stage.anderson_rubin is not None:
        text += f"; Anderson–Rubin {percent(model.level)} set {phrases.anderson_rubin(stage, last_place([estimate]))}"
    return text + "."


def _outside(scatter: Scatter) -> str:
    if not scatter.outside:
        return ""
    text = f"{counted(scatter.outside, 'bin' if isinstance(scatter.marks, BinMeans) else 'row')} outside the axes"
    if scatter.outside_variation >= _NOTABLE_VARIATION:
        share = "over 99%" if scatter.outside_variation > 0.99 else f"{scatter.outside_variation:.0%}"
        text += f", with {share} of the horizontal variation"
    return text


def _term(model: Model, relation: Relation) -> str:
    return f"predicted {relation.term}" if model.instruments else relation.term
