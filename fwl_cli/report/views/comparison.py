"""One fit in full: the estimate without controls, by full OLS and by FWL."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fwl_cli.records.request import Model, union
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.report.figures import (
    aligned,
    counted,
    duration,
    estimate_cells,
    estimate_header,
    figure,
    last_place,
    percent,
    share,
    statistic,
)
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.estimates import term_columns, term_grid
from fwl_cli.report.views.inference import further_inference, overid_lines, test_line
from fwl_cli.report.views.methods import view_of
from fwl_cli.report.views.notices import group_label

_MOST_TERMS_IN_FULL = 3
_ROOM = 49  # What 80 columns leave for the figures, beside the labels, the gaps and the times.
_SHARED_STAGES = {"read": "reading", "sums": "sums", "effects": "levels", "residuals": "residuals"}


def comparison(model: Model, fit: Fit, shared: Sequence[Line] = ()) -> list[Block]:
    """`shared` tells of the work that was done once for all the fits."""
    is_long = len(fit.fwl) > _MOST_TERMS_IN_FULL
    grid = _terms(model, fit) if is_long else _methods(model, fit)
    findings = [*_findings(model, fit), *_first_stage(model, fit), *([] if is_long else _diagnostics(fit))]
    thin = [] if fit.did else list(map(Line, phrases.thin_lines([fit], tabled=is_long)))
    timings = _timings(model, fit, with_totals="time" not in grid.header[0].cells)
    view = view_of(model)
    blocks: list[Block] = [list(_heading(model, fit)), *view.answer(model, fit)]
    compared: list[Block] = [[Line(view.compared)] if view.compared else [], grid]
    if view.name and is_long and fit.agree and not (model.controls or model.absorb):
        compared = []  # It would repeat the answer, figure for figure.
    readings = list(map(Line, view.readings(model, fit)))  # They are of the answer, so they stand next to it.
    compared = [readings, *compared] if view.name else [*compared, readings]
    inference: list[Block] = [thin, *further_inference(model, [fit])]
    # Cross-fitted inference belongs with its answer, and not under the linear fit.
    blocks += [*inference, list(_tests(model, fit)), *compared] if fit.dml else [*compared, *inference]
    blocks += [[*findings, timings, *shared]]
    if fit.absorbed:
        blocks.append(_effects(fit))
    if controls := [term for term in fit.ols if term not in fit.fwl]:
        blocks.append(term_grid("control", controls, term_columns(fit, controls, model.level)))
    return blocks


def agreement(fits: Sequence[Fit], remark: str = "") -> Iterator[Line]:
    agree, difference = all(fit.agree for fit in fits), max(fit.difference for fit in fits)
    verdict = ("agree" if agree else "DISAGREE") + (" in every fit" if agree else " in some fits") * (len(fits) > 1)
    yield Line(f"The methods {verdict} (relative difference {difference:.1g}).{remark}", "good" if agree else "bad")
    if sharing := [fit for fit in fits if fit.shared_partialling]:
        scope = f" in {counted(len(sharing), 'fit')}" if len(sharing) < len(fits) else ""
        gaps = [fit.orthogonality for fit in sharing if fit.orthogonality is not None]
        check = (
            f", so the real check is that the residuals are orthogonal to the controls: they are off by {max(gaps):.1g}"
            if gaps
            else ""
        )
        yield Line(f"They share the partialling out{scope}{check}.")


def shared_work(fits: Sequence[Fit]) -> list[Line]:
    totals = {name: sum(fit.timings.get(stage, 0) for fit in fits) for stage, name in _SHARED_STAGES.items()}
    times = [f"{name} {duration(seconds)}" for name, seconds in totals.items() if seconds]
    opening = "Both share" if any(fit.shared_partialling for fit in fits) else "Both share only"
    return [Line(f"{opening}: {', '.join(times)}.", "quiet")] if times else []


def _heading(model: Model, fit: Fit) -> Iterator[Line]:
    group = f"{group_label(fit.group)}: " if fit.group else ""
    yield Line(group + phrases.title(model, [fit.outcome], [fit]), "strong")
    sample = ", ".join(filter(None, [f"{counted(fit.n, 'row')} used", phrases.dropped_rows([fit])]))
    yield Line(phrases.joined(sample, phrases.weighting(model)))
    yield Line(phrases.joined(phrases.errors(model, [fit]), f"{fit.df:,} df", phrases.extra_df(model), *_r2(fit)))
    yield from map(Line, phrases.dropped_terms([fit]))


def _r2(fit: Fit) -> list[str]:
    figures = {"R²": fit.r2, "within R²": fit.within_r2}
    return [f"{name} {share(value)}" for name, value in figures.items() if value is not None]


def _full_name(model: Model) -> str:
    return "full 2SLS" if model.instruments else "full OLS"


def _raw(model: Model, fit: Fit, term: str) -> Estimate | None:
    """Without controls it would only repeat the estimate."""
    return fit.raw.get(term) if model.controls or model.absorb else None


def _methods(model: Model, fit: Fit) -> Grid:
    entries = [
        (term, name, estimate, stage)
        for term in fit.fwl
        for name, estimate, stage in (
            ("no controls", _raw(model, fit, term), ""),
            (_full_name(model), fit.ols[term], "ols"),
            ("FWL", fit.fwl[term], "fwl"),
        )
        if estimate
    ]
    places = {term: last_place(entry[2] for entry in entries if entry[0] == term) for term in fit.fwl}
    cells = estimate_cells([(estimate, places[term]) for term, _, estimate, _ in entries])
    # The title names a lone numeric treatment, but not the level of a category.
    is_headed = list(fit.fwl) != list(fit.treatments) or len(fit.fwl) > 1
    has_times = len(fit.fwl) == 1 and sum(max(map(len, column)) for column in zip(*cells, strict=True)) <= _ROOM
    rows, previous = [], None
    for (term, name, _, stage), figures in zip(entries, cells, strict=True):
        if is_headed and term != previous:
            rows.append(Row(term, tone="strong"))
        time = duration(fit.timings[stage]) if stage in fit.timings else ""
        rows.append(Row(name, [*figures, time] if has_times else figures))
        previous = term
    return Grid([Row("method", estimate_header(model.level) + ["time"] * has_times, "strong")], rows)


def _terms(model: Model, fit: Fit) -> Grid:
    """A row for each term. Beside the answer is the full regression where that differs, or else the raw estimate."""
    fit = replace(fit, estimate=fit.fwl)  # A method's own answer has been shown above.
    terms = list(fit.estimate)
    columns = term_columns(fit, terms, model.level)
    name, others = (_full_name(model), fit.ols) if not fit.agree else ("no controls", fit.raw)
    if not fit.agree or (_raw(model, fit, terms[0]) and not fit.thin):
        places = {term: last_place([phrases.answer(fit, term)]) for term in terms}
        columns[name] = aligned([figure(others[term].coef if term in others else None, places[term]) for term in terms])
    return term_grid("term", terms, columns)


def _findings(model: Model, fit: Fit) -> Iterator[Line]:
    flipped = [term for term, each in fit.fwl.items() if (raw := _raw(model, fit, term)) and raw.coef * each.coef < 0]
    # With a moderator, a coefficient is the effect where that is zero, and the raw one answers another question.
    treated = union(model.treat)
    is_moderated = any(len(term) > 1 and set(term) & set(treated) for term in model.treat + model.controls)
    which = f" of {phrases.listed(flipped)}" if len(fit.fwl) > 1 else ""
    yield from agreement([fit], f" The controls reverse the sign{which}." if flipped and not is_moderated else "")
    if not fit.dml:
        yield from _tests(model, fit)


def _tests(model: Model, fit: Fit) -> Iterator[Line]:
    if len(fit.fwl) > 1:
        yield Line(f"Joint test of the {len(fit.fwl):,} terms: {phrases.wald(fit.joint, fit.df)}")
    yield from (Line(test_line(model, fit, name)) for name in fit.tests if not fit.did)  # Those are with the answer.


def _first_stage(model: Model, fit: Fit) -> Iterator[Line]:
    stages = fit.first_stage or {}
    for term, stage in stages.items():
        name = "First-stage F" if len(stages) == 1 else f"{term}: conditional first-stage F"
        text = f"{name} {statistic(stage.f)}"
        if stage.anderson_rubin is not None:
            interval = phrases.anderson_rubin(stage, last_place([fit.fwl[term]]))
            text = phrases.joined(text, f"Anderson–Rubin {percent(model.level)} set {interval}")
        yield Line(text)
    yield from map(Line, overid_lines(fit))


def _diagnostics(fit: Fit) -> Iterator[Line]:
    naive = "SE" if fit.se_type == "iid" else "classical SE"
    for term, each in fit.fwl.items():
        figures = {
            f"VIF {statistic(each.vif)}": each.vif,
            f"partial R² {share(each.partial_r2)}": each.partial_r2,
            f"step 3 alone would report {naive} {figure(each.naive_se, last_place([each]))}": each.naive_se,
        }
        if text := phrases.joined(*(text for text, value in figures.items() if value is not None)):
            yield Line(f"{term}: {text}" if len(fit.fwl) > 1 else text)


def _timings(model: Model, fit: Fit, with_totals: bool) -> Line:
    times = {stage: duration(seconds) for stage, seconds in fit.timings.items()}
    steps = "FWL steps: " + " + ".join(times.get(f"fwl_step{step}", "0 ms") for step in (1, 2, 3)) + "."
    totals = f"Time: {_full_name(model)} {times.get('ols')}, FWL {times.get('fwl')}. " if with_totals else ""
    return Line(totals + steps, "quiet")


def _effects(fit: Fit) -> Grid:
    header = ["levels", "parameters", *(["nested in a cluster"] if fit.clusters else [])]
    rows = [
        Row(name, [f"{each.levels:,}", f"{each.parameters:,}", "yes" if each.nested else "no"][: len(header)])
        for name, each in fit.absorbed.items()
    ]
    totals = {
        "all parameters": fit.parameters,
        "in the cluster correction": fit.cluster_parameters if fit.cluster_parameters != fit.parameters else None,
    }
    footer = [Row(name, ["", f"{count:,}", ""][: len(header)]) for name, count in totals.items() if count is not None]
    return Grid([Row("absorbed", header, "strong")], rows, footer)
