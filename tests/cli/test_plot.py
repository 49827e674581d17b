import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest

PENGUINS = Path(__file__).parents[2] / "sample_data" / "penguins.csv"
MODEL = ("plot", PENGUINS, "--y", "bill_depth_mm", "--treat", "bill_length_mm", "--controls", "species")
XY = ("--y", "y", "--treat", "x")
NAMES = ["$a$", "[red]", "50%_x", "<b>&amp;", r"$\nope{$", "\x1b[31m"]


def svg_text(path):
    return " ".join(text.strip() for each in ElementTree.parse(path).iterfind(".//{*}text") for text in each.itertext())


def write(path, n=60, **columns):
    x, y = np.random.default_rng(3).normal(size=(2, n))
    pl.DataFrame({"x": x, "y": x + y} | columns).write_parquet(path / "data.parquet")
    return path / "data.parquet"


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_the_name_chooses_the_format_and_two_runs_give_the_same_bytes(fwl, tmp_path, name, start):
    found = []
    for _ in range(2):
        run = fwl(*MODEL, "-o", tmp_path / name)
        assert (run.code, run.out, run.err) == (0, "", "")
        found.append((tmp_path / name).read_bytes())
    assert found[0].startswith(start) and found[0] == found[1]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_terminal_shows_both_slopes_in_80_columns_without_colour(fwl):
    run = fwl(*MODEL)
    assert "No controls: slope -0.0850" in run.out and "FWL: slope 0.1999, 95% CI 0.1655 to 0.2343" in run.out
    assert "\x1b" not in run.out and max(map(len, run.out.splitlines())) == 80


def test_names_stay_text(fwl, tmp_path, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    y, x, z = np.random.default_rng(0).normal(size=(3, 60))
    data = write(tmp_path, **{"$y$": y, "[bold]x": x, "5%_z": z, "g": NAMES * 10})
    model = ("plot", data, "--y", "$y$", "--treat", "[bold]x", "g", "--controls", "5%_z")
    assert fwl(*model, "-o", tmp_path / "a.svg").code == 0
    for text in (svg_text(tmp_path / "a.svg"), fwl(*model).out):
        assert "\x1b" not in text
        for name in ("$y$, residual", "[bold]x, residual", "5%_z", *NAMES[:-1], r"\x1b[31m"):
            assert name in text


def test_a_character_that_no_font_has_is_reported(fwl, tmp_path):
    data = write(tmp_path, **{"y\U0010fffd": np.arange(60.0)})
    run = fwl("plot", data, "--y", "y\U0010fffd", "--treat", "x", "--se", "iid", "-o", tmp_path / "a.png")
    assert run.code == 0 and run.err.count("\n") == 1 and "no installed font has \U0010fffd" in run.err


@pytest.mark.parametrize(
    ("options", "in_file", "in_terminal"),
    [
        ((), "density of all rows", "seeded sample of 500 rows"),
        (("--weights", "w"), "weighted density", "do not show their weights"),
        (("--bins", 9), "not an estimate of a curve", "not an estimate of a curve"),
        (("--derive", "v = CASE WHEN w = 1 THEN 99 ELSE y END", "--y", "v"), "1 row outside", "1 row outside"),
        (("--instruments", "z"), "predicted x, residual", "First-stage F"),
        (("--test", "x", "--level", 0.9), "Joint test of x", "90% CI"),
    ],
)
def test_the_picture_says_what_it_shows(fwl, tmp_path, options, in_file, in_terminal):
    data = write(tmp_path, 6000, w=np.arange(1, 6001), z=np.random.default_rng(3).normal(size=6000) ** 3)
    assert fwl("plot", data, *XY, *options, "-o", tmp_path / "a.svg").code == 0
    assert in_file in svg_text(tmp_path / "a.svg")
    assert in_terminal in " ".join(fwl("plot", data, *XY, *options).out.split())


def test_a_group_that_fails_is_named_and_the_others_are_drawn(fwl, tmp_path):
    data = write(tmp_path, g=["lone", *["a"] * 29, *["b"] * 30])
    run = fwl("plot", data, *XY, "--by", "g", "-o", tmp_path / "a.svg")
    assert run.code == 3 and "g=lone" in run.err
    assert "Not drawn: 1 fit that failed (g=lone)" in svg_text(tmp_path / "a.svg")


@pytest.mark.parametrize("options", [(), ("--by", "g")])
def test_no_fit_writes_no_file(fwl, tmp_path, options):
    data = write(tmp_path, x=np.ones(60), g=["a", "b"] * 30)
    assert fwl("plot", data, *XY, *options, "-o", tmp_path / "a.png").code == 3
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("-o", "a.jpg"), ".png, .svg or .pdf"),
        (("-o", "-"), ".png, .svg or .pdf"),
        (("-o", "nowhere/a.png"), "folder does not exist"),
        (("--show-controls",), "--show-controls"),
        (("--format", "json"), "--format"),
    ],
)
def test_refusals(fwl, options, message):
    run = fwl(*MODEL, *options)
    assert (run.code, run.out) == (2, "") and message in run.err


