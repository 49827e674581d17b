"""A fit's model, sample and errors in words, for every layout."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from fwl_cli.records.request import Model, Term, term_name, whole_name, whole_names
from fwl_cli.records.result import ColumnUse, Estimate, FirstStage, Fit, Thin, WaldTest
from fwl_cli.report.figures import counted, degrees, figure, p_value, statistic
from fwl_cli.report.views.notices import subject_label

_MOST_NAMES = 8
LIST_COMMA = r",(?![^(\[]*[)\]])"  # one that is outside brackets
_BASIS = re.compile(r"(?i)(spline|poly) *\(")


def listed(names: Iterable[str], most: int = _MOST_NAMES) -> str:
    names = list(names)
    return ", ".join(names) if len(names) <= most else f"{', '.join(names[: most - 2])} … {names[-1]}"


def terms(items: Iterable[Term]) -> str:
    return listed(whole_names(map(term_name, items)))


def title(model: Model, outcomes: Sequence[str], fits: Sequence[Fit]) -> str:
    """Says how each column was read, since a code taken for a number is a common mistake."""
    text = f"{listed(outcomes)} on {listed(_uses([fit.treatments for fit in fits], references=True).values())}"
    if model.instruments:
        text += f", instrumented by {terms(model.instruments)}"
    if controls := _controls(fits):
        text += f", controlling for {controls}"
        if model.own_controls and len(outcomes) > 1:
            text += ", of which each outcome takes its own"
    if model.absorb:
        text += f", absorbing {listed(map(model.absorbed_name, model.absorb))}"
    if model.exposure:
        text += f", with exposure {model.exposure}"
    return text + (", with no intercept" if model.no_intercept else "")


def _controls(fits: Sequence[Fit]) -> str:
    described = _uses([fit.controls for fit in fits], references=False)
    numbers = [name for name, text in described.items() if text == name and not _BASIS.match(name)]
    others = [text for name, text in described.items() if text != name or _BASIS.match(name)]
    parts = [listed(others, 24)] if others else []
    if len(numbers) > _MOST_NAMES:
        parts.append(f"{len(numbers):,} numbers ({listed(numbers, 4)})")
    elif numbers:
        parts.append(f"{listed(numbers)} ({'as a number' if len(numbers) == 1 else 'as numbers'})")
    return " and ".join(parts)


def _uses(by_fit: Sequence[Mapping[str, ColumnUse]], references: bool) -> dict[str, str]:
    seen: defaultdict[str, list[ColumnUse]] = defaultdict(list)
    for uses in by_fit:
        for name, use in uses.items():
            seen[whole_name(name)].append(use)
    return {name: _use(name, uses, references) for name, uses in seen.items()}


def _use(name: str, uses: Sequence[ColumnUse], references: bool) -> str:
    levels = [use.levels for use in uses if use.levels is not None]
    if uses[0].kind == "number" or not levels:
        return name
    text = ("slopes for " if uses[0].kind == "slopes" else "") + span(levels, "level")
    omitted = dict.fromkeys(use.reference for use in uses if use.reference is not None)
    if references and omitted:
        text += f", against {listed(omitted)}" + (", by group" if len(omitted) > 1 else "")
    return f"{name} ({text})"


def span(counts: Sequence[int], noun: str) -> str:
    least, most = min(counts), max(counts)
    return counted(most, noun) if least == most else f"{least:,} to {counted(most, noun)}"


def dropped_rows(fits: Sequence[Fit]) -> str:
    """Such as '2 dropped (missing x, y)'; empty where every row was used."""
    counts: Counter[str] = Counter()
    columns: Counter[str] = Counter()
    for fit in fits:
        counts.update(vars(fit.dropped_rows))
        columns.update({whole_name(name): count for name, count in fit.missing_by_column.items()})
    gaps = [(name, count) for name, count in columns.most_common() if count]
    is_all_together = all(count == counts["missing"] for _, count in gaps)
    missing = listed(name if is_all_together else f"{name} in {count:,}" for name, count in gaps)
    reasons = {
        "filtered": "outside --where",
        "missing": f"missing {missing or 'a value'}",
        "lagged": "without a lag, lead or difference",
        "zero_weight": "of zero weight",
        "singleton": "alone in an absorbed level",
        "unimputed": "treated, with no untreated rows to impute from",
        "separated": "zeros that an effect or control separates",
    }
    found = [(counts[key], reason) for key, reason in reasons.items() if counts[key]]
    detail = "; ".join(reason if len(found) == 1 else f"{count:,} {reason}" for count, reason in found)
    return f"{counts.total():,} dropped ({detail})" if found else ""


def dropped_terms(fits: Sequence[Fit]) -> list[str]:
    by_reason: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for fit in fits:
        for term, reason in fit.dropped_controls.items():
            by_reason[reason][term] += 1
    lines = []
    for reason, found in by_reason.items():
        names = [term if count == len(fits) else f"{term} in {counted(count, 'fit')}" for term, count in found.items()]
        how_many = f"{len(names):,} terms: " if len(names) > _MOST_NAMES else ""
        lines.append(f"Dropped {how_many}{listed(names)} ({reason}).")
    return lines


def se_name(model: Model) -> str:
    names = {"iid": "classical", "cluster": "clustered", "nw": "Newey–West", "dk": "Driscoll–Kraay", "conley": "Conley"}
    return names.get(model.se_type, model.se_type.upper())


def errors(model: Model, fits: Sequence[Fit]) -> str:
    if model.cluster:
        ways = [f"{name} ({span([fit.clusters[name] for fit in fits], 'cluster')})" for name in fits[0].clusters]
        return f"{'' if model.se_type == 'cluster' else se_name(model) + ' '}SE clustered by {' and '.join(ways)}"
    if model.se_type in ("nw", "dk"):
        within = f" within {model.panel}" if model.panel and model.se_type == "nw" else ""
        return f"{se_name(model)} SE ({counted(model.lags or 0, 'lag')} of {model.time}{within})"
    if model.se_type == "conley":
        return f"Conley SE (within {model.cutoff:g} km, by {' and '.join(model.coordinates)})"
    return f"{se_name(model)} SE"


def weighting(model: Model) -> str:
    if model.freq_weights:
        return f"rows counted by {model.freq_weights}"
    return f"weighted by {model.weights}" if model.weights else ""


def extra_df(model: Model) -> str:
    return f"{counted(model.extra_df, 'parameter')} partialled out before" if model.extra_df else ""


def wald(test: WaldTest, df: int) -> str:
    if test.p is None and test.thin:
        return f"no p-value, as too few clusters or rows carry {listed(test.thin)}. Join thin periods or levels"
    if test.f is None:
        return "undefined, as their variance matrix is singular"
    if test.thin and test.df != df:  # Its p is not that of F on the df that would stand beside it.
        reason = f"as few clusters or rows carry {listed(test.thin)}"
        if test.conventional_p is not None:
            reason += f". On the conventional {df:,} df, {p_clause(test.conventional_p)}"
        return f"F = {statistic(test.f)}, {p_clause(test.p)} on {degrees(test.df)} df, {reason}"
    if test.df not in (None, df):  # CR2's own
        return f"F = {statistic(test.f)}, {p_clause(test.p)} on {degrees(test.df)} df"
    return f"F({len(test.terms)}, {df}) = {statistic(test.f)}, {p_clause(test.p)}"


def p_clause(value: float | None) -> str:
    text = p_value(value)
    return f"p < {text[1:]}" if text[0] == "<" else f"p = {text}"


def answer(fit: Fit, term: str) -> Estimate:
    """The full regression's, for a control."""
    return fit.estimate.get(term) or fit.ols[term]


