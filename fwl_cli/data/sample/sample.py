"""From candidate rows to the sample of one fit: one mask, and one lookup from the dataset's codes to the sample's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import MISSING, Batch, Computed, Ints, Levels, Mask, Sample, factor_of, factors_of
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.candidates import Candidates, Traits
from fwl_cli.data.sample.counts import Coder, Counts, Keys, Rule, count
from fwl_cli.data.sample.singletons import peel_singletons
from fwl_cli.errors import NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Allowance, Model, Term, term_name
from fwl_cli.records.result import DroppedRows

NEARLY_EVERY_ROW = 0.9


@frozen(kw_only=True)
class DrawnSample(Sample):
    source: Stream
    all_rows: Stream
    read_rows: Stream
    model: Model

    @property
    def everywhere(self) -> Stream:
        return self.all_rows

    @property
    def as_read(self) -> Stream:
        return self.read_rows

    def part(self, keep: Callable[[Batch], Mask]) -> "DrawnSample":
        whole = replace(self, all_rows=self.source, model=replace(self.model, keep_singletons=True))
        return replace(whole.narrowed(keep, "filtered"), model=self.model)

    def changed(self, compute: Callable[[Batch], Mapping[str, Computed]], copies: int = 1) -> "DrawnSample":
        step, source = partial(_compute, compute), replace(self.source, room=self.source.room // copies)
        return replace(self, source=source.then(step).held(), all_rows=self.all_rows.then(step))

    def narrowed(self, keep: Callable[[Batch], Mask], reason: str) -> "DrawnSample":
        rule = Rule(keep, frequencies=self.model.freq_weights)
        keys = {factor: Keys(factor, (len(levels),), self.rows) for factor, levels in self.factors.items()}
        counts = count(self.source, rule, keys)
        chosen = _select(self.source, self.model, rule, keys, counts)
        dropped = replace(self.dropped, singleton=self.dropped.singleton + chosen.singletons)
        dropped = replace(dropped, **{reason: getattr(dropped, reason) + counts.rejected})
        if counts.rows == chosen.singletons:
            raise no_rows(dropped, self.missing_by_column)
        return replace(
            self,
            source=chosen.source,
            all_rows=self.all_rows.then(chosen.recode),
            rows=counts.rows - chosen.singletons,
            n=counts.n - chosen.singletons,
            factors={f: Levels(old.values, old.keys[chosen.keys[f]]) for f, old in self.factors.items()},
            dropped=dropped,
        )


def draw_sample(
    rows: Candidates,
    outcomes: tuple[str, ...],
    memory: Allowance,
    model: Model | None = None,
    optional: Collection[str] = (),
) -> DrawnSample:
    """`model` may use fewer columns than were read. A missing value in an `optional` column drops no row."""
    traits, stream, model = rows.traits, rows.stream, model or rows.traits.model
    keys = rows.keys(factors_of(model, traits.categories))
    gaps = rows.gaps([*outcomes, *(name for name in model.columns[len(model.y) :] if name not in optional)])
    lagged, others = traits.lagged.intersection(gaps), traits.gaps.difference(gaps, model.y)
    rule = Rule(
        keep=rows.keep,
        gaps=gaps,
        weights=model.weight_column,
        frequencies=model.freq_weights,
        optional=traits.gaps.intersection(optional),
        lagged=lagged,
        placing=tuple(name for name in traits.placing if name in others) if lagged else (),
    )
    if rule.keeps_all and rows.whole and all(len(factor) == 1 for factor in keys):
        # The dataset's counts spare a pass.
        levels = {f: (np.arange(keys[f].span), traits.dictionaries[f[0]].counts.copy()) for f in keys}
        counts = Counts(rows.size, rows.size, levels=dict(levels))
    else:
        counts = count(stream, rule, keys, [f for f in keys if f in (*model.absorb, *model.cluster)])
    chosen = _select(stream, model, rule, keys, counts)
    sample = DrawnSample(
        source=chosen.source,
        all_rows=stream.then(chosen.recode),
        read_rows=stream,
        model=model,
        outcomes=outcomes,
        rows=counts.rows - chosen.singletons,
        n=counts.n - chosen.singletons,
        factors={f: Levels(tuple(traits.dictionaries[name] for name in f), found) for f, found in chosen.keys.items()},
        categories=traits.categories,
        coarse=traits.coarse,
        weights=counts.weights,
        memory=memory,
        group=rows.group,
        ungrouped=rows.ungrouped,
        dropped=DroppedRows(counts.rejected, counts.missing, counts.zero_weight, chosen.singletons, counts.lagged),
        missing_by_column={name: n for name in rule.gaps + rule.placing if (n := counts.missing_by_column[name])},
        emptied=counts.emptied,
    )
    if not sample.rows:
        raise no_rows(sample.dropped, sample.missing_by_column)
    _refuse_identifiers(sample, traits)
    return sample


@frozen()
class _Selection:
    source: Stream
    recode: Callable[[Batch], Batch]  # gives any rows the selection's codes
    keys: Mapping[Term, Ints]  # of the levels that are left
    singletons: int


def _select(stream: Stream, model: Model, rule: Rule, keys: Mapping[Term, Keys], counts: Counts) -> _Selection:
    """The rows that `rule` keeps, which `counts` describes, less the singletons among them."""
    found = {factor: levels for factor, (levels, _) in counts.levels.items()}
    sizes = {factor: rows for factor, (_, rows) in counts.levels.items()}
    recode, singletons = _recoder(keys, found), 0
    if not model.keep_singletons and any((sizes[factor] == 1).any() for factor in model.absorb):
        singletons = peel_singletons(stream.then(partial(_keep, rule, recode, ())), model.absorb, sizes)
        found = {factor: levels[sizes[factor] > 0] for factor, levels in found.items()}
        recode = _recoder(keys, found)
    source = stream.then(partial(_keep, rule, recode, model.absorb if singletons else ())).held()
    return _Selection(source, recode, found, singletons)


def _recoder(keys: Mapping[Term, Keys], found: Mapping[Term, Ints]) -> Callable[[Batch], Batch]:
    return partial(_recode, {factor: Coder(keys[factor], found[factor]) for factor in keys})


def _recode(coders: Mapping[Term, Coder], batch: Batch) -> Batch:
    return replace(batch, codes={factor: coder(batch) for factor, coder in coders.items()})


def _keep(rule: Rule, recode: Callable[[Batch], Batch], peeled: Sequence[Term], batch: Batch) -> Batch:
    """A singleton is known by its level, which has lost its code."""
    mask, batch = rule(batch), recode(batch)
    for factor in peeled:
        mask &= batch.codes[factor] != MISSING
    return batch.only(mask)


def _compute(compute: Callable[[Batch], Mapping[str, Computed]], batch: Batch) -> Batch:
    return replace(batch, computed={**batch.computed, **compute(batch)})


def no_rows(dropped: DroppedRows, missing_by_column: Mapping[str, int]) -> NotEstimableError:
    worst = sorted(missing_by_column.items(), key=lambda item: -item[1])[:5]
    causes = [
        (dropped.filtered, "fail --where"),
        (dropped.missing, f"have a missing value ({', '.join(f'{name}: {count:,}' for name, count in worst)})"),
        (dropped.lagged, "lack a lag, lead or difference (if --time goes up in steps of 5, write lag(x, 5))"),
        (dropped.zero_weight, "have a weight of zero"),
        (dropped.singleton, "are alone in a level of --absorb"),
        (dropped.separated, "are zeros that an effect or control separates"),
    ]
    found = "; ".join(f"{count:,} {cause}" for count, cause in causes if count)
    return NotEstimableError(f"No rows are left: {found}." if found else "The file has a header but no rows.")


def _refuse_identifiers(sample: Sample, traits: Traits) -> None:
    for term in traits.model.regressors if traits.worded else ():
        factor = factor_of(term, sample.categories)
        if traits.worded.isdisjoint(factor):
            continue
        levels = len(sample.factors[factor])
        if levels > max(1, NEARLY_EVERY_ROW * sample.n):
            raise NotEstimableError(
                f"'{term_name(factor)}' is text or dates with {levels:,} levels in {sample.n:,} rows, so its dummies "
                "would explain nearly every row. If it is an identifier or a note, leave it out of the model; if it "
                "should be a number, `fwl columns` shows how it is read."
            )
