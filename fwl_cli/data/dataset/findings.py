"""What the first read learns from one part."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl

from fwl_cli.data.dataset.coding import values_in
from fwl_cli.data.dataset.faults import LARGEST, Fault, find_faults
from fwl_cli.data.dataset.loading import Chunk, Loader, as_array, counts_of
from fwl_cli.errors import InputError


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
class Report:
    evidence: Any
    size: int
    findings: Findings
    faults: list[Fault]
    values: Mapping[str, pl.Series]
    chunk: Chunk | None


def refuse_tiny(findings: Findings) -> None:
    if names := findings.tiny - findings.sizeable:
        raise InputError(f"Every value of '{min(names)}' is within ±{1 / LARGEST:g}. Rescale it with --derive.")


def inspect(loader: Loader, hold: bool, part: Any) -> Report:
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
    return Report(evidence, chunk.size, findings, faults, values, chunk if hold else None)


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
