"""An experiment's readout: the arms, the effects and lifts, and the tests of the assignment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fwl_cli.records.request import Model
from fwl_cli.records.result import ArmEstimate, Fit, Readout, Result
from fwl_cli.report.figures import UNDEFINED, aligned, counted, figure, last_place, p_value, percent, statistic
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.comparison import agreement, shared_work
from fwl_cli.report.views.estimates import estimate_columns, term_columns, term_grid
from fwl_cli.report.views.methods import MethodView
from fwl_cli.report.views.notices import fit_label
from fwl_cli.report.views.overview import details_by_fit, heading

_MOST_NOTES = 6


class ExperimentView(MethodView):
    name = "Lin's regression"
    compared = "The regression behind it, solved both ways:"
    most_fits_in_full = 1

    def answer(self, model: Model, fit: Fit) -> list[Block]:
        terms, readout = list(fit.estimate), _readout(fit)
        lifts = {} if _no_lift(fit) else _lift_columns([(fit, term) for term in terms], model.level)
        if fit.controls:
            lifts["variance removed"] = [_removed(fit, term) for term in terms]
        base = f"Lift is over {figure(readout.adjusted_mean, _place(fit))}, the adjusted mean of {_reference(fit)}."
        lines = [_no_lift(fit) or base, *_tests(model, fit), *_adjustments(fit)]
        return [
            _arms(fit),
            term_grid("effect", terms, term_columns(fit, terms, model.level)),
            term_grid("", terms, lifts) if lifts else [],
            list(map(Line, lines)),
        ]

    def overview(self, result: Result) -> list[Block]:
        model, fits = result.model, result.fits
        return [
            list(heading(result)),
            _effects_by_fit(result),
            _arms_by_fit(result),
            list(map(Line, [*_notes(result), *phrases.thin_lines(fits)])),
            *(details_by_fit(result) if model.test else []),
            [*agreement(fits), *shared_work(fits)],
        ]

    def brief(self, result: Result) -> list[Block]:
        return [_effects_by_fit(result)]


def _effects_by_fit(result: Result) -> Grid:
    """For each arm, a row for each outcome or group."""
    model, fits = result.model, result.fits
    terms = dict.fromkeys(term for fit in fits for term in fit.estimate)
    entries = [(fit, term) for term in terms for fit in fits if term in fit.estimate]
    figures = estimate_columns([(fit, term, last_place([fit.estimate[term]])) for fit, term in entries], model.level)
    lifts, interval = _lift_columns(entries, model.level), f"{percent(model.level)} interval"
    columns = {"effect": figures["coef"], interval: figures[interval], "p": figures["p"]}
    columns |= {"lift": lifts["lift"], "its interval": lifts[interval]}
    rows: list[Row] = []
    for i, ((fit, term), cells) in enumerate(zip(entries, zip(*columns.values(), strict=True), strict=True)):
        if (label := fit_label(result, fit)) and (not i or term != entries[i - 1][1]):
            rows.append(Row(term, tone="strong"))
        rows.append(Row(label or term, cells))
    return Grid([Row(_title(result), list(columns), "strong")], rows)


def _title(result: Result) -> str:
    return ", ".join(["outcome"] * (len(result.model.y) > 1) + list(result.model.by)) or "term"


def _readout(fit: Fit) -> Readout:
    assert fit.experiment is not None
    return fit.experiment


def _arm(fit: Fit, term: str) -> ArmEstimate:
    estimate = fit.estimate[term]
    assert isinstance(estimate, ArmEstimate)
    return estimate


def _place(fit: Fit) -> int:
    return last_place(fit.estimate.values())


def _reference(fit: Fit) -> str:
    return f"{next(iter(fit.treatments))}={_readout(fit).reference}"


def _levels(fit: Fit) -> list[str]:
    return sorted(fit.arms or (), key=lambda level: level != _readout(fit).reference)


def _arms(fit: Fit) -> Grid:
    arms, levels, clusters = fit.arms or {}, _levels(fit), _readout(fit).clusters
    columns: dict[str, Sequence[str]] = {"rows": [f"{arms[level].n:,}" for level in levels]}
    if clusters:
        columns["clusters"] = [f"{clusters[level]:,}" for level in levels]
    columns["mean"] = aligned([figure(arms[level].mean, _place(fit)) for level in levels])
    return term_grid(next(iter(fit.treatments)), levels, columns)


def _arms_by_fit(result: Result) -> Grid:
    """Each arm's mean, and its rows where those differ between the fits."""
    fits = result.fits
    levels = list(dict.fromkeys(level for fit in fits for level in _levels(fit)))
    columns: dict[str, Sequence[str]] = {}
    for level in levels:
        arms = [(fit.arms or {}).get(level) for fit in fits]
        if not _share_rows(fits):
            columns[f"n, {level}"] = [f"{arm.n:,}" if arm else "0" for arm in arms]
        means = [figure(arm.mean if arm else None, _place(fit)) for arm, fit in zip(arms, fits, strict=True)]
        columns[f"mean, {level}"] = aligned(means)
    if any(fit.controls for fit in fits):
        columns["variance removed"] = [_removed(fit, *fit.estimate) for fit in fits]
    if any(_readout(fit).balance for fit in fits):
        columns["balance p"] = [p_value(test.p if (test := _readout(fit).balance) else None) for fit in fits]
    if result.model.split and not _share_rows(fits):
        columns["split p"] = [p_value(fit.split_p) for fit in fits]
    return term_grid(_title(result), [fit_label(result, fit) for fit in fits], columns)


