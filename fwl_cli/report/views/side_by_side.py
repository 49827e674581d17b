"""Fits in columns, as a paper sets them: each SE under its coefficient, and the specification below."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import field, replace

from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, term_name, union, whole_name, whole_names
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.records.specifications import specified
from fwl_cli.report.figures import figure, last_place, p_value, percent, share, significant, statistic
from fwl_cli.report.formats.json_format import model_choices
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.inference import THIN_TEST, contrast_figures, legend, overid_name, term_cells, test_line
from fwl_cli.report.views.methods import view_of
from fwl_cli.report.views.notices import group_label

_STARS = (0.10, 0.05, 0.01)
_MOST_CONTROL_ROWS = 6
_MOST_WIDE_COLUMNS = 3  # that have room for an interval in one cell

Column = tuple[Model, Fit]


@frozen()
class Style:
    labels: Sequence[str] = ()  # one for each column; where empty, (1), (2), ...
    names: Mapping[str, str] = field(default_factory=dict)
    decimals: int | None = None  # by default, three digits of the smallest SE of a term
    stars: bool = False
    mean: bool = False
    terms: Sequence[str] = ()  # those to show; by default all
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # controls that share a row, by its label

    def name(self, original: str) -> str:
        """A level of a category, or a column of a spline, follows the name of the whole."""
        if original in self.names:
            return self.names[original]
        whole = next((name for name in self.names if is_part(original, name) and ":" not in original[len(name) :]), "")
        return self.names[whole] + original[len(whole) :] if whole else original


def is_part(term: str, name: str) -> bool:
    """Whether the term is that column, one of its levels, or one of the columns that it makes."""
    return name in (term, whole_name(term)) or term.startswith(f"{name}=")


def side_by_side(columns: Sequence[Column], style: Style) -> list[Block]:
    columns = [(specified(model, fit.specification), fit) for model, fit in columns]
    fits = [fit for _, fit in columns]
    labels = [label or f"({number})" for number, label in enumerate(style.labels or [""] * len(fits), 1)]
    header = [Row("", labels, "strong"), Row("", [style.name(fit.outcome) for fit in fits], "strong")]
    if any(fit.group for fit in fits):
        header.append(Row("", [style.name(group_label(fit.group)) for fit in fits]))
    terms = style.terms or shown_terms(columns)
    specification = list(_specification(columns, style))
    specification += _distinctions(columns, terms, specification)
    note = "Standard errors in parentheses."
    if style.stars:
        note += " " + ", ".join(f"{'*' * count} p < {level:.2f}" for count, level in enumerate(_STARS, 1)) + "."
    footer = [*specification, *_statistics(columns, terms, style)]
    notes = dict.fromkeys([note, *_notes(columns, labels, terms, style)])
    grid = Grid(header, list(_coefficients(fits, terms, style)), footer, "centre")
    return [grid, [Line(text, "quiet") for text in notes]]


def _notes(columns: Sequence[Column], labels: Sequence[str], terms: Sequence[str], style: Style) -> Iterator[str]:
    shown = [replace(fit, thin={term: fit.thin[term] for term in terms if term in fit.thin}) for _, fit in columns]
    yield from phrases.dropped_terms(shown)
    yield from phrases.thin_lines(shown, labels=labels, rename=style.name)
    for (model, fit), label in zip(columns, labels, strict=True):
        for name, test in fit.tests.items():
            if test.thin and test.p is None:
                yield f"{test_line(model, fit, name, f' in {label}' * (len(columns) > 1))}."
            elif test.conventional_p is not None:
                yield THIN_TEST
    for model, fit in columns:
        yield from legend(model, [fit])


def shown_terms(columns: Sequence[Column]) -> list[str]:
    """The treatments, then any controls."""
    return list(union([*(fit.estimate for _, fit in columns), *(fit.ols for _, fit in columns)]))


def shown_names(columns: Sequence[Column]) -> set[str]:
    """What `Style.names` can rename."""
    return {
        name
        for model, fit in columns
        for name in (
            *(fit.outcome, group_label(fit.group), model.weight_column or "", model.exposure or ""),
            *(*fit.estimate, *fit.ols, *fit.controls, *fit.absorbed, *fit.clusters),
            *(*fit.treatments, *whole_names(fit.ols)),
            *map(term_name, model.instruments),
        )
        if name
    }


def _coefficients(fits: Sequence[Fit], terms: Sequence[str], style: Style) -> Iterator[Row]:
    for term in terms:
        estimates = [fit.estimate.get(term) or fit.ols.get(term) for fit in fits]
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

    fits = [fit for _, fit in columns]
    for name in union(fit.treatments for fit in fits):
        if any(omitted := [name in fit.treatments and fit.treatments[name].reference for fit in fits]):
            yield Row(f"Reference, {style.name(name)}", [level or "none" for level in omitted])
    yield from _controls(fits, style)
    absorbed = [whole_names(fit.absorbed) for _, fit in columns]
    factors = union(map(term_name, model.absorb) for model, _ in columns)
    for name in union(absorbed):
        kind = "effects" if name in factors or not name.endswith("]") else "slopes"
        yield Row(f"{style.name(name)} {kind}", ["yes" if name in own else "no" for own in absorbed])
    if any(model.method != "ols" for model, _ in columns):
        yield Row("Method", [view_of(model).name or ("2SLS" if model.instruments else "OLS") for model, _ in columns])
    if any(model.no_intercept for model, _ in columns):
        yield Row("Intercept", ["no" if model.no_intercept else "yes" for model, _ in columns])
    yield from row("Instruments", lambda model, _: names([term_name(term) for term in model.instruments]))
    yield from row("Weights", lambda model, _: style.name(model.weights or ""))
    yield from row("Frequency weights", lambda model, _: style.name(model.freq_weights or ""))
    yield from row("Exposure", lambda model, _: style.name(model.exposure or ""))
    yield from row("Sample", lambda model, _: "; ".join(model.where))
    yield from row("SE", lambda model, _: phrases.se_name(model))
    yield from row("Lags", lambda model, _: "" if model.lags is None else str(model.lags))
    yield from row("Cutoff, km", lambda model, _: f"{model.cutoff:g}" if model.cutoff else "")
    yield from row("Clustered by", lambda _, fit: names(list(fit.clusters)))
    yield from row("Clusters", lambda _, fit: "; ".join(f"{count:,}" for count in fit.clusters.values()))


def _distinctions(columns: Sequence[Column], terms: Sequence[str], rows: Sequence[Row]) -> Iterator[Row]:
    """A row for each option in which two models differ that would otherwise read the same."""
    choices = [model_choices(model) for model, _ in columns]
    alike: dict[Hashable, dict[str, set[str]]] = {}
    telling = set()
    for index, ((_, fit), own) in enumerate(zip(columns, choices, strict=True)):
        present = [term in fit.estimate or term in fit.ols for term in terms]
        first = alike.setdefault(
            (fit.outcome, group_label(fit.group), *present, *(row.cells[index] for row in rows)), own
        )
        telling |= {name for name in own if own[name] != first[name] and name != "y"}
    for name in sorted(telling):
        common = set.intersection(*(own[name] for own in choices))
        cells = ["; ".join(sorted(own[name] - common)) or ("no more" if common else "none") for own in choices]
        yield Row(name.replace("_", " ").capitalize(), cells)


def _controls(fits: Sequence[Fit], style: Style) -> Iterator[Row]:
    """A row for each control where they are few, and otherwise one for each set that enters and leaves together."""
    for label, members in style.groups.items():
        counts = [sum(name in fit.controls for name in members) for fit in fits]
        yield Row(label, [{0: "no", len(members): "yes"}.get(count, f"{count} of {len(members)}") for count in counts])
    sets: dict[tuple[str, ...], list[str]] = {}
    grouped = set(union(style.groups.values()))
    for name in union(fit.controls for fit in fits):
        kinds = [fit.controls[name].kind if name in fit.controls else "no" for fit in fits]
        is_alike = len({*kinds, "no"}) == 2
        if name not in grouped:
            sets.setdefault(tuple("yes" if is_alike and kind != "no" else kind for kind in kinds), []).append(
                style.name(name)
            )
    is_few = sum(map(len, sets.values())) <= _MOST_CONTROL_ROWS
    for cells, names in sets.items():
        if is_few or len(names) == 1:
            yield from (Row(f"Control: {name}", cells) for name in names)
        else:
            yield Row(f"{len(names)} controls: {phrases.listed(names, 3)}", cells)
    if not sets and not grouped:
        yield Row("Controls", ["no"] * len(fits))


def _statistics(columns: Sequence[Column], terms: Sequence[str], style: Style) -> Iterator[Row]:
    narrow = len(columns) > _MOST_WIDE_COLUMNS
    cells = [dict(_figures(model, fit, terms, style, narrow=narrow)) for model, fit in columns]
    labels = dict.fromkeys(label for column in cells for label in column)
    for label in sorted(labels, key=lambda label: label in ("Outcome mean", "N", "R²", "Within R²")):
        yield Row(label, [column.get(label, "") for column in cells])


def _figures(model: Model, fit: Fit, terms: Sequence[str], style: Style, *, narrow: bool) -> Iterator[tuple[str, str]]:
    def interval(label: str, text: str) -> list[tuple[str, str]]:
        pieces = [piece.split(" to ") for piece in text.split(" and ")]
        ends = [(f"{label}, {word}", "; ".join(p[end] for p in pieces)) for word, end in (("from", 0), ("to", -1))]
        return ends if narrow else [(label, text)]

    for term, stage in (fit.first_stage or {}).items():
        yield "First-stage F" + (f", {style.name(term)}" if len(fit.fwl) > 1 else ""), statistic(stage.f)
        if stage.anderson_rubin is not None:
            found = phrases.anderson_rubin(stage, _place(fit.fwl[term], [fit.fwl[term]], style))
            yield from interval(f"Anderson–Rubin {percent(model.level)}", found)
    if fit.overid:
        yield f"{overid_name(fit)} p", p_value(fit.overid.p)
    if fit.split_p is not None:
        yield "Split p", p_value(fit.split_p)
    for term in filter(fit.estimate.__contains__, terms):
        for name, cell in term_cells(model, fit, term):
            label = name[0].upper() + name[1:] + f", {style.name(term)}" * (len(terms) > 1)
            yield from interval(label, cell) if name.endswith("interval") else [(label, cell)]
    for pattern, test in fit.tests.items():
        if test.coef is not None:
            coef, se, ends = contrast_figures(test)
            yield from ((f"Left less right, {pattern}", coef), (f"SE, {pattern}", se))
            yield from interval(f"{percent(model.level)} interval, {pattern}", ends)
        yield f"{'Joint p' if test.coef is None else 'p'}, {pattern}", p_value(test.p)
        if test.conventional_p is not None:
            yield f"Usual p, {pattern}", p_value(test.conventional_p)
    if style.mean:
        mean = fit.outcome_mean
        yield "Outcome mean", significant(mean, 4) if style.decimals is None else figure(mean, -style.decimals)
    yield "N", f"{fit.n:,}"
    for label, value in (("R²", fit.r2), ("Within R²", fit.within_r2)):
        if value is not None:
            yield label, share(value)
