"""The options for inference reach every command and format, or are refused."""

import csv
import io
import pickle
import shlex

import cloudpickle
import numpy as np
import polars as pl
import pytest

from fwl_cli.data.execution.stream import Threads
from fwl_cli.regression.inference import leave_out

MODEL = ("--y", "y", "--treat", "x", "--controls", "a")
EVERYTHING = (
    "--cluster",
    "g",
    "--se",
    "cr2",
    "--bootstrap",
    "199",
    "--seed",
    "4",
    "--adjust",
    "holm",
    "--test",
    "x = a",
)


@pytest.fixture
def data(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "data.csv"
    d = {name: rng.normal(size=600) for name in ("a", "z1", "z2", "lat", "lon", "y2")}
    d |= {"g": rng.integers(0, 40, 600), "t": rng.integers(0, 25, 600), "x": d["z1"] + d["z2"] + rng.normal(size=600)}
    pl.DataFrame(d | {"y": -0.03 * d["x"] + rng.normal(size=600)}).write_csv(path)
    return path


def test_every_format_has_the_same_figures(fwl, data, tmp_path):
    saved = fwl("fit", data, *MODEL, *EVERYTHING, "--format", "json")
    fit, path = saved.fit, tmp_path / "saved.json"
    drawn, contrast = fit["bootstrap"]["x"], fit["tests"]["x = a"]
    (row,) = csv.DictReader(io.StringIO(fwl("fit", data, *MODEL, *EVERYTHING, "--format", "csv").out))
    assert [float(row[name]) for name in ("bootstrap_ci_low", "test_se", "p_adjusted", "term_df")] == [
        drawn["ci_low"],
        contrast["se"],
        fit["estimate"]["x"]["p_adjusted"],
        fit["estimate"]["x"]["df"],
    ]
    path.write_text(saved.out)
    runs = [fwl("fit", data, *MODEL, *EVERYTHING, "--format", name) for name in ("table", "markdown", "latex")]
    runs += [fwl(command, data, *MODEL, *EVERYTHING) for command in ("plot", "explain")]
    for run in (*runs, fwl("fit", data, *MODEL, *EVERYTHING, "--brief"), fwl("table", path)):
        for text in ("CR2", "Holm", f"{drawn['p']:.3f}", f"{contrast['coef']:.4f}", f"{contrast['ci_high']:.4f}"):
            assert text in run.out, run.out + run.err


@pytest.mark.parametrize(
    "options", [(*EVERYTHING, "--absorb", "t", "u"), ("--se", "conley", "--coordinates", "lat", "lon", "--cutoff", "9")]
)
def test_the_passes_travel_to_workers(fwl, data, monkeypatch, options):
    def remote(self, function, items):
        packed = cloudpickle.dumps(function)
        return (pickle.loads(pickle.dumps(pickle.loads(packed)(item))) for item in items)

    command = (
        "explain",
        data,
        *MODEL,
        "--derive",
        "u = floor(z1)",
        "--by",
        "half",
        "--derive",
        "half = y2 > 0",
        *options,
        "--format",
        "csv",
    )
    local = fwl(*command)
    monkeypatch.setattr(Threads, "map", remote)
    monkeypatch.setattr(Threads, "remote", True)
    monkeypatch.setattr(leave_out, "SCREENED", 0)
    assert local.code == 0 and [row[:80] for row in fwl(*command).out.splitlines()] == [
        row[:80] for row in local.out.splitlines()
    ]


def test_a_picture_gives_each_model_its_own_inference(fwl, data, tmp_path):
    plain, full = tmp_path / "plain.json", tmp_path / "full.json"
    fwl("fit", data, *MODEL, "-o", plain)
    fwl("fit", data, *MODEL, *EVERYTHING, "-o", full)
    for files in ((plain, full), (full, plain)):
        out = fwl("plot", *files, "--rename", "x=Dose").out
        assert out.count("CR2 df") == out.count("full: Dose: CR2 df") == out.count("bootstrap p") == 1


def test_columns_share_one_note_on_few_clusters(fwl, data):
    command = ("fit", data, *MODEL, "--cluster", "g % 9", "--test", "x = a", "--bootstrap", "99")
    run = fwl(*command, "--steps", "z1", "lat", "lon", "y2")
    text = " ".join(run.out.split())
    assert text.count("Only about") == text.count("(5) y y y y y") == 1 and run.err.count("variation rests") == 1
    for fit in fwl(*command, "--steps", "z1", "lat", "lon", "y2", "--format", "json").json["fits"]:
        assert all(f"{each['conventional_p']:.3f}" in text for each in (fit["thin"]["x"], fit["tests"]["x = a"]))


def test_a_contrast_has_a_table_of_its_own_over_groups(fwl, data):
    command = ("fit", data, *MODEL, "--by", "k", "--derive", "k = t % 5", "--cluster", "g % 9", "--test", "x = a")
    lines = [line.split() for line in fwl(*command).out.splitlines()]
    for fit in fwl(*command, "--format", "json").json["fits"]:
        (row,), test = [line for line in lines if line[:1] == [f"k={fit['group']['k']}"]], fit["tests"]["x = a"]
        figures = [test[key] for key in ("coef", "se", "ci_low", "ci_high", "f", "p", "conventional_p")]
        assert [float(cell) for cell in row[1:] if cell != "to"] == pytest.approx(figures, abs=0.005)


def test_an_undefined_adjusted_p_is_a_key_of_many_fits_too(fwl, data):
    run = fwl("fit", data, "--y", "y", "--treat", "z1 * (g % 2)", "--cluster", "g % 2", "--by", "t", "--adjust", "bh",
              "--format", "json")  # fmt: skip
    assert [each["p_adjusted"] for fit in run.json["fits"] for each in fit["estimate"].values()] == [None] * 25


def test_explain_writes_a_file_that_starts_as_fit_does(fwl, data, tmp_path):
    assert fwl("explain", data, *MODEL, "-o", tmp_path / "out.csv").out == ""
    header = fwl("fit", data, *MODEL, "--format", "csv").out.splitlines()[0]
    assert (tmp_path / "out.csv").read_text().startswith(f"{header},noise,")


def test_lags_that_cover_the_periods_are_warned_of(fwl, data):
    command = ("fit", data, *MODEL, "--se", "dk", "--time", "t", "--lags")
    assert "half of the 25 periods" in (said := fwl(*command, 13).err) and "about --lags 2," in said
    assert fwl(*command, 2).err == fwl(*command, 12).err == ""


def test_subsets_give_the_range_of_what_was_asked_for(fwl, data):
    command = ("fit", data, *MODEL, *EVERYTHING, "--optional", "z1", "lat")
    fits, text = fwl(*command, "--format", "json").json["fits"], " ".join(fwl(*command).out.split())
    drawn, adjusted = (
        [fit[part]["x"][p] for fit in fits] for part, p in (("bootstrap", "p"), ("estimate", "p_adjusted"))
    )
    for name, found in (("bootstrap", drawn), ("adjusted", adjusted)):
        assert f"{name} p-value ranges from {min(found):.3f} to {max(found):.3f}." in text
    assert f"left less right of x = a ranges from {min(fit['tests']['x = a']['coef'] for fit in fits):#.3g}" in text


def test_our_own_signs_all_have_a_form_in_latex(fwl, data):
    assert "U+" not in fwl("explain", data, *MODEL, *EVERYTHING, "--format", "latex").out


def test_equal_clusters_are_not_blamed_for_the_conventional_df(fwl, tmp_path):
    row = np.arange(60)
    pl.DataFrame({"g": row // 20, "x": row % 2, "y": np.sin(row**2)}).write_csv(tmp_path / "equal.csv")
    out = fwl("fit", tmp_path / "equal.csv", *MODEL[:4], "--cluster", "g", "--test", "x", "--brief").out
    assert "test of x: F(1, 2) = " in out and "few" not in out


def test_keys_appear_only_with_their_option(fwl, data):
    fit = fwl("fit", data, *MODEL, "--test", "x", "--format", "json").fit
    assert not {"bootstrap", "overid", "p_adjusted"} & {*fit, *fit["estimate"]["x"]} and "se" not in fit["tests"]["x"]


def test_what_rests_on_one_cluster_is_null_and_fails_a_check(fwl, data):
    lone = (data, "--derive", "lone = z1 * (g = 3)", "--y", "y", "--treat", "lone", *EVERYTHING[:-1], "lone = 1")
    fit = fwl("fit", *lone, "--format", "json").fit
    assert (
        fit["estimate"]["lone"]["p_adjusted"]
        is fit["bootstrap"]["lone"]["p"]
        is fit["tests"]["lone = 1"]["ci_low"]
        is None
    )
    for name in ("p_adjusted", "bootstrap_p", "test_p"):
        assert fwl("check", *lone, "--expect", f"{name} >= 0").code == 1


def test_a_check_file_judges_them(fwl, data, tmp_path):
    path = tmp_path / "fwl.toml"
    start = f"file = '{data}'\n[[check]]\ny = 'y'\ntreat = 'x'\ncontrols = 'a'\n"
    first = "cluster = 'g'\nbootstrap = 99\nadjust = 'bh'\ntest = 'x = a + 5'\n"
    second = "[[check]]\ny = 'y'\ntreat = 'x'\ninstruments = ['z1', 'z2']\n"
    second += "se = 'conley'\ncutoff = 20\ncoordinates = ['lat', 'lon']\n"
    for bound, code in ((-4, 0), (-6, 1)):
        expected = f"expect = ['test_ci_high < {bound}', 'bootstrap_ci_low < coef', 'p_adjusted = p']\n"
        path.write_text(f"{start}name = 'one'\n{first}{expected}{second}name = 'two'\nexpect = 'overid_p > 0.001'\n")
        run = fwl("check", "--config", path)
        assert run.code == code, run.err


@pytest.mark.parametrize(
    "options",
    ["--se conley --coordinates lat lon --cutoff 30", "--se dk --time t --lags 2", "--cluster g --se cr1"],
)
def test_residuals_give_the_same_se(fwl, data, tmp_path, options):
    advice = fwl("residualize", data, *MODEL, *options.split(), "-o", tmp_path / "out.csv").err
    again = fwl(*shlex.split(advice[advice.index("fwl fit") + 4 :]), "--format", "json").fit
    full = fwl("fit", data, *MODEL, *options.split(), "--format", "json").fit
    assert again["estimate"]["x_resid"] == pytest.approx(full["estimate"]["x"])


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--se cr2", "Add --cluster"),
        ("--bootstrap 99", "Add --cluster"),
        ("--cluster g --bootstrap 0", "--bootstrap 9999"),
        ("--cluster g --seed 1", "--seed applies to --bootstrap"),
        ("--cluster g --se dk --time t --lags 1", "Leave one out"),
        ("--se dk --time t", "--lags L"),
        ("--se conley --coordinates lat --cutoff 5", "LAT LON"),
        ("--se conley --coordinates lat lon --cutoff 0", "--cutoff 100"),
        ("--cutoff 5", "Add --se conley"),
    ],
)
def test_contradictions_are_refused(fwl, data, options, advice):
    run = fwl("fit", data, *MODEL, *options.split())
    assert run.code == 2 and advice in run.err
