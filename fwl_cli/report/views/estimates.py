"""Terms in rows, each with its answer: the table that every layout but the paper's is built on."""

from collections.abc import Sequence

from fwl_cli.records.result import Fit
from fwl_cli.report.figures import degrees, estimate_cells, estimate_header, last_place, p_value
from fwl_cli.report.layout import Grid, Row
from fwl_cli.report.views.phrases import answer


def estimate_columns(entries: Sequence[tuple[Fit, str, int]], level: float) -> dict[str, Sequence[str]]:
    """By heading, for each fit, term and last place. Where a term is thin, its df and usual p take the room of t."""
    cells = estimate_cells([(answer(fit, term), place) for fit, term, place in entries])
    columns: dict[str, Sequence[str]] = dict(zip(estimate_header(level), zip(*cells, strict=True), strict=True))
    if any(term in fit.thin for fit, term, _ in entries):
        del columns["t"]
        columns["df"] = [degrees(answer(fit, term).df) for fit, term, _ in entries]
        columns["usual p"] = [
            p_value(fit.thin[term].conventional_p) if term in fit.thin and answer(fit, term).df else ""
            for fit, term, _ in entries
        ]
    return columns


def term_columns(fit: Fit, terms: Sequence[str], level: float) -> dict[str, Sequence[str]]:
    return estimate_columns([(fit, term, last_place([answer(fit, term)])) for term in terms], level)


def term_grid(title: str, terms: Sequence[str], columns: dict[str, Sequence[str]]) -> Grid:
    return Grid([Row(title, list(columns), "strong")], list(map(Row, terms, zip(*columns.values(), strict=True))))
