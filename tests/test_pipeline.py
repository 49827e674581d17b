"""Many fits from one read, each equal to the one run alone."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from fwl_cli import pipeline
from fwl_cli.data.types.reader import Reader
from fwl_cli.errors import InputError
from fwl_cli.records.result import DroppedRows
from tests.frames import figures, fit, reading, request_for, run
from tests.oracle import dummies


def draw(n=600):
    rng = np.random.default_rng(0)
    d = {name: rng.normal(size=n) for name in ("y", "y2", "y3", "x", "a")}
    d |= {"g": rng.choice(list("pqr"), n), "k": rng.integers(9, 11, n), "f": rng.integers(0, 40, n)}
    d["y2"][::7], d["a"][::13] = np.nan, np.nan
    return pl.DataFrame(d | {"w": rng.integers(0, 5, n)})


def assert_same(found, alone):
    assert (found.n, found.df, found.dropped_rows) == (alone.n, alone.df, alone.dropped_rows)
    assert (found.missing_by_column, found.absorbed) == (alone.missing_by_column, alone.absorbed)
    assert figures(found) == pytest.approx(figures(alone), rel=1e-10)


OPTIONS = {"controls": "a", "absorb": "f", "cluster": "f", "weights": "w", "where": ["x > -1.5"]}


@pytest.mark.parametrize("rows_held", [None, 0, 450])
def test_each_group_and_outcome_equals_its_own_run(rows_held, monkeypatch):
    frame = draw()
    request = request_for("frame", y="y y2 y3", treat="x", by="g k", **OPTIONS)
    with reading(frame, 77, held=rows_held is None), pipeline.open_run(request) as opened:
        pool = opened.pool
        if rows_held is not None:
            opened.pool = replace(pool, stream=replace(pool.stream, room=2 * rows_held * pool.row_bytes))
        monkeypatch.setattr(pipeline, "BYTES_PER_FIT", 0)
        fits = opened.result(opened.samples()).fits
    expected = [(g, k, y) for g in "pqr" for k in (9, 10) for y in ("y", "y2", "y3")]
    assert [(f.group["g"], f.group["k"], f.outcome) for f in fits] == expected
    for found in fits:
        assert_same(found, fit(frame.filter(**found.group), y=found.outcome, **OPTIONS))


@pytest.mark.parametrize("way", ["processes", "packed"])
def test_many_small_groups(way, monkeypatch):
    monkeypatch.setattr(pipeline, "FITS_PER_PROCESS", 50)
    if way == "packed":
        monkeypatch.setattr(pipeline, "BYTES_PER_FIT", 2**50)
    frame = draw(4000).with_columns(name=(pl.int_range(4000) % 150).cast(pl.String), t=pl.int_range(4000))
    options = {"controls": "a g", "se": "nw", "time": "t", "lags": 200, "where": ["x > -2"]}
    fits = run(frame, batch=900, by="name", **options).fits
    assert [found.group["name"] for found in fits] == [str(number) for number in range(150)]
    for found in fits[-1::-13]:
        assert_same(found, fit(frame.filter(**found.group), **options))
    repeated = frame.with_columns(pl.when(pl.col("name") == "20").then(0).otherwise("t").alias("t"))
    with pytest.raises(InputError, match="a period repeats"):
        run(repeated, by="name", **options)


def test_one_failure_leaves_the_other_fits():
    frame = draw().with_columns(x=pl.when(pl.col("g") == "q").then(1.0).otherwise("x"), y3=pl.col("y3") * 0)
    result = run(frame, y="y y3", by="g")
    assert [(f.group["g"], f.outcome) for f in result.fits] == [("p", "y"), ("r", "y")]
    failed = [(f.group["g"], f.outcome) for f in result.failures]
    assert failed == [("p", "y3"), ("q", "y"), ("q", "y3"), ("r", "y3")]
    assert all("constant" in failure.message for failure in result.failures)


def test_rows_without_a_group_are_reported():
    frame = draw().with_columns(pl.when(pl.col("g") != "r").then("g").alias("g"))
    fits = run(frame, by="g", se="iid").fits
    assert [[w.code for w in found.warnings] for found in fits] == [["missing_group"]] * 2


def test_rows_are_dropped_in_the_order_of_the_rules():
    frame = draw()
    passes = frame.filter(pl.col("x") > -1.5)
    complete = passes.filter(pl.col("a").is_not_nan())
    expected = DroppedRows(600 - len(passes), len(passes) - len(complete), (complete["w"] == 0).sum(), 0)
    assert fit(frame, batch=50, **OPTIONS).dropped_rows == expected


def test_residuals_stream_with_their_row_numbers():
    frame = draw()
    request = request_for("frame", y="y y2", treat="x", controls="a g", where=["x > -1"])
    with reading(frame, 50), pipeline.open_run(request) as opened:
        (outcome,) = opened.samples(shared=True)
        rows, values = (np.concatenate(pieces, axis=-1) for pieces in zip(*outcome.fitted.residuals(), strict=True))
    used = frame.with_row_index().filter(pl.col("x") > -1).drop_nans()
    controls, columns = np.column_stack([used["a"], dummies(used["g"])]), used["y", "y2", "x"].to_numpy()
    assert rows.tolist() == used["index"].to_list()
    np.testing.assert_allclose(values.T, columns - controls @ np.linalg.lstsq(controls, columns)[0], atol=1e-12)


def test_a_model_beyond_the_memory_cap_is_refused_with_its_need():
    frame = pl.DataFrame({"y": np.sin(np.arange(9000)), "x": np.arange(9000) % 3000})
    request = request_for("frame", y="y", treat="x", categorical="x", memory=400 * 2**20)
    with reading(frame), pytest.raises(InputError, match=r"needs about [\d,]+ MB .* may use 400 MB"):
        pipeline.run(request)
    with reading(frame), pytest.raises(InputError, match="--memory"):
        pipeline.run(replace(request, memory=2**20))


def reads_of(monkeypatch):
    """The columns of each part that is read."""
    reads, real = [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, *asked: reads.append(set(self.schema)) or real(self, *asked))
    return reads


MODELS = [
    {"y": "y", **OPTIONS},
    {"y": "y2 y3", "controls": "a g", "where": ["x < 1"]},
    {"y": "y", "controls": "d", "derive": ["d = a * a"], "by": "g"},
    {"y": "y", "controls": "d", "derive": ["d = a * x"]},
]


@pytest.mark.parametrize("held", [True, False])
def test_models_on_one_file_share_a_read(held, monkeypatch):
    frame, models = draw(), [MODELS[0], MODELS[1] | {"controls": "a"}, *MODELS[2:]]
    alone = [run(frame, **model) for model in models]
    reads = reads_of(monkeypatch)
    with reading(frame, held=held):
        together = pipeline.run_many([request_for("frame", treat="x", **model) for model in models])
    assert len(reads) == 1 or not held
    for found, expected in zip(together, alone, strict=True):
        for one, other in zip(found.fits, expected.fits, strict=True):
            assert_same(one, other)


def test_a_fault_in_one_model_leaves_the_others():
    broken = [{"y": "nowhere"}, {"y": "g"}, {"y": "d", "derive": ["d = ln(x)"]}, {"y": "y", "where": ["x > 9"]}]
    broken += [{"y": "y", "where": ["x >"]}, {"y": "y", "level": 2}]
    with reading(draw()):
        answers = pipeline.run_many([request_for("frame", treat="x", **model) for model in broken + MODELS])
    assert [answer.exit_code for answer in answers[:6]] == [2, 2, 2, 3, 2, 2]
    assert [len(answer.fits) for answer in answers[6:]] == [1, 2, 3, 1]


def test_the_first_fit_carries_the_read(monkeypatch):
    now, real = [0.0], Reader.read
    monkeypatch.setattr("fwl_cli.sample_fits.perf_counter", lambda: now[0])
    monkeypatch.setattr(Reader, "read", lambda self, *asked: now.insert(0, now[0] + 1) or real(self, *asked))
    assert [found.timings["read"] for found in run(draw(), batch=200, y="y y2 y3", by="g").fits] == [3] + [0] * 8


@pytest.mark.parametrize("outcomes_held", [0, 3])
def test_outcomes_that_do_not_fit_together_are_read_a_few_at_a_time(outcomes_held, monkeypatch):
    frame = draw().with_columns(pl.when(pl.col("f") != k).then(pl.col("y") + k).alias(f"o{k}") for k in range(9))
    with reading(frame, held=False), pipeline.open_run(request_for("frame", y="o?", treat="x")) as opened:
        monkeypatch.setattr("fwl_cli.data.sample.pool.NARROW_READ", 0)
        room = 2 * len(frame) * (16 + 8 * outcomes_held)
        opened.pool = replace(opened.pool, stream=replace(opened.pool.stream, room=room))
        reads = reads_of(monkeypatch)
        fits = opened.result(opened.samples()).fits
    assert len(reads) == 3 or not outcomes_held
    for found in fits:
        assert_same(found, fit(frame, y=found.outcome))
