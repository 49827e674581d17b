"""A model's rows together with the dataset that they are from, so that they can be read again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import chain

import numpy as np
import polars as pl

from fwl_cli.batch import Batch, Ints, factors_of
from fwl_cli.data.dataset.dataset import Dataset
from fwl_cli.data.dataset.views import View
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.candidates import Candidates, Traits, passes
from fwl_cli.data.spec.derived import is_number
from fwl_cli.frozen import frozen
from fwl_cli.keys import present
from fwl_cli.records.request import Term, union

NARROW_READ = 24 * 2**20  # bytes that a read of few columns leaves of its thread's share
JOINED_ROWS = 2**14


@frozen(kw_only=True)
class Pool(Candidates):
    dataset: Dataset  # under the model's own names
    view: View

    @staticmethod
    def of(shared: Dataset, view: View, room: int) -> "Pool":
        dataset, reader, schema = shared.select(view.numbers, view.factors), view.reader, view.reader.schema
        traits = Traits(
            model=view.model,
            dictionaries=dataset.dictionaries,
            gaps=dataset.gaps,
            coarse=dataset.coarse,
            categories=reader.categories,
            worded=frozenset(name for name in reader.categories if not is_number(schema[name])),
            lagged=reader.lagged,
            placing=reader.roles.placing,
            cautions=reader.cautions,
        )
        stream, figures = replace(dataset.stream(view), room=room), reader.program.figures(None)
        return Pool(traits=traits, stream=stream, size=dataset.size, figures=figures, dataset=dataset, view=view)

    @property
    def row_bytes(self) -> int:
        """At most."""
        return 8 * len(self.view.numbers) + 4 * len(self.view.factors) + 8

    def thinned(self, thin: Callable[[Batch], Batch]) -> "Pool":
        return replace(self, stream=self.stream.then(thin).held(), whole=False)

    def portable(self, groups: Iterable["Pool"]) -> Iterator[Candidates]:
        """Its groups, each with its own rows only, to be sent to another process."""
        model = self.view.model
        needless = set(model.by) - set(union(factors_of(model, self.traits.categories)))
        traits = replace(
            self.traits, dictionaries={n: d for n, d in self.dataset.dictionaries.items() if n not in needless}
        )
        names = [field.name for field in fields(Candidates) if field.name != "traits"]
        return (Candidates(traits=traits, **{name: getattr(pool, name) for name in names}) for pool in groups)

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


def _codes_that_pass(batch: Batch) -> dict[Term, Ints]:
    return {factor: present(codes) for factor, codes in batch.only(passes(batch)).codes.items()}
