import csv
import io
import json
import resource
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

ROWS = 240
MODEL = ["--y", "y", "--treat", "x", "--controls", "c"]


@pytest.fixture(scope="module")
def frame():
    random, row = np.random.default_rng(3), np.arange(ROWS)
    worker, c = row // 6, random.normal(size=ROWS)
    effect = random.normal(size=ROWS)[worker]
    x = c + effect + random.normal(size=ROWS)
    y = 2 * x - c + effect + random.normal(size=ROWS) * (1 + abs(c))
    return pl.DataFrame(
        {
            "y": pl.Series(y).scatter([0, 1, 2, 3, 4, 50], None),  # which leaves the first worker alone
            "y2": pl.Series(y + random.normal(size=ROWS)).scatter([70], None),
            "x": pl.Series(x).scatter([ROWS - 1], None),
            "c": c,
            "arm": random.choice(["a b", "it's", "z"], ROWS),
            "worker": worker,
            "state": [f"s{number}" for number in worker // 4],
            "year": row % 6,
            "w": pl.Series(random.uniform(0.5, 3, ROWS)).scatter([20], 0.0),
            "count": random.integers(0, 4, ROWS),
            "signed": random.normal(1, 1, ROWS),
        }
    )


@pytest.fixture(scope="module")
def data(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "in.csv"
    frame.write_csv(path)
    frame.write_parquet(path.with_suffix(".parquet"))
    return path


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Several parts, and more than a pipe holds."""
    random, path = np.random.default_rng(4), tmp_path_factory.mktemp("large") / "in.parquet"
    frame = pl.DataFrame(random.normal(size=(700_000, 3)), schema=["y", "x", "c"]).with_row_index("row")
    frame.write_parquet(path, row_group_size=50_000)
    return path


def dense_residuals(design, target, weights=1.0):
    root = np.sqrt(weights) * np.ones(len(target))
    return target - design @ np.linalg.lstsq(design * root[:, None], target * root)[0]


def dummies(column):
    return column.to_dummies().to_numpy()


def command_in(run):
    """The arguments of the printed follow-up, if there is one."""
    assert run.code == 0, run.err
    lines = [line for line in run.err.splitlines() if line.startswith("fwl fit")]
    return shlex.split(lines[0])[1:] if lines else None


def figures(fits):
    return [[fit["n"], fit["df"], *term.values()] for fit in fits for term in fit["estimate"].values()]


def assert_same_figures(found, expected):
    np.testing.assert_allclose(figures(found), figures(expected), rtol=1e-7)


def test_residuals_are_those_of_dense_least_squares_on_one_sample(fwl, frame, data):
    run = fwl("residualize", data, *MODEL, "--y", "y2", "--treat", "arm", "--absorb", "worker", "--weights", "w")
    written = pl.read_csv(io.StringIO(run.out))
    added = ["y_resid", "y2_resid", "x_resid", "arm=it's_resid", "arm=z_resid"]
    assert written.columns == frame.columns + added
    used = ~np.isin(np.arange(ROWS), [0, 1, 2, 3, 4, 5, 20, 50, 70, ROWS - 1])
    sample = frame.filter(used)
    design = np.column_stack([sample["c"], dummies(sample["worker"])])
    targets = [sample["y"], sample["y2"], sample["x"], sample["arm"] == "it's", sample["arm"] == "z"]
    for name, target in zip(added, targets, strict=True):
        assert written[name].is_not_null().to_list() == used.tolist()
        expected = dense_residuals(design, target.cast(pl.Float64).to_numpy(), sample["w"].to_numpy())
        np.testing.assert_allclose(written[name].drop_nulls(), expected, atol=1e-10)


def test_rows_keep_their_places_across_parts(fwl, large, tmp_path):
    keep = "(row < 1000 or row > 450000) and row % 7 <> 0"
    assert fwl("residualize", large, *MODEL, "--where", keep, "-o", tmp_path / "out.parquet").code == 0
    written, source = pl.read_parquet(tmp_path / "out.parquet"), pl.read_parquet(large)
    assert_frame_equal(written.select(source.columns), source, check_exact=True)
    sample = source.filter(pl.sql_expr(keep))
    assert written.drop_nulls()["row"].equals(sample["row"])
    expected = dense_residuals(np.column_stack([np.ones(len(sample)), sample["c"]]), sample["y"].to_numpy())
    np.testing.assert_allclose(written["y_resid"].drop_nulls(), expected, atol=1e-10)


OPTIONS = [
    "",
    "--no-intercept --level 0.9",
    "--treat arm --se hc0",
    "--controls state --se hc1 --weights w",
    "--freq-weights count --absorb worker year",
    "--freq-weights count --cluster state --absorb worker",
    "--absorb worker year --cluster worker --weights w",
    "--absorb worker --keep-singletons --cluster state year",
    "--absorb year --cluster state:year",
    "--se nw --time year --panel worker --lags 2 --absorb year",
    "--extra-df 7",
    "--cluster state --df conventional",
    "--weights signed --where 'signed > 0'",
    "--derive 'half = W / 2' --derive 'v = half + 1' --derive 'c2 = c * c' --controls c2 --weights v",
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("source", [".csv", ".parquet"])
@pytest.mark.parametrize("name", ["out put.csv", "out.parquet"])
def test_the_follow_up_gives_the_full_model(fwl, data, tmp_path, options, source, name):
    model = [data.with_suffix(source), *MODEL, *shlex.split(options)]
    command = command_in(fwl("residualize", *model, "-o", tmp_path / name))
    assert_same_figures([fwl(*command, "--format", "json").fit], [fwl("fit", *model, "--format", "json").fit])


@pytest.mark.parametrize("options", [OPTIONS[2], OPTIONS[4], OPTIONS[6]])
def test_the_follow_up_runs_in_a_real_pipe(fwl, fwl_command, fwl_process, data, options):
    model, program = [*MODEL, *shlex.split(options)], shlex.join(fwl_command)
    printed = fwl_process("residualize", "-", *model, stdin=data.read_bytes()).err.splitlines()[-1]
    line = f"cat {shlex.quote(str(data))} | {program} residualize - {shlex.join(model)} | {program} {printed[4:]}"
    piped = subprocess.run(f"{line} --format json", shell=True, capture_output=True, check=True)
    assert_same_figures(json.loads(piped.stdout)["fits"], fwl("fit", data, *model, "--format", "json").json["fits"])


@pytest.mark.parametrize(("options", "reason"), [("--se hc3", "leverage"), ("--only --cluster state", "'state'")])
def test_no_command_is_printed_where_none_gives_the_se(fwl, data, options, reason):
    run = fwl("residualize", data, *MODEL, *options.split())
    assert command_in(run) is None
    assert reason in run.err
    assert len(run.out.splitlines()) == ROWS + 1


def test_no_command_is_printed_where_the_weights_would_be_read_back_as_other_numbers(fwl, frame, tmp_path):
    thousands = frame.select("y", "x", "c", w=pl.Series(["1.250", "900", "20"] * (ROWS // 3)))
    thousands.write_csv(source := tmp_path / "in.csv", separator=";", decimal_comma=True)
    model = [source, *MODEL, "--weights", "w", "--decimal", ","]
    assert command_in(fwl("residualize", *model)) is None
    assert command_in(fwl("residualize", *model, "-o", tmp_path / "out.parquet"))


def cycled(*cells):
    return pl.Series(list(cells) * (ROWS // len(cells)))


MONTHS = cycled(*(f"0{day}/{month:02}/2020" for day in (1, 2) for month in range(1, 7)))
AWKWARD_INPUTS = {
    "decimal commas": ({}, {"separator": ";", "decimal_comma": True}, "--weights w"),
    "levels that are one number": ({"g": cycled("1.1", "1.10", "2.1", "2.10", "3.5")}, {}, "--cluster g"),
    "NA as a code": ({"g": cycled("NA", "EU", "AS", "AF")}, {}, "--cluster g --na g="),
    "a word for missing": ({"w": cycled("1", "2", "gone", "3")}, {}, "--weights w --na w=gone"),
    "a number for missing": ({"w": cycled(1, 2, -9, 3)}, {}, "--weights w --na -9"),
    "a code that is a number": ({"w": cycled(*[1, 2, 3] * 13, 9999)}, {}, "--weights w --numeric w"),
    "a word outside the filter": ({"w": cycled("1", "2", "gone", "3")}, {}, "--weights w --where \"w <> 'gone'\""),
    "dates": ({"day": MONTHS}, {}, "--derive 'm = month(day)' --cluster m --date-order dmy"),
    "dates in the filter only": ({"day": MONTHS}, {}, "--where 'month(day) > 1' --weights w --date-order dmy"),
    "chosen lines": ({"state": cycled(*"abcdefg", "Total")}, {}, "--cluster state --lines 10-201"),
    "no header": ({}, {"include_header": False}, "--no-header --y c1 --treat c3 --controls c4 --cluster c7"),
}


@pytest.mark.parametrize(("columns", "style", "options"), AWKWARD_INPUTS.values(), ids=AWKWARD_INPUTS)
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_the_follow_up_reads_its_columns_as_the_model_did(fwl, frame, tmp_path, columns, style, options, name):
    frame.with_columns(**columns).write_csv(source := tmp_path / "in.csv", **style)
    model = [source, *([] if "--y" in options else MODEL), *shlex.split(options)]
    command = command_in(fwl("residualize", *model, "-o", tmp_path / name))
    assert_same_figures([fwl(*command, "--format", "json").fit], [fwl("fit", *model, "--format", "json").fit])


def test_no_command_is_printed_where_the_output_loses_what_the_format_said(fwl, frame, tmp_path):
    frame.with_columns(g=cycled("1", "1.0", "+1", "2", "3")).write_parquet(source := tmp_path / "in.parquet")
    model = [source, *MODEL, "--cluster", "g"]
    assert command_in(fwl("residualize", *model)) is None
    command = command_in(fwl("residualize", *model, "-o", tmp_path / "out.parquet"))
    assert fwl(*command, "--format", "json").fit["clusters"] == {"g": 5}
    labels = {"year": dict(enumerate("abcdef"))}
    pyreadstat.write_dta(
        frame.select("y", "x", "c", "year"), source := tmp_path / "in.dta", variable_value_labels=labels
    )
    weights = ["--derive", "k = case when year = 'b' then 5 else 1 end", "--weights", "k"]
    assert "value labels" in fwl("residualize", source, *MODEL, *weights).err


@pytest.mark.parametrize(
    "options", ["", "--where \"state <> 'Total'\"", "--where \"state <> 'Total'\" --cluster state"]
)
def test_the_follow_up_of_a_file_with_a_total(fwl, frame, tmp_path, options):
    rows = frame.select("state", "y", "x", "c").drop_nulls()
    pl.concat([rows, rows.sum().with_columns(state=pl.lit("Total"))]).write_csv(source := tmp_path / "in.csv")
    model = [source, *MODEL, *shlex.split(options)]
    command = command_in(fwl("residualize", *model, "-o", tmp_path / "out.csv"))
    assert_same_figures([fwl(*command, "--format", "json").fit], [fwl("fit", *model, "--format", "json").fit])


def test_text_that_parquet_stores_stays_text(fwl, frame, tmp_path):
    stored = frame.with_columns(pl.col("worker", "c").cast(pl.String))
    stored.write_parquet(source := tmp_path / "in.parquet")
    assert fwl("residualize", source, "--y", "y", "--absorb", "worker", "-o", tmp_path / "out.parquet").code == 0
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet").drop("y_resid"), stored)


def test_a_lone_column_keeps_its_empty_rows(fwl, data):
    run = fwl("residualize", data, "--y", "y", "--controls", "c", "--only")
    rows = list(csv.reader(io.StringIO(run.out)))
    assert (rows[:2], len(rows)) == ([["y_resid"], [""]], ROWS + 1)
    assert "--extra-df 2" in run.err


AWKWARD = [
    ["", "y", "x", "^id$", "note", "note", "*"],
    ["0", "1.50", "+1e0", "007", "=1+1", 'say "a, b"', "12345678901234567890123"],
    ["1", "NA", "2", "010", "two\nlines", "", "1"],
    ["2", "3", "4", "7", "NA", "[red]", "2"],
    ["3", " 2.0 ", "3", "8", "é", "<&>", "3"],
    ["4", "7", "4.5", "9", "", "50%_x", "4"],
]


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def test_cells_are_copied_as_they_are(fwl, tmp_path):
    run = fwl("residualize", write_rows(tmp_path / "in.csv", AWKWARD), "--y", "y", "--treat", "x")
    assert [row[:-2] for row in csv.reader(io.StringIO(run.out))] == AWKWARD


def test_parquet_gets_integers_where_every_cell_is_one(fwl, tmp_path):
    rows = 300_000  # several parts, with the only fraction in the last
    numbers = pl.int_range(rows, eager=True)
    text = numbers.cast(pl.String)
    columns = {"y": numbers % 7, "^n$": text.clone().scatter(1, "NA"), "point": text + ".0"}
    pl.DataFrame(columns | {"late": text.clone().scatter(rows - 1, "0.5")}).write_csv(source := tmp_path / "in.csv")
    assert fwl("residualize", source, "--y", "y", "-o", tmp_path / "out.parquet").code == 0
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written.dtypes[:4] == [pl.Int64, pl.Int64, pl.Float64, pl.Float64]
    assert written.row(1)[:4] == (1, None, 1, 1) and written["late"][-1] == 0.5


def test_without_a_treatment_the_options_still_give_the_full_model(fwl, data, tmp_path):
    held = ["--controls", "c", "--absorb", "worker", "--weights", "w", "--cluster", "state"]
    run = fwl("residualize", data, "--y", "y", "x", *held, "-o", tmp_path / "out.csv")
    options = shlex.split(run.err.splitlines()[-1])
    found = fwl("fit", tmp_path / "out.csv", "--y", "y_resid", "--treat", "x_resid", *options, "--format", "json").fit
    full = fwl("fit", data, "--y", "y", "--treat", "x", *held, "--format", "json").fit
    for key in ("coef", "se"):
        assert found["fwl"]["x_resid"][key] == pytest.approx(full["fwl"]["x"][key])


def test_parquet_gets_numbers_where_a_text_file_holds_numbers(fwl, tmp_path):
    source = write_rows(tmp_path / "in.csv", [row[1:5] + row[6:] for row in AWKWARD])
    assert fwl("residualize", source, "--y", "y", "-o", tmp_path / "out.parquet").code == 0
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written["y"].to_list() == [1.5, None, 3, 2, 7]
    assert written["^id$"].to_list() == ["007", "010", "7", "8", "9"]
    assert str(written["*"][0]) == "12345678901234567890123"


def test_a_name_never_becomes_a_formula_among_the_residuals_alone(fwl, tmp_path):
    source = write_rows(tmp_path / "in.csv", [["=1+1", "x"], [1, 2], [3, 5], [2, 2], [7, 1]])
    command = command_in(fwl("residualize", source, "--y", "=1+1", "--treat", "x", "--only", "-o", tmp_path / "o.csv"))
    assert (tmp_path / "o.csv").read_text().startswith("'=1+1_resid,")
    assert fwl(*command).code == 0


@pytest.mark.parametrize(
    ("options", "code", "reason"),
    [
        ("--by year", 2, "--by"),
        ("--derive 'x_resid = c'", 2, "x_resid"),
        ("--derive 'copy = 2 * c' --treat copy", 3, "copy"),
        ("--derive 'copy = 2 * c' --y copy", 3, "copy"),
    ],
)
def test_a_refusal_writes_nothing(fwl, data, options, code, reason):
    run = fwl("residualize", data, *MODEL, *shlex.split(options))
    assert (run.code, run.out) == (code, "")
    assert reason in run.err


def test_a_warning_about_the_filter_needs_no_treatment(fwl, data):
    for treat in ([], ["--treat", "x"]):
        run = fwl("residualize", data, "--y", "y", *treat, "--where", "state <> 'nowhere'")
        assert run.err.count("[unmatched_text]") == 1


def test_a_name_that_is_taken_is_refused(fwl, data, tmp_path):
    fwl("residualize", data, *MODEL, "-o", once := tmp_path / "once.csv")
    again = fwl("residualize", once, *MODEL)
    assert (again.code, again.out, "y_resid" in again.err) == (2, "", True)
    assert fwl("residualize", once, *MODEL, "--only").code == 0


def test_a_closed_pipe_ends_quietly(fwl_command, large):
    line = shlex.join([*fwl_command, "residualize", str(large), *MODEL])
    done = subprocess.run(f"{line} | head -1", shell=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("row,y,x,c,y_resid,x_resid\n", "")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_write_that_fails_midway_leaves_the_old_file(fwl_process, large, tmp_path, name):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    (tmp_path / name).write_text("old")
    run = fwl_process("residualize", large, *MODEL, "-o", tmp_path / name, preexec_fn=limit_file_size)
    assert (run.code, "Cannot write" in run.err) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_a_full_disk_under_standard_output_is_an_error(fwl_process, data):
    with Path("/dev/full").open("wb") as full:
        run = fwl_process("residualize", data, *MODEL, stdout=full)
    assert (run.code, "no space left" in run.err, "fwl fit" in run.err) == (2, True, False)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_ctrl_c_leaves_no_partial_file(fwl_command, large, tmp_path, name):
    arguments = [*fwl_command, "residualize", large, *MODEL, "-o", tmp_path / name]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        while not any(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert "Traceback" not in errors
    # On a busy machine the signal can come after the last row.
    if (tmp_path / name).exists():
        assert (pl.read_csv if name == "out.csv" else pl.read_parquet)(tmp_path / name).height == 700_000
    else:
        assert (process.returncode, errors) == (130, "")
    assert {path.name for path in tmp_path.iterdir()} <= {name}


@pytest.mark.parametrize(
    "ending", ["in.csv -o in.csv", "in.csv -o ./link.csv", "- -o in.csv < in.csv", "in.csv >> in.csv"]
)
def test_the_input_is_never_written(fwl_command, data, tmp_path, ending):
    (tmp_path / "in.csv").write_bytes(data.read_bytes())
    (tmp_path / "link.csv").symlink_to("in.csv")
    line = f"{shlex.join(fwl_command)} residualize {ending} {shlex.join(MODEL)}"
    done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "is the input" in done.stderr) == (2, True)
    assert (tmp_path / "in.csv").read_bytes() == data.read_bytes()


def test_a_column_for_each_of_many_levels_counts_against_memory(fwl, tmp_path):
    random, path, out = np.random.default_rng(0), tmp_path / "in.parquet", tmp_path / "out.parquet"
    pl.DataFrame({"y": random.normal(size=150_000), "t": random.integers(0, 100, 150_000)}).write_parquet(path)
    command = ["residualize", path, "--y", "y", "--treat", "t", "--categorical", "t", "-o", out]
    refused = fwl(*command, "--memory", "450M")
    assert refused.code == 2 and "Writing 100 columns" in refused.err and not out.exists()
    assert fwl(*command, "--memory", refused.err.split("--memory ")[1].split(",")[0]).code == 0
