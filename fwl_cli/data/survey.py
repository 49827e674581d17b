"""The first read: settle the columns' types, check their values, and gather their levels."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import blake2b
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.batch import Batch
from fwl_cli.data.coding import Dictionary, Gathering, unite_values, values_in
from fwl_cli.data.faults import LARGEST, Fault, find_faults, refuse_faults
from fwl_cli.data.loading import Chunk, Loader, as_array, counts_of, plan_loading
from fwl_cli.data.protocol import Reader, Table
from fwl_cli.data.roles import Roles
from fwl_cli.data.stream import Stream, Workers, reported
from fwl_cli.errors import InputError
from fwl_cli.model import Allowance, Progress, union

BYTES_PER_VALUE = 120  # of a level table while it is merged and sorted


@dataclass
class Findings:
    """What one part shows, or all of them."""

    rows: int = 0  # that pass the filter
    frequency: int = 0  # the same, in frequency weights
    filtered: Counter[tuple[Any, ...]] = field(default_factory=Counter)  # by the values of --by
    gaps: set[str] = field(default_factory=set)  # columns with a missing value
    patterns: dict[str, int] = field(default_factory=dict)  # a digest of where each outcome is missing
    sizeable: set[str] = field(default_factory=set)  # columns whose squares do not vanish
    tiny: set[str] = field(default_factory=set)  # columns whose squares do, although their values do not
    coarse: set[str] = field(default_factory=set)  # columns rounded to single precision
    zero_weights: bool = False
    weights: tuple[float, float] = (math.inf, 0.0)  # the least and greatest that are positive

    def add(self, other: "Findings") -> None:
        self.rows += other.rows
        self.frequency += other.frequency
        self.filtered.update(other.filtered)
        self.gaps |= other.gaps
        self.patterns = {name: hash((self.patterns.get(name), digest)) for name, digest in other.patterns.items()}
        self.sizeable |= other.sizeable
        self.tiny |= other.tiny
        self.coarse |= other.coarse
        self.zero_weights |= other.zero_weights
        self.weights = min(self.weights[0], other.weights[0]), max(self.weights[1], other.weights[1])


@dataclass(frozen=True)
class _Report:
    evidence: Any
    size: int
    findings: Findings
    faults: list[Fault]
    values: Mapping[str, pl.Series]
    chunk: Chunk | None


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
        if self.loader.condition is None and self.table.estimated_rows * self.row_bytes > 1.2 * memory.free:
            self.chunks = None
        reports = self.workers.map(partial(_inspect, self.loader, self.chunks is not None), parts)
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
    reader = _first_guess(table, roles)
    while True:
        try:
            loader = plan_loading(reader, roles)
        except InputError:
            # The guess at a column's type may be at fault, or a typo in the file that the reader can name.
            settled = reader.settle(list(workers.map(partial(_evidence, reader), table.parts)))
            if settled is reader:
                raise
        else:
            survey = Survey(table, loader, workers, progress, chunks=[] if hold else None)
            evidence, faults = survey.read(memory)
            settled = reader.settle(evidence)
            if settled is reader:
                refuse_faults(faults, table, loader)
                _refuse_tiny(survey.findings)
                return survey
            del survey
        reader = settled


def _first_guess(table: Table, roles: Roles) -> Reader:
    model = roles.model
    used = union((model.columns, *(names.values() for names in roles.mentions.values())))
    as_numbers = {*union(model.regressors), *model.y, model.weight_column, model.time} - set(model.categorical)
    strictly_numbers = {*model.y, *(name for name in (model.weight_column, model.time) if name)}
    stored = [name for name in used if name not in model.derive]
    if not stored:
        raise InputError(f"The model uses no column of {table.name}.")
    return table.reader(stored, categories=set(model.columns) - as_numbers, outcomes=strictly_numbers)


def _evidence(reader: Reader, part: Any) -> Any:
    return reader.read(part)[1]


def _refuse_tiny(findings: Findings) -> None:
    if names := findings.tiny - findings.sizeable:
        raise InputError(f"Every value of '{min(names)}' is within ±{1 / LARGEST:g}. Rescale it with --derive.")


def _inspect(loader: Loader, hold: bool, part: Any) -> _Report:
    frame, evidence = loader.reader.read(part)
    frame, passes, everything = loader.sift(frame)
    chunk = loader.chunk(frame, passes)
    findings = Findings(frame.height, frame.height)
    suspects = _inspect_numbers(chunk, loader.model.y, findings)
    findings.gaps |= {name for name, column in chunk.factors.items() if column.null_count()}
    findings.coarse = {name for name, dtype in loader.schema.items() if dtype == pl.Float32 and _rounded(frame[name])}
    if name := loader.model.weight_column:
        weights = chunk.numbers[name]
        findings.zero_weights = not weights.all()
        if len(positive := weights[weights > 0]):
            findings.weights = float(positive.min()), float(positive.max())
    if name := loader.model.freq_weights:
        findings.frequency = int(counts_of(chunk.numbers[name]).sum())
    if passes is not None:
        findings.filtered = _count_filtered(everything, passes, loader)
    faults = find_faults(loader, frame, chunk, suspects)
    values = {name: values_in(column) for name, column in chunk.factors.items()}
    return _Report(evidence, chunk.size, findings, faults, values, chunk if hold else None)


def _inspect_numbers(chunk: Chunk, outcomes: Collection[str], findings: Findings) -> list[str]:
    """One dot product clears a column of NaN, infinities and extreme values. Returns the columns not cleared."""
    suspects = []
    findings.patterns = dict.fromkeys(outcomes, 0)
    for name, values in chunk.numbers.items():
        if values.dtype.kind != "f":
            continue
        with np.errstate(all="ignore"):
            squares = float(np.dot(values, values))
        if math.isnan(squares):
            findings.gaps.add(name)
            if name in outcomes:
                findings.patterns[name] = int.from_bytes(blake2b(np.packbits(np.isnan(values)).data).digest())
            largest = max(float(np.fmax.reduce(values, initial=0)), -float(np.fmin.reduce(values, initial=0)))
            squares = largest * largest
        if squares >= LARGEST**2:
            suspects.append(name)
        if squares >= LARGEST**-2:
            findings.sizeable.add(name)
        elif values.dtype == np.float64 and (np.abs(values) > 0).any():
            findings.tiny.add(name)
    return suspects


def _rounded(column: pl.Series) -> bool:
    """Single precision holds small whole numbers exactly."""
    values = column.to_numpy()
    with np.errstate(invalid="ignore"):
        return bool((np.abs(values - np.rint(values)) > 0).any() or (np.abs(values) > 2**24).any())


def _count_filtered(frame: pl.DataFrame, passes: pl.Series, loader: Loader) -> Counter[tuple[Any, ...]]:
    model = loader.model
    counts = (~passes).cast(pl.Int64)
    if model.freq_weights:
        counts *= pl.Series(counts_of(as_array(frame[model.freq_weights])))
    if not model.by:
        return Counter({(): int(counts.sum())})
    keys = {str(i): frame[name] for i, name in enumerate(model.by)}
    totals = pl.DataFrame(keys | {"n": counts}).filter(~passes).group_by(list(keys)).sum()
    return Counter({row[:-1]: row[-1] for row in totals.iter_rows()})
