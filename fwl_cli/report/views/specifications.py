"""Many specifications: steps in columns, and subsets as a summary of where their estimates lie."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from statistics import fmean, median

from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, union, whole_names
from fwl_cli.records.result import Estimate, Fit, Result
from fwl_cli.records.specifications import Specification, specified
from fwl_cli.report.figures import (
    counted,
    estimate_cells,
    estimate_header,
    figure,
    last_place,
    p_value,
    significant,
    statistic,
)
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.comparison import agreement
from fwl_cli.report.views.inference import legend
from fwl_cli.report.views.methods import view_of
from fwl_cli.report.views.notices import group_label, specification_label, subject_label
from fwl_cli.report.views.side_by_side import Style, side_by_side

_MOST_IN_FULL = 3  # sets of subsets; beyond that, each is one row


@frozen()
class Spread:
    """One term's estimates over the specifications of one outcome and group."""

    subject: str
    estimates: Mapping[Specification, Estimate]
    significant: Collection[Specification]

    @cached_property
    def ranked(self) -> list[tuple[Specification, Estimate]]:
        return sorted(self.estimates.items(), key=lambda pair: pair[1].coef)

    @cached_property
    def median(self) -> float:
        return median(each.coef for each in self.estimates.values())

    @cached_property
    def place(self) -> int:
        return last_place(self.estimates.values())

    def count(self, sign: int, *, significant: bool = False) -> int:
        chosen = self.significant if significant else self.estimates
        return sum(self.estimates[added].coef * sign > 0 for added in chosen)

    def changes(self, item: str) -> list[float]:
        """What adding the item does, in each pair of specifications that differ in nothing else."""
        return [
            each.coef - without.coef
            for added, each in self.estimates.items()
            if item in added and (without := self.estimates.get(_less(added, added.index(item))))
        ]


def _less(added: Specification, place: int) -> Specification:
    return added[:place] + added[place + 1 :]


def _is_significant(model: Model, fit: Fit, term: str) -> bool:
    """By the adjusted p-value and the bootstrap's, where they were asked for."""
    asked = [fit.estimate[term].p_adjusted] if model.adjust else []
    asked += [fit.bootstrap[term].p] if model.bootstrap and fit.bootstrap else []
    return all(p is not None and p < 1 - model.level for p in asked or [phrases.answer(fit, term).p])


def tested(model: Model) -> str:
    """What significant means."""
    kinds = {"holm": ["Holm"], "bh": ["BH"], None: []}[model.adjust] + ["bootstrap"] * bool(model.bootstrap)
    return f"{' and '.join(kinds)} p < {1 - model.level:.3g}".strip()


def by_subject(result: Result, *, controls: bool = False) -> dict[tuple[str, str, str], list[Fit]]:
    """The fits that estimate each term of the answer, or each control that is shown, by outcome, group and term."""
    found: defaultdict[tuple[str, str, str], list[Fit]] = defaultdict(list)
    for fit in result.fits:
        for term in [term for term in fit.ols if term not in fit.fwl] if controls else fit.estimate:
            found[fit.outcome, group_label(fit.group), term].append(fit)
    return found


def spread_of(model: Model, fits: Sequence[Fit], term: str) -> Spread:
    subject = subject_label(fits[0], term, specified=False)
    significant = {fit.specification or () for fit in fits if _is_significant(model, fit, term)}
    return Spread(subject, {fit.specification or (): phrases.answer(fit, term) for fit in fits}, significant)


def specifications(result: Result, *, brief: bool = False) -> list[Block]:
    """`brief` leaves only the answer, and what it would be misread without."""
    model, fits = result.model, result.fits
    if model.steps:
        sets = _by_sample(fits)
        body = [block for own in sets for block in side_by_side([(model, fit) for fit in own], Style())]
    else:
        body = [*_subsets(result, brief=brief), list(map(Line, _cautions(result)))]
    if brief:
        return [*body, [] if all(fit.agree for fit in fits) else list(agreement(fits))]
    return [[Line(title(result), "strong"), *map(Line, _samples(result))], *body, list(agreement(fits))]


