"""One fit in full: the estimate without controls, by full OLS and by FWL."""

from collections.abc import Iterator, Mapping

from fwl_cli.records.request import Model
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
from fwl_cli.report.views.notices import group_label

_MOST_TERMS_IN_FULL = 3
_ROOM = 49  # What 80 columns leave for the figures, beside the labels, the gaps and the times.
_SHARED_STAGES = {"read": "reading", "sums": "sums", "effects": "levels", "residuals": "residuals"}


def comparison(model: Model, fit: Fit) -> list[Block]:
    blocks: list[Block] = [list(_heading(model, fit))]
    if len(fit.fwl) <= _MOST_TERMS_IN_FULL:
        grids = [_methods(model, fit)]
    else:
        grids = [_estimates("term (FWL)", fit.fwl, model.level), _methods_by_term(model, fit)]
    timings = _timings(model, fit, with_totals="time" not in grids[0].header[0].cells)
    blocks += [*grids, [*_findings(model, fit), *_first_stage(model, fit), *_diagnostics(fit), *timings]]
    if fit.absorbed:
        blocks.append(_effects(fit))
    if controls := {term: estimate for term, estimate in fit.ols.items() if term not in fit.fwl}:
        blocks.append(_estimates("control", controls, model.level))
    return blocks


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


def _estimates(title: str, estimates: Mapping[str, Estimate], level: float) -> Grid:
    cells = estimate_cells([(estimate, last_place([estimate])) for estimate in estimates.values()])
    return Grid([Row(title, estimate_header(level), "strong")], list(map(Row, estimates, cells)))


def _methods_by_term(model: Model, fit: Fit) -> Grid:
    def column(values: Mapping[str, float | None]) -> list[str]:
        return aligned([figure(values.get(term), last_place([each])) for term, each in fit.fwl.items()])

    raw = {term: estimate.coef for term in fit.fwl if (estimate := _raw(model, fit, term))}
    columns = ({"no controls": column(raw)} if raw else {}) | {
        _full_name(model): column({term: each.coef for term, each in fit.ols.items()}),
        "its SE": column({term: each.se for term, each in fit.ols.items()}),
        "step 3 SE": column({term: each.naive_se for term, each in fit.fwl.items()}),
        "VIF": [statistic(each.vif) for each in fit.fwl.values()],
        "partial R²": [share(each.partial_r2) for each in fit.fwl.values()],
    }
    return Grid([Row("term", list(columns), "strong")], list(map(Row, fit.fwl, zip(*columns.values(), strict=True))))


def _findings(model: Model, fit: Fit) -> Iterator[Line]:
    verdict = f"The methods {'agree' if fit.agree else 'DISAGREE'} (relative difference {fit.difference:.1g})."
    flipped = [term for term, each in fit.fwl.items() if (raw := _raw(model, fit, term)) and raw.coef * each.coef < 0]
    if flipped:
        verdict += f" The controls reverse the sign{f' of {phrases.listed(flipped)}' if len(fit.fwl) > 1 else ''}."
    yield Line(verdict, "good" if fit.agree else "bad")
    if len(fit.fwl) > 1:
        yield Line(f"Joint test of the {len(fit.fwl):,} terms: {phrases.wald(fit.joint, fit.df)}")
    for pattern, test in fit.tests.items():
        yield Line(f"Joint test of {pattern} ({phrases.listed(test.terms)}): {phrases.wald(test, fit.df)}")


def _first_stage(model: Model, fit: Fit) -> Iterator[Line]:
    stages = fit.first_stage or {}
    for term, stage in stages.items():
        name = "First-stage F" if len(stages) == 1 else f"{term}: conditional first-stage F"
        text = f"{name} {statistic(stage.f)}"
        if stage.anderson_rubin is not None:
            interval = phrases.anderson_rubin(stage, last_place([fit.fwl[term]]))
            text = phrases.joined(text, f"Anderson–Rubin {percent(model.level)} set {interval}")
        yield Line(text)


def _diagnostics(fit: Fit) -> Iterator[Line]:
    naive = "SE" if fit.se_type == "iid" else "classical SE"
    if len(fit.fwl) > _MOST_TERMS_IN_FULL:
        yield Line("'step 3 SE' is the classical SE that step 3 alone would report.")
        return
    for term, each in fit.fwl.items():
        figures = {
            f"VIF {statistic(each.vif)}": each.vif,
            f"partial R² {share(each.partial_r2)}": each.partial_r2,
            f"step 3 alone would report {naive} {figure(each.naive_se, last_place([each]))}": each.naive_se,
        }
        if text := phrases.joined(*(text for text, value in figures.items() if value is not None)):
            yield Line(f"{term}: {text}" if len(fit.fwl) > 1 else text)


def _timings(model: Model, fit: Fit, with_totals: bool) -> Iterator[Line]:
    times = {stage: duration(seconds) for stage, seconds in fit.timings.items()}
    steps = "FWL steps: " + " + ".join(times.get(f"fwl_step{step}", "0 ms") for step in (1, 2, 3)) + "."
    totals = f"Time: {_full_name(model)} {times.get('ols')}, FWL {times.get('fwl')}. " if with_totals else ""
    yield Line(totals + steps, "quiet")
    if shared := [f"{name} {times[stage]}" for stage, name in _SHARED_STAGES.items() if fit.timings.get(stage)]:
        yield Line(f"Both share: {', '.join(shared)}.", "quiet")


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
