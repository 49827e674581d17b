"""What the options for inference add to a fit: tests, the bootstrap, adjusted p-values and CR2's degrees of freedom."""

from collections.abc import Iterator, Sequence

from fwl_cli.records.request import Model
from fwl_cli.records.result import Bootstrap, Estimate, Fit, WaldTest
from fwl_cli.report.figures import UNDEFINED, degrees, figure, last_place, p_value, percent, statistic
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.notices import subject_label

_RULES = {"holm": "Holm", "bh": "Benjamini–Hochberg"}
THIN_TEST = "Few clusters or rows carry a test with a 'usual p', so it uses fewer df."


def further_inference(model: Model, fits: Sequence[Fit]) -> list[Block]:
    """A row for each term of each fit; nothing where no such option was given."""
    header = next((list(dict(term_cells(model, fit, term))) for fit in fits for term in fit.estimate), [])
    if not header:
        return []
    rows = [
        Row(subject_label(fit, term) if len(fits) > 1 else term, [cell for _, cell in term_cells(model, fit, term)])
        for fit in fits  # One at a time, since they may be packed.
        for term in fit.estimate
    ]
    return [Grid([Row("term", header, "strong")], rows), [Line(text, "quiet") for text in legend(model, fits)]]


def term_cells(model: Model, fit: Fit, term: str) -> Iterator[tuple[str, str]]:
    estimate = fit.estimate[term]
    if model.se_type == "cr2" and model.df == "effective":
        yield "CR2 df", degrees(estimate.df)
    if model.adjust:
        yield "Holm p" if model.adjust == "holm" else "BH p", p_value(estimate.p_adjusted)
    if fit.bootstrap:
        found = fit.bootstrap[term]
        yield "bootstrap p", f"<{1 / found.draws:.2g}" if found.p == 0 else p_value(found.p)
        yield f"bootstrap {percent(model.level)} interval", _interval(found, last_place([estimate]))


def legend(model: Model, fits: Sequence[Fit]) -> Iterator[str]:
    if model.se_type == "cr2" and model.df == "effective":
        yield "With CR2, a term's p and interval use its own Satterthwaite df."
    if model.adjust:
        family = "of its specification" if any(fit.specification is not None for fit in fits) else "of its model"
        yield f"The {_RULES[model.adjust]} p allows for all the outcomes, groups and terms {family}."
    yield from dict.fromkeys(_draws(model, fit) for fit in fits if fit.bootstrap)
    found = [each for fit in fits for each in (fit.bootstrap or {}).values() if each.p is not None]
    if any(each.ci_low is None or each.ci_high is None for each in found):
        yield "The bootstrap has too few clusters to reject every distant value at this level."


def _draws(model: Model, fit: Fit) -> str:
    draws, clusters = next(iter((fit.bootstrap or {}).values())).draws, min(fit.clusters.values())
    drawn = f"all {draws:,} patterns of signs" if draws >> clusters else f"{draws:,} draws from seed {model.seed or 0}"
    return f"Wild cluster bootstrap of the CR1 t under the null, with {drawn}."


def _interval(found: Bootstrap, place: int) -> str:
    return UNDEFINED if found.p is None else phrases.interval(found.ci_low, found.ci_high, place)


def test_line(model: Model, fit: Fit, name: str, place: str = "") -> str:
    """`place` tells the fit from others, as in ' in (2)'."""
    test = fit.tests[name]
    if test.coef is None:
        is_pattern = set(test.terms) <= set(fit.estimate) and test.terms != (name,)
        terms = f" ({phrases.listed(test.terms)})" if is_pattern and not place else ""
        return f"Joint test of {name}{terms}{place}: {phrases.wald(test, fit.df)}"
    coef, se, interval = contrast_figures(test)
    stated = f"Test of {name}{place}: left less right is {coef}"
    if test.se is None:
        return f"{stated}, with no SE, as its variance is not positive"
    if test.df is None and test.thin:
        return f"{stated} (SE {se}), with no p-value or interval, as it rests on one cluster or row"
    return f"{stated} (SE {se}, {percent(model.level)} interval {interval}); {phrases.wald(test, fit.df)}"


def contrast_figures(test: WaldTest) -> tuple[str, str, str]:
    """The estimate, its SE and its interval."""
    place = last_place([Estimate(test.coef or 0, test.se or 0, None, None, None, None)])
    interval = UNDEFINED if test.ci_low is None else phrases.interval(test.ci_low, test.ci_high, place)
    return figure(test.coef, place), figure(test.se, place), interval


def overid_name(fit: Fit) -> str:
    return "Sargan" if fit.se_type == "iid" else "Hansen J"


def overid_lines(fit: Fit) -> Iterator[str]:
    if found := fit.overid:
        stated = f"{overid_name(fit)} {statistic(found.statistic)} on {found.df} df, {phrases.p_clause(found.p)}"
        yield f"Overidentification: {'undefined, as its variance is singular' if found.p is None else stated}"


def sentences(model: Model, fits: Sequence[Fit]) -> Iterator[str]:
    """`further_inference`, for a caption."""
    for fit in fits:
        for term in fit.estimate:
            if cells := [" ".join(cell) for cell in term_cells(model, fit, term)]:
                yield f"{subject_label(fit, term) if len(fits) > 1 else term}: {', '.join(cells)}."
