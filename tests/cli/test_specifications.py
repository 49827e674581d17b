"""--steps and --optional, through each command and format."""

import csv
import io
from statistics import fmean, median
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

ROWS = 400


@pytest.fixture
def data(tmp_path):
    """Controlling for `a` turns the sign of the slope."""
    rng = np.random.default_rng(1)
    a, b, c, z, noise = rng.normal(size=(5, ROWS))
    x = 2 * a + z + rng.normal(size=ROWS)
    columns = {"y": 5 * a - 0.5 * x + b + noise, "x": x, "a": a, "b": b, "c": c, "z": z}
    columns |= {"firm": rng.integers(0, 25, ROWS), "kind": rng.choice(["p", "q", "r"], ROWS)}
    pl.DataFrame(columns).with_columns(c=pl.when(pl.int_range(ROWS) >= 10).then("c")).write_csv(tmp_path / "d.csv")
    return tmp_path / "d.csv"


@pytest.fixture
def model(data):
    return data, "--y", "y", "--treat", "x", "--se", "hc1"


def row(text, label):
    (found,) = (line.removeprefix(label).split() for line in text.splitlines() if line.startswith(label + " "))
    return found


def texts(svg):
    return [element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_steps_add_up_and_print_side_by_side(fwl, model):
    steps = "--steps", "a,b", "c", "absorb=firm"
    fits = fwl("fit", *model, *steps, "--format", "json").json["fits"]
    assert [fit["specification"] for fit in fits] == [[], ["a,b"], ["a,b", "c"], ["a,b", "c", "absorb=firm"]]
    assert [list(fit["controls"]) for fit in fits] == [[], ["a", "b"], ["a", "b", "c"], ["a", "b", "c"]]
    assert {fit["n"] for fit in fits} == {ROWS - 10}
    table = fwl("fit", *model, *steps).out
    assert [*map(float, row(table, "x"))] == pytest.approx([fit["estimate"]["x"]["coef"] for fit in fits], abs=1e-3)
    assert row(table, "firm effects") == ["no", "no", "no", "yes"]
    assert "All use the same 390 rows, 10 dropped (missing c)" in table


def test_a_single_fit_has_no_specification(fwl, model):
    assert "specification" not in fwl("fit", *model, "--format", "json").fit
    assert "specification" not in fwl("fit", *model, "--format", "csv").out


def test_the_summary_states_what_the_rows_hold(fwl, model):
    options = *model, "--optional", "b", "a", "c"
    rows = {
        each["specification"]: each for each in csv.DictReader(io.StringIO(fwl("fit", *options, "--format", "csv").out))
    }
    assert list(rows) == ["", "b", "a", "b + a", "c", "b + c", "a + c", "b + a + c"]
    coef = [float(each["coef"]) for each in rows.values()]
    text = fwl("fit", *options).out
    assert f"ranges from {min(coef):.4f} to {max(coef):.4f}, with a median of {median(coef):.4f}." in text
    assert "Negative in 4 of 8 (50%), and significant (p < 0.05) in 4 (50%)." in text
    changes = [coef[number + 2] - coef[number] for number in (0, 1, 4, 5)]
    assert f"a moves it most: by {-fmean(changes):.4f} on average." in text
    assert [*map(float, row(text.split("change on adding")[1], "a"))] == pytest.approx(
        [fmean(changes), min(changes), max(changes)], abs=1e-4
    )
    assert max(map(len, text.splitlines())) <= 80
    for format, mark in (("markdown", "| lowest"), ("latex", r"\toprule")):
        assert mark in (out := fwl("fit", *options, "--format", format).out) and "moves it most" in out
    assert row(fwl("fit", *options, "--brief").out, "y on x")[3:] == ["50%", "50%", "100%", "a"]


def test_significance_follows_the_adjusted_p_value(fwl, data):
    options = (
        data,
        "--y",
        "y",
        "--treat",
        "x",
        "c",
        "kind",
        "--optional",
        "a",
        "b",
        "--level",
        "0.5",
        "--adjust",
        "holm",
    )
    fits = fwl("fit", *options, "--format", "json").json["fits"]
    lines = fwl("fit", *options).out
    counts = {
        key: [sum(fit["estimate"][t][key] < 0.5 for fit in fits) for t in fits[0]["estimate"]]
        for key in ("p", "p_adjusted")
    }
    assert counts["p"] != counts["p_adjusted"] and "Holm p < 0.5" in lines
    shares = [line.split()[-2] for line in lines.splitlines() if line.count("%") == 3]
    assert shares == [f"{count / 4:.0%}" for count in counts["p_adjusted"]]


def test_shown_controls_are_summarised_too(fwl, model):
    options = *model, "--optional", "a", "b", "--show-controls"
    found = sorted(fit["ols"]["b"]["coef"] for fit in fwl("fit", *options, "--format", "json").json["fits"][2:])
    assert [*map(float, row(fwl("fit", *options).out, "y on b")[:3:2])] == pytest.approx(found, abs=1e-3)


def test_check_judges_every_specification(fwl, model):
    assert fwl("check", *model, "--controls", "a", "--optional", "b", "c", "--expect", "coef < 0").code == 0
    failed = fwl("check", *model, "--optional", "a", "b", "--expect", "coef < 0")
    assert failed.code == 1 and "FAIL  y on x, with no item:" in failed.out and "2 passed, 2 failed" in failed.out
    assert fwl("check", *model, "--steps", "a", "--expect", "coef < 0 or specification = ''").code == 0


def test_a_baseline_is_matched_by_specification(fwl, model, tmp_path):
    saved = tmp_path / "saved.json"
    fwl("fit", *model, "--optional", "a", "b", "-o", saved)
    assert fwl("check", *model, "--optional", "b", "a", "--baseline", saved, "--max-change", "0").code == 0
    other = fwl("check", *model, "--controls", "a", "--optional", "b", "--baseline", saved)
    assert other.code == 2 and "--optional a only there" in other.err
    fwl("fit", *model, "--steps", "a", "b", "-o", saved)
    reordered = fwl("check", *model, "--steps", "b", "a", "--baseline", saved)
    assert reordered.code == 1 and "with b: same fits as the baseline (this fit appeared)" in reordered.out


def test_a_file_of_models_takes_items(fwl, data, tmp_path):
    config = tmp_path / "models.toml"
    config.write_text('file = "d.csv"\ny = "y"\ntreat = "x"\n[check.main]\nsteps = ["a,b", "c"]\nexpect = "n = 390"\n')
    assert "3 passed" in fwl("check", "--config", config).out
    assert row(fwl("fit", "--config", config).out, "Control: c") == ["no", "no", "yes"]


def test_table_of_saved_results(fwl, model, tmp_path):
    saved, steps = tmp_path / "saved.json", ("--instruments", "z", "--steps", "a", "b", "c", "absorb=firm")
    fwl("fit", *model, *steps, "-o", saved)
    table = fwl("table", saved, "--stars").out
    assert table == fwl("fit", *model, *steps, "--stars").out
    assert table.count("(5)") == table.count("First-stage F") == 1 and "Anderson–Rubin 95%, from" in table
    assert r"\begin{tabular}{lccccc}" in fwl("fit", *model, *steps, "--format", "latex").out
    fwl("fit", *model, "--optional", "a", "b", "c", "z", "kind", "-o", saved)
    assert "32 specifications" in fwl("table", saved).out
    assert "no columns to shape" in fwl("table", saved, "--stars").err


def test_a_specification_that_fails_leaves_the_others(fwl, data):
    options = "--derive", "size = firm % 3", "--y", "y", "--treat", "size", "--optional", "a", "absorb=firm"
    run = fwl("fit", data, *options, "--format", "json")
    assert run.code == 3 and len(run.json["fits"]) == 2
    assert [each["specification"] for each in run.json["failures"]] == [["absorb=firm"], ["a", "absorb=firm"]]
    assert "with absorb=firm: The treatment 'size' is absorbed" in run.err
    assert "2 specifications, and 2 not estimable" in fwl("fit", data, *options).out


def test_every_other_column_leaves_the_items_out(fwl, model):
    fits = fwl("fit", *model, "--controls", "...", "--steps", "a", "absorb=firm", "--format", "json").json["fits"]
    assert list(fits[0]["controls"]) == ["b", "c", "z", "kind"]


def test_a_glob_is_one_item_and_that_is_said(fwl, model):
    assert "[ab] is one item, of 2 controls" in fwl("fit", *model, "--optional", "[ab]", "c").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("fit --steps a --optional b", "cannot be combined"),
        ("fit --optional " + " ".join(f"v{i}" for i in range(17)), "the limit is 16"),
        ("fit --optional a aa", "--optional: "),
        ("fit --optional a,b b,a", "'b,a' repeats"),
        ("fit --steps a,b a", "'a' repeats"),
        ("fit --controls a --steps a", "adds nothing"),
        ("fit --steps x", "in both --treat and --steps"),
        ("fit --steps ...", "is no item"),
        ("fit --steps absorb=firm --no-intercept", "--no-intercept contradicts"),
        ("fit --steps a --test a=0", "With no item: --test"),
        ("explain --steps a", "takes one model"),
        ("residualize --optional a", "takes one model"),
        ("plot --optional a --bins 5", "nothing to bin"),
    ],
)
def test_refusals(fwl, model, options, message):
    command, *rest = options.split()
    run = fwl(command, *model, *rest)
    assert run.code == 2 and message in run.err


