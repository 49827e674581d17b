"""The rows that a model's samples are drawn from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from fwl_cli.batch import Batch, Ints, Mask
from fwl_cli.data.dataset.dataset import Dataset
from fwl_cli.data.dataset.views import View
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.counts import Keys, Rule
from fwl_cli.data.spec.program import PASSES
from fwl_cli.data.spec.transforms import Figures
from fwl_cli.frozen import frozen
from fwl_cli.keys import present
from fwl_cli.records.request import Term, Value

NARROW_READ = 24 * 2**20  # bytes that a read of few columns leaves of its thread's share
JOINED_ROWS = 2**14


@frozen()
class Pool:
    """All of a dataset's rows, or one group's. Those that fail the filter are still among them."""

    dataset: Dataset  # under the model's own names
    view: View
    stream: Stream
    size: int  # rows, at most
    whole: bool = True  # so that the dataset's counts are the pool's
    group: Mapping[str, Value] | None = None
    ungrouped: int = 0  # rows that pass the filter and are in no group
    figures: Mapping[str, Figures] | None = None  # that its aggregates and transforms found

    @staticmethod
    def of(shared: Dataset, view: View, room: int) -> "Pool":
        dataset = shared.select(view.numbers, view.factors)
        return Pool(
            dataset,
            view,
            replace(dataset.stream(view), room=room),
            dataset.size,
            figures=view.reader.program.figures(None),
        )

    @property
    def row_bytes(self) -> int:
        """At most."""
        return 8 * len(self.view.numbers) + 4 * len(self.view.factors) + 8

    def keys(self, factors: Sequence[Term]) -> dict[Term, Keys]:
        dictionaries = self.dataset.dictionaries
        return {f: Keys(f, tuple(len(dictionaries[name]) for name in f), self.size) for f in factors}

    def rule(self, columns: Sequence[str]) -> Rule:
        """Rows that pass the filter and have all of `columns`."""
        return Rule(_passes if self.view.model.where else None, tuple(filter(self.dataset.gaps.__contains__, columns)))

    def thinned(self, thin: Callable[[Batch], Batch]) -> "Pool":
        return replace(self, stream=self.stream.then(thin).held(), whole=False)

    def portable(self) -> "Pool":
        """With its own rows only, to be sent to another process."""
        dataset, reader = replace(self.dataset, parts=Stream((), self.stream.workers), batches=None), self.view.reader
        if not reader.program.whole:
            return replace(self, dataset=dataset)
        reader = replace(reader, program=replace(reader.program, assignments=()))  # They hold every group's figures.
        return replace(self, dataset=dataset, view=replace(self.view, reader=reader))

    def outcome_sets(self) -> list[tuple[str, ...]]:
        """Outcomes that are missing in the same rows share a sample, and so most of their work."""
        sets: dict[bytes, list[str]] = {}
        for name in self.view.model.y:
            sets.setdefault(self.dataset.summaries[name].gaps, []).append(name)
        return list(map(tuple, sets.values()))

    def each_for(self, sets: Sequence[tuple[str, ...]]) -> Iterator[tuple["Pool", tuple[str, ...]]]:
        """A pool for each set of outcomes. Where rows are read again, one read holds as many sets as fit."""
        if self.stream.resident or len(sets) == 1:
            yield from ((self, outcomes) for outcomes in sets)
            return
        # Half of the room is left for the samples' codes, and for the last bundle while the next is read.
        spare = (
            max(self.stream.room // 2, NARROW_READ) // max(self.size, 1) - self.row_bytes + 8 * len(self.view.model.y)
        )
        bundles: list[list[tuple[str, ...]]] = []
        for outcomes in sets:
            if not bundles or 8 * sum(map(len, (*bundles[-1], outcomes))) > spare:
                bundles.append([])
            bundles[-1].append(outcomes)
        for bundle in bundles:
            view = self.view.only([name for outcomes in bundle for name in outcomes])
            stream = replace(self.stream, steps=(*self.dataset.stream(view).steps, *self.stream.steps[1:]))
            if 8 * sum(map(len, bundle)) <= spare:
                batches = list(_joined(stream.map(Batch.compact, "reading")))
                stream = Stream(batches, stream.workers, stream.progress, room=stream.room // 4)
            pool = replace(self, view=view, stream=stream)
            yield from ((pool, outcomes) for outcomes in bundle)

    def levels_that_pass(self) -> dict[str, pl.Series]:
        """Each factor's distinct values among the rows that pass the filter."""
        values = {name: dictionary.series for name, dictionary in self.dataset.dictionaries.items()}
        if not self.view.model.where or not values:
            return values
        seen = {name: np.zeros(len(series) + 1, bool) for name, series in values.items()}  # The last is for MISSING.
        for found in self.stream.map(_codes_that_pass, "levels"):
            for (name,), codes in found.items():
                seen[name][codes] = True
        return {name: series.filter(seen[name][:-1]) for name, series in values.items()}


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """A wide file has few rows in a part, and each batch costs its Python calls at every pass of every fit."""
    run: list[Batch] = []
    for batch in chain(batches, [None]):
        run += [] if batch is None else [batch]
        if run and (batch is None or sum(map(len, run)) >= JOINED_ROWS):
            numbers = {name: np.concatenate([one.column(name) for one in run]) for name in run[0].stored}
            codes = {factor: np.concatenate([one.codes[factor] for one in run]) for factor in run[0].codes}
            yield Batch(numbers, np.concatenate([one.rows for one in run]), codes)
            run = []


def _passes(batch: Batch) -> Mask:
    return np.asarray(batch.column(PASSES), bool)


def _codes_that_pass(batch: Batch) -> dict[Term, Ints]:
    return {factor: present(codes) for factor, codes in batch.only(_passes(batch)).codes.items()}
