"""Split the rows by `--by`, with as few reads as the memory allows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fwl_cli.batch import Batch, Ints, Levels
from fwl_cli.data.execution.stream import Stream
from fwl_cli.data.sample.counts import Coder, count
from fwl_cli.data.sample.pool import Pool
from fwl_cli.data.sample.sample import no_rows
from fwl_cli.errors import InputError
from fwl_cli.records.request import term_name
from fwl_cli.records.result import DroppedRows

MOST_GROUPS = 100_000
BATCH_ROWS = 2**17


class Groups:
    """Those in which some row passes the filter, in order."""

    def __init__(self, pool: Pool) -> None:
        by = pool.view.model.by
        keys, rule = pool.keys([by]), pool.rule(by)
        counts = count(pool.stream, rule, keys)
        found, self.sizes = counts.levels[by]
        if not counts.rows:
            raise no_rows(DroppedRows(counts.rejected, counts.missing), counts.missing_by_column)
        if len(found) > MOST_GROUPS:
            raise InputError(f"--by {term_name(by)} makes {len(found):,} groups; the limit is {MOST_GROUPS:,}.")
        if rule.keep:
            every, sizes = count(pool.stream, replace(rule, keep=None), keys).levels[by]
            self.sizes = sizes[np.searchsorted(every, found)]
        self.pool = replace(pool, whole=False, ungrouped=counts.missing)
        self.levels = Levels(tuple(pool.dataset.dictionaries[name] for name in by), found)
        self.coder = Coder(keys[by], found)

    def __len__(self) -> int:
        return len(self.levels)

    def pools(self, room: int) -> Iterator[Pool]:
        """One pass picks out as many groups as fit in `room` bytes."""
        stream, ends, start = self.pool.stream, np.cumsum(self.sizes), 0
        # Half is left for the samples' codes, and for the last groups while the next are picked.
        most_rows = room // 2 // self.pool.row_bytes
        while start < len(self):
            fitting = int(np.searchsorted(ends, ends[start] - self.sizes[start] + most_rows, side="right"))
            wanted = range(start, max(fitting, start + 1))
            if fitting > start:
                streams = (Stream(batches, stream.workers, room=room // 4) for batches in self._sorted(wanted))
            else:
                step = partial(_only, self.coder, start)
                streams = (replace(stream, progress=None, room=room).then(step) for _ in wanted)
            for code, own in zip(wanted, streams, strict=True):
                group = dict(zip(self.pool.view.model.by, self.levels.value(code), strict=True))
                figures = self.pool.view.reader.program.figures(group)
                yield replace(self.pool, stream=own, size=int(self.sizes[code]), group=group, figures=figures)
            start = wanted.stop

    def _sorted(self, wanted: range) -> Iterator[list[Batch]]:
        """Each group's batches, as slices of one copy of their rows, made by a counting sort."""
        sizes, view = self.sizes[wanted.start : wanted.stop], self.pool.view
        ends = np.cumsum(sizes)
        rows, filled = np.empty(ends[-1], np.int64), ends - sizes
        numbers = {name: np.empty(len(rows)) for name in view.numbers}
        codes = {(name,): np.empty(len(rows), np.int32) for name in view.factors}
        for batch, order, counts in self.pool.stream.map(partial(_pick, self.coder, wanted), "grouping"):
            places = np.empty(len(batch), np.intp)
            places[order] = np.repeat(filled - (np.cumsum(counts) - counts), counts) + np.arange(len(batch))
            filled += counts
            rows[places] = batch.rows
            for name, values in numbers.items():
                values[places] = batch.column(name)
            for factor, levels in codes.items():
                levels[places] = batch.codes[factor]
        for start, stop in zip((ends - sizes).tolist(), ends.tolist(), strict=True):
            yield [
                Batch({n: v[cut] for n, v in numbers.items()}, rows[cut], {f: c[cut] for f, c in codes.items()})
                for cut in (slice(at, min(at + BATCH_ROWS, stop)) for at in range(start, stop, BATCH_ROWS))
            ]


def _only(coder: Coder, group: int, batch: Batch) -> Batch:
    return batch.only(coder(batch) == group)


def _pick(coder: Coder, wanted: range, batch: Batch) -> tuple[Batch, Ints, Ints]:
    """The rows of the wanted groups, the order that puts them group by group, and how many each group has."""
    codes = coder(batch)
    inside = (codes >= wanted.start) & (codes < wanted.stop)
    codes = codes[inside] - wanted.start
    # NumPy sorts 16-bit keys by radix.
    order = np.argsort(codes.astype(np.uint16) if len(wanted) <= 2**16 else codes, kind="stable")
    return batch.only(inside).compact(), order, np.bincount(codes, minlength=len(wanted))