def _sizes(fit: Fit) -> str:
    arms, clusters = fit.arms or {}, _readout(fit).clusters
    sizes = (
        f"{level} {arms[level].n:,}" + (f" in {counted(clusters[level], 'cluster')}" if clusters else "")
        for level in _levels(fit)
    )
    return f"Rows in each arm: {'; '.join(sizes)}."


def _share_rows(fits: Sequence[Fit]) -> bool:
    return len(set(map(_sizes, fits))) == 1


def _notes(result: Result) -> Iterator[str]:
    """Each is said once, with the fits that it concerns where those are not all."""
    fits = result.fits
    if _share_rows(fits):
        yield from (_sizes(fits[0]), *_split(result.model, fits[0]))
    concerned: defaultdict[str, list[str]] = defaultdict(list)
    for fit in fits:
        for text in filter(None, [_no_lift(fit), *_adjustments(fit)]):
            concerned[text].append(fit_label(result, fit))
    for text, labels in list(concerned.items())[:_MOST_NOTES]:
        yield text if len(labels) == len(fits) else f"{phrases.listed(labels, 4)}: {text}"
    if len(concerned) > _MOST_NOTES:
        yield f"And {counted(len(concerned) - _MOST_NOTES, 'such note')}; see 'experiment' in --format json."


def _lift_columns(entries: Sequence[tuple[Fit, str]], level: float) -> dict[str, Sequence[str]]:
    arms = [_arm(fit, term) for fit, term in entries]

    def column(name: str, sign: str = "+") -> list[str]:
        return aligned([_in_percent(getattr(arm, name), arm.lift_se, sign) for arm in arms])

    ends = zip(arms, column("lift_ci_low"), column("lift_ci_high"), strict=True)
    intervals = [UNDEFINED if arm.lift_ci_low is None else f"{low} to {high}" for arm, low, high in ends]
    return {"lift": column("lift"), "SE": column("lift_se", ""), f"{percent(level)} interval": intervals}


def _in_percent(value: float | None, se: float | None, sign: str) -> str:
    """To the second digit of the SE."""
    if value is None:
        return UNDEFINED
    place = int(f"{100 * (se or value or 1):e}".partition("e")[2]) - 1
    return f"{sign * (value > 0)}{figure(100 * value, place)}%"


def _removed(fit: Fit, *terms: str) -> str:
    """The mean over the terms, which differ little."""
    shares = [share for term in terms if (share := _arm(fit, term).variance_removed) is not None]
    return f"{round(100 * sum(shares) / len(shares))}%" if shares else UNDEFINED


def _no_lift(fit: Fit) -> str:
    if all(_arm(fit, term).lift is not None for term in fit.estimate):
        return ""
    return f"Lift is undefined: it needs an outcome that is no logarithm, and a mean of {_reference(fit)} well above 0."


def _split(model: Model, fit: Fit) -> Iterator[str]:
    if model.split:
        shares, unit = ":".join(f"{share:g}" for share in model.split), "clusters" if model.cluster else "rows"
        yield f"Split test of the arms' {unit} against {shares}: {phrases.p_clause(fit.split_p)}."


def _tests(model: Model, fit: Fit) -> Iterator[str]:
    yield from _split(model, fit)
    if test := _readout(fit).balance:
        yield f"Balance test of the controls: χ²({test.df}) = {statistic(test.statistic)}, {phrases.p_clause(test.p)}."
    elif fit.controls:
        yield "There is no balance test, as the controls are constant, or too many for the rows or clusters."


def _adjustments(fit: Fit) -> Iterator[str]:
    readout = _readout(fit)
    if readout.filled:
        gaps = phrases.listed(f"{name} in {counted(rows, 'row')}" for name, rows in readout.filled.items())
        yield f"Missing values were filled, with an indicator: {gaps}."
    if readout.without_products:
        names = phrases.listed(readout.without_products)
        yield f"Constant or too thin within an arm, so entered without products: {names}."


VIEW = ExperimentView()
