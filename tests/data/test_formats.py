"""One table, saved as other programs save it, through the command line."""

import gzip
import lzma
import os
import random
import signal
import subprocess
import sys
import time
import zipfile
from importlib import import_module
from pathlib import Path

import polars as pl
import pytest

from fwl_cli.data.csv import delimited
from fwl_cli.data.files.spool import _ZSTD

MODEL = ("--y", "y", "--treat", "x", "--controls", "age", "g", "--format", "json")
TOWNS = ["Zürich", "Genève", "Bern"]
HEADER = ["y", "x", "age", "g"]


def make_rows():
    rng = random.Random(1)
    return [
        [rng.randrange(90_000, 180_000) / 100, rng.randrange(900) / 100, rng.randrange(20, 60), rng.choice(TOWNS)]
        for _ in range(120)
    ]


ROWS = make_rows()
FRAME = pl.DataFrame(ROWS, schema=HEADER, orient="row")
SUMS = [sum(row[at] for row in ROWS) for at in range(3)]
MEANS = ",".join(f"{total / len(ROWS):.2f}" for total in SUMS)


def text(rows=ROWS, separator=",", end="\n", header=HEADER):
    return "".join(separator.join(map(str, row)) + end for row in ([header] if header else []) + rows)


def spelt(position, spell):
    return [[spell(cell) if at == position else cell for at, cell in enumerate(row)] for row in ROWS]


def as_r(separator):
    rows = [[f'"{number}"', *row[:3], f'"{row[3]}"'] for number, row in enumerate(ROWS, 1)]
    return text(rows, separator, header=[f'"{name}"' for name in HEADER])


def figures(run):
    fit = run.fit
    return pytest.approx([fit["n"], fit["parameters"], fit["fwl"]["x"]["coef"], fit["fwl"]["x"]["se"]], rel=1e-9)


