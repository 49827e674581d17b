"""The first read: settle the columns' types, check their values, and gather their levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import polars as pl

from fwl_cli.batch import Batch
from fwl_cli.data.dataset.coding import Dictionary, Gathering, unite_values
from fwl_cli.data.dataset.faults import Fault, refuse_faults
from fwl_cli.data.dataset.findings import Findings, inspect, refuse_tiny
from fwl_cli.data.dataset.loading import Chunk, Loader, plan_loading
from fwl_cli.data.execution.stream import Stream, Workers, reported
from fwl_cli.data.files.protocol import Reader, Table
from fwl_cli.data.spec.derived import derived_reader, stored_reader
from fwl_cli.data.spec.roles import Roles
from fwl_cli.errors import InputError
from fwl_cli.records.request import Allowance, Progress

BYTES_PER_VALUE = 120  # of a level table while it is merged and sorted


@dataclass
class Survey:
    table: Table
    loader: Loader
    workers: Workers
    progress: Progress | None
    chunks: list[Chunk] | None  # held while they fit
    findings: Findings = field(default_factory=Findings)
    dictionaries: Mapping[str, Dictionary] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)  # the data rows in each part

    @cached_property
    def row_bytes(self) -> int:
        numbers = sum(4 if self.loader.schema[name] == pl.Float32 else 8 for name in self.loader.numbers)
        # A factor is held as values, then as codes, and again as the codes of the sample.
        return numbers + 20 * len(self.loader.factors) + 8

    def read(self, memory: Allowance) -> tuple[list[Any], list[list[Fault]]]:
        """Read every part. Returns each one's evidence on the types, and its faults."""
        parts, evidence, faults = self.table.parts, [], []
        gatherings = {name: Gathering(unite_values) for name in self.loader.factors}
        if not self.loader.model.where and self.table.estimated_rows * self.row_bytes > 1.2 * memory.free:
            self.chunks = None
        reports = self.workers.map(partial(inspect, self.loader, self.chunks is not None), parts)
        for report in reported(reports, "reading", len(parts), self.progress):
            self.findings.add(report.findings)
            self.sizes.append(report.size)
            evidence.append(report.evidence)
            faults.append(report.faults)
            for name, values in report.values.items():
                gatherings[name].add(values)
            tables = {name: BYTES_PER_VALUE * len(gathering.pieces[0]) for name, gathering in gatherings.items()}
            if sum(tables.values()) > memory.free:
                expected = sum(tables.values()) * len(parts) // len(self.sizes)
                memory.require(expected, f"The table of the levels of '{max(tables, key=tables.__getitem__)}'")
            if self.findings.rows * self.row_bytes + sum(tables.values()) > memory.free:
                self.chunks = None
            if self.chunks is not None and report.chunk:
                self.chunks.append(report.chunk)
        self.dictionaries = {name: Dictionary(gathering.result()) for name, gathering in gatherings.items()}
        return evidence, faults

    def stream(self, room: int) -> Stream:
        """The rows that pass the filter, as batches: held if they fit in `room` bytes. Call it once."""
        starts = list(accumulate(self.sizes, initial=0))[:-1]
        chunks, self.chunks = self.chunks, None
        if chunks is None or self.findings.rows * self.row_bytes > room:
            load = partial(_load, self.loader, self.dictionaries)
            return Stream(list(zip(self.table.parts, starts, strict=True)), self.workers, self.progress, load)
        waiting = dict(enumerate(chunks))
        chunks.clear()  # so that each chunk's uncoded columns are freed as it is encoded
        batches = self.workers.map(lambda i: waiting.pop(i).encode(self.dictionaries, starts[i]), range(len(starts)))
        return Stream(list(batches), self.workers, self.progress)


def _load(loader: Loader, dictionaries: Mapping[str, Dictionary], item: tuple[Any, int]) -> Batch:
    return loader(item[0]).encode(dictionaries, item[1])


def take_survey(
    table: Table, roles: Roles, workers: Workers, memory: Allowance, progress: Progress | None, *, hold: bool
) -> Survey:
    """A late cell that changes a column's type starts the read again."""
    stored = stored_reader(table, [roles])
    try:
        reader = derived_reader(stored, roles)
    except InputError:
        # The guess at a column's type may be at fault, or a typo in the file that the reader can name.
        reader = derived_reader(stored.settle(list(workers.map(partial(_evidence, stored), table.parts))), roles)
    while True:
        survey = Survey(table, plan_loading(reader), workers, progress, chunks=[] if hold else None)
        evidence, faults = survey.read(memory)
        settled = reader.settle(evidence)
        if settled is reader:
            refuse_faults(faults, table, survey.loader)
            refuse_tiny(survey.findings)
            return survey
        del survey
        reader = settled


def _evidence(reader: Reader, part: Any) -> Any:
    return reader.read(part)[1]
