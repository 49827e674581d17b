import glob

import pytest

from fwl_cli.analyses.check.check_file import read_checks
from fwl_cli.analyses.check.criteria import Check, Criteria
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading, Request

CHECK = '[[check]]\nname = "a"\nfile = "d.csv"\n'


def read(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "fwl.toml").write_text(text)
    return read_checks(str(folder / "fwl.toml"))


def test_keys_are_the_options_and_paths_are_beside_the_file(tmp_path):
    text = f"""
        [defaults]
        y = "wage"
        se = "hc1"
        {CHECK}
        treat = ["a", "b c"]
        se = "hc3"
        freq-weights = "count"
        no_intercept = true
        na = ["-99"]
        memory = "1G"
        expect = "coef > 0"
        baseline = "old/a.json"
        max-drift = 2
    """
    options = {"se": "hc3", "freq_weights": "count", "no_intercept": True, "memory": 2**30}
    request = Request(str(tmp_path / "d.csv"), ("wage",), ("a", "b c"), reading=Reading(na=("-99",)), **options)
    assert read(tmp_path, text) == [Check("a", request, Criteria(("coef > 0",), str(tmp_path / "old/a.json"), 2))]


@pytest.mark.parametrize("shared", ["", "[defaults]"])
@pytest.mark.parametrize(
    "head", ['[[check]]\nname = "{}"', '[[checks]]\nname = "{}"', "[check.{}]", '[checks."{}"]', "[{}]"]
)
def test_every_layout_gives_the_same_checks(tmp_path, shared, head):
    text = f'{shared}\nfile = "d.csv"\n' + "".join(f'{head.format(name)}\ny = "{name}"\n' for name in ("a", "test"))
    file = str(tmp_path / "d.csv")
    assert read(tmp_path, text) == [Check(name, Request(file, (name,)), Criteria()) for name in ("a", "test")]


def test_a_single_check_with_tables_and_numbers_for_values(tmp_path):
    (check,) = read(tmp_path, '[check]\nfile = "d"\nna = [-99]\nreference = {year = 1990}\nderive.half = "x / 2"')
    assert (check.name, check.defect, check.request.reading.na) == ("check 1", None, ("-99",))
    assert (check.request.reference, check.request.derive) == (("year=1990",), ("half=x / 2",))


def test_the_folders_own_name_is_no_glob(tmp_path):
    (check,) = read(tmp_path / "v[1]", CHECK.replace("d.csv", "*.toml"))
    assert glob.glob(check.request.file) == [str(tmp_path / "v[1]" / "fwl.toml")]  # noqa: PTH207


@pytest.mark.parametrize(
    ("line", "mention"),
    [
        ('control = "z"', "Unknown key 'control'. Did you mean 'controls'?"),
        ('format = "json"', "Unknown key 'format'"),
        ('no-intercept = "false"', "'no-intercept': Expected `bool`"),
        ("lags = true", "'lags': Expected `int`"),
        ("na = [-99.50]", "Expected `str`"),
        ('data = "e.csv"', "Did you mean 'file'?"),
        ("reference = {arm = true}", "Expected `str`"),
        ('weights = ["a", "b"]', "weights"),
        ('se = "robust"', "hc1"),
        ('memory = "lots"', "2G"),
        ('baseline = "-"', "path"),
        ("max-drift = 1\nmax_drift = 2", "twice"),
    ],
)
def test_a_defect_stays_with_its_check(tmp_path, line, mention):
    first, second = read(tmp_path, f"{CHECK}{line}\n" + CHECK.replace('"a"', '"b"'))
    assert mention in first.defect and second.defect is None


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("", "nothing to check"),
        ("[[check]\n", "line 1"),
        ('why = "y"\n' + CHECK, "Unknown key 'why'"),
        ('y = "a"\n[defaults]\ny = "b"\n' + CHECK, "Keep one"),
        ('check = ["a"]', "each check is a table"),
        ("[[check]]\nname = 1", "no name"),
        (CHECK + CHECK, "two checks"),
        ('[defaults]\nexpct = "n > 0"\n' + CHECK, "expct"),
    ],
)
def test_a_fault_of_the_whole_file(tmp_path, text, mention):
    with pytest.raises(InputError, match=mention):
        read(tmp_path, text)
