"""One table, saved as other programs save it, through the command line."""

import gzip
import json
import lzma
import os
import random
import signal
import struct
import subprocess
import sys
import time
import zipfile
from datetime import datetime
from html import escape
from importlib import import_module
from itertools import groupby
from pathlib import Path

import polars as pl
import pytest

from fwl_cli.data.csv import delimited
from fwl_cli.data.files.formats import columnar
from fwl_cli.data.files.opening import open_table
from fwl_cli.data.files.spool import _ZSTD
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading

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


def test_merged_cells_fill_their_rows(fit, clean, tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter")
    rows = sorted(ROWS, key=lambda row: row[3])
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range(0, 2, 0, 5, "Pay by town")
        sheet.write_row(1, 2, HEADER)
        for at, row in enumerate(rows, 2):
            sheet.write_row(at, 2, row[:3])
        for town in TOWNS:
            own = [at for at, row in enumerate(rows, 2) if row[3] == town]
            sheet.merge_range(own[0], 5, own[-1], 5, town)
        sheet.merge_range(124, 2, 125, 5, "Source: the town halls")
    assert figures(fit(path)) == clean


def test_merged_cells_in_an_old_workbook(fit, clean, tmp_path):
    book, rows = pytest.importorskip("xlwt").Workbook(), sorted(ROWS, key=lambda row: row[3])
    sheet = book.add_sheet("pay")
    for at, row in enumerate([HEADER, *(row[:3] for row in rows)], 1):
        for column, cell in enumerate(row, 2):
            sheet.write(at, column, cell)
    for town in TOWNS:
        own = [at for at, row in enumerate(rows, 2) if row[3] == town]
        sheet.write_merge(own[0], own[-1], 5, 5, town)
    sheet.row(122).set_cell_error(4, "#N/A!")
    for column in (2, 3, 5):
        sheet.write(122, column, rows[0][column - 2])
    book.save(path := tmp_path / "book.xls")
    assert figures(fit(path)) == clean
    sheet.row(123).set_cell_error(4, "#DIV/0!")
    book.save(path)
    assert_refused(fit(path), "age", "#DIV/0!", "line 124")
    path.write_bytes(path.read_bytes()[:1001])
    assert_refused(fit(path), "cut off")


def test_merged_cells_and_errors_in_a_binary_workbook(fit, clean, tmp_path):
    pytest.importorskip("fastexcel")

    def record(kind, *numbers, more=b""):
        body = struct.pack(f"<{len(numbers)}I", *numbers) + more
        return b"".join(bytes([n] if n < 128 else [n % 128 + 128, n // 128]) for n in (kind, len(body))) + body

    def word(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(column, value):
        is_word = isinstance(value, str)
        return record(6 if is_word else 5, column, 0, more=word(value) if is_word else struct.pack("<d", value))

    def saved(last=b"", end=130):
        rows, merged = [[cell(at, name) for at, name in enumerate([*HEADER, "long " * 40], 2)]], []
        for town in TOWNS:
            own = [[cell(at, value) for at, value in enumerate(row[:3], 2)] for row in ROWS if row[3] == town]
            merged.append(record(176, len(rows) + 1, len(rows) + len(own), 5, 5))
            rows += [[*own[0], cell(5, town)], *own[1:]]
        cells = b"".join(record(0, at, 0, 0, 0) + b"".join(row) for at, row in enumerate([*rows, [last]], 1))
        with zipfile.ZipFile(path := tmp_path / "book.xlsb", "w") as book:
            book.writestr("[Content_Types].xml", "<Types/>")
            link = '<Relationship Id="a" Target="worksheets/s.bin"/>'
            link += '<Relationship Id="b" Type="relationships/chartsheet" Target="chartsheets/s.bin"/>'
            book.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{link}</Relationships>")
            names = record(156, 0, 1, more=word("a") + word("é")) + record(156, 0, 2, more=word("b") + word("plot"))
            book.writestr("xl/workbook.bin", names + record(144) + record(132))
            book.writestr("xl/chartsheets/s.bin", record(129) + record(130))
            sheet = [record(148, 1, 122, 2, 6), record(145), cells, record(146), *merged, record(end)]
            book.writestr("xl/worksheets/s.bin", b"".join(sheet))
        return path

    assert figures(fit(saved())) == clean
    for kind in (3, 11):  # typed, or the result of a formula
        last = cell(2, 900.0) + cell(3, 1.0) + record(kind, 4, 0, more=b"\x07" + bytes(10)) + cell(5, "Bern")
        assert_refused(fit(saved(last)), "age", "#DIV/0!", "line 123")
    assert_refused(fit(saved(cell(2, 1.5) + record(16, 0, more=bytes(8)))), "short form", ".xlsx")
    assert_refused(fit(saved(cell(2**20, 1.5))), "nearly empty")
    assert_refused(fit(saved(end=178)), "cut off")


def test_a_stray_cell_is_named_and_a_stray_format_is_harmless(fit, clean, tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter")

    def saved(value):
        with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            for at, row in enumerate([HEADER, *ROWS]):
                sheet.write_row(at, 0, row)
            sheet.write("XFD1048576", value, book.add_format({"bold": True}))
        return path

    assert figures(fit(saved(None))) == clean
    assert_refused(fit(saved(1)), "XFD1048576")


@pytest.fixture(params=["xlsx", "xls", "ods"])
def scattered(request, tmp_path):
    """Saves sheets that are given as {(row, column): value}."""
    pytest.importorskip("fastexcel")
    path = tmp_path / f"book.{request.param}"

    def excel(**sheets):
        is_old = request.param == "xls"
        book = pytest.importorskip("xlwt").Workbook() if is_old else pytest.importorskip("xlsxwriter").Workbook(path)
        for name, cells in sheets.items():
            sheet = book.add_sheet(name) if is_old else book.add_worksheet(name)
            for place, value in cells.items():
                sheet.write(*place, value)
        book.save(path) if is_old else book.close()
        return path

    def open_document(**sheets):
        xml = ""
        for name, cells in sheets.items():
            xml, down = xml + f'<table:table table:name="{escape(name)}">', 0
            for row, places in groupby(sorted(cells), key=lambda place: place[0]):
                gap = (
                    f'<table:table-row table:number-rows-repeated="{row - down}"><table:table-cell/></table:table-row>'
                )
                xml, down, across = xml + gap * (row > down) + "<table:table-row>", row + 1, 0
                for _, column in places:
                    xml += f'<table:table-cell table:number-columns-repeated="{column - across}"/>' * (column > across)
                    xml += f'<table:table-cell office:value-type="string" office:string-value="{cells[row, column]}"/>'
                    across = column + 1
                xml += "</table:table-row>"
            # LibreOffice pads a formatted sheet to its end.
            xml += '<table:table-row table:number-rows-repeated="900000">'
            xml += '<table:table-cell table:number-columns-repeated="1024"/></table:table-row></table:table>'
        with zipfile.ZipFile(path, "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest/>")
            book.writestr("content.xml", f"<office:document-content>{xml}</office:document-content>")
        return path

    return open_document if request.param == "ods" else excel


CELLS = {(row, column): cell for row, cells in enumerate([HEADER, *ROWS]) for column, cell in enumerate(cells)}
STRAY = {(59_999, 99): "x"}


def test_a_stray_cell_is_refused_before_it_fills_the_memory(fit, scattered):
    assert_refused(fit(scattered(pay=CELLS | STRAY)), "'pay'", "as far out as CV60000.", "stray")
    assert fit(scattered(pay=CELLS | {(999, 0): 5})).fit["n"] == len(ROWS)


def test_a_stray_cell_in_another_sheet(fit, clean, scattered):
    run = fit(path := scattered(**{"Q&A": {(0, 0): "Read me"} | STRAY, "pay": CELLS}))
    assert figures(run) == clean
    assert "Read only sheet 'pay'" in run.json["notes"][0]["message"]
    assert_refused(fit(path, "--sheet", "Q&A"), "CV60000")
    path = scattered(new=CELLS | STRAY, old=CELLS)
    assert_refused(fit(path), "CV60000", "'old'", "--sheet")
    assert figures(fit(path, "--sheet", "old")) == clean


@pytest.mark.parametrize("scattered", ["xlsx", "ods"], indirect=True)
def test_a_large_sparse_sheet_has_no_stray_cell(fit, scattered):
    run = fit(scattered(pay=CELLS | {(at, at): 1 for at in range(4, 6000)}))
    assert_refused(run, "too large", "6,000 rows", "CSV")
    assert "stray" not in run.err.partition("Sheet")[2]


def test_a_charts_sheet_is_passed_over_in_silence(fit, clean, tmp_path):
    with pytest.importorskip("xlsxwriter").Workbook(path := tmp_path / "book.xlsx") as book:
        (chart := book.add_chart({"type": "line"})).add_series({"values": "=pay!A2:A9"})
        book.add_chartsheet("plot").set_chart(chart)
        FRAME.write_excel(book, "pay")
    run = fit(path)
    assert (figures(run), run.err) == (clean, "")
    assert_refused(fit(path, "--sheet", "plot"), "'plot'", "empty")


@pytest.mark.parametrize("scattered", ["xls"], indirect=True)
def test_a_charts_sheet_in_an_old_workbook(fit, clean, scattered):
    content = scattered(pay=CELLS, plot={}).read_bytes()
    assert content.count(b"\0\4\0plot") == 1  # The byte before a sheet's name gives its kind.
    assert figures(fit(content.replace(b"\0\4\0plot", b"\2\4\0plot"))) == clean


def test_merged_cells_and_formulas_in_open_document(fit, clean, tmp_path):
    pytest.importorskip("fastexcel")

    def cell(value, more=""):
        kind = '"string" office:string-value' if isinstance(value, str) else '"float" office:value'
        return f'<table:table-cell office:value-type={kind}="{value}" {more}></table:table-cell>'

    def saved(rows):
        gap = '<table:table-cell table:number-columns-repeated="2"/>'
        body = "".join(f"<table:table-row>{gap}{''.join(row)}</table:table-row>" for row in rows)
        spaces = (
            f'xmlns:{one}="urn:oasis:names:tc:opendocument:xmlns:{one}:1.0"' for one in ("office", "table", "text")
        )
        with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest/>")
            book.writestr(
                "content.xml",
                f'<office:document-content {" ".join(spaces)}><table:table table:name="pay">'
                '<table:table-row table:number-rows-repeated="3"><table:table-cell/></table:table-row>'
                f"{body}</table:table></office:document-content>",
            )
        return path

    rows = [list(map(cell, HEADER))]
    for town in TOWNS:
        own = [list(map(cell, row[:3])) for row in ROWS if row[3] == town]
        rows += [[*own[0], cell(town, f'table:number-rows-spanned="{len(own) + 5}"')], *own[1:]]
    assert figures(fit(saved(rows))) == clean
    rows[2][2] = '<table:table-cell table:formula="of:=1+1"/>'
    assert_refused(fit(saved(rows)), "age", "formula", "E6")
    error = 'table:formula="of:=1/0" xmlns:calcext="calc" calcext:value-type="error"'
    rows[2][2] = cell("", error).replace("></", "><text:p>#DIV/0!</text:p></")
    assert_refused(fit(saved(rows)), "age", "#DIV/0!", "line 6")


def test_formulas_need_their_results(fit, clean, workbook):
    assert_refused(fit(workbook(data=[HEADER, *spelt(2, "={}+0".format)])), "age", "formula", "C2")
    assert figures(fit(workbook(data=[[*HEADER, "unused"], *([*row, "=1+1"] for row in ROWS)]))) == clean
    path = workbook(data=[HEADER, *ROWS, ["=SUM(A2:A121)"]])
    assert_refused(fit(path), "A122", "--lines")
    assert figures(fit(path, "--lines", "-121")) == clean


def test_a_workbooks_dates_and_line_breaks(tmp_path):
    pytest.importorskip("fastexcel")
    days = [datetime(2020, 2, day) for day in (1, 17)]
    stamps = [days[0], datetime(2020, 2, 17, 8, 30)]
    pl.DataFrame({"day": days, "stamp": stamps, "a\nb": ["c\nd", "e"]}).write_excel(path := tmp_path / "book.xlsx")
    with open_table(str(path), Reading(), ["a\nb"]) as table:
        assert table.columns == ["day", "stamp", "a\nb"]
        assert table.cells(table.parts[0]).rows() == [
            ("2020-02-01 00:00:00", "2020-02-01 00:00:00", "c\nd"),
            ("2020-02-17 00:00:00", "2020-02-17 08:30:00", "e"),
        ]
        assert table.locate(table.parts[0], 1) == "line 3"


def test_backups_are_left_out_and_counted(fit, clean, tmp_path):
    (folder := tmp_path / "waves").mkdir()
    for name in ("a.csv", "a (1).csv", "a2.csv", "a.csv.1"):
        (folder / name).write_text(text(ROWS[:50]))
    for name in ("a.csv~", "a.csv.bak", "a - Copy.csv", "Copy of a.csv", "a_backup_2020.csv", "a.old.csv"):
        (folder / name).write_text(text(ROWS[:40]))
    (folder / "a (2).csv").write_text(text(ROWS[50:100]))
    (folder / "a.csv.gz").write_bytes(gzip.compress(text(ROWS[:50]).encode()))
    (folder / "b_old.csv").write_text(text(ROWS[100:]))
    run = fit(folder)
    assert figures(run) == clean
    assert "Read 3 files, and left out 10 backup copies" in run.json["notes"][0]["message"]
    assert fit(folder / "*.bak").fit["n"] == 40
    (folder / "a (3).csv").write_text(text(ROWS[:45]))
    assert_refused(fit(folder), "a (3).csv", "version")


@pytest.fixture
def folder(tmp_path):
    def save(files):
        for name, content in files.items():
            (path := tmp_path / "pay" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode())
        return tmp_path / "pay"

    return save


def test_a_backup_is_named_by_its_path(fit, folder):
    run = fit(folder({"pay.csv": text(), "old/pay.csv": text(ROWS[:50]), "pay_2024-01-05.csv": text()}))
    assert "2 backup copies: old/pay.csv, pay_2024-01-05.csv." in run.json["notes"][0]["message"]


@pytest.mark.parametrize("name", ["pay_2024-01-05.csv", "export.csv", "sent/final.csv"])
@pytest.mark.parametrize("rows", [ROWS[:100], ROWS[:10], ROWS[:30] + ROWS[:30:-1]], ids=["most", "few", "edited"])
def test_a_file_that_repeats_the_first_rows_of_another(fit, folder, name, rows):
    path = folder({"pay.csv": text(), "other.csv": text(ROWS[::-1]), name: text(rows, end="\r\n")})
    assert_refused(fit(path), str(path / name), "pay.csv", "same rows", "part=1")
    for part, file in enumerate(["pay.csv", "other.csv", name], 1):
        (path / f"part={part}").mkdir()
        (path / file).rename(path / f"part={part}" / "a.csv")
    assert fit(path).fit["n"] == 2 * len(ROWS) + len(rows)


@pytest.mark.parametrize("ending", ["parquet", "arrow", "xlsx", "csv.gz"])
def test_a_dated_copy_in_a_binary_format(fit, tmp_path, ending):
    def save(name, frame):
        if ending == "csv.gz":
            (path / f"{name}.{ending}").write_bytes(gzip.compress(frame.write_csv().encode()))
        else:
            write = {"parquet": frame.write_parquet, "arrow": frame.write_ipc, "xlsx": frame.write_excel}[ending]
            write(path / f"{name}.{ending}")

    (path := tmp_path / "data").mkdir()
    save("pay", FRAME)
    save("pay_2024-01-05", FRAME[:100])
    assert_refused(fit(path), f"pay_2024-01-05.{ending}", "same rows")
    save("pay_2024-01-05", FRAME.reverse()[:100])
    assert fit(path).fit["n"] == len(ROWS) + 100


@pytest.mark.parametrize(
    "start",
    [
        "".join(f"# gauge {row[0]}, at {row[1]}, {row[2]}, {row[3]}\n" for row in ROWS[:30]) + text([]),
        "".join(f"Gauge {row[0]},{row[3]}\n" for row in ROWS[:30]) + text([]),
        text([[0, 0, 30, "Bern"]] * 25),
        text(ROWS[:10]),
        text([[0, 0, age, "Bern"] for age in range(100, 160)]),
    ],
    ids=["comments", "titles", "zeros", "a few rows", "a counter beside zeros"],
)
def test_daily_files_may_start_alike(fit, folder, start):
    days = {f"pay_2024-01-0{day + 1}.csv": start + text(ROWS[30 + day :: 3], header=None) for day in range(3)}
    assert fit(folder(days)).fit["n"] >= 90


@pytest.mark.parametrize(("kind", "sign"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")])
@pytest.mark.parametrize("name", ["", "data", "data/a.parquet", "data/*.parquet"])
def test_versioned_tables_are_refused(fit, tmp_path, kind, sign, name):
    for path in (tmp_path / "t" / sign, data := tmp_path / "t/data/a.parquet"):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    FRAME.write_parquet(data)
    assert_refused(fit(tmp_path / "t" / name), kind)


def test_pandas_metadata(tmp_path):
    columns = [
        {"name": "k", "field_name": "k", "pandas_type": "categorical", "metadata": {"ordered": False}},
        {"name": None, "field_name": "level_0", "pandas_type": "int64"},
        {"name": "id", "field_name": "id", "pandas_type": "int64"},
    ]
    pandas = json.dumps({"index_columns": ["level_0", "id"], "columns": columns})
    frame = pl.DataFrame({name: [1, 2] for name in ("k", "level_0", "id", "__null_dask_index__")})
    frame.write_parquet(path := tmp_path / "a.parquet", metadata={"pandas": pandas})
    with open_table(str(path), Reading(), ()) as table:
        assert table.columns == ["k", "", "id", ""]
        assert [table.categorical(at) for at in range(3)] == [(), None, None]


def test_a_missing_category_as_pandas_writes_it(fit, tmp_path):
    from arro3 import core, io

    frame = FRAME.with_columns(pl.when(pl.int_range(pl.len()) > 0).then("g").cast(pl.Enum(TOWNS)))
    table = core.Table.from_arrow(frame)
    table = table.with_schema(table.schema.with_metadata({"pandas": json.dumps({"columns": []})}))
    io.write_ipc(table, path := tmp_path / "a.feather", compression=None)
    keys, data = bytes(frame["g"].to_physical()[1:]), path.read_bytes()
    at = data.index(keys) - 1
    path.write_bytes(data[:at] + b"\xff" + data[at + 1 :])
    frame.write_parquet(plain := tmp_path / "a.parquet")
    assert figures(fit(path)).expected == figures(fit(plain))


def test_an_ordered_dictionary_keeps_its_order(tmp_path):
    """As pandas and R write it: without the levels that Polars adds to the schema of an enum."""
    levels = ["low", "unused", "mid", "high"]
    frame = pl.DataFrame({"v": pl.Series(["mid", "high", "low"], dtype=pl.Enum(levels))})
    frame.write_ipc(path := tmp_path / "a.arrow")
    path.write_bytes(path.read_bytes().replace(b"_PL_ENUM", b"_XX_ENUM"))
    with open_table(str(path), Reading(), ()) as table:
        assert (table.stored(0), table.categorical(0)) == (pl.Categorical, tuple(levels))


def test_spss_labels_of_text_and_a_stray_byte(fit, clean, tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    labels = {"Bern": "capital", "Genève": "lake", "Zürich": "lake"}
    pyreadstat.write_sav(FRAME, str(path := tmp_path / "a.sav"), variable_value_labels={"g": labels})
    with open_table(str(path), Reading(), ()) as table:
        assert table.labels(3) == {"Bern": "capital", "Genève": "lake (Genève)", "Zürich": "lake (Zürich)"}
    pyreadstat.write_sav(FRAME, str(path))
    path.write_bytes(path.read_bytes().replace(b"Bern", b"B\xe9rn"))
    assert_refused(fit(path), "--encoding latin1")
    assert figures(fit(path, "--encoding", "latin1")) == clean


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "mac_roman", "mac_latin2", "euc_jp", "utf-8-sig", "1252"])
def test_statistical_packages_take_pythons_encodings(tmp_path, encoding):
    word = "Zürich".encode(encoding.removesuffix("-sig")).ljust(8)
    pytest.importorskip("pyreadstat").write_sav(pl.DataFrame({"g": ["Lausanne"]}), str(path := tmp_path / "a.sav"))
    path.write_bytes(path.read_bytes().replace(b"Lausanne", word))
    with open_table(str(path), Reading(encoding=encoding), ()) as table:
        assert table.cells(table.parts[0]).item() == "Zürich"


def test_a_useless_encoding_is_not_the_files_fault(fit, tmp_path):
    pytest.importorskip("pyreadstat").write_sav(FRAME, str(path := tmp_path / "a.sav"))
    for encoding in ("bogus", "base64"):
        assert_refused(fit(path, "--encoding", encoding), f"{encoding} is an unknown")
    for encoding in ("utf-16", "palmos"):
        assert_refused(fit(path, "--encoding", encoding), f"cannot be read as {encoding}")


@pytest.mark.parametrize("start", [b"X\n\0\0\0\3\0\4\3\1", b"RDX3\nX\n\0\0\0\3", b"B\n\3\0\0\0"])
def test_r_data_is_named(fit, start):
    assert_refused(fit(gzip.compress(start + bytes(99))), ".rds", "write.csv")


@pytest.mark.parametrize("page_bytes", [1, 1 << 20], ids=["streamed", "by column"])
def test_a_huge_row_group_is_read_in_little_memory(tmp_path, monkeypatch, page_bytes):
    monkeypatch.setattr(columnar, "_PAGE_BYTES", page_bytes)
    rng = random.Random(3)
    frame = pl.DataFrame({str(at): [rng.random() for _ in range(5000)] for at in range(6)})
    frame.write_parquet(path := tmp_path / "a.parquet")
    with open_table(str(path), Reading(), (), cells=3000) as table:
        assert pl.concat(map(table.cells, table.parts)).equals(frame)
        piece = table.parts[0].members[0].piece
        assert (piece.file.path != path) if page_bytes == 1 else piece.together == 2
    if page_bytes > 1:
        with pytest.raises(InputError, match="Allow --memory"), open_table(str(path), Reading(), (), cells=100):
            pass