@pytest.fixture
def fit(fwl, tmp_path):
    def call(content, *options):
        if isinstance(content, str | bytes):
            (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
            content = tmp_path / "data"
        return fwl("fit", content, *MODEL, *options)

    return call


@pytest.fixture
def clean(fit):
    return figures(fit(text())).expected


def assert_refused(run, *mentions):
    assert (run.code, run.out) == (2, "")
    assert all(mention in " ".join(run.err.split()) for mention in mentions), run.err


BODY = text(separator="|", header=None)
SAME = {
    "R": as_r(" "),
    "R with tabs": as_r("\t"),
    "psql": "y|x|age|g\n--+--+--+--\n" + BODY + "(120 rows)\n\n",
    "sqlcmd": "y|x|age|g\r\n--|--|--|--\r\n" + BODY + "\r\n(120 rows affected)\r\n",
    "MySQL": "+--+\n|y|x|age|g|\n+--+\n" + text([["", *row, ""] for row in ROWS], "|", header=None) + "+--+\n",
    "Excel's separator line": "sep=!\n" + text(separator="!"),
    "tildes": text(separator="~"),
    "a long preamble": "# note\n" * 400 + text(),
    "accounting": text(spelt(0, lambda y: f" $   {y:,.2f} "), ";"),
    "invisible marks": text(spelt(2, lambda age: f"\u200e{age}")),
    "DOS": text().rstrip() + "\x1a",
    "Excel for Mac": text([[*row, '"a\nb"'] for row in ROWS], end="\r", header=[*HEADER, "note"]).encode("mac_roman"),
    **{encoding: text().encode(encoding) for encoding in ("cp1252", "cp850", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("name", SAME)
def test_other_programs_text(fit, clean, monkeypatch, name):
    monkeypatch.setattr(delimited, "PART_BYTES", (700, 700))
    assert figures(fit(SAME[name])) == clean


GROUPED = [[f"{round(y):,}".replace(",", "."), round(x), *rest] for y, x, *rest in ROWS]
REFUSED = {
    "means": (text() + MEANS + ",\n", "mean", "line 122"),
    "a rounded total above means": (text() + f"{SUMS[0]:.0f},,,\n{MEANS},\n", "total", "line 122"),
    "a label in a later column": (text() + "5,5,5,Total\n", "summary", "line 122"),
    "a total on top": (text([[5, 5, 5, "Total"], *ROWS]), "summary", "line 2"),
    "an error among levels": (text([*ROWS, [5, 5, 5, "#REF!"]]), "#REF!", "line 122"),
    "formulas": (text(spelt(2, '="{}"'.format)), "age", "plain number"),
    "units": (text(spelt(2, "{}y".format)), "age", "plain number"),
    "currency codes": (text(spelt(2, "CHF {}".format)), "age", "plain number"),
    "NumPy's repr": (text(spelt(1, "np.float64({})".format)), "x", "plain number"),
    "thousands beside hundreds": (text(GROUPED, "\t"), "--decimal"),
    "thousands beside an unused decimal comma": (
        text([[*row, "1,5"] for row in GROUPED if "." in row[0]], "\t", header=[*HEADER, "z"]),
        "--decimal",
    ),
    "an unquoted decimal comma": (text(spelt(0, lambda y: str(y).replace(".", ","))), "Line 2", "5 cells"),
    "stray quotes around an empty row": (text() + '1,2,3,"a\n\nNA,2,3,b\n1,2,3,c"\n', "Line 122", "quote"),
    "two encodings": (text().encode() + "1,2,3,é\n".encode("cp1252"), "Line 122", "--encoding"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(fit, name):
    content, *mentions = REFUSED[name]
    assert_refused(fit(content), *mentions)


def test_a_total_of_many_parts(fit, monkeypatch):
    monkeypatch.setattr(delimited, "PART_BYTES", (700, 700))
    assert_refused(fit(text() + f"{SUMS[0]:.2f},,,\n"), "total", "line 122")


def test_ordinary_last_rows_are_no_summary(fit):
    rare = [[y, int(at in (0, 299)), *rest] for at, (y, _, *rest) in enumerate((ROWS * 3)[:300])]
    assert fit(text(rare)).fit["n"] == 300
    assert fit(text() + "1300.5,4.1,40,average\n").fit["n"] == 121


def test_a_guessed_encoding_is_said_and_can_be_overridden(fwl, fit, tmp_path):
    assert [note["code"] for note in fit(text().encode("cp1252")).json["notes"]] == ["encoding"]
    (path := tmp_path / "data").write_bytes(text([row[:2] for row in ROWS], header=["płaca", "x"]).encode("cp1250"))
    command = ("fit", path, "--y", "płaca", "--treat", "x", "--format", "json")
    assert_refused(fwl(*command), "--encoding")
    assert fwl(*command, "--encoding", "cp1250").fit["outcome"] == "płaca"


@pytest.mark.parametrize("module", [gzip, lzma, import_module(_ZSTD)], ids=lambda module: module.__name__)
def test_archives(fit, clean, module):
    packed = module.compress(text().encode())
    assert figures(fit(packed)) == clean
    assert_refused(fit(packed[:-3]), "cut off")


def test_a_zip_of_one_file(fit, clean, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", text())
    assert figures(fit(path)) == clean


@pytest.mark.parametrize("columns", [HEADER, ["x"]])
def test_numbers_stored_as_text(fwl, fit, clean, tmp_path, columns):
    FRAME.cast(dict.fromkeys(columns, pl.String)).write_parquet(path := tmp_path / "a.parquet")
    assert figures(fit(path)) == clean
    fwl("residualize", path, "--y", "y", "--controls", "g", "-o", copy := tmp_path / "b.parquet")
    assert pl.read_parquet(copy)["x"].dtype == pl.String


@pytest.mark.parametrize("write", ["write_dta", "write_sav", "write_xport"])
def test_statistical_packages(fit, clean, tmp_path, write):
    getattr(pytest.importorskip("pyreadstat"), write)(FRAME, str(path := tmp_path / "file"))
    assert figures(fit(path)) == clean


@pytest.fixture
def workbook(tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter")
    pytest.importorskip("fastexcel")

    def save(**sheets):
        with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for row, cells in enumerate(rows):
                    for column, cell in enumerate(cells):
                        if str(cell).startswith("#"):
                            sheet.write_formula(row, column, "=1/0", None, cell)
                        else:
                            sheet.write(row, column, cell)
        return path

    return save


def test_excel_finds_the_sheet_and_the_header(fit, clean, workbook):
    assert figures(fit(workbook(notes=[["Read me"]], data=[["A survey"], [], HEADER, *ROWS]))) == clean
    path = workbook(old=[HEADER, *ROWS[:50]], new=[HEADER, *ROWS])
    assert_refused(fit(path), "old, new", "--sheet")
    assert_refused(fit(path, "--sheet", "newer"), "old, new")
    assert figures(fit(path, "--sheet", "new")) == clean


def test_excel_errors_and_totals(fit, clean, workbook):
    assert figures(fit(workbook(data=[HEADER, *ROWS, [5, "#N/A", 5, "a"]]))) == clean
    path = workbook(data=[HEADER, *ROWS, [5, "#DIV/0!", 5, "a"]])
    assert_refused(fit(path), "#DIV/0!", "line 122")
    assert figures(fit(path, "--na", "#DIV/0!")) == clean
    assert_refused(fit(workbook(data=[HEADER, *ROWS, SUMS])), "total", "line 122")


@pytest.mark.parametrize(
    ("content", "module", "extra"),
    [(b"\xd0\xcf\x11\xe0", "fastexcel", "excel"), (b"<stata_dta>", "pyreadstat", "stata")],
)
def test_a_missing_extra_names_the_command(fit, monkeypatch, content, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert_refused(fit(content), f"pip install 'fwl-cli[{extra}]'")


def test_folders_and_globs(fit, clean, tmp_path):
    (folder := tmp_path / "waves").mkdir()
    files = {"a.csv": text(ROWS[:50]), "b.csv": text(ROWS[50:], ";"), "_SUCCESS": "", "README.md": "Two waves"}
    for name, content in files.items():
        (folder / name).write_bytes(content.encode())
    assert figures(fit(folder)) == clean
    assert fit(folder / "a*").fit["n"] == 50
    (folder / "c.csv").write_text("y,x,age,g\n1,2,4o,a\n")
    assert_refused(fit(folder), "line 2 of", "c.csv")


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_process_substitution(fit, clean):
    source, sink = os.pipe()
    with os.fdopen(source, "rb"):
        with os.fdopen(sink, "wb") as stream:
            stream.write(gzip.compress(text().encode()))
        assert figures(fit(Path(f"/dev/fd/{source}"))) == clean


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_leaves_no_temporary_file(fwl_command, tmp_path):
    with subprocess.Popen(
        [*fwl_command, "fit", "-", *MODEL],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("fwl-*/*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == b""
    assert process.returncode in (130, -signal.SIGINT)
    assert not any(tmp_path.iterdir())


def test_columns_shows_each_type_and_fault(fwl, tmp_path):
    (path := tmp_path / "a.csv").write_text("n,flag,code,typo\n1.5,TRUE,007,1\nNA,false,7,4o\n3,true,7,2\n")
    number, flag, code, typo = fwl("columns", path, "--format", "json").json["columns"]
    assert (number["type"], number["missing"], number["min"], number["max"]) == ("number", 1, 1.5, 3)
    assert (flag["type"], code["first_levels"], typo["type"]) == ("boolean", ["007", "7"], "unusable")
    run = fwl("columns", path)
    assert run.code == 0
    assert all(
        part in " ".join(run.out.split()) for part in ("3 rows, 4 columns", "1.5 to 3", "2: 007, 7", "'4o' at line 3")
    )