def test_records_count_against_the_memory_cap(fwl, tmp_path):
    path = tmp_path / "wide.csv"
    pl.DataFrame(np.random.default_rng(0).normal(size=(50, 18))).write_csv(path)
    items = [f"column_{i}" for i in range(2, 18)]
    run = fwl("fit", path, "--y", "column_0", "--treat", "column_1", "--optional", *items, "--memory", "500M")
    assert run.code == 2 and "Reporting 65,536 fits needs" in run.err


def test_the_curve_in_a_terminal_lines_up_with_its_grid(fwl, model):
    lines = fwl("plot", *model, "--optional", "a", "b", "c").out.splitlines()
    zero = next(place for place, line in enumerate(lines) if "┈" in line)
    frame_end = next(place for place, line in enumerate(lines) if "└" in line)
    below = {column for line in lines[zero + 1 : frame_end] for column, mark in enumerate(line) if mark in "●◆□"}
    grid = next(line for line in lines if line.lstrip().startswith("a┤"))
    assert below == {column for column, mark in enumerate(grid) if mark == "█"} and len(below) == 4
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("items", [["a", "b,c"], ["a", "b", "c", "z", "kind", "a:b", "b:c", "a:c", "a:z"]], ids=len)
def test_the_curve_of_a_saved_result_is_that_of_the_data(fwl, model, tmp_path, items):
    saved, live, later = (tmp_path / name for name in ("saved.json", "live.svg", "later.svg"))
    words = "--rename", "a=Ability", "y=Wage"
    assert fwl("plot", *model, "--optional", *items, *words, "-o", live).code == 0
    fwl("fit", *model, "--optional", *items, "-o", saved)
    assert fwl("plot", saved, *words, "-o", later).code == 0
    assert live.read_bytes() == later.read_bytes()
    assert {"Ability", *(item.replace("a:", "Ability:") for item in items[1:]), "every item"} <= set(texts(live))
    assert any(text.startswith("Wage on x; with every subset of Ability") for text in texts(live))
