"""What each model takes from a file, and the one read that serves them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from fwl_cli.batch import PASSES
from fwl_cli.data.dataset.dataset import Columns, Dataset, Summary, as_array, read_dataset
from fwl_cli.data.dataset.dictionary import as_factor
from fwl_cli.data.dataset.faults import Fault, find_faults, refuse_faults, refuse_tiny
from fwl_cli.data.dataset.whole import Stored, prepare
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.files.table import Table
from fwl_cli.data.spec.derived import DerivedReader, derived_reader, stored_reader
from fwl_cli.data.spec.roles import Roles
from fwl_cli.data.spec.sql.whole import Shift
from fwl_cli.data.types.column import Column
from fwl_cli.data.types.reader import Reader
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Allowance, Model, union

MOST_READS = 100


@frozen()
class View:
    """A model's columns. Called on a part, it reads them."""

    reader: DerivedReader
    left_out: frozenset[str] = frozenset()  # outcomes that the fit at hand does not need

    @property
    def model(self) -> Model:
        return self.reader.roles.model

    @cached_property
    def numbers(self) -> Mapping[str, str]:
        """From each name to the column's key in a dataset that other models may share."""
        model = self.model
        outcomes = [name for name in model.y if name not in self.left_out]
        regressors = [name for name in union(model.regressors) if name not in self.reader.categories]
        weights = [model.weight_column] if model.weight_column else []
        return self._keys(union((outcomes, regressors, weights, model.auxiliary, [PASSES] if model.where else [])))

    @cached_property
    def factors(self) -> Mapping[str, str]:
        unplaced = (step.gaps for step in self.reader.program.whole if isinstance(step, Shift))
        return self._keys(union((sorted(self.reader.categories), self.model.grouping_columns, *unplaced)))

    @property
    def ordered(self) -> list[str]:
        """The keys of the factors whose levels are printed, serve as a reference, or are periods."""
        printed = {*self.reader.categories, *self.model.by, self.model.time}
        return [key for name, key in self.factors.items() if name in printed]

    def only(self, outcomes: Collection[str]) -> "View":
        view = replace(self, left_out=frozenset(self.model.y) - set(outcomes))
        return replace(view, reader=self.reader.only({*view.numbers, *view.factors}))

    def __call__(self, part: Any) -> Columns:
        frame = self.reader.read(part)[0]
        numbers = {name: as_array(frame[name]) for name in self.numbers}
        return Columns(frame.height, numbers, {name: as_factor(frame[name]) for name in self.factors})

    def _keys(self, names: Sequence[str]) -> dict[str, str]:
        """Models may give one name to different derived columns, and each has its own filter."""
        model, schema = self.model, self.reader.schema
        source = repr((model.derive, model.where, model.by, model.panel, model.time, model.freq_weights))
        source += repr([step.call for step in self.reader.program.whole])  # A polynomial may be centred or not.
        return {name: f"{name}\0{source if name in (PASSES, *model.derive) else schema[name]}" for name in names}


def read_views(
    table: Table, models: Sequence[Roles], parts: Stream, memory: Allowance
) -> tuple[Dataset, Sequence[View]]:
    """Settle the columns' types and check their values. A late cell that changes a type starts the read again."""
    stored = stored_reader(table, models)
    try:
        readers = [derived_reader(stored, roles) for roles in models]
    except InputError:
        # The guess at a column's type may be at fault, or a typo in the file that the reader can name.
        stored = stored.settle(list(parts.map(partial(_evidence, stored), "reading")))
        readers = [derived_reader(stored, roles) for roles in models]
    for _ in range(MOST_READS):
        views = [View(reader) for reader in readers]
        prepared = prepare(readers, parts, table.estimated_rows, memory)
        raw, left = _only_coded(views), replace(memory, free=memory.free - prepared.kept_bytes)
        tidy = {key: raw[name].tidy for view in views for name, key in view.factors.items() if name in raw}
        inspect, ordered = partial(_inspect, views, prepared.stored, frozenset(raw)), union(v.ordered for v in views)
        dataset, found = read_dataset(prepared.parts, inspect, ordered, tidy, left)
        readers = [view.reader.settle([part[i][0] for part in found]) for i, view in enumerate(views)]
        if all(reader is view.reader for reader, view in zip(readers, views, strict=True)):
            for i, view in enumerate(views):
                refuse_faults([part[i][1] for part in found], table, view.model)
                refuse_tiny({name: dataset.summaries[key] for name, key in view.numbers.items()})
            return replace(dataset, shifted_bytes=prepared.kept_bytes), views
        del dataset, found, prepared
    raise InputError(f"The types in {table.name} did not settle in {MOST_READS} reads. Please report it.")


def _only_coded(views: Sequence[View]) -> dict[str, Column]:
    """The text of which no model needs more than the levels. It is enough to clean its distinct values."""
    coded, examined = union(view.factors for view in views), union(view.reader.examined for view in views)
    texts = {column.use.name: column for column in views[0].reader.stored.columns if column.is_text}
    return {name: texts[name] for name in coded if name in texts and name not in examined}


def _evidence(reader: Reader, part: Any) -> Any:
    return reader.read(part)[1]


def _inspect(
    views: Sequence[View], held: dict[int, Stored], raw: Collection[str], part: Any
) -> tuple[Columns, Mapping[str, Summary], list[tuple[Any, list[Fault]]]]:
    """With each view's evidence on the types, and its faults."""
    stored = held.pop(id(part), None) or views[0].reader.stored.read(part, raw)
    numbers, summaries, found = {}, {}, []
    factors: dict[str, pl.Series] = {}
    for view in views:
        frame, evidence = view.reader.extend(*stored)
        for name, key in view.numbers.items():
            if key not in numbers:
                numbers[key] = as_array(frame[name])
                summaries[key] = Summary.of(numbers[key])
        factors |= {key: as_factor(frame[name]) for name, key in view.factors.items() if key not in factors}
        own = {name: summaries[key] for name, key in view.numbers.items()}
        found.append((evidence, find_faults(view.reader.roles, frame, own)))
    return Columns(frame.height, numbers, factors), summaries, found
