"""Drop rows that are alone in an absorbed level, until none is left, in memory that follows the levels.

Each absorbed level keeps its count of rows and the sum of those rows' codes in every other factor. Once the count is
1, the sums are the codes of the one row left, so that row can be taken out of its other levels without reading it
again. The sums may overflow, since only a single code is ever read from them.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fwl_cli.batch import MISSING, Batch, Ints
from fwl_cli.data.execution.stream import Stream
from fwl_cli.keys import distinct, present
from fwl_cli.records.request import Term
from fwl_cli.sparse import add_at


def peel_singletons(stream: Stream, absorbed: Sequence[Term], counts: Mapping[Term, Ints]) -> int:
    """Lower `counts`, which are by the stream's codes, to those of the rows that stay. Returns how many go."""
    sums = {(f, g): np.zeros(len(counts[f]), np.int32) for f in absorbed for g in counts if g != f}
    if sums:
        for pieces in stream.map(partial(_code_sums, list(sums), stream.workers.remote), "singletons"):
            for total, (levels, codes) in zip(sums.values(), pieces, strict=True):
                add_at(total.view(np.uint32), levels, codes.view(np.uint32))
    waiting, gone = {factor: [np.flatnonzero(counts[factor] == 1)] for factor in absorbed}, 0
    while waiting:
        factor = next(iter(waiting))
        candidates = present(np.concatenate(waiting.pop(factor)))
        alone = candidates[counts[factor][candidates] == 1]
        if not len(alone):
            continue
        gone += len(alone)
        rows = {other: alone.astype(np.int32) if other == factor else sums[factor, other][alone] for other in counts}
        for other, codes in rows.items():
            np.subtract.at(counts[other], codes[codes != MISSING], 1)  # An optional category may be missing.
            if other in absorbed and other != factor:
                waiting.setdefault(other, []).append(codes)
                for third in counts.keys() - {other}:
                    np.subtract.at(sums[other, third], codes, rows[third])
    return gone


def _code_sums(pairs: Sequence[tuple[Term, Term]], remote: bool, batch: Batch) -> list[tuple[Ints, Ints]]:
    if not remote:
        return [(batch.codes[factor], batch.codes[other]) for factor, other in pairs]
    pieces: list[tuple[Ints, Ints]] = []
    for factor, other in pairs:
        levels, places = distinct(batch.codes[factor])
        pieces.append((levels, np.zeros(len(levels), np.int32)))
        np.add.at(pieces[-1][1], places, batch.codes[other])
    return pieces
