import csv
import io

import numpy as np
import polars as pl
import pytest

from fwl_cli.analyses import columns
from fwl_cli.data.csv import delimited
from fwl_cli.records.request import Allowance, Reading

ROWS = 300


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "PART_BYTES", (900, 900))
    rng = np.random.default_rng(2)
    frame = pl.DataFrame(
        {
            "x": np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(size=ROWS)),
            "k": rng.integers(0, 9, ROWS),
            "arm": rng.choice(["b", "a"], ROWS),
            "sex": rng.choice(["f", "m"], ROWS),
            "day": rng.choice(["1/15/2020", "2/15/2020"], ROWS),
        }
    )
    frame.write_csv(path := tmp_path / "a.csv")
    return path, frame


def assert_figures(entry, values):
    present = values.to_numpy()[~np.isnan(values.to_numpy())]
    assert (entry["n"], entry["missing"]) == (len(present), len(values) - len(present))
    expected = [present.mean(), present.std(ddof=1), *np.quantile(present, [0, 0.25, 0.5, 0.75, 1])]
    assert [entry[key] for key in ("mean", "sd", "min", "p25", "median", "p75", "max")] == pytest.approx(expected)


def test_figures_by_group_are_numpys(fwl, data):
    path, frame = data
    found = fwl("columns", path, "--where", "k > 2 and month(day) = 1", "--by", "arm", "--format", "json").json
    kept = frame.filter(pl.col("k") > 2, day="1/15/2020")
    assert (found["rows"], found["filtered"]) == (len(kept), ROWS - len(kept))
    assert [group["group"] for group in found["groups"]] == [{"arm": "a"}, {"arm": "b"}]
    for part, rows in zip([found, *found["groups"]], [kept, kept.filter(arm="a"), kept.filter(arm="b")], strict=True):
        x, k, _, sex, day = part["columns"]
        assert_figures(x, rows["x"])
        assert_figures(k, rows["k"])
        assert sex["counts"] == {level: (rows["sex"] == level).sum() for level in "fm"}
        assert (sex["dates"], day["dates"], day["type"]) == (False, True, "category")


def test_every_format_has_the_mean(fwl, data):
    path, frame = data
    options = ("columns", path, "--only", "k", "sex", "--by", "arm", "--format")
    mean = frame.filter(arm="a")["k"].mean()
    assert float(next(csv.DictReader(io.StringIO(fwl(*options, "csv").out)))["mean"]) == pytest.approx(mean)
    for format in ("table", "markdown", "latex"):
        out = fwl(*options, format).out
        assert f"{mean:.2f}" in out and f"{(frame.filter(arm='b')['sex'] == 'm').mean():.3f}" in out


def test_little_memory_reads_a_few_columns_at_a_time_or_refuses(data, monkeypatch):
    path, _ = data
    whole = columns.overview(str(path), Reading())
    monkeypatch.setattr(columns, "plan_memory", lambda *_: Allowance(2**30, 110 * ROWS, 1))
    assert columns.overview(str(path), Reading()) == whole
    monkeypatch.setattr(columns, "plan_memory", lambda *_: Allowance(2**30, 10 * ROWS, 1))
    with pytest.raises(columns.InputError, match="--memory"):
        columns.overview(str(path), Reading())


def test_a_refused_column_is_listed_and_options_settle_it(fwl, tmp_path):
    (path := tmp_path / "a.csv").write_text("id,a,b\n1,2,5\n2,4o,6\n3,4,-999\n4,6,-999\n5,8,7\n")

    def means(*options):
        return [entry["mean"] for entry in fwl("columns", path, *options, "--format", "json").json["columns"]]

    assert means() == [3, None, None]
    assert means("--na", "a=4o", "b=-999") == [3, 5, 6]
    assert means("--where", "id in (1, 5)") == [3, 5, 6]
    assert means("--numeric", "b", "--categorical", "id") == [None, None, -396]
