"""Each format is read back by a parser that shares nothing with its writer."""

import csv
import io
import json
import math
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from fwl_cli.records.result import Caution, DroppedRows, WaldTest
from fwl_cli.report.formats.json_format import result_document, to_json
from fwl_cli.report.formats.junit import to_junit
from fwl_cli.report.formats.latex import to_latex
from fwl_cli.report.formats.markdown import to_markdown
from fwl_cli.report.formats.rows import to_csv
from fwl_cli.report.layout import Line
from fwl_cli.report.views.fits import for_paper, for_reading
from fwl_cli.report.views.verdicts import CheckFault, Judgement, Verdict
from tests.report.records import AWKWARD, awkward_result, make_fit, make_result

VISIBLE = [name.replace("\x1b", r"\x1b").replace("\n", r"\n") for name in AWKWARD]


def csv_rows(result):
    return list(csv.DictReader(io.StringIO(to_csv(result))))


def rendered(markdown):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    return ElementTree.fromstring(f"<div>{html}</div>")


@pytest.mark.parametrize("count", [1, 30])
def test_json_keeps_every_digit_and_name_and_has_no_nan(count):
    terms = dict.fromkeys(AWKWARD, (0.1 + 0.2, 1 / 3))
    fits = [make_fit(terms, group={"g": i}, r2=math.nan, difference=math.inf) for i in range(count)]
    text = to_json(result_document(make_result(*fits)))
    document = json.loads(text, parse_constant=pytest.fail)
    assert "\x1b" not in text and len(document["fits"]) == count
    fit = document["fits"][-1]
    assert list(fit["fwl"]) == AWKWARD and fit["fwl"]["[red]"]["coef"] == 0.1 + 0.2
    assert fit["r2"] is None and fit["difference"] is None


def test_json_has_the_documented_shape():
    result = make_result(make_fit(dropped_controls={"z": "collinear"}), controls=(("a", "b"),))
    document = json.loads(to_json(result_document(result)))
    (fit,) = document["fits"]
    assert (document["schema"], document["model"]["controls"], document["failures"]) == (1, ["a:b"], [])
    assert (fit["dropped_controls"], set(fit["joint"]), fit["first_stage"]) == (
        ["z"],
        {"terms", "f", "p", "df", "thin"},
        None,
    )
    assert list(fit["ols"]["x"]) == ["coef", "se", "t", "p", "ci_low", "ci_high", "df"]
    assert list(fit["fwl"]["x"]) == [*fit["ols"]["x"], "naive_se", "vif", "partial_r2"]


def test_csv_figures():
    fit = make_fit(
        {"x": (0.1 + 0.2, 0.5), "w": (-2.0, 0.25)},
        group={"year": -3},
        n=90,
        r2=math.nan,
        dropped_rows=DroppedRows(filtered=500, missing=5, zero_weight=3, singleton=2),
        tests={"w": WaldTest(("w",), 64.0, 0.001)},
        warnings=(Caution("one", "."), Caution("two", ".")),
    )
    first, second = csv_rows(make_result(fit, test=("w",)))
    assert float(first["coef"]) == 0.1 + 0.2
    expected = {"group": "year=-3", "group_year": "-3", "term": "w", "coef": "-2.0", "raw_coef": "1.0", "r2": ""}
    expected |= {"dropped_share": "0.1", "filtered": "500", "warnings": "one two", "agree": "true", "test_f": "64.0"}
    assert {name: second[name] for name in expected} == expected


def test_csv_holds_no_formula():
    rows = csv_rows(awkward_result(len(AWKWARD)))
    expected = ["'" + name if name[0] in "=@-" else name for name in VISIBLE]
    assert list(dict.fromkeys(row["term"] for row in rows)) == expected
    assert list(dict.fromkeys(row["group_a|b"] for row in rows)) == expected


@pytest.mark.parametrize("layout", [for_reading, for_paper])
@pytest.mark.parametrize("groups", [1, len(AWKWARD)])
def test_markdown_names_stay_text(layout, groups):
    page = rendered(to_markdown(layout(awkward_result(groups))))
    assert {node.tag for node in page.iter()} <= {
        "div",
        "p",
        "br",
        "strong",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert set(VISIBLE) <= {"".join(row[0].itertext()) for row in page.iter("tr")}


@pytest.mark.parametrize("text", [*VISIBLE, "# a", "> a", "- a", "+ a", "---", "===", "_a_", "~~a~~", "&amp;", "<b>"])
def test_a_markdown_line_may_start_with_anything(text):
    (paragraph,) = rendered(to_markdown([[Line("first"), Line(text)]]))
    assert "".join(paragraph.itertext()) == f"first\n{text}"


def test_latex_is_a_booktabs_table_with_escaped_names():
    text = to_latex(for_paper(awkward_result(2)))
    assert all(rule in text for rule in (r"\toprule", r"\midrule", r"\bottomrule"))
    assert r"50\%\_x & $-1.500$ & $-1.500$ \\" + "\n" + r" & ($0.250$) & ($0.250$) \\" in text
    assert r"\input" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    letters = "".join(map(chr, range(0xA0, 0x180))) + "αβγδεζηθικλμνξοπρστυφχψωΩ–—‘’“”€…"
    extreme = make_fit({letters: (-3e-12, 1e-14)})
    results = [awkward_result(3), awkward_result(len(AWKWARD)), make_result(replace(extreme, outcome="*y"))]
    body = "".join(to_latex(for_paper(result)) for result in results)
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1000:]


def test_junit_counts_and_names():
    verdicts = [Verdict(index > 0, name, "a < b", name) for index, name in enumerate(AWKWARD)]
    root = ElementTree.fromstring(
        to_junit([Judgement("<&>", verdicts), Judgement("b", faults=[CheckFault("\0\uffff", 2)])])
    )
    assert [root.get(key) for key in ("tests", "failures", "errors")] == [str(len(AWKWARD) + 1), "1", "1"]
    assert root[0].get("name") == "<&>"
    assert [case.get("name") for case in root[0]] == [f"{name}: a < b" for name in VISIBLE]
    assert root.find("*/testcase/failure").get("message") == "[red]"
