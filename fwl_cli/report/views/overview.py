"""Many fits at a glance: for each term, one row a fit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fwl_cli.records.request import union
from fwl_cli.records.result import Estimate, Fit, Result, WaldTest
from fwl_cli.report.figures import counted, last_place, p_value, percent, share, statistic
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.comparison import agreement, shared_work
from fwl_cli.report.views.estimates import estimate_columns
from fwl_cli.report.views.inference import THIN_TEST, contrast_figures, further_inference, overid_name
from fwl_cli.report.views.methods import view_of
from fwl_cli.report.views.notices import fit_label, value_text

_MOST_TESTS = 3


def overview(result: Result) -> list[Block]:
    fits = result.fits
    tests = dict.fromkeys(
        f"{fit_label(result, fit)}: the {name} test has {phrases.wald(test, fit.df)}."
        for fit in fits
        for name, test in _tests(fit).items()
        if test.p is None and test.thin
    )
    cautions = [*phrases.thin_lines(fits, tabled=True), *list(tests)[:_MOST_TESTS]]
    closing = [*agreement(fits), *shared_work(fits)]
    return [
        list(heading(result)),
        estimates_by_fit(result),
        list(map(Line, cautions)),
        *further_inference(result.model, fits),
        *details_by_fit(result),
        closing,
    ]


def heading(result: Result) -> Iterator[Line]:
    model, fits = result.model, result.fits
    by = f", by {phrases.listed(model.by)}" if model.by else ""
    yield Line(phrases.title(model, model.y, fits) + by, "strong")
    failed = f", and {len(result.failures):,} not estimable" if result.failures else ""
    yield Line(
        phrases.joined(
            view_of(model).name,
            counted(len(fits), "fit") + failed,
            phrases.weighting(model),
            phrases.errors(model, fits),
            phrases.span([fit.df for fit in fits], "df").removesuffix("s"),
        )
    )
    by_outcome: defaultdict[str, list[Fit]] = defaultdict(list)
    for fit in map(_slim, fits):
        by_outcome[fit.outcome].append(fit)
    outcomes: defaultdict[str, list[str]] = defaultdict(list)
    for outcome, own in by_outcome.items():
        sample = [f"{counted(sum(fit.n for fit in own), 'row')} used", phrases.dropped_rows(own)]
        outcomes[", ".join(filter(None, sample))].append(outcome)
    for sample_text, names in outcomes.items():
        yield Line(f"{phrases.listed(names)}: {sample_text}" if len(outcomes) > 1 else sample_text)
    yield from map(Line, phrases.dropped_terms(fits))


def estimates_by_fit(result: Result) -> Grid:
    model = result.model
    sections: defaultdict[tuple[bool, str, str], list[Fit]] = defaultdict(list)
    for fit in map(_slim, result.fits):
        for term in {**fit.estimate, **fit.ols}:
            sections[term not in fit.estimate and term not in fit.fwl, fit.outcome if model.by else "", term].append(
                fit
            )
    ordered = sorted(sections.items(), key=lambda section: section[0][0])
    entries: list[tuple[Fit, str, int]] = []
    for (_, _, term), fits in ordered:
        places = _places([phrases.answer(fit, term) for fit in fits], share_a_unit=bool(model.by))
        entries += [(fit, term, place) for fit, place in zip(fits, places, strict=True)]
    columns = estimate_columns(entries, model.level)
    cells = zip(*columns.values(), strict=True)
    is_headed = len(sections) > 1 or list(result.fits[0].fwl) != list(result.fits[0].treatments)
    rows = []
    for (is_control, outcome, term), fits in ordered:
        if is_headed:
            heading = f"{outcome} on {term}" if outcome else term
            rows.append(Row(heading + (" (control)" if is_control else ""), tone="strong"))
        rows += [Row(_label(fit), [*next(cells), f"{fit.n:,}"]) for fit in fits]
    return Grid([Row(", ".join(model.by) or "outcome", [*columns, "n"], "strong")], rows)


def _slim(fit: Fit) -> Fit:
    """Without what the overview does not show, since it holds every fit at once."""
    return replace(fit, raw={}, vcov={}, timings={}, warnings=(), controls={}, treatments={})


def _places(estimates: Sequence[Estimate], share_a_unit: bool) -> list[int]:
    """Estimates in one unit share their decimals, where that gains or loses at most a digit."""
    places = [last_place([each]) for each in estimates]
    usual = sorted(places)[len(places) // 2]
    return [usual if share_a_unit and abs(place - usual) <= 1 else place for place in places]


def _label(fit: Fit) -> str:
    return ", ".join(map(value_text, fit.group.values())) if fit.group else fit.outcome


def details_by_fit(result: Result) -> list[Block]:
    """The figures that only some models have. Each contrast has a table of its own."""
    level, fits = result.model.level, result.fits

    def grid(title: str, cells_of: Callable[[Fit], Iterator[tuple[str, str]]]) -> Block:
        cells = [(fit_label(result, fit), dict(cells_of(fit))) for fit in fits]
        header = union(row for _, row in cells)
        rows = [Row(label, [row.get(name, "") for name in header]) for label, row in cells]
        return Grid([Row(title, header, "strong")], rows) if header else []

    contrasts = union([name for name, test in fit.tests.items() if test.coef is not None] for fit in fits)
    is_thin = any(test.conventional_p is not None for fit in fits for test in _tests(fit).values())
    return [
        *(grid(f"test of {name}", partial(_contrast_cells, name, level)) for name in contrasts),
        grid("fit", partial(_detail_cells, level)),
        [Line(THIN_TEST)] * is_thin,
    ]


def _tests(fit: Fit) -> dict[str, WaldTest]:
    return ({"joint": fit.joint} if len(fit.fwl) > 1 else {}) | {f"'{key}'": test for key, test in fit.tests.items()}


def _test_cells(test: WaldTest, prefix: str = "") -> Iterator[tuple[str, str]]:
    yield f"{prefix}F", statistic(test.f)
    yield f"{prefix}p", p_value(test.p)
    if test.conventional_p is not None:
        yield f"{prefix}usual p", p_value(test.conventional_p)


def _contrast_cells(name: str, level: float, fit: Fit) -> Iterator[tuple[str, str]]:
    if test := fit.tests.get(name):
        yield from zip(("left less right", "SE", f"{percent(level)} interval"), contrast_figures(test), strict=True)
        yield from _test_cells(test)


def _detail_cells(level: float, fit: Fit) -> Iterator[tuple[str, str]]:
    for name, test in _tests(fit).items():
        if test.coef is None:
            yield from _test_cells(test, f"{name} ")
    for term, stage in (fit.first_stage or {}).items():
        yield f"first-stage F of {term}", statistic(stage.f)
        if stage.anderson_rubin is not None:
            yield f"Anderson–Rubin {percent(level)}", phrases.anderson_rubin(stage, last_place([fit.fwl[term]]))
    if fit.overid:
        yield f"{overid_name(fit)} p", p_value(fit.overid.p)
    for name, effect in fit.absorbed.items():
        yield f"{name} levels", f"{effect.levels:,}"
    if fit.absorbed:
        yield "parameters", f"{fit.parameters:,}"
    if fit.absorbed and fit.within_r2 is not None:
        yield "within R²", share(fit.within_r2)
