"""Models in a file, and the options of a table for a paper."""

import io
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

SAMPLES = Path(__file__).parents[2] / "sample_data"
FIT = ["fit", "penguins.csv", "--y", "body_mass_g", "--treat", "flipper_length_mm"]
MODELS = ["fit", "--config", "models.toml"]


@pytest.fixture(autouse=True)
def beside_the_penguins(tmp_path, monkeypatch):
    for name in ("penguins.csv", "models.toml"):
        shutil.copy(SAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def rows(run):
    assert run.code == 0, run.err
    return [" ".join(line.split()) for line in run.out.splitlines()]


def test_each_model_of_a_file_equals_its_own_fit(fwl):
    models = fwl(*MODELS, "--format", "json").json["models"]
    alone = fwl(*FIT, "--where", "sex is not null", "--se", "hc1", "--format", "json").fit
    assert [model["name"] for model in models] == ["Pooled", "Controls", "Within"]
    assert models[0]["fits"][0]["estimate"]["flipper_length_mm"] == pytest.approx(
        alone["estimate"]["flipper_length_mm"]
    )
    assert pl.read_csv(io.StringIO(fwl(*MODELS, "--format", "csv").out))["model"].to_list()[-1] == "Within"


def test_saved_models_give_the_same_table(fwl):
    assert fwl(*MODELS, "-o", "saved.json").out == ""
    assert fwl("table", "saved.json", "--stars").out == fwl(*MODELS, "--stars").out != ""


def test_one_read_of_a_pipe_serves_every_model(fwl, fwl_process):
    piped = fwl_process("fit", "-", *MODELS[1:], stdin=Path("penguins.csv").read_bytes())
    assert rows(piped) == rows(fwl(*MODELS))


def test_keep_orders_and_drop_removes(fwl):
    lines = rows(fwl(*FIT, "species", "sex", "--keep", "sex", "species", "--drop", "*Chinstrap"))
    assert [line.split()[0] for line in lines if "=" in line or "flipper" in line] == ["sex=male", "species=Gentoo"]


def test_groups_of_controls_the_mean_and_a_title(fwl):
    lines = rows(fwl(*MODELS, "--control-group", "Bill size=bill_*", "--mean", "--title", "Mass"))
    mean = pl.read_csv("penguins.csv", null_values="NA").drop_nulls("sex")["body_mass_g"].mean()
    assert lines[0] == "Mass" and {"Bill size no yes yes", "Outcome mean" + f" {mean:.0f}" * 3} <= set(lines)
    assert not any("bill_" in line for line in lines)


def test_only_what_the_user_typed_may_hold_latex(fwl):
    options = ["--rename", r"flipper_length_mm=$\ell_i$", "--title", r"\emph{Mass}", "-o", "t.tex"]
    fwl(*FIT, *options)
    assert r"$\ell" not in Path("t.tex").read_text()
    fwl(*FIT, *options, "--raw-latex")
    assert all(part in Path("t.tex").read_text() for part in (r"$\ell_i$ &", r"\caption{\emph{Mass}}", r"body\_mass"))
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t.tex}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", page], check=True, capture_output=True, timeout=60)


@pytest.mark.parametrize(
    ("first", "second", "row"),
    [
        ('controls = "year"', 'controls = "year"\ncategorical = "year"', "Control: year number category"),
        ('weights = "year"', 'freq-weights = "year"', "Frequency weights none year"),
        ('derive = "z = year"\ncontrols = "z"', 'derive = "z = year % 2"\ncontrols = "z"', "Derive z=year z=year % 2"),
        ("", "extra-df = 9", "Extra df 0 9"),
    ],
)
def test_different_models_never_read_the_same(fwl, first, second, row):
    shared = 'file = "penguins.csv"\ny = "body_mass_g"\ntreat = "flipper_length_mm"'
    Path("models.toml").write_text(f"{shared}\n[[model]]\n{first}\n[[model]]\n{second}\n")
    assert row in rows(fwl(*MODELS))


def test_a_spline_or_a_category_is_kept_and_renamed_whole(fwl):
    model = ["--y", "body_mass_g", "--treat", "year", "spline(bill_depth_mm,2)", "sex"]
    names = ["--rename", "spline(bill_depth_mm,2)=Depth", "sex=Sex"]
    lines = rows(fwl(*FIT[:2], *model, "--keep", "sex,spline(bill_depth_mm,2)", *names))
    assert [line.split()[0] for line in lines[3:9:2]] == ["Sex=male", "Depth[1]", "Depth[2]"]
    assert "Reference, Sex female" in lines and not any("year" in line for line in lines)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--treat year --controls bill_depth_mm 2*bill_depth_mm", "Dropped 2*bill_depth_mm"),
        ("--treat year --method poisson --exposure bill_depth_mm", "Exposure bill_depth_mm"),
        ("--treat sex --method experiment --split 1 1", "Split p 0.869"),  # 165 against 168
    ],
)
def test_a_paper_says_what_shaped_the_fit(fwl, options, said):
    assert said in " ".join(rows(fwl(*FIT[:4], *options.split(), "--stars")))


def test_brief_is_only_the_answer(fwl):
    header, _, answer = rows(fwl(*FIT, "--brief"))
    assert (header, answer.split()[:3]) == ("term coef SE t p 95% interval", ["flipper_length_mm", "49.69", "1.52"])


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ("--stars --format csv", "--stars"),
        ("--brief --format json", "--brief"),
        ("--raw-latex", "--format latex"),
        ("--keep wing", "flipper_length_mm"),
        ("--drop flipper*", "no term"),
        ("--control-group sex", "TEXT=COLS"),
        ("--config models.toml", "belong in models.toml"),
        ("-o penguins.csv", "is the input"),
        ("-o out.xlsx", "--format"),
        ("--weights absent --format csv -o models.toml", "absent"),
    ],
)
def test_a_refusal_writes_nothing(fwl, options, mention):
    run = fwl(*FIT, *options.split())
    assert (run.code, run.out) == (2, "") and mention in run.err
    assert all(path.read_bytes() == (SAMPLES / path.name).read_bytes() for path in Path().iterdir())


@pytest.mark.parametrize(
    ("options", "stream"),
    [
        ("table", "out"),
        ("markdown", "out"),
        ("json", "out"),
        ("csv", "err"),
        ("latex", "err"),
        ("table --brief", "err"),
    ],
)
def test_a_note_is_told_once_in_every_format(fwl, options, stream):
    Path("parts").mkdir()
    header, *rows = Path("penguins.csv").read_text().splitlines(keepends=True)
    for half in range(2):
        Path(f"parts/{half}.csv").write_text("".join([header, *rows[half::2]]))
    run = fwl("fit", "parts", *FIT[2:], "--format", *options.split())
    assert "2 files" in getattr(run, stream) and (run.out + run.err).count("2 files") == 1
