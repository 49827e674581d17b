"""Which layout suits a result."""

from fwl_cli.records.result import Result
from fwl_cli.report.layout import Block, Line
from fwl_cli.report.views import phrases
from fwl_cli.report.views.comparison import agreement, comparison, shared_work
from fwl_cli.report.views.estimates import term_columns, term_grid
from fwl_cli.report.views.inference import further_inference, test_line
from fwl_cli.report.views.methods import view_of
from fwl_cli.report.views.notices import fit_label, note_lines
from fwl_cli.report.views.overview import estimates_by_fit, overview
from fwl_cli.report.views.side_by_side import Style, side_by_side

_MOST_COLUMNS = 6


def for_reading(result: Result) -> list[Block]:
    fits = result.fits
    if not fits:
        return []
    if result.model.items:
        blocks = _specifications(result)
    elif len(fits) > view_of(result.model).most_fits_in_full:
        own = view_of(result.model).overview(result)
        blocks = [*own, *further_inference(result.model, fits)] if own else overview(result)
    else:
        shared = shared_work(fits)
        blocks = [block for fit in fits for block in comparison(result.model, fit, shared if fit is fits[-1] else ())]
    return [*blocks, [Line(f"Note: {line}") for line in note_lines(result)]]


def in_brief(result: Result) -> list[Block]:
    """The answer, and only what it would be misread without."""
    model, fits = result.model, result.fits
    if not fits:
        return []
    if model.items:
        return _specifications(result, brief=True)
    own = view_of(model).brief(result)
    lines = [Line(text) for text in phrases.thin_lines(fits, tabled=not own)]
    for fit in fits:
        place = f"{label}: " if (label := fit_label(result, fit)) else ""
        lines += [Line(place + test_line(model, fit, name)) for name in fit.tests]
    lines += () if all(fit.agree for fit in fits) else agreement(fits)
    if own:
        return [*own, *further_inference(model, fits), lines]
    if len(model.y) > 1 or model.by:
        return [estimates_by_fit(result), *further_inference(model, fits), lines]
    terms = list({**fits[0].estimate, **fits[0].ols})
    return [term_grid("term", terms, term_columns(fits[0], terms, model.level)), *further_inference(model, fits), lines]


def for_paper(result: Result) -> list[Block]:
    if result.model.optional and result.fits:
        return _specifications(result)
    if len(result.fits) > _MOST_COLUMNS and not result.model.steps:
        return overview(result)
    return side_by_side([(result.model, fit) for fit in result.fits], Style()) if result.fits else []


def _specifications(result: Result, *, brief: bool = False) -> list[Block]:
    from fwl_cli.report.views.specifications import specifications

    return specifications(result, brief=brief)