def thin_lines(
    fits: Sequence[Fit], *, tabled: bool = False, labels: Sequence[str] = (), rename: Callable[[str], str] = str
) -> list[str]:
    """Why terms have fewer degrees of freedom than their fit. Where `tabled`, the figures have columns of their own.

    Fits that stand side by side under `labels` share a sentence for each term.
    """
    found: defaultdict[tuple[str, str], list[tuple[str, Fit, str]]] = defaultdict(list)
    for label, fit in zip(labels or [""] * len(fits), fits, strict=True):
        for term, thin in fit.thin.items():
            name = rename(term) if labels else f"'{subject_label(fit, term) if len(fits) > 1 else term}'"
            rests_on = "" if answer(fit, term).df else thin.rests_on or "one cluster or row"
            found[name, rests_on].append((label, fit, term))
    lone, few, carried = [], [], []
    for (name, rests_on), own in found.items():
        subject = name + f" in {', '.join(label for label, _, _ in own)}" * (len(labels) > 1)
        if rests_on:
            lone.append(f"{subject} rests on {rests_on}, so it has no p-value or interval.")
            continue
        carried += (thins := [fit.thin[term] for _, fit, term in own])
        dfs = _each([degrees(answer(fit, term).df) for _, fit, term in own])
        usual = ", ".join([p_clause(thins[0].conventional_p), *(p_value(thin.conventional_p) for thin in thins[1:])])
        few.append(
            f"Only about {_carriers(thins)} carry {subject}, so its p and interval use {dfs} df. "
            f"On the conventional {_each([f'{fit.df:,}' for _, fit, _ in own])} df, {usual}."
        )
    if few and tabled:
        few = [
            f"Only about {_carriers(carried)} carry a term that shows a 'usual p', so its p and interval use "
            "fewer df. The usual p is on the conventional df."
        ]
    return [*_first(lone, "without a p-value"), *_first(few, "on fewer df")]


def _each(figures: Sequence[str]) -> str:
    return ", ".join(figures) if len(set(figures)) > 1 else figures[0]


def _carriers(thin: Sequence[Thin]) -> str:
    ends = dict.fromkeys(f"{end(each.effective for each in thin):.1f}" for end in (min, max))
    units = dict.fromkeys("rows" if each.unit == "rows" else f"clusters of {each.unit}" for each in thin)
    return f"{' to '.join(ends)} {' or '.join(units)}"


def _first(lines: list[str], kind: str) -> list[str]:
    if len(lines) <= _MOST_NAMES:
        return lines
    return [
        *lines[: _MOST_NAMES - 1],
        f"{len(lines) - _MOST_NAMES + 1:,} more are {kind}; see 'thin' in --format json.",
    ]


def anderson_rubin(stage: FirstStage, place: int) -> str:
    return " and ".join(interval(low, high, place) for low, high in stage.anderson_rubin or ()) or "empty"


def interval(low: float | None, high: float | None, place: int) -> str:
    return f"{'-∞' if low is None else figure(low, place)} to {'∞' if high is None else figure(high, place)}"


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))
