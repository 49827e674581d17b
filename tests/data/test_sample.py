"""Samples against rows chosen by brute force, held and read again, in batches of any size."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

from fwl_cli import pipeline
from fwl_cli.batch import MISSING
from fwl_cli.data.sample.sample import draw_sample
from fwl_cli.errors import NotEstimableError
from tests.frames import reading, request_for

ABSORBED = [("a",), ("b",), ("c", "d")]
OPTIONS = {"y": "y", "treat": "x", "absorb": "a b c:d", "cluster": "a:b", "where": ["x > -1.5"], "freq_weights": "f"}


def draw(seed, n=900):
    rng = np.random.default_rng(seed)
    columns = {
        "y": np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n)),
        "x": rng.normal(size=n),
        "a": [None if k == 3 else f"id {k}" for k in (rng.random(n) ** 2 * 300).astype(int)],
        "b": rng.integers(0, 200, n) * 10**12,
        "c": rng.integers(0, 12, n),
        "d": [None if k == 0 else k / 2 for k in rng.integers(0, 12, n)],
        "f": rng.choice([0, 1, 2], n, p=[0.05, 0.85, 0.1]),
    }
    return pl.DataFrame(columns).fill_nan(None)


@contextmanager
def sample_of(frame, batch, held, **options):
    with reading(frame, batch, held), pipeline.open_run(request_for("frame", **options)) as opened:
        assert opened.pool.stream.resident == held
        yield draw_sample(opened.pool, ("y",), opened.memory)


def level(row, factor):
    return tuple(row[name] for name in factor)


def without_singletons(rows):
    while True:
        counts = Counter((f, level(row, f)) for row in rows for f in ABSORBED for _ in range(row["f"]))
        kept = [row for row in rows if all(counts[f, level(row, f)] > 1 for f in ABSORBED)]
        if len(kept) == len(rows):
            return rows
        rows = kept


def gather(source, function):
    return np.concatenate(list(source.map(function, "test"))).tolist()


def total(rows):
    return sum(row["f"] for row in rows)


def assert_holds(sample, rows, everything):
    assert gather(sample.source, lambda batch: batch.rows) == [row["index"] for row in rows]
    assert (sample.rows, sample.n) == (len(rows), total(rows))
    for factor, levels in sample.factors.items():
        codes = {levels.value(code): code for code in range(len(levels))}
        assert codes.keys() == {level(row, factor) for row in rows}
        for source, expected in ((sample.source, rows), (sample.everywhere, everything)):
            found = gather(source, lambda batch, factor=factor: batch.codes[factor])
            assert found == [codes.get(level(row, factor), MISSING) for row in expected]


@pytest.mark.parametrize(("seed", "batch", "held"), [(0, 900, True), (1, 37, True), (2, 200, False), (3, 1, True)])
def test_drawing_changing_and_narrowing(seed, batch, held):
    frame = draw(seed)
    everything = frame.with_row_index().to_dicts()
    usable = [row for row in everything if row["x"] > -1.5 and None not in row.values() and row["f"]]
    rows = without_singletons(usable)
    with sample_of(frame, batch, held, **OPTIONS) as sample:
        assert_holds(sample, rows, everything)
        assert sample.dropped.singleton == total(usable) - total(rows) > 0

        changed = sample.changed(lambda batch: {"x": batch.column("x") + 1, "square": batch.column("x") ** 2})
        narrowed = changed.narrowed(lambda batch: batch.column("x") < 2.2, "filtered")
        kept = [row for row in rows if row["x"] + 1 < 2.2]
        left = without_singletons(kept)
        assert_holds(narrowed, left, everything)
        assert narrowed.dropped.filtered - sample.dropped.filtered == total(rows) - total(kept)
        assert narrowed.dropped.singleton - sample.dropped.singleton == total(kept) - total(left) > 0
        assert gather(narrowed.source, lambda b: b.column("square")) == [row["x"] * row["x"] for row in left]
        assert gather(narrowed.everywhere, lambda b: b.column("x")) == [row["x"] + 1 for row in everything]
        assert gather(sample.source, lambda b: b.column("x")) == [row["x"] for row in rows]
        with pytest.raises(NotEstimableError, match="No rows are left"):
            sample.narrowed(lambda batch: batch.column("x") > 99, "filtered")


def test_a_chain_of_singletons_is_peeled_to_its_end():
    links = np.arange(4000)
    a, b = np.r_[0, 0, 0, 0, (links + 1) // 2], np.r_[-1, -1, -1, -1, links // 2]
    frame = pl.DataFrame({"y": np.sin(a + 2.0 * b), "x": np.arange(len(a)), "a": a, "b": b})
    with sample_of(frame, 500, False, y="y", treat="x", absorb="a b") as sample:
        assert (sample.rows, sample.dropped.singleton) == (4, 4000)
