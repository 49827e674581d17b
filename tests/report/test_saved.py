import json
from dataclasses import replace

import pytest

from fwl_cli.errors import InputError
from fwl_cli.records.result import Absorbed, Caution, Failure, FirstStage, WaldTest
from fwl_cli.report.formats.json_format import result_document, to_json
from fwl_cli.report.formats.saved import read_result
from tests.report.records import make_fit, make_result


def read_back(tmp_path, text, encoding="utf-8"):
    (tmp_path / "saved.json").write_text(text, encoding=encoding)
    return read_result(str(tmp_path / "saved.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])  # PowerShell's > writes the last two.
def test_a_result_comes_back_as_it_was(tmp_path, encoding):
    fit = make_fit(
        group={"a": "007", "b": 2**60 + 1, "c": 0.5, "d": True},
        dropped_controls={"z": "collinear"},
        absorbed={"firm": Absorbed(9, 8, False)},
        first_stage={"x": FirstStage(None, ((None, 1.0), (2.0, None)))},
        tests={"x*": WaldTest(("x",), None, None)},
        warnings=(Caution("code", "Message."),),
    )
    result = make_result(fit, replace(fit, outcome="w"), failures=[Failure("y", None, "No.")], se="hc1", lags=2)
    assert read_back(tmp_path, to_json(result_document(result)), encoding) == result


def test_keys_of_a_later_release_are_passed_over(tmp_path):
    document = result_document(make_result())
    document["fits"][0]["explain"] = {"x": {}}
    assert read_back(tmp_path, to_json(document)) == make_result()


@pytest.mark.parametrize(
    ("damage", "mention"),
    [
        (lambda d: d.update(schema=2), "schema 2"),
        (lambda d: d.pop("schema"), "no 'schema'"),
        (lambda d: d.update(fits=[]), "no fit"),
        (lambda d: d.update(model=[]), ".model"),
        (lambda d: d["fits"].append(d["fits"][0]), "two fits"),
        (lambda d: d["fits"][0].pop("n"), "`n` - at `$.fits[0]`"),
        (lambda d: d["fits"][0].update(fwl={}), "lacks a treatment"),
        (lambda d: d["fits"][0].update(se_type="hc9"), "hc9"),
        (lambda d: d["fits"][0]["fwl"]["x"].update(coef="0.2"), "`$.fits[0].fwl[...].coef`"),
        (lambda d: d["fits"][0]["fwl"]["x"].update(coef=None), "coef"),
        (lambda d: d["fits"][0]["fwl"]["x"].update(se=float("inf")), ".se"),
        (lambda d: d["fits"][0]["estimate"]["x"].update(se=-1), "negative"),
    ],
)
def test_a_damaged_result_is_refused(tmp_path, damage, mention):
    document = json.loads(to_json(result_document(make_result())))
    damage(document)
    with pytest.raises(InputError) as refusal:
        read_back(tmp_path, json.dumps(document))
    assert mention in str(refusal.value) and "saved.json" in str(refusal.value)


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", '{"schema": 1, "mod', "[" * 100_000, "[]"], ids=range(5))
def test_other_files_are_refused(tmp_path, text):
    with pytest.raises(InputError, match="--format json"):
        read_back(tmp_path, text)
