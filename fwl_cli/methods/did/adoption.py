"""When each unit adopted the treatment, and the panels that have no such time."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import MISSING, Batch, Floats, Ints, Mask, Sample
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.keys import tally
from fwl_cli.methods import submodel
from fwl_cli.methods.staggered import Spans
from fwl_cli.records.request import Model, Term
from fwl_cli.regression.fitted import Fitted

EVENT = "\0event"
"""The column of periods since adoption: 0 in a unit's first treated period, and `NEVER` in a unit that has none."""
NEVER = np.iinfo(np.int64).min
CELLS_PER_ROW = 8  # up to which a byte for each unit and period is smaller than a key for each row


@frozen()
class Adoption:
    sample: Sample  # with the column EVENT
    term: str  # the treatment, or its treated level
    first: Ints  # for each unit, the position of its first treated period among the time's values, or past the last
    uncertain: int  # units in which the file lacks the periods just before that
    rows_before: Mapping[int, int]  # by the number of periods until adoption; only with --leads


@frozen()
class _Treatment:
    """From a batch to a number that is 1 in treated rows and 0 in untreated ones."""

    name: str
    term: str
    codes: tuple[int, ...] = ()  # of a category's untreated and treated level
    labels: tuple[str, ...] = ("0", "1")

    def __call__(self, batch: Batch) -> Floats:
        if not self.codes:
            return batch.column(self.name)
        codes = batch.codes[(self.name,)]
        return np.select([codes == code for code in self.codes], [0.0, 1.0], np.nan)


def is_untreated(batch: Batch) -> Mask:
    untreated: Mask = batch.column(EVENT) < 0
    return untreated


def _treatment(model: Model, sample: Sample) -> _Treatment:
    """Of a category's two levels, the reference is the untreated one."""
    ((name,),) = model.treat
    if name not in sample.categories:
        return _Treatment(name, name)
    levels = sample.factors[(name,)]
    if len(levels) > 2:
        raise InputError(
            f"--method did needs a treatment of 0 and 1, or of two levels, but '{name}' has {len(levels):,}. "
            "Give --treat a condition that holds in the treated rows."
        )
    (term,) = Fitted(submodel(model, controls=(), absorb=(), slopes={}, cluster=(), test=()), sample).terms
    labels = [levels.name(code) for code in range(2)]
    codes = (0, 1) if term == f"{name}={labels[1]}" else (1, 0)
    return _Treatment(name, term, codes, tuple(labels[code] for code in codes))


def adoption_of(model: Model, sample: Sample) -> Adoption:
    treatment, (panel, time) = _treatment(model, sample), model.absorb[:2]
    name, (off, on) = treatment.name, treatment.labels
    last, first = _last_untreated_and_first_treated(treatment, panel, time, sample)
    times = sample.factors[time]
    if (last < 0).all() or (first == len(times)).all():
        raise NotEstimableError(f"'{name}' is {int(last.max() < 0)} in every row used, so it has no effect to find.")
    if len(reversals := np.flatnonzero(last > first)):
        unit = int(reversals[0])
        advice = "Leave out the rows after it ends with --where, or use --method ols."
        if treatment.codes:
            advice += f" If '{on}' marks the rows before adoption, say --reference {shlex.quote(f'{name}={on}')}."
        raise InputError(
            f"--method did needs a treatment that stays on, but '{name}' goes back to {off} in {len(reversals):,} of "
            f"the units: {sample.level_name(panel, unit)} has {on} in {times.name(first[unit])} and {off} in "
            f"{times.name(last[unit])}. {advice}"
        )
    numbers = times.values[0].numbers().astype(np.int64)
    positions = np.append(times.keys, [len(numbers), -1])
    last, first, uncertain = positions[last], positions[first], 0
    if model.horizon is not None or model.leads:
        if any(vars(sample.dropped).values()):
            last, first = _with_unused_rows(treatment, panel, time, sample, last, first)
        uncertain = int(np.count_nonzero((last >= 0) & (first < len(numbers)) & (first - last > 1)))
    adopted = np.append(numbers, NEVER)[first]
    timed = sample.changed(partial(_event, panel, time, numbers[times.keys], adopted))
    before: Counter[int] = Counter()
    for found in timed.source.map(_rows_before, "leads") if model.leads else ():
        before.update(found)
    return Adoption(timed, treatment.term, first, uncertain, before)


