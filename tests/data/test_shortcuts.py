"""The quick ways to read usual cells must give what the thorough ways do, and give way at the first unusual one."""

import unicodedata

import numpy as np
import polars as pl
import pytest

from fwl_cli import pipeline
from fwl_cli.errors import InputError
from tests.frames import figures, fit, request_for

ROWS = 3000


def frame():
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(size=ROWS) for name in ("y", "x")}
    ids = [f"café {k}" for k in rng.integers(0, 60, ROWS)]
    return pl.DataFrame(numbers | {"id": ids, "b": rng.random(ROWS) < 0.5, "note": np.arange(ROWS)})


def saved(data, path):
    (data.write_csv if path.suffix == ".csv" else data.write_parquet)(path)
    return path


def fit_file(path, **options):
    return pipeline.run(request_for(path, **options)).fits[0]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize(
    "options", [{"absorb": "id", "cluster": "id"}, {"controls": "id", "categorical": "id"}, {"absorb": "id:b"}]
)
def test_ids_that_are_spelt_untidily_give_the_tidy_result(tmp_path, ending, held, options, monkeypatch):
    if not held:
        monkeypatch.setattr(pipeline, "largest_footprint", lambda *_: 2**60)
    clean, rows = frame(), np.arange(2000, 2900, 3)
    untidy = [(f" {id}\t", id.replace("é", "e\u0301"), "n/a")[k % 3] for k, id in enumerate(clean["id"][rows])]
    dirty = clean.with_columns(clean["id"].clone().scatter(rows, untidy))
    found = fit_file(saved(dirty, tmp_path / f"dirty.{ending}"), y="y", treat="x", **options)
    expected = fit(clean.filter(dirty["id"] != "n/a"), y="y", treat="x", **options)
    assert (found.n, found.parameters, found.dropped_rows.missing) == (expected.n, expected.parameters, 100)
    assert figures(found) == pytest.approx(figures(expected), rel=1e-10)


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("late", ["\u09a8\u09df", "\u2126", "\u1f71", "\uf900"])
def test_an_id_is_spelt_alike_whatever_else_its_part_holds(held, late):
    tidy = ["Jos\u00e9", "Ann"] * 750 + [unicodedata.normalize("NFC", late), "Ann"] * 750
    untidy = ["Jose\u0301", *tidy[1:2000], *[late, "Ann"] * 500]
    found = fit(frame().with_columns(id=pl.Series(untidy)), batch=1000, held=held, absorb="id")
    assert (found.n, found.absorbed["id"].levels) == (ROWS, 3)
    assert figures(found) == pytest.approx(figures(fit(frame().with_columns(id=pl.Series(tidy)), absorb="id")))


@pytest.mark.parametrize("cell", ["-07", "+07", "-0100000000000000000"])
def test_a_signed_zero_in_front_does_not_unsettle_long_numbers(tmp_path, cell):
    numbers = pl.Series(np.random.default_rng(1).integers(10**17, 10**18, ROWS))
    typed = saved(frame().with_columns(c=numbers.cast(pl.String).scatter(2000, cell)), tmp_path / "typed.csv")
    expected = fit(frame().with_columns(c=numbers.scatter(2000, int(cell))), controls="c")
    assert figures(fit_file(typed, y="y", treat="x", controls="c")) == pytest.approx(figures(expected))


def test_a_filter_sees_tidy_ids(tmp_path):
    dirty = saved(frame().with_columns(pl.col("id") + " "), tmp_path / "dirty.parquet")
    found = fit_file(dirty, y="y", treat="x", absorb="id", where=["id <> 'café 7'"])
    assert found.dropped_rows.filtered == (frame()["id"] == "café 7").sum() > 0


@pytest.mark.parametrize(("cell", "value"), [("TRUE", True), (" false", False), ("NA", None), (None, None)])
def test_a_late_truth_in_another_spelling_counts(tmp_path, cell, value):
    clean = frame()
    dirty = clean.with_columns(clean["b"].cast(pl.String).scatter(2500, cell))
    found = fit_file(saved(dirty, tmp_path / "dirty.csv"), y="y", treat="b")
    expected = fit(clean.with_columns(clean["b"].clone().scatter(2500, value)), y="y", treat="b")
    assert figures(found, "b") == pytest.approx(figures(expected, "b"), rel=1e-10)


@pytest.mark.parametrize("least", [10**15 - 30, 10**17, -(2**63), 2**63 - 30])
def test_long_ids_stay_apart(tmp_path, least):
    codes = np.random.default_rng(1).integers(0, 60, ROWS)
    long = frame().with_columns(id=pl.Series([str(least + code) for code in codes.tolist()]))
    found = fit_file(saved(long, tmp_path / "long.csv"), y="y", treat="x", absorb="id")
    assert figures(found) == pytest.approx(figures(fit(frame().with_columns(id=codes), absorb="id")), rel=1e-10)


@pytest.mark.parametrize("changes", [[1], [-1], [1, -1], [-1, 1]])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_row_of_another_width_is_refused_though_its_last_cells_are_not_read(tmp_path, changes, has_gaps):
    lines = frame().write_csv().splitlines()
    if has_gaps:
        lines[1500] = lines[1500].rpartition(",")[0] + ","
    for place, change in enumerate(changes, 2000):
        lines[place] = lines[place] + ",1" if change > 0 else lines[place].rpartition(",")[0]
    (path := tmp_path / "ragged.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"Line 2001 of .* has {5 + changes[0]} cells"):
        fit_file(path, y="y", treat="x")
