import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

SAMPLES = Path(__file__).parents[2] / "sample_data"
MODEL = ["--y", "bill_depth_mm", "--treat", "bill_length_mm", "--controls", "species"]
CHECK = ["check", "penguins.csv", *MODEL]


@pytest.fixture(autouse=True)
def beside_the_penguins(tmp_path, monkeypatch):
    shutil.copy(SAMPLES / "penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


def totals(path="report.xml"):
    root = ElementTree.parse(path).getroot()
    return [len(root.findall(f".//{tag}")) for tag in ("testcase", "failure", "error")]


def test_the_sample_check_file_passes(fwl_process):
    run = fwl_process("check", "--config", SAMPLES / "fwl.toml", "--junit", "report.xml")
    assert run.code == 0, run.out + run.err
    assert totals() == [6, 0, 0]


def test_a_failure_from_a_pipe_is_exit_1_with_the_actual_values(fwl_process):
    expect = ["--expect", "coef > 0", "--expect", "n >= 1000 and vif < 10"]
    run = fwl_process("check", "-", *MODEL, *expect, "--junit", "report.xml", stdin=Path("penguins.csv").read_bytes())
    assert run.code == 1 and totals() == [2, 1, 0]
    assert "pass  bill_depth_mm on bill_length_mm: coef > 0 (coef = 0.199894)" in run.out
    assert "FAIL  bill_depth_mm on bill_length_mm: n >= 1000 and vif < 10 (n = 342, vif = 3.42242)" in run.out


def test_csv_and_latex(fwl):
    command = [*CHECK, "--expect", "n > 0", "--expect", "coef < 0", "--format"]
    run = fwl(*command, "csv")
    assert run.code == 1 and pl.read_csv(run.out.encode()).select("status", "rule", "actual").rows() == [
        ("pass", "n > 0", "n = 342"),
        ("fail", "coef < 0", "coef = 0.199894"),
    ]
    assert r"coef \textless{}" in fwl(*command, "latex").out


def test_markdown_and_json(fwl):
    command = [*CHECK, "--expect", "n > 0", "--expect", "coef < 0", "--format"]
    markdown = fwl(*command, "markdown").out
    assert markdown.startswith("**1 passed, 1 failed**") and markdown.index("**FAIL**") < markdown.index("| pass")
    document = fwl(*command, "json").json
    assert not document["passed"] and [each["passed"] for each in document["checks"][0]["verdicts"]] == [True, False]


@pytest.mark.parametrize(
    ("args", "code", "mention"),
    [
        (CHECK, 2, "nothing to check"),
        (["check", "--expect", "n > 0"], 2, "FILE"),
        (["check", "penguins.csv", "--expect", "n > 0"], 2, "--y"),
        (["check", "absent.csv", *MODEL, "--expect", "n > 0"], 2, "absent.csv"),
        ([*CHECK, "--expect", "slope > 0"], 2, "slope"),
        ([*CHECK, "--expect", "n > 0", "--max-drift", "2"], 2, "--baseline"),
        ([*CHECK, "--baseline", "old.json", "--max-drift", "nan"], 2, "--max-drift"),
        ([*CHECK, "--baseline", "old.json"], 2, "old.json"),
        ([*CHECK, "--baseline", "penguins.csv"], 2, "not JSON"),
        ([*CHECK, "--treat", "sex", "--expect", "coef > 0"], 2, "--reference 'sex=female'"),
        ([*CHECK, "--treat", "bill_length_mm:sex", "--expect", "coef > 0"], 2, "--reference 'sex="),
        ([*CHECK, "--config", "fwl.toml"], 2, "--config"),
        (["check", "--config", "fwl.toml", "--expect", "n > 0"], 2, "--config"),
        ([*CHECK, "--expect", "n > 0", "--junit", "penguins.csv"], 2, "input"),
        ([*CHECK, "--expect", "n > 0", "--junit", "no/such/report.xml"], 2, "folder"),
        ([*CHECK, "--expect", "n > 0", "--junit", "-"], 2, "standard output"),
        ([*CHECK, "--expect", "n >= 0", "--where", "year < 0"], 3, "rows"),
        ([*CHECK, "--expect", "n >= 0", "--where", "year < 0", "--by", "sex"], 3, ""),
    ],
)
def test_what_cannot_be_judged_never_passes(fwl, args, code, mention):
    run = fwl(*args)
    assert (run.code, run.out) == (code, "") and mention in run.err
    assert Path("penguins.csv").read_bytes() == (SAMPLES / "penguins.csv").read_bytes()


def test_an_error_replaces_an_earlier_junit_file(fwl):
    fwl(*CHECK, "--expect", "n > 0", "--junit", "report.xml")
    assert fwl(*CHECK, "--expect", "n > 0", "--weights", "absent", "--junit", "report.xml").code == 2
    assert totals() == [1, 0, 1]


def test_a_group_that_cannot_be_estimated_is_exit_3(fwl):
    model = ["--y", "body_mass_g", "--treat", "island", "--reference", "island=Biscoe", "--by", "species"]
    run = fwl("check", "penguins.csv", *model, "--expect", "n > 0")
    assert run.code == 3 and "pass  body_mass_g, species=Adelie" in run.out and "ERROR species=Gentoo" in run.out


def test_a_baseline_passes_a_fresh_sample_and_fails_a_changed_one(fwl):
    def write(seed, slope):
        x, noise = np.random.default_rng(seed).normal(size=(2, 2000))
        pl.DataFrame({"y": slope * x + noise, "x": x, "z": noise + x**2}).write_csv("d.csv")

    model = ["d.csv", "--y", "y", "--treat", "x"]
    write(0, 1.0)
    Path("old.json").write_text(fwl("fit", *model, "--format", "json").out)
    check = ["check", *model, "--baseline", "old.json"]
    assert fwl(*check, "--max-change", "0").code == 0
    write(1, 1.0)
    assert [fwl(*check, *more).code for more in ([], ["--max-change", "1e-6"], ["--controls", "z"])] == [0, 1, 2]
    write(1, 1.2)
    assert [fwl(*check, *more).code for more in ([], ["--max-drift", "inf"], ["--junit", "old.json"])] == [1, 0, 2]


def test_one_checks_error_does_not_stop_the_rest(fwl):
    entries = {
        "misspelt": 'expct = "n > 0"',
        "no file": 'file = "absent.csv"',
        "no rows": 'where = "year < 0"',
        "fails": 'expect = "coef > 0"',
        "passes": "",
    }
    defaults = '[defaults]\nfile = "penguins.csv"\ny = "bill_depth_mm"\ntreat = "bill_length_mm"\nexpect = "n > 0"\n'

    def run(names):
        Path("fwl.toml").write_text(defaults + "".join(f'[[check]]\nname = "{n}"\n{entries[n]}\n' for n in names))
        return fwl("check", "--config", "fwl.toml", "--format", "json", "--junit", "report.xml", "--memory", "4G")

    whole = run(entries)
    assert [check["status"] for check in whole.json["checks"]] == ["error", "error", "error", "fail", "pass"]
    assert (whole.code, totals()) == (2, [5, 1, 3]) and "error: misspelt: fwl.toml: Unknown key 'expct'" in whole.err
    assert [run(list(entries)[start:]).code for start in (2, 3, 4)] == [3, 1, 0]


TRIAL = ["check", "trial.csv", "--y", "revenue", "--treat", "arm", "--reference", "arm=A", "--baseline", "old.json"]


def trial(seed=0):
    """With no effect, so that the coefficient's drift shows nothing."""
    return pl.DataFrame({"revenue": np.random.default_rng(seed).normal(size=1800), "arm": list("ABC") * 600})


@pytest.mark.parametrize(
    ("damage", "rule", "options"),
    [
        (lambda d: d.with_columns(pl.col("revenue") * 100), "SE ratio", "--max-se-ratio 150"),
        (lambda d: pl.concat([d, d]), "change in n", "--max-n-change 1 --max-arm-change inf"),
        (lambda d: d.filter(pl.int_range(pl.len()) % 9 != 1), "change in arm B", "--max-arm-change 0.34"),
    ],
)
def test_a_baseline_catches_damage_that_leaves_the_coefficient(fwl, damage, rule, options):
    trial().write_csv("trial.csv")
    assert fwl(*TRIAL, "--update-baseline").code == 0
    trial(1).write_csv("trial.csv")
    assert fwl(*TRIAL).code == 0
    damage(trial(1)).write_csv("trial.csv")
    run = fwl(*TRIAL)
    assert run.code == 1 and any(line.startswith("FAIL") and rule in line for line in run.out.splitlines())
    assert fwl(*TRIAL, *options.split()).code == 0
    accepted = " ".join(fwl(*TRIAL, "--update-baseline").out.split())
    assert "Accepted for revenue" in accepted and rule in accepted
    assert fwl(*TRIAL, "--max-change", "0").code == 0


@pytest.mark.parametrize(
    ("options", "code"),
    [("--expect n<0", 1), ("--weights absent", 2), ("--by arm", 3), ("--where revenue>9", 3), ("--junit old.json", 2)],
)
def test_an_update_that_does_not_pass_keeps_the_old_baseline(fwl, options, code):
    trial().write_csv("trial.csv")
    fwl(*TRIAL, "--update-baseline")
    before = Path("old.json").read_bytes()
    assert fwl(*TRIAL, "--update-baseline", *options.split()).code == code
    assert Path("old.json").read_bytes() == before


def test_an_update_replaces_nothing_but_a_result(fwl):
    trial().write_csv("trial.csv")
    Path("old.json").write_text('{"mine": 1}')
    assert fwl(*TRIAL, "--update-baseline").code == 2
    assert Path("old.json").read_text() == '{"mine": 1}'


def test_two_models_cannot_update_one_baseline(fwl):
    shared = 'file = "penguins.csv"\ntreat = "year"\nbaseline = "b.json"\n'
    Path("fwl.toml").write_text(shared + '[a]\ny = "body_mass_g"\n[b]\ny = "bill_depth_mm"')
    run = fwl("check", "--config", "fwl.toml", "--update-baseline")
    assert (run.code, "its own baseline" in run.err, Path("b.json").exists()) == (2, True, False)


def test_data_on_the_command_line_replace_those_of_the_check_file(fwl):
    checks = 'file = "penguins.csv"\ny = "body_mass_g"\ntreat = "flipper_length_mm"\nexpect = "n < 100"\n[a]\n[b]\n'
    Path("fwl.toml").write_text(checks)
    pl.read_csv("penguins.csv").head(50).write_csv("few.csv")
    assert [fwl("check", *file, "--config", "fwl.toml").code for file in ([], ["few.csv"])] == [1, 0]
    Path("fwl.toml").write_text(checks + 'file = "other.csv"')
    assert "several data files" in fwl("check", "few.csv", "--config", "fwl.toml").err