def test_the_input_is_never_replaced(fwl, tmp_path):
    data = write(tmp_path).rename(tmp_path / "data.png")
    run = fwl("plot", data, *XY, "-o", data)
    assert run.code == 2 and "it is the input" in run.err


@pytest.mark.parametrize(("library", "options"), [("matplotlib", ("-o", "a.png")), ("plotext", ())])
def test_a_missing_extra_names_the_install_command(fwl, monkeypatch, library, options):
    monkeypatch.setitem(sys.modules, library, None)
    run = fwl(*MODEL, *options)
    assert run.code == 2 and library in run.err and "pip install 'fwl-cli[plot]'" in run.err


_SAMPLES = Path(__file__).parents[2] / "sample_data"
_BILLS = _SAMPLES / "penguins.csv", "--y", "bill_depth_mm", "--treat", "bill_length_mm", "--controls", "species"
_STAGGERED = _SAMPLES / "adoption.csv", "--y", "y", "--cluster", "unit", "--derive"
_EVENT = *_STAGGERED, "period = coalesce(year - adopted, -1)", "--treat", "period", "--categorical", "period"
_EVENT += "--reference", "period=-1", "--absorb", "unit", "year"
_IMPUTED = *_STAGGERED, "post = coalesce(year >= adopted, false)", "--treat", "post", "--method", "did"
_IMPUTED += "--panel", "unit", "--time", "year"


def words_of(svg):
    return [element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_a_picture_takes_the_users_words_as_they_are(fwl, tmp_path):
    out = tmp_path / "p.svg"
    options = "--title", "Bills, in $ and $", "--xlabel", "Length <mm>", "--rename", "bill_depth_mm=Depth"
    assert fwl("plot", *_BILLS, *options, "--no-footnote", "-o", out).code == 0
    words = words_of(out)
    assert words.count("Length <mm>") == 3 and {"Bills, in $ and $", "Depth", "Depth, residual"} <= set(words)
    assert not any("bill_" in text or "rows" in text for text in words)
    text = fwl("plot", *_BILLS, "--title", "", "--ylabel", "Depth", "--no-footnote").out
    assert text.startswith("No controls") and "↑ Depth " in text and "rows" not in text


def test_levels_and_their_column_are_renamed(fwl):
    model = _SAMPLES / "penguins.csv", "--y", "body_mass_g", "--treat", "species"
    text = fwl("plot", *model, "--rename", "species=Kind", "species=Gentoo=Big").out
    assert "Big┤" in text and "body_mass_g on Kind" in text and "species" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rename", "bill=Bill"], "should be NAME=TEXT"),
        (["--rename", "bill_depth_mm=mm", "bill_length_mm=mm"], "two things as 'mm'"),
        (["--y", "body_mass_g", "--ylabel", "Size"], "different things"),
        (["--title", "Two", "words"], "'words' is one argument too many"),
    ],
)
def test_words_that_would_mislead_are_refused(fwl, options, message):
    run = fwl("plot", *_BILLS, *options)
    assert run.code == 2 and message in run.err


@pytest.mark.parametrize(
    "model",
    [
        _EVENT,
        (*_IMPUTED, "--horizon", "3", "--leads", "2"),
        (*_BILLS, "--by", "island"),
        (_SAMPLES / "penguins.csv", "--y", "body_mass_g", "--treat", "species", "bill_length_mm:sex"),
        (_SAMPLES / "penguins.csv", "--y", "body_mass_g", "--treat", "species", "sex", "species:sex"),
    ],
    ids=["event study", "did", "groups", "slopes", "interaction"],
)
def test_a_saved_result_is_drawn_as_its_estimates(fwl, tmp_path, model):
    fwl("fit", *model, "-o", tmp_path / "saved.json")
    drawn = fwl("plot", tmp_path / "saved.json")
    assert drawn.code == 0 and drawn.out == fwl("plot", *model, "--estimates").out


def test_a_method_is_drawn_by_its_own_answer(fwl):
    fit = fwl("fit", *_IMPUTED, "--horizon", "2", "--format", "json").fit
    text = fwl("plot", *_IMPUTED, "--horizon", "2").out
    assert abs(fit["estimate"]["post"]["coef"] - fit["fwl"]["post"]["coef"]) > 0.1
    assert "periods since treatment" in text and f"on the treated: {fit['estimate']['post']['coef']:.3f}" in text


def test_several_saved_results_share_a_chart(fwl, tmp_path):
    pooled, within = tmp_path / "pooled.json", tmp_path / "within.json"
    fwl("fit", *_BILLS[:-2], "-o", pooled)
    fwl("fit", *_BILLS, "-o", within)
    lines = fwl("plot", pooled, within, "--rename", "model=within=By species").out.splitlines()
    first, second = (next(line for line in lines if f"{name}┤" in line) for name in ("pooled", "By species"))
    assert first.index("●") < second.index("┊") < second.index("●")
    assert "do not apply" in fwl("plot", pooled, "--se", "hc1").err
    fwl("fit", *_BILLS, "--level", "0.9", "-o", within)
    assert "90% and 95%" in fwl("plot", pooled, within).err
