import bz2
import csv
import gzip
import io
import pickle
import random
from contextlib import suppress
from decimal import Decimal

import polars as pl
import pytest

from fwl_cli.analyses.columns import overview
from fwl_cli.data.csv import delimited
from fwl_cli.data.files.opening import open_table
from fwl_cli.data.types.guess import named_reader
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading


def read(path, names, categories=(), outcomes=(), **options):
    with open_table(str(path), Reading(**options), names) as table:
        reader = named_reader(table, names, categories=categories, outcomes=outcomes)
        while True:
            frames, evidence = zip(*map(pickle.loads(pickle.dumps(reader)).read, table.parts), strict=True)
            assert [table.cells(part).height for part in table.parts] == [frame.height for frame in frames]
            if (settled := reader.settle(evidence)) is reader:
                return pl.concat(frames).to_dict(as_series=False)
            reader = settled


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "PART_BYTES", (700, 700))

    def save(content):
        (path := tmp_path / "d[1].csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def random_file(rng):
    rows = rng.choice([12, 90])
    words = ["Zürich", "a,b;c", 'five "in"', "two\nlines", "None", "St. Gall"]
    table = {
        "y": [rng.randrange(-(10**6), 10**6) / 100 for _ in range(rows)],
        "x": [None if row % 7 == 3 else float(rng.randrange(900)) for row in range(rows)],
        "g": [rng.choice(words[: rng.choice([1, 6])]) for _ in range(rows)],
    }
    marks, group = str.maketrans(".,", rng.choice([".,", ",.", ", "])), rng.choice(["", ","])
    pad, na, order = rng.choice(["", " "]), rng.choice(["", "NA", ".", "#N/A"]), rng.sample(range(4), 4)
    text, end = io.StringIO(), rng.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), lineterminator=end, quoting=rng.choice([0, 1]))
    lines = [["y", "x", "g", "note"]]
    for y, x, g in zip(*table.values(), strict=True):
        lines.append([f"{y:{group}.2f}".translate(marks) + pad, na if x is None else f"{pad}{x:.0f}", g + pad, "ok"])
    writer.writerows(rng.choice([[], [["A survey, spring"], []]]))
    for line in lines:
        writer.writerows([[line[at] for at in order], *rng.choice([[]] * 9 + [[[]], [[""] * 4]])])
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return table, rng.choice([bytes, bytes, gzip.compress, bz2.compress])(data)


@pytest.mark.parametrize("seed", range(80))
def test_any_dialect_gives_the_table(save, seed):
    table, data = random_file(random.Random(seed))
    assert read(save(data), ["y", "x", "g"]) == table


@pytest.mark.parametrize("seed", range(150))
def test_damaged_bytes_are_read_or_refused(save, seed):
    rng = random.Random(seed)
    data = bytearray(random_file(rng)[1])
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.choice([b'"', b"\r", b"\n", b",", b"\0", b"\xff", b""])
    with suppress(InputError):
        overview(str(save(bytes(data[: rng.choice([None, rng.randrange(len(data))])]))), Reading())


CLEAN = "g,y,x\n" + "".join(f"k{row % 3},{row}.5,{row % 11}\n" for row in range(400))


@pytest.mark.parametrize("names", [["g", "y", "x"], ["y", "x"]])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a,1.5", "Line 402 .* 2 cells"),
        ("a,1.5,2,3", "Line 402 .* 4 cells"),
        ('"a,1.5,2', "Line 402 .* quote"),
        ('"a,1.5,2\nb",2.5,3', "Line 402 .* quote"),
        ("a,1.5,4o", "'4o' at line 402"),
        ('a,"1,5",4', "'1,5' at line 402"),
        ("g,y,x\na,1.5,2", "header is repeated.* line 402"),
        ("Total,1.5,2", "summary row.* line 402"),
        (",80000.0,", "line 402.* total"),
    ],
)
def test_damage_on_the_last_line(save, names, line, message):
    with pytest.raises(InputError, match=message):
        read(save(CLEAN + line), names)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["7"] * 400 + ["007"], {}, ["7"] * 400 + ["007"]),
        (["7"] * 400 + ["7.5"], {}, [7] * 400 + [7.5]),
        ([""] * 400 + ["a", "b"], {}, [None] * 400 + ["a", "b"]),
        (["1,5"] * 400 + ["1.234"], {}, [1.5] * 400 + [1234]),
        (["9007199254740993", "9007199254740992"], {"categories": "v"}, [2**53 + 1, 2**53]),
        (["1.1", "1.10"], {"categories": "v"}, ["1.1", "1.10"]),
        (["TRUE", "false"], {}, [True, False]),
        (["$1,200.50", "-$3"], {}, [1200.5, -3]),
        (["1.234", "12"], {"decimal": ","}, [1234, 12]),
        (["-99.0", "2.5"], {"na": ("-99",)}, [None, 2.5]),
        (["US", "NA"], {"na": ("",)}, ["US", "NA"]),
        (["01.02.2020", "2020-01-03", "18-24"], {}, ["01.02.2020", "2020-01-03", "18-24"]),
        (['5"', "big", '"a" b'], {}, ['5"', "big", '"a" b']),
        (["1.234", "12"], {}, "--decimal"),
        (["US", "NA"], {}, "--na"),
        (["-", "-", "-", "2.5"], {}, "--na"),
        (["$1.50", "€2.50"], {}, "mixes"),
    ],
)
def test_typing(save, cells, options, expected):
    path = save("v;w\n" + "".join(f"{cell};z\n" for cell in cells))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read(path, ["v"], **options)
    else:
        assert read(path, ["v"], **options) == {"v": expected}


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream", "write_ndjson", "write_json"])
def test_typed_formats(tmp_path, write):
    frame = pl.DataFrame({"*": [1, -99], "^d$": [Decimal("1.25"), None], "g": [" a", "NA"], "list": [[1], [2]]})
    getattr(frame, write)(path := tmp_path / "data")
    assert read(path, ["^d$", "*", "g"], na=("-99", "NA")) == {"^d$": [1.25, None], "*": [1, None], "g": ["a", None]}
    assert [one["type"] for one in overview(str(path), Reading())["columns"]][2:] == ["category", "unusable"]


def test_folder_matches_columns_by_name_and_adds_partitions(tmp_path):
    for year, text in {2020: "y,x\n1.5,2\n", 2021: "x;y\n4;3.5\n"}.items():
        (folder := tmp_path / f"year={year}").mkdir()
        (folder / "0.csv").write_text(text)
    assert read(tmp_path, ["y", "x", "year"]) == {"y": [1.5, 3.5], "x": [2, 4], "year": [2020, 2021]}
    (folder / "odd.csv").write_text("y,z\n1,2\n")
    with pytest.raises(InputError, match=r"odd\.csv lacks"):
        read(tmp_path / "*" / "*.csv", ["y"])


def test_a_file_that_changes_is_refused(save):
    with open_table(str(save(CLEAN)), Reading(), ["y"]) as table, pytest.raises(InputError, match="changed"):
        save(CLEAN + "a,1,2\n")
        table.cells(table.parts[0])


@pytest.mark.parametrize(("unit", "count", "message"), [("a", 17 << 20, "16 MB"), ("a,", 100_001, "100,000")])
def test_limits(save, unit, count, message):
    with pytest.raises(InputError, match=message):
        read(save(unit * count + "\n1\n"), ["a"])