def title(result: Result) -> str:
    model = result.model
    base = specified(model, ())
    optional = {name for item in model.items for name in whole_names(item.controls)}
    firsts = [
        replace(fit, controls={name: use for name, use in fit.controls.items() if name not in optional})
        for fit, *_ in _by_sample(result.fits)
    ]
    items = phrases.listed((_bracketed(item.name) for item in model.items), 16)
    adding = f"adding in turn {items}" if model.steps else f"with every subset of {items}"
    by = f", by {phrases.listed(model.by)}" if model.by else ""
    return f"{phrases.title(base, list(dict.fromkeys(fit.outcome for fit in firsts)), firsts)}{by}; {adding}"


def _bracketed(name: str) -> str:
    """A group, whose commas would pass for those of the list."""
    return f"({name})" if re.search(phrases.LIST_COMMA, name) else name


def _by_sample(fits: Sequence[Fit]) -> list[list[Fit]]:
    found: defaultdict[tuple[str, str], list[Fit]] = defaultdict(list)
    for fit in fits:
        found[fit.outcome, group_label(fit.group)].append(fit)
    return list(found.values())


def _samples(result: Result) -> Iterator[str]:
    model, sets = result.model, _by_sample(result.fits)
    firsts = [own[0] for own in sets]
    failed = f", and {len(result.failures):,} not estimable" if result.failures else ""
    count = counted(len(result.fits), "specification" if len(sets) == 1 else "fit") + failed
    yield phrases.joined(
        count, view_of(model).name, phrases.weighting(model), phrases.errors(model, firsts), phrases.extra_df(model)
    )
    for outcome in dict.fromkeys(fit.outcome for fit in firsts):
        own = [fit for fit in firsts if fit.outcome == outcome]
        rows = counted(sum(fit.n for fit in own), "row")
        shared = f"Within a group, all use the same rows: {rows} in all" if model.by else f"All use the same {rows}"
        yield f"{outcome}: " * (len(model.y) > 1) + ", ".join(filter(None, [shared, phrases.dropped_rows(own)]))
    if model.optional:
        yield from phrases.dropped_terms(result.fits)
        for item in model.optional:
            if len(item.controls) > 1 and all(fnmatchcase(name, item.name) for name in item.controls):
                yield f"{item.name} is one item, of {len(item.controls):,} controls that enter together."


def _subsets(result: Result, *, brief: bool) -> Iterator[Block]:
    model = result.model
    spreads = [spread_of(model, fits, term) for (*_, term), fits in by_subject(result).items()]
    if brief or len(spreads) > _MOST_IN_FULL:
        yield _one_row_each(model, spreads)
    else:
        for spread in spreads:
            yield _landmarks(model, spread)
            yield list(map(Line, _findings(model, spread)))
            yield _items(model, spread)
    if model.show_controls:
        usual, shown = replace(model, adjust=None, bootstrap=None), by_subject(result, controls=True)
        yield [Line("The controls, over the specifications that have them:")]
        yield _one_row_each(usual, [spread_of(usual, fits, term) for (*_, term), fits in shown.items()])


def _landmarks(model: Model, spread: Spread) -> Grid:
    ranked, place = spread.ranked, spread.place
    shown = {
        "no item": spread.estimates.get(()),
        "every item": spread.estimates.get(tuple(item.name for item in model.items)),
        "lowest": ranked[0][1],
        "highest": ranked[-1][1],
    }
    found = {name: each for name, each in shown.items() if each}
    cells = estimate_cells([(each, place) for each in found.values()])
    return Grid([Row(spread.subject, estimate_header(model.level), "strong")], list(map(Row, found, cells)))


def _findings(model: Model, spread: Spread) -> Iterator[str]:
    ranked, place = spread.ranked, spread.place
    yield from extent(model, spread)
    yield f"Lowest: {specification_label(ranked[0][0])}. Highest: {specification_label(ranked[-1][0])}."
    if mover := _mover(model, spread):
        yield f"{mover[0]} moves it most: by {figure(mover[1], place)} on average."


def extent(model: Model, spread: Spread) -> Iterator[str]:
    ranked, total = spread.ranked, len(spread.estimates)
    low, middle, high = (
        figure(value, spread.place) for value in (ranked[0][1].coef, spread.median, ranked[-1][1].coef)
    )
    yield f"The estimate ranges from {low} to {high}, with a median of {middle}."
    for name, sign in (("Positive", 1), ("Negative", -1)):
        count, significant = spread.count(sign), spread.count(sign, significant=True)
        more = f", and significant ({tested(model)}) in {significant:,} ({_share(significant, total)})"
        yield f"{name} in {count:,} of {total:,} ({_share(count, total)}){more * bool(count)}."