def _last_untreated_and_first_treated(
    treatment: _Treatment, panel: Term, time: Term, sample: Sample
) -> tuple[Ints, Ints]:
    """For each unit, as codes of the time: −1 and their number stand for none. A repeated period is refused."""
    units, periods = len(sample.factors[panel]), len(sample.factors[time])
    is_dense = units * periods <= CELLS_PER_ROW * sample.rows
    sample.memory.require(units * periods if is_dense else 16 * sample.rows, "The search for repeated periods")
    spans = Spans(units)
    seen, keys = np.zeros(units * periods if is_dense else 0, bool), list[Ints]()
    for unit, period, treated in _rows(treatment, panel, time, sample):
        spans.add(unit, period, treated)
        if is_dense:
            seen[unit * periods + period] = True
        else:
            keys.append(unit * periods + period)
    if np.count_nonzero(seen if is_dense else np.diff(np.sort(np.concatenate(keys)), prepend=-1)) < sample.rows:
        raise _repeated(treatment, panel, time, sample, seen, keys)
    return spans.last, np.minimum(spans.first, periods)


def _rows(treatment: _Treatment, panel: Term, time: Term, sample: Sample) -> Iterator[tuple[Ints, Ints, Mask]]:
    for unit, period, treated in sample.source.map(partial(_columns, treatment, panel, time), "adoption"):
        yield unit.astype(np.intp), period, treated


def _columns(treatment: _Treatment, panel: Term, time: Term, batch: Batch) -> tuple[Ints, Ints, Mask]:
    values = treatment(batch)
    treated = values == 1
    if len(other := values[~treated & (values != 0)]):
        raise InputError(
            f"--method did needs a treatment of 0 and 1, but '{treatment.name}' has values such as {other[0]:g}. "
            f"Give a condition instead, as in --treat {shlex.quote(f'{treatment.name} > 0')}."
        )
    return batch.codes[panel], batch.codes[time], treated


def _repeated(
    treatment: _Treatment, panel: Term, time: Term, sample: Sample, seen: Mask, keys: list[Ints]
) -> InputError:
    """`seen` marks every cell that has a row; or else `keys` holds each row's cell."""
    periods = len(sample.factors[time])
    found, counts = tally(np.concatenate(keys)) if keys else (np.zeros(0, int), np.zeros(0, int))
    twice = found[counts > 1]
    for unit, period, _ in () if keys else _rows(treatment, panel, time, sample):
        found, counts = tally(unit * periods + period)
        if len(twice := found[(counts > 1) | ~seen[found]]):
            break
        seen[found] = False
    cell = ", ".join(map(sample.level_name, (panel, time), divmod(int(twice[0]), periods)))
    return InputError(
        f"--time: a period repeats: several rows have {cell}. "
        f"Each period may occur once in a panel. If the rows follow smaller units, name those in --panel, "
        f"and add --cluster {shlex.quote(panel[0])}."
    )


def _with_unused_rows(
    treatment: _Treatment, panel: Term, time: Term, sample: Sample, last: Ints, first: Ints
) -> tuple[Ints, Ints]:
    """A row that is filtered or incomplete still tells when its unit adopted, if it lies after the last untreated one.

    Periods are positions among the time's values.
    """
    units, latest, first = sample.factors[panel], last.copy(), first.copy()
    codes = np.full(len(units.values[0]) + 1, MISSING)  # The last is for MISSING itself.
    codes[units.keys] = np.arange(len(units))
    if treatment.codes:
        positions = sample.factors[(treatment.name,)].keys
        treatment = replace(treatment, codes=tuple(int(positions[code]) for code in treatment.codes))
    between = partial(_between, treatment, panel, time, codes, last, first.copy())
    for unit, period, treated in sample.as_read.map(between, "adoption"):
        np.minimum.at(first, unit[treated], period[treated])
        np.maximum.at(latest, unit[~treated], period[~treated])
    return latest, first


def _between(
    treatment: _Treatment, panel: Term, time: Term, codes: Ints, last: Ints, first: Ints, batch: Batch
) -> tuple[Ints, Ints, Mask]:
    unit, period, values = codes[batch.codes[panel]], batch.codes[time], treatment(batch)
    chosen = (unit != MISSING) & (period > last[unit]) & (period < first[unit]) & ((values == 0) | (values == 1))
    return unit[chosen], period[chosen], values[chosen] == 1


def _event(panel: Term, time: Term, periods: Ints, adopted: Ints, batch: Batch) -> dict[str, Ints]:
    start = adopted[batch.codes[panel]]
    return {EVENT: np.where(start == NEVER, NEVER, periods[batch.codes[time]] - start)}


def _rows_before(batch: Batch) -> dict[int, int]:
    event = batch.column(EVENT)
    leads, counts = tally(-event[(event < 0) & (event != NEVER)])
    return dict(zip(leads.tolist(), counts.tolist(), strict=True))
