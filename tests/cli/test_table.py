import pytest

from fwl_cli.records.result import Absorbed, ColumnUse, Failure
from fwl_cli.report.formats.json_format import result_document, to_json
from tests.report.records import make_fit, make_result


@pytest.fixture
def saved(tmp_path):
    pooled = make_result(make_fit({"x": (-0.08502, 0.01907)}, controls={}))
    within = make_fit(
        {"x": (0.19989, 0.01749), "arm=b": (1.5, 0.85)},
        n=12345,
        controls={"age": ColumnUse("number")},
        absorbed={"firm": Absorbed(40, 39, True)},
        se_type="cluster",
        clusters={"firm": 40},
    )
    failures = [Failure("w", None, "No rows.")]
    results = {"a.json": pooled, "b.json": make_result(within, failures=failures, cluster=(("firm",),))}
    for name, result in results.items():
        (tmp_path / name).write_text(to_json(result_document(result)))
    return [tmp_path / name for name in results]


def cells(markdown):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines() if line.startswith("| ")]


@pytest.mark.parametrize(("typed", "shown"), [(["A,B"], ["A y", "B y"]), (["A, all", "B"], ["A, all y", "B y"])])
def test_commas_separate_labels_only_where_they_are_too_few(fwl, saved, typed, shown):
    assert cells(fwl("table", *saved, "--labels", *typed, "--format", "markdown").out)[0][1:] == shown


def test_fits_stand_side_by_side(fwl, saved):
    run = fwl("table", *saved, "--format", "markdown")
    assert cells(run.out) == [
        ["", "(1) y", "(2) y"],
        ["x", "-0.0850", "0.1999"],
        ["", "(0.0191)", "(0.0175)"],
        ["arm=b", "", "1.500"],
        ["", "", "(0.850)"],
        ["Control: age", "no", "yes"],
        ["firm effects", "no", "yes"],
        ["SE", "classical", "clustered"],
        ["Clustered by", "none", "firm"],
        ["Clusters", "none", "40"],
        ["N", "342", "12,345"],
        ["R²", "0.769", "0.769"],
    ]
    assert run.code == 0 and "b.json: no column for w: No rows." in run.err


def test_labels_names_decimals_and_stars(fwl, saved):
    options = ["--labels", "Pooled", "Within, 1990", "--rename", "arm=b=Arm B", "--decimals", "2", "--stars"]
    words = " ".join(fwl("table", *saved, *options).out.split())
    assert words.startswith("Pooled Within, 1990")
    assert "x -0.09*** 0.20*** (0.02) (0.02) Arm B 1.50* (0.85)" in words


def test_reads_a_pipe(fwl_process, saved):
    assert "-0.0850" in fwl_process("table", "-", stdin=saved[0].read_bytes()).out


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        (["--labels", "one"], "1 label for 2 fits"),
        (["--rename", "z=Z"], "arm=b"),
        (["--decimals", "-1"], "--decimals"),
        (["absent.json"], "absent.json"),
    ],
)
def test_refusals(fwl, saved, options, mention):
    run = fwl("table", *saved, *options)
    assert (run.code, run.out) == (2, "") and mention in run.err
