import io
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

SAMPLES = Path(__file__).parents[2] / "sample_data"


def test_the_default_data_give_the_published_estimate(fwl, tmp_path):
    assert fwl("simulate", tmp_path / "data.parquet").code == 0
    fit = fwl("fit", tmp_path / "data.parquet", "--y", "y", "--treat", "x", "--controls", "...", "--format", "json").fit
    for method in ("ols", "fwl"):
        assert fit[method]["x"]["coef"] == pytest.approx(1.5026663267823759, rel=1e-12)
        assert fit[method]["x"]["se"] == pytest.approx(0.001413936507031, abs=1e-15)


def test_the_samples_are_what_their_readme_says(fwl):
    fresh = pl.read_csv(io.StringIO(fwl("simulate", "-", "--rows", 300, "--confounded").out))
    assert_frame_equal(pl.read_csv(SAMPLES / "simulated.csv"), fresh)
    assert_frame_equal(pl.read_parquet(SAMPLES / "simulated.parquet"), fresh)


@pytest.mark.parametrize("args", [["a.csv", "--rows", "0"], ["a.csv", "--seed", "-1"], ["a.xlsx"], ["no/a.csv"]])
def test_bad_usage_writes_nothing(fwl, tmp_path, args):
    assert fwl("simulate", tmp_path / args[0], *args[1:]).code == 2
    assert not list(tmp_path.iterdir())
