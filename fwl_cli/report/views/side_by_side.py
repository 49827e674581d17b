"""Fits in columns, as a paper sets them: each SE under its coefficient, and the specification below."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fwl_cli.records.request import Model, term_name
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.report.figures import figure, last_place, p_value, percent, share, statistic
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.notices import group_label

_STARS = (0.10, 0.05, 0.01)
_MOST_CONTROL_ROWS = 6

Column = tuple[Model, Fit]


@dataclass(frozen=True)
class Style:
    labels: Sequence[str] = ()  # one for each column; by default (1), (2), ...
    names: Mapping[str, str] = field(default_factory=dict)
    decimals: int | None = None  # by default, three digits of the smallest SE of a term
    stars: bool = False

    def name(self, original: str) -> str:
        return self.names.get(original, original)


def side_by_side(columns: Sequence[Column], style: Style) -> list[Block]:
    fits = [fit for _, fit in columns]
    header = [
        Row("", style.labels or [f"({number})" for number in range(1, len(fits) + 1)], "strong"),
        Row("", [style.name(fit.outcome) for fit in fits], "strong"),
    ]
    if any(fit.group for fit in fits):
        header.append(Row("", [style.name(group_label(fit.group)) for fit in fits]))
    footer = [*_specification(columns, style), *_statistics(columns, style)]
    note = "Standard errors in parentheses."
    if style.stars:
        note += " " + ", ".join(f"{'*' * count} p < {level:.2f}" for count, level in enumerate(_STARS, 1)) + "."
    return [Grid(header, list(_coefficients(fits, style)), footer, "centre"), [Line(note, "quiet")]]


def shown_names(columns: Sequence[Column]) -> set[str]:
    """What `Style.names` can rename."""
    return {
        name
        for model, fit in columns
        for name in (
            *(fit.outcome, group_label(fit.group), model.weight_column or ""),
            *(*fit.ols, *fit.controls, *fit.absorbed, *fit.clusters),
            *map(term_name, model.instruments),
        )
        if name
    }


def _coefficients(fits: Sequence[Fit], style: Style) -> Iterator[Row]:
    for term in dict.fromkeys([term for fit in fits for term in fit.fwl] + [term for fit in fits for term in fit.ols]):
        estimates = [fit.fwl.get(term) or fit.ols.get(term) for fit in fits]
        cells = [_coefficient(each, _place(each, estimates, style), style) if each else ("", "") for each in estimates]
        yield Row(style.name(term), [coef for coef, _ in cells])
        yield Row("", [se for _, se in cells])


def _place(estimate: Estimate, row: Sequence[Estimate | None], style: Style) -> int:
    if style.decimals is not None:
        return -style.decimals
    # A row shares its decimals, unless its outcomes are in very different units.
    own, finest = last_place([estimate]), last_place(filter(None, row))
    return finest if own - finest <= 1 else own


def _coefficient(estimate: Estimate, place: int, style: Style) -> tuple[str, str]:
    """Padded on the right, so that digits line up in a terminal whatever follows them."""
    stars = "*" * sum(style.stars and estimate.p is not None and estimate.p < level for level in _STARS)
    room = len(_STARS) if style.stars else 1
    return figure(estimate.coef, place) + stars.ljust(room), f"({figure(estimate.se, place)}" + ")".ljust(room)


def _specification(columns: Sequence[Column], style: Style) -> Iterator[Row]:
    def row(label: str, cell: Callable[[Model, Fit], str]) -> Iterator[Row]:
        cells = [cell(model, fit) for model, fit in columns]
        if any(cells):
            yield Row(label, [text or "none" for text in cells])

    def names(originals: Sequence[str]) -> str:
        return phrases.listed(map(style.name, originals), 4)

    yield from _controls([fit for _, fit in columns], style)
    for name in dict.fromkeys(name for _, fit in columns for name in fit.absorbed):
        yield Row(f"{style.name(name)} effects", ["yes" if name in fit.absorbed else "no" for _, fit in columns])
    if any(model.no_intercept for model, _ in columns):
        yield Row("Intercept", ["no" if model.no_intercept else "yes" for model, _ in columns])
    yield from row("Instruments", lambda model, _: names([term_name(term) for term in model.instruments]))
    yield from row("Weights", lambda model, _: style.name(model.weight_column or ""))
    yield from row("Sample", lambda model, _: "; ".join(model.where))
    yield from row("SE", lambda model, _: phrases.se_name(model) + (f" ({model.lags})" if model.se == "nw" else ""))
    yield from row("Clustered by", lambda _, fit: names(list(fit.clusters)))
    yield from row("Clusters", lambda _, fit: "; ".join(f"{count:,}" for count in fit.clusters.values()))


def _controls(fits: Sequence[Fit], style: Style) -> Iterator[Row]:
    """A row for each control where they are few, and otherwise one for each set that enters and leaves together."""
    sets: dict[tuple[bool, ...], list[str]] = {}
    for name in dict.fromkeys(name for fit in fits for name in fit.controls):
        sets.setdefault(tuple(name in fit.controls for fit in fits), []).append(style.name(name))
    is_few = sum(map(len, sets.values())) <= _MOST_CONTROL_ROWS
    for pattern, names in sets.items():
        cells = ["yes" if is_in else "no" for is_in in pattern]
        if is_few or len(names) == 1:
            yield from (Row(f"Control: {name}", cells) for name in names)
        else:
            yield Row(f"{len(names)} controls: {phrases.listed(names, 3)}", cells)
    if not sets:
        yield Row("Controls", ["no"] * len(fits))


def _statistics(columns: Sequence[Column], style: Style) -> Iterator[Row]:
    cells = [dict(_figures(model, fit, style)) for model, fit in columns]
    labels = dict.fromkeys(label for column in cells for label in column)
    for label in sorted(labels, key=lambda label: label in ("N", "R²", "Within R²")):
        yield Row(label, [column.get(label, "") for column in cells])


def _figures(model: Model, fit: Fit, style: Style) -> Iterator[tuple[str, str]]:
    for term, stage in (fit.first_stage or {}).items():
        yield "First-stage F" + (f", {style.name(term)}" if len(fit.fwl) > 1 else ""), statistic(stage.f)
        if stage.anderson_rubin is not None:
            place = _place(fit.fwl[term], [fit.fwl[term]], style)
            yield f"Anderson–Rubin {percent(model.level)}", phrases.anderson_rubin(stage, place)
    for pattern, test in fit.tests.items():
        yield f"Joint p, {pattern}", p_value(test.p)
    yield "N", f"{fit.n:,}"
    for label, value in (("R²", fit.r2), ("Within R²", fit.within_r2)):
        if value is not None:
            yield label, share(value)
