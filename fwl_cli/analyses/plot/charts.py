"""Estimates with their intervals, sorted into charts that each have one unit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fwl_cli.analyses.plot.levels import Treatment
from fwl_cli.analyses.plot.scales import padded
from fwl_cli.batch import Floats, label
from fwl_cli.frozen import frozen
from fwl_cli.records.picture import Axis, Chart, Entry
from fwl_cli.records.request import Model
from fwl_cli.records.result import Estimate, Fit
from fwl_cli.report.views.notices import group_label

MOST_NAMES_DOWN = 40
WIDE = 8  # an interval this many times as long as the median one does not stretch the axis
SPARSE = 3  # numbered levels that leave more steps than this for each are codes, and are spaced evenly


@frozen()
class _Key:
    outcome: str
    subject: str
    against: str
    across: str
    unit: str  # an outcome's charts share a scale where this is the same


_Named = tuple[str, Estimate | None]


def charts_of(model: Model, pairs: Sequence[tuple[Fit, Treatment]]) -> list[Chart]:
    groups = len({group_label(fit.group) for fit, _ in pairs})
    most_terms: defaultdict[str, int] = defaultdict(int)
    for _, treatment in pairs:
        most_terms[treatment.name] = max(most_terms[treatment.name], len(treatment.terms))
    found: defaultdict[_Key, list[_Named]] = defaultdict(list)
    for fit, treatment in pairs:
        # Whichever are more, the groups or the levels, run along the axis, which makes the fewest charts.
        by_group = model.by and groups >= most_terms[treatment.name]
        for key, named in _across_groups(fit, treatment) if by_group else _across_levels(fit, treatment):
            found[key].append(named)
    keys = sorted(found, key=lambda key: model.y.index(key.outcome))
    by_unit: defaultdict[tuple[str, str], list[Estimate | None]] = defaultdict(list)
    for key, entries in found.items():
        by_unit[key.outcome, key.unit] += [estimate for _, estimate in entries]
    scales = {unit: value_axis(estimates) for unit, estimates in by_unit.items()}
    return [_chart(key, found[key], scales[key.outcome, key.unit]) for key in keys]


def _across_groups(fit: Fit, treatment: Treatment) -> Iterator[tuple[_Key, _Named]]:
    """A group that lacks the others' reference level answers another question, so it gets a chart of its own."""
    group = fit.group or {}
    for term in treatment.terms:
        key = _Key(fit.outcome, term, ", ".join(treatment.references), ", ".join(group), treatment.name)
        yield key, (", ".join(map(label, group.values())), fit.estimate[term])


def _across_levels(fit: Fit, treatment: Treatment) -> Iterator[tuple[_Key, _Named]]:
    """Numeric treatments have no levels, so they share one chart."""
    name = treatment.name if treatment.across else ""
    key = _Key(fit.outcome, ", ".join(filter(None, [name, group_label(fit.group)])), "", treatment.across, name)
    for level, term in treatment.levels:
        yield key, (level, None if term is None else fit.estimate[term])


def _chart(key: _Key, named: Sequence[_Named], values: Axis) -> Chart:
    names, estimates = [name for name, _ in named], [estimate for _, estimate in named]
    numbers = _numbers(names) if key.across else None
    positions = np.arange(len(names), dtype=float) if numbers is None else _spaced(numbers)
    step = float(np.diff(np.sort(positions)).min()) if len(names) > 1 else 1.0
    margin = max(0.6 * step, 0.02 * float(np.ptp(positions)))
    by_position = dict(sorted(zip(positions.tolist(), names, strict=True)))
    levels = Axis(float(positions.min()) - margin, float(positions.max()) + margin, by_position)
    cut = sum(each.ends[0] < values.low or each.ends[1] > values.high for each in estimates if each)
    entries = tuple(map(Entry, positions.tolist(), estimates))
    upright = numbers is not None or len(names) > MOST_NAMES_DOWN
    return Chart(key.outcome, key.subject, key.against, key.across, levels, values, entries, upright, cut)


def _numbers(names: Sequence[str]) -> Floats | None:
    try:
        numbers = np.array([float(name) for name in names])
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() and len(np.unique(numbers)) == len(names) > 1 else None


def _spaced(numbers: Floats) -> Floats:
    ordered = np.sort(numbers)
    if np.ptp(numbers) <= SPARSE * len(numbers) * np.diff(ordered).min():
        return numbers
    return np.searchsorted(ordered, numbers).astype(float)


def value_axis(estimates: Sequence[Estimate | None]) -> Axis:
    """Holds every estimate, and zero unless it is so far away that the estimates would shrink to one spot."""
    coef, low, high = np.array([(each.coef, *each.ends) for each in estimates if each]).T
    usual = high - low <= WIDE * np.median(high - low)
    shown = np.concatenate([coef, low[usual], high[usual]])
    if None in estimates or np.abs(shown).min() <= 2 * np.ptp(shown):
        shown = np.append(shown, 0)
    return padded(float(shown.min()), float(shown.max()))
