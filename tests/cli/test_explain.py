import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.analyses.explain.brute import Brute, simulated

MODEL = ("--y", "y", "--treat", "x", "--controls", "a", "g")
NUMBERS = ("shifts", "robustness_value", "robustness_value_alpha", "bounds", "influential_rows", "flips")


@pytest.fixture
def write(tmp_path):
    def call(data):
        pl.DataFrame(data).write_csv(tmp_path / "data.csv")
        return tmp_path / "data.csv"

    return call


@pytest.fixture
def file(write):
    return write(simulated())


def prose(run):
    assert run.code == 0, run.err
    assert max(map(len, run.out.splitlines())) <= 80
    return " ".join(run.out.split())


def test_json_adds_to_the_fit(fwl, file):
    explained, fitted = (fwl(command, file, *MODEL, "--format", "json").fit for command in ("explain", "fit"))
    found = explained.pop("explain")["x"]
    assert explained | {"timings": 0} == fitted | {"timings": 0}
    assert found["shifts"] == approx(Brute.of(simulated(), controls="a g").shifts())
    assert list(found["influential_rows"][0]) == ["row", "change"]
    assert found["bounds"] is None and found["undefined"] == {}


def test_csv_holds_the_single_figures_and_latex_the_report(fwl, file):
    args = ("explain", file, *MODEL, "--benchmark", "a", "g", "--show-controls", "--format")
    found = fwl(*args, "json").fit["explain"]["x"]
    rows = pl.read_csv(fwl(*args, "csv").out.encode())
    row = rows.row(by_predicate=pl.col("term") == "x", named=True)
    assert found["benchmark"] == "a + g" and row["bound1_coef"] == found["bounds"][0]["coef"]
    assert row["shift_a"] + row["shift_g"] == approx(row["coef"] - row["raw_coef"])
    assert row["robustness_value"] == approx(found["robustness_value"]) and rows["noise"].count() == 1
    assert r"\toprule" in fwl(*args, "latex").out


def test_the_report_has_every_part(fwl, file):
    args = ("explain", file, *MODEL, "--benchmark", "a", "--cluster", "h")
    text, found = prose(fwl(*args)), fwl(*args, "--format", "json").fit["explain"]["x"]
    for words in (
        f"a {found['shifts']['a']:+.4f}"[:-2],
        f"explain {found['robustness_value']:.1%} of the remaining variance",
        "rest on classical errors, not on the clustered ones",
        "1× a",
        f"Removing {found['flips']['sign']['size']} rows",
        f"is {found['concentration']['top_share']:.1%}",
        f"g={found['concentration']['levels']['g'][0]['level']}",
    ):
        assert words in text


def test_instruments_leave_only_the_se(fwl, file):
    args = ("explain", file, *MODEL, "--instruments", "z", "--benchmark", "a")
    fit = fwl(*args, "--format", "json").fit
    found = fit["explain"]["x"]
    assert set(found["undefined"]) == {*NUMBERS, "concentration"}
    assert all(found[part] is None for part in found["undefined"])
    assert found["se_factors"]["classical_se"] == approx(fit["fwl"]["x"]["se"])
    assert prose(fwl(*args)).count("Not defined") == 4


def test_an_exact_fit_has_no_sensitivity_or_influence(fwl, write):
    data = simulated()
    file = write(data | {"y": 2 * data["x"] + data["a"]})
    found = fwl("explain", file, *MODEL, "--format", "json").fit["explain"]["x"]
    assert found["robustness_value"] is None and found["influential_rows"] is None
    assert found["shifts"]["g"] == approx(0, abs=1e-12)
    assert "fits every row exactly" in prose(fwl("explain", file, *MODEL))


def test_one_degree_of_freedom(fwl, write):
    assert "no degrees of freedom" in prose(fwl("explain", write(simulated(3)), *MODEL[:4]))


def test_a_coefficient_of_zero(fwl, write):
    file = write({"x": [0, 1] * 4, "y": [1, 1, 2, 2, 4, 4, 9, 9]})
    found = fwl("explain", file, *MODEL[:4], "--format", "json").fit["explain"]["x"]
    assert found["robustness_value"] == approx(0, abs=1e-12) and found["flips"]["sign"] is None


def test_many_fits_get_a_line_each_and_failures_are_listed(fwl, write):
    data = simulated(300)
    data["x"][data["g"] == "g5"] = 1
    run = fwl("explain", write(data), *MODEL[:-1], "--by", "g", "--benchmark", "a")
    assert run.code == 3 and "g=g5" in run.err
    assert [line.split()[0] for line in run.out.splitlines() if line.startswith("g=")] == [
        f"g=g{i}" for i in range(5)
    ] * 2


def test_a_pipe_is_read_once(fwl, fwl_process, file):
    args = (*MODEL, "--benchmark", "g", "--format", "json")
    piped = fwl_process("explain", "-", *args, stdin=file.read_bytes()).fit["explain"]["x"]
    assert piped["flips"]["sign"]["rows"] == fwl("explain", file, *args).fit["explain"]["x"]["flips"]["sign"]["rows"]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (("--benchmark", "b"), "Add it to --controls"),
        (("--benchmark", "x"), "not held fixed"),
        (("--benchmark", "nothing"), "no column 'nothing'"),
        (("--format", "xml"), "markdown"),
    ],
)
def test_refusals(fwl, file, extra, words):
    run = fwl("explain", file, *MODEL, *extra)
    assert (run.code, run.out) == (2, "") and words in run.err


def test_a_benchmark_that_adds_nothing_gives_no_bounds(fwl, file):
    run = fwl("explain", file, *MODEL, "twice", "--derive", "twice = 2 * a", "--benchmark", "a")
    assert "No bounds. a adds nothing" in prose(run) and "a + twice" in run.out


def test_levels_stay_text(fwl, write):
    data = simulated()
    file = write(data | {"g": np.char.add("\x1b[31m*|", data["g"])})
    assert "\x1b" not in fwl("explain", file, *MODEL).out
    assert r"\[31m\*\|g" in fwl("explain", file, *MODEL, "--format", "markdown").out


def test_shown_controls_are_printed(fwl, file):
    assert "(Intercept)" in prose(fwl("explain", file, *MODEL, "--show-controls"))
