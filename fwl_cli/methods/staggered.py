"""Whether a plain two-way fit has a staggered treatment, and how many treated rows it then weights negatively.

Its coefficient is a weighted sum of the treated rows' effects. A row's weight has the sign of the treatment's
residual there (de Chaisemartin and D'Haultfœuille 2020).
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Ints, Mask
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Term, term_name
from fwl_cli.records.result import Caution, Failure, Fit
from fwl_cli.regression.fitted import Fitted, Rows

GLANCE = 2**14  # rows, in which most other treatments are already seen to switch off
ROUNDING = 1e-7  # a residual of the treatment that is smaller is zero


@frozen(eq=False)
class _Panel:
    """A way to read the absorbed factors as units and periods."""

    unit: Term
    factor: Term  # that holds the time
    time: str
    periods: Ints  # for each of the factor's codes, a number in the time's order


def with_negative_weights(fitted: Fitted, records: Sequence[Fit | Failure]) -> Sequence[Fit | Failure]:
    model, sample = fitted.model, fitted.sample
    arms = next((record.arms for record in records if isinstance(record, Fit)), None)
    if not arms or len(arms) != 2 or len(fitted.terms) > 1 or len(model.treat) > 1 or model.instruments:
        return records
    (name,), sizes = model.treat[0], {factor: len(sample.factors[factor]) for factor in model.absorb}
    # A time's codes are in its order. A unit's may be too, so the factor with fewer levels is tried first.
    panels = [
        _Panel(unit, factor, time, periods.astype(np.int32))
        for factor in sorted(sizes, key=lambda factor: (len(factor), sizes[factor]))
        for time, periods in zip(factor, sample.factors[factor].positions, strict=True)
        for unit in sizes
        if time not in unit
    ]
    on, arm = 1, "1"
    if name in sample.categories:
        arm = fitted.terms[0].removeprefix(f"{name}=")
        on = int(sample.factors[(name,)].name(1) == arm)
    if arm not in arms or not (panels := sample.source.first(partial(_staying_on, name, on, panels))):
        return records
    spans = {panel: Spans(sizes[panel.unit]) for panel in panels}
    negative, scale = 0.0, float(fitted.full.bread[0, 0])
    factors = list(dict.fromkeys(factor for panel in panels for factor in (panel.unit, panel.factor)))
    task = partial(_gather, factors, bool(model.freq_weights), scale)
    batches = fitted.map(task, [fitted.full.levers, fitted.columns(fitted.terms)], "weights")
    for done, blocks in enumerate(batches, 1):
        for count, treated, codes in blocks:
            negative += count
            for panel, span in spans.items():
                span.add(codes[panel.unit], panel.periods[codes[panel.factor]], treated)
        if done.bit_count() == 1 and not any(span.stays_on for span in spans.values()):
            return records
    if not (found := [panel for panel, span in spans.items() if span.stays_on and span.is_staggered]):
        return records
    share = negative / arms[arm].n
    caution = Caution("staggered_adoption", _message(name, found[0].unit, found[0].time, share))
    return [
        replace(each, negative_weight_share=share, warnings=(*each.warnings, caution))
        if isinstance(each, Fit)
        else each
        for each in records
    ]


def _message(name: str, unit: Term, time: str, share: float) -> str:
    advice = "--method did" + (f" --panel {shlex.quote(unit[0])} --time {shlex.quote(time)}" if not unit[1:] else "")
    part = "None of the treated rows has" if not share else f"{100 * share:.3g}% of the treated rows have"
    return (
        f"'{name}' turns on at different times in '{term_name(unit)}', so this fit also compares late adopters with "
        f"units that are already treated, and is biased if the effect changes over time. {part} a negative weight. "
        f"With a row for each unit and period, {advice} avoids this."
    )


class Spans:
    """Each unit's last untreated period and first treated one."""

    NONE = np.int32(2**31 - 1)

    def __init__(self, units: int) -> None:
        self.last, self.first = np.full(units, -1, np.int32), np.full(units, self.NONE)

    def add(self, units: Ints, times: Ints, treated: Mask) -> None:
        np.maximum.at(self.last, units, np.where(treated, np.int32(-1), times))
        np.minimum.at(self.first, units, np.where(treated, times, self.NONE))

    @property
    def stays_on(self) -> bool:
        return bool((self.last < self.first).all())

    @property
    def is_staggered(self) -> bool:
        """No one date of adoption suits all the treated units, whichever of their rows are absent."""
        return bool(self.last[self.first < self.NONE].max() >= self.first.min())


def _staying_on(name: str, on: int, panels: Sequence[_Panel], batch: Batch) -> list[_Panel]:
    treated = (batch.codes[(name,)][:GLANCE] if (name,) in batch.codes else batch.column(name, slice(GLANCE))) == on
    kept = []
    for panel in panels:
        levels, units = np.unique(batch.codes[panel.unit][:GLANCE], return_inverse=True)
        spans = Spans(len(levels))
        spans.add(units, panel.periods[batch.codes[panel.factor][:GLANCE]], treated)
        kept += [panel] * spans.stays_on
    return kept


def _gather(
    factors: Sequence[Term], repeated: bool, scale: float, blocks: Iterator[Rows]
) -> list[tuple[float, Mask, dict[Term, Ints]]]:
    """For each block, its treated rows of negative weight, which rows are treated, and their codes."""
    found = []
    for rows in blocks:
        (lever,), (treatment,) = rows.values
        treated = treatment > 0.5
        negative = treated & (lever < -ROUNDING * scale)
        count = rows.weights[negative].sum() if repeated and rows.weights is not None else np.count_nonzero(negative)
        found.append((float(count), treated, {factor: rows.codes(factor) for factor in factors}))
    return found
