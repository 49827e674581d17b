"""Every format of `fit`, from a file to the printed text."""

import csv
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

PENGUINS = Path(__file__).parents[2] / "sample_data" / "penguins.csv"
MODEL = ["fit", PENGUINS, "--y", "bill_depth_mm", "--treat", "bill_length_mm"]
FORMATS = ["table", "json", "csv", "markdown", "latex"]


def test_the_table_shows_the_figures_of_r(fwl):
    run = fwl(*MODEL, "--controls", "species")
    words = " ".join(run.out.split())
    assert "342 rows used, 2 dropped (missing bill_depth_mm, bill_length_mm)" in words
    assert "no controls -0.0850 0.0191 -4.46 1.1e-05 -0.1225 to -0.0475" in words
    assert "FWL 0.1999 0.0175 11.43 8.7e-26 0.1655 to 0.2343" in words
    assert (run.code, run.err) == (0, "") and "\x1b" not in run.out


def test_csv_has_a_row_for_each_group(fwl):
    rows = list(csv.DictReader(io.StringIO(fwl(*MODEL, "--by", "species", "--format", "csv").out)))
    assert [row["group"] for row in rows] == ["species=Adelie", "species=Chinstrap", "species=Gentoo"]
    data = pl.read_csv(PENGUINS, null_values="NA").drop_nulls("bill_depth_mm")
    for row in rows:
        own = data.filter(species=row["group_species"])
        slope = np.polyfit(own["bill_length_mm"], own["bill_depth_mm"], 1)[0]
        assert (float(row["coef"]), int(row["n"])) == (pytest.approx(slope), own.height)


@pytest.mark.parametrize("format", ["table", "csv", "markdown", "latex"])
def test_show_controls_reaches_every_format(fwl, format):
    for extra in ([], ["--by", "year", "sex"]):
        command = [*MODEL, "--controls", "species", *extra, "--format", format]
        assert "species=Gentoo" in fwl(*command, "--show-controls").out
        assert "species=Gentoo" not in fwl(*command).out


@pytest.mark.parametrize("format", FORMATS)
def test_a_group_that_fails_leaves_the_others_printed(fwl, tmp_path, format):
    draw = np.random.default_rng(0)
    groups = np.repeat(["good", "\x1b[2Jflat"], 20)
    x = np.where(groups == "good", draw.normal(size=40), 1)
    pl.DataFrame({"y": draw.normal(size=40), "x": x, "g": groups}).write_parquet(tmp_path / "d.parquet")
    command = ["fit", tmp_path / "d.parquet", "--y", "y", "--treat", "x", "--by", "g", "--format", format]
    run = fwl(*command)
    assert run.code == 3 and "good" in run.out and r"error: g=\x1b[2Jflat: " in run.err
    assert "\x1b" not in run.out + run.err
    assert fwl(*command, "--where", "x = 1").code == 3


@pytest.mark.parametrize("format", FORMATS)
def test_an_exact_fit_prints_no_nan(fwl, tmp_path, format):
    (tmp_path / "d.csv").write_text("y,x\n" + "".join(f"{2 * x + 1},{x}\n" for x in range(9)))
    run = fwl("fit", tmp_path / "d.csv", "--y", "y", "--treat", "x", "--format", format)
    assert run.code == 0 and not {"nan", "inf"} & set(run.out.lower().replace(",", " ").split())
    assert "[exact_fit]" in run.err
