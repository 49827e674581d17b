"""The titles, labels and notes of a picture, which the file and the terminal share. All text here is raw."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fwl_cli.frozen import frozen
from fwl_cli.records.picture import BinMeans, Chart, Curve, Density, Picture, Points, Relation, Scatter, Wording
from fwl_cli.records.request import Model
from fwl_cli.records.result import Estimate, Fit, Result
from fwl_cli.report.figures import counted, figure, last_place, percent, statistic
from fwl_cli.report.views import phrases, specifications
from fwl_cli.report.views.inference import overid_lines, sentences, test_line
from fwl_cli.report.views.methods import view_of
from fwl_cli.report.views.notices import fit_label

_NOTABLE_VARIATION = 0.05
_MOST_AVERAGES = 6


@frozen()
class Labels:
    title: str
    figures: str
    x: str
    y: str
    outside: str

    def worded(self, wording: Wording) -> "Labels":
        return replace(self, x=self.x if wording.x is None else wording.x, y=self.y if wording.y is None else wording.y)


def heading(picture: Picture) -> str:
    if picture.wording.title is not None:
        return picture.wording.title
    if picture.sources:
        treatments = dict.fromkeys(name for fit in picture.result.fits for name in fit.treatments)
        return f"{phrases.listed(picture.result.model.y)} on {phrases.listed(treatments)}, by model"
    return _title(picture.result)


def _title(result: Result) -> str:
    model, fits = result.model, result.fits
    if model.items:
        return specifications.title(result)
    outcomes = list(dict.fromkeys(fit.outcome for fit in fits))
    return phrases.title(model, outcomes, fits) + (f", by {phrases.listed(model.by)}" if model.by else "")


def samples(picture: Picture) -> list[str]:
    """A line for each model."""
    if not picture.wording.footnote:
        return []
    each = [phrases.joined(f"{name}: {_title(result)}", _sample(result)) for name, result in picture.sources]
    return each or [_sample(picture.result)]


def _sample(result: Result) -> str:
    model, fits = result.model, result.fits
    rows = phrases.span([fit.n for fit in fits], "row") + (" used" if len(fits) == 1 else " in each fit")
    dropped = phrases.dropped_rows(fits[:1]) if len(model.y) == 1 and not model.by else ""
    used = ", ".join(filter(None, [rows, dropped]))
    return phrases.joined(
        view_of(model).name, used, phrases.weighting(model), phrases.errors(model, fits), phrases.extra_df(model)
    )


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
    x, y = (chart.across, _values(model)) if chart.upright else (_values(model), chart.across)
    return Labels(title + f" against {chart.against}" * bool(chart.against), "", x, y, _cut(chart.cut))


def curve_labels(model: Model, curve: Curve) -> Labels:
    x = "specification, ranked by its estimate" if curve.ranked else "specification"
    return Labels(f"{curve.outcome} on {curve.subject}", "", x, _values(model), _cut(curve.cut))


def _values(model: Model) -> str:
    return f"estimate and {percent(model.level)} CI"


def _cut(intervals: int) -> str:
    return f"{counted(intervals, 'interval')} cut at the edge" if intervals else ""


def curve_notes(picture: Picture, most_columns: int) -> Iterator[str]:
    """For a drawing that has room for `most_columns` specifications."""
    curves = picture.curves if picture.wording.footnote else ()
    for curve in (curve for curve in curves if curve.ranked):
        yield f"{curve.outcome} on {curve.subject}: " * (len(curves) > 1) + curve.findings
    if (count := max((len(curve.coef) for curve in curves), default=0)) > most_columns:
        yield (
            f"Each column holds about {count / most_columns:,.0f} specifications: the band spans all their intervals, "
            "and the grid is darker where more of them have the item."
        )
    elif curves:
        yield "The grid marks the items that each specification has."


def notes(picture: Picture, *, shows_weights: bool) -> Iterator[str]:
    """What a reader must know to read the marks rightly."""
    model, result = picture.result.model, picture.result
    if not picture.wording.footnote:
        return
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
    if alone := {term: None for fit in result.fits for term, each in fit.estimate.items() if each.ci_low is None}:
        yield f"No interval is drawn for a term that rests on one cluster or row: {phrases.listed(alone, 4)}."
    if strengths := _first_stages(model, result.fits):
        yield strengths
    if picture.curves:
        yield from specifications.test_ranges(result.fits)
        if model.bootstrap or model.adjust:
            yield f"Points are marked by their {specifications.tested(model)}; the intervals are the usual ones."
    for name, own in () if picture.curves else picture.sources or [("", result)]:
        yield from (f"{name}: {text}" if name else text for text in _inference(own))
    if result.failures:
        failed = phrases.listed((fit_label(result, failure) for failure in result.failures), 4)
        yield f"Not drawn: {counted(len(result.failures), 'fit')} that failed ({failed})."


def _inference(result: Result) -> Iterator[str]:
    for fit in result.fits:
        yield from _average(result, fit)
        place = f", {label}" if (label := fit_label(result, fit)) else ""
        yield from (f"{test_line(result.model, fit, name, place)}." for name in fit.tests)
        if len(result.fits) == 1:
            yield from (f"{line}." for line in overid_lines(fit))
    yield from sentences(result.model, result.fits)


def _average(result: Result, fit: Fit) -> Iterator[str]:
    """An event study's chart has no place for the effect over all periods."""
    if fit.did and len(fit.estimate) > 1 and len(result.fits) <= _MOST_AVERAGES:
        overall = next(iter(fit.estimate.values()))
        coef, se = (figure(value, last_place([overall])) for value in (overall.coef, overall.se))
        place = f" ({label})" if (label := fit_label(result, fit)) else ""
        yield f"Average effect on the treated{place}: {coef}, SE {se}."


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


def _first_stages(model: Model, fits: Sequence[Fit]) -> str:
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