def _share(count: int, total: int) -> str:
    """Never 0% or 100% unless it is."""
    share = count / total
    return f"{share:.0%}" if count in (0, total) or 0.01 <= share <= 0.99 else "<1%" if share < 0.5 else ">99%"


def _mover(model: Model, spread: Spread) -> tuple[str, float] | None:
    """By the size of its changes, so that an item that pushes both ways is not overlooked."""
    sizes = {item.name: fmean(map(abs, changes)) for item in model.items if (changes := spread.changes(item.name))}
    return max(sizes.items(), key=lambda pair: pair[1], default=None)


def _items(model: Model, spread: Spread) -> Block:
    place = spread.place
    changes = {item.name: found for item in model.items if (found := spread.changes(item.name))}
    ordered = sorted(changes, key=lambda name: -fmean(map(abs, changes[name])))
    rows = [Row(name, [_signed(of(changes[name]), place) for of in (fmean, min, max)]) for name in ordered]
    return Grid([Row("change on adding", ["mean", "least", "most"], "strong")], rows) if rows else []


def _signed(value: float, place: int) -> str:
    text = figure(abs(value), place)
    return ("-" if value < 0 else "+") + text if float(text) else text


def _one_row_each(model: Model, spreads: Sequence[Spread]) -> Grid:
    rows = []
    for spread in spreads:
        ranked, total, mover = spread.ranked, len(spread.estimates), _mover(model, spread)
        figures = [figure(value, spread.place) for value in (ranked[0][1].coef, spread.median, ranked[-1][1].coef)]
        shares = [_share(count, total) for count in (spread.count(1), spread.count(-1), len(spread.significant))]
        rows.append(Row(spread.subject, [*figures, *shares, mover[0] if mover else ""]))
    header = ["lowest", "median", "highest", "> 0", "< 0", tested(model), "moved by"]
    return Grid([Row("", header, "strong")], rows)


def _cautions(result: Result) -> Iterator[str]:
    """What the table of one fit would say beside its estimate."""
    fits = result.fits
    dfs = [fit.estimate[term].df for fit in fits for term in fit.thin if term in fit.estimate]
    if few := [df for df in dfs if df is not None]:
        yield (
            f"Few clusters or rows carry {counted(len(few), 'estimate')}, whose p and interval use their own df, "
            f"as few as {min(few):.3g}. --df conventional gives the usual ones."
        )
    if lone := dfs.count(None):
        yield f"No p-value for {counted(lone, 'estimate')} resting on one cluster or row: counted as not significant."
    if result.model.adjust:
        yield from _range("adjusted p-value", [each.p_adjusted for fit in fits for each in fit.estimate.values()])
    yield from _range("bootstrap p-value", [each.p for fit in fits for each in (fit.bootstrap or {}).values()])
    strengths = [stage.f for fit in fits for stage in (fit.first_stage or {}).values()]
    yield from _range("first-stage F", strengths, statistic)
    yield from _range("p-value of overidentification", [fit.overid.p for fit in fits if fit.overid])
    yield from _range("p-value of --split", [fit.split_p for fit in fits if fit.split_p is not None])
    yield from legend(result.model, fits)
    yield from test_ranges(fits)


def test_ranges(fits: Sequence[Fit]) -> Iterator[str]:
    for name in union(fit.tests for fit in fits):
        tests = [fit.tests[name] for fit in fits if name in fit.tests]
        yield from _range(f"left less right of {name}", [t.coef for t in tests if t.coef is not None], significant)
        yield from _range(f"p-value of the test of {name}", [test.p for test in tests])


def _range(what: str, values: Sequence[float | None], show: Callable[[float], str] = p_value) -> Iterator[str]:
    if found := [value for value in values if value is not None]:
        low, high = show(min(found)), show(max(found))
        others = f", and is undefined in {counted(len(values) - len(found), 'case')}" * (found != values)
        yield f"The {what} {f'is {low}' if low == high else f'ranges from {low} to {high}'}{others}."
    elif values:
        yield f"The {what} is undefined."
