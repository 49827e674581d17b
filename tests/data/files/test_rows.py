"""Which rows of a file are observations: totals, notes, comments, headers and --lines."""

import csv
import io
import random
import re
import shlex
from itertools import groupby
from statistics import linear_regression

import polars as pl
import pytest

from fwl_cli.data.csv import delimited
from fwl_cli.data.files.formats import columnar
from fwl_cli.data.files.opening import open_table
from fwl_cli.data.files.rows import totals
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading

HEADER = ["shop", "area", "sales", "staff", "rent"]
NAMES = ["sales", "staff"]


def shops(count=60, seed=0):
    rng = random.Random(seed)
    areas = ["East", "North End", "South", "West"]
    return [
        [f"s{at}", areas[4 * at // count], rng.randrange(10**4, 10**6) / 100, rng.randrange(1, 40), rng.randrange(999)]
        for at in range(count)
    ]


ROWS = shops()


def summed(rows, shop=None, area=None, by=1):
    return [
        shop,
        area,
        round(sum(row[2] for row in rows) / by, 2),
        *(round(sum(row[at] for row in rows) / by) for at in (3, 4)),
    ]


def grouped(rows, label, above=False):
    runs = [(area, list(run)) for area, run in groupby(rows, lambda row: row[1])]
    pairs = [(run, [summed(run, *label(area))]) for area, run in runs]
    return [row for run, total in pairs for row in (total + run if above else run + total)]


def as_text(rows, header=HEADER, separator=","):
    csv.writer(out := io.StringIO(), delimiter=separator, lineterminator="\n").writerows([header] * bool(header) + rows)
    return out.getvalue()


@pytest.fixture
def save(tmp_path):
    def write(content, format="csv"):
        path = tmp_path / f"shops.{format}"
        if format == "csv":
            path.write_text(content if isinstance(content, str) else as_text(content))
            return path
        frame = pl.DataFrame(content, schema=HEADER, orient="row", infer_schema_length=None)
        if format == "dta":
            pytest.importorskip("pyreadstat").write_dta(frame.fill_null(""), str(path))
        elif format == "xlsx":
            pytest.importorskip("fastexcel")
            frame.write_excel(path)
        else:
            getattr(frame, f"write_{format}")(path)
        return path

    return write


def read(path, names=NAMES, **options):
    """The header, the sales, and the notes."""
    with open_table(str(path), Reading(**options), names) as table:
        cells = pl.concat(table.cells(part) for part in table.parts)
        at = table.columns.index("sales") if "sales" in table.columns else 2
        return list(table.columns), cells[:, at].cast(pl.Float64).to_list(), " ".join(n.message for n in table.notes)


def sales(rows=ROWS):
    return [row[2] for row in rows]


def advice(path):
    with pytest.raises(InputError) as refusal:
        read(path)
    return re.findall(r"--lines ([-\d,]*[-\d])", str(refusal.value))


FIRM = [[*ROWS[7][:0], "Total Energies", *row[1:]] if at in (7, 59) else row for at, row in enumerate(ROWS)]
TOTALS = {
    "last": [*ROWS, summed(ROWS, "Total")],
    "first": [summed(ROWS, None, "All areas"), *ROWS],
    "sum and mean": [*ROWS, summed(ROWS, "GESAMT"), summed(ROWS, "Average:", by=60)],
    "a rate among sums": [*ROWS, [*summed(ROWS, "Total")[:3], 17, None]],
    "subtotals": grouped(ROWS, lambda area: (None, f"{area} Total")),
    "subtotals on top": grouped(ROWS, lambda area: (f"Total {area}", area), above=True),
    "nested": [*grouped(ROWS, lambda area: ("Subtotal", area)), summed(ROWS, "Grand Total")],
    "one group's": [*ROWS[:30], summed(ROWS[15:30], "Subtotal"), *ROWS[30:]],
    "subtotals together": [
        *ROWS[:30],
        *(summed(ROWS[at : at + 15], None, f"{at} Total") for at in (45, 0, 30, 15)),
        *ROWS[30:],
    ],
    "beside a firm of that name": [*grouped(FIRM, lambda area: (None, f"{area} Total")), summed(ROWS, "Total")],
}


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson", "xlsx", "dta"])
@pytest.mark.parametrize("name", TOTALS)
def test_totals_are_left_out_and_said(save, name, format):
    _, found, notes = read(save(TOTALS[name], format))
    assert found == sales()
    assert f"{len(TOTALS[name]) - len(ROWS)} row" in notes


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson"])
def test_totals_of_a_long_file_are_found_from_its_ends(save, monkeypatch, format):
    monkeypatch.setattr(delimited, "PART_BYTES", (50_000, 50_000))
    monkeypatch.setattr(columnar, "PART_ROWS", 2000)
    for limit in ("_SEARCHED_BYTES", "_SEARCHED_CELLS", "_SINGLE_CELLS"):
        monkeypatch.setattr(totals, limit, 0)
    rows = shops(12_000)
    assert read(save(grouped(rows, lambda area: ("Total", area)), format))[1] == sales(rows)
    path = save([summed(rows, "Nation"), *rows], format)
    assert read(path, lines=advice(path)[0])[1] == sales(rows)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_total_deep_in_a_long_file_is_found_by_the_fit(fwl, save, monkeypatch, format):
    monkeypatch.setattr(delimited, "PART_BYTES", (50_000, 50_000))
    monkeypatch.setattr(columnar, "PART_ROWS", 2000)
    for limit in ("_SEARCHED_BYTES", "_SEARCHED_CELLS", "_SINGLE_CELLS"):
        monkeypatch.setattr(totals, limit, 0)
    rows = shops(12_000)

    def fit(*extra, options=()):
        path = save([*rows[:5555], *extra, *rows[5555:]], format)
        return fwl("fit", path, "--y", "sales", "--treat", "staff", "--format", "json", *options)

    slope = pytest.approx(linear_regression([row[3] for row in rows], sales(rows)).slope)
    for total in (summed(rows, "Total"), summed(rows[:5555], "North Total")):
        run = fit(total)
        assert run.fit["estimate"]["staff"]["coef"] == slope
        assert [note["code"] for note in run.json["notes"]] == ["totals_left_out"]
    without, _ = re.findall(r"--lines ([-\d,]*\d)", " ".join(fit(summed(rows, "World")).err.split()))
    assert fit(summed(rows, "World"), options=["--lines", without]).fit["estimate"]["staff"]["coef"] == slope
    assert fit(["Total Energies", "East", 5e6, 5000, 10]).fit["n"] == 12_001


@pytest.mark.parametrize("label", ["Total", "All persons", "Both sexes"])
@pytest.mark.parametrize("seed", range(3))
def test_subtotals_in_any_order(save, label, seed):
    rows = [[f"t{at // 2}", "FM"[at % 2], *row[2:]] for at, row in enumerate(ROWS)]
    mixed = [*rows, *(summed(rows[at : at + 2], f"t{at // 2}", label) for at in range(0, 60, 2))]
    random.Random(seed).shuffle(mixed)
    assert sorted(read(save(mixed))[1]) == sorted(sales())


@pytest.mark.parametrize(("by", "kept"), [(2, 60), (1, 40)], ids=["rates", "some missing"])
def test_totals_that_do_not_add_up_are_refused_in_any_order(save, by, kept):
    rows = [[f"t{at // 2}", "FM"[at % 2], *row[2:]] for at, row in enumerate(ROWS)]
    sums = [summed(rows[at : at + 2], f"t{at // 2}", "Total", by + at / 999) for at in range(0, kept, 2)]
    with pytest.raises(InputError, match="area is distinct from 'Total'"):
        read(save([*rows[::2], *sums, *rows[1::2]]))


@pytest.mark.parametrize("level", ["_T", None])
def test_a_level_of_totals_under_any_name(fwl, save, level):
    rows = [[f"t{at // 2}", "FM"[at % 2], *row[2:]] for at, row in enumerate(ROWS)]
    sums = [summed(rows[at : at + 2], f"t{at // 2}", level) for at in range(0, 60, 2)]
    command = ("fit", save([*sums, *rows]), "--y", "sales", "--treat", "staff", "--format", "json")
    (option,) = re.findall(r'--where ".*"', " ".join(fwl(*command).err.split()))
    assert fwl(*command, *shlex.split(option)).fit["n"] == 60
    assert fwl(*command, "--where", "area = 'F'").fit["n"] == 30


def test_a_partition_of_totals(fwl, tmp_path):
    for name, rows in {"a": ROWS[:30], "b": ROWS[30:], "Total": [summed(ROWS, "s", "a")]}.items():
        (tmp_path / f"part={name}").mkdir()
        (tmp_path / f"part={name}/0.csv").write_text(as_text(rows))
    command = ("fit", tmp_path, "--y", "sales", "--treat", "staff", "--format", "json")
    (option,) = re.findall(r'--where ".*"', " ".join(fwl(*command).err.split()))
    assert fwl(*command, *shlex.split(option)).fit["n"] == 60


def test_a_label_in_a_numeric_column_and_decimal_commas(fwl, save):
    def spelt(rows):
        return as_text(
            [[at, f"{row[2]:,.2f}".translate({44: 46, 46: 44}), row[3]] for at, row in rows], ["n", *NAMES], ";"
        )

    def fit(rows):
        return fwl(
            "fit", save(spelt(rows)), "--y", "sales", "--treat", "staff", "--controls", "n", "--format", "json"
        ).fit

    assert fit([*enumerate(ROWS), ("Summe", summed(ROWS))])["fwl"] == fit(enumerate(ROWS))["fwl"]


def test_small_counts_are_totals_together(save):
    rng = random.Random(2)
    pairs = [[[f"t{town}", sex, rng.randrange(9), 1, 2] for sex in ("Male", "Female")] for town in range(40)]
    rows = [row for pair in pairs for row in (*pair, summed(pair, pair[0][0], "Total"))]
    assert read(save(rows))[1] == [row[2] for pair in pairs for row in pair]


@pytest.mark.parametrize("seed", range(25))
def test_names_and_levels_are_data(save, seed):
    rng = random.Random(seed)
    words = ["average", "good", "Total", "Total", "Partial", "All ages", "SD"]
    rows = [
        [f"Total {at}", rng.choice(words), rng.randrange(5), rng.randrange(2), 2020]
        for at in range(rng.choice([60, 400]))
    ]
    assert read(save(rows))[1:] == (sales(rows), "")


DOUBTFUL = {
    "a bare total": [*ROWS, ["Total", None, 5.5, 5, 5]],
    "one between rows": [*ROWS[:20], ["Total", None, 5.5, 5, 5], *ROWS[20:], summed(ROWS, "Sum")],
    "a first row": [summed(ROWS, "Nation", "Nation"), *ROWS],
    "one in the alphabet": [*ROWS[:40], summed(ROWS, "World"), *ROWS[40:]],
    "a last row": [*ROWS, summed(ROWS)],
    "subtotals with no label": grouped(ROWS, lambda area: (None, area)),
    "SQL's rollup": [*grouped(ROWS, lambda area: (None, area), above=True), summed(ROWS)],
    "of rows that were withheld too": [*ROWS, summed([*ROWS, *ROWS[:5]], "Total U.S.")],
    "extremes": [*ROWS, ["Min", None, 100.5, 1, 3], ["Max", None, 9999.5, 39, 998]],
    "a count": [*ROWS, ["Count", None, 60, 60, 60]],
    "other statistics": [*ROWS, summed(ROWS, "Total"), ["Max", None, 9999.5, 39, 998]],
}


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson", "xlsx"])
@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_row_is_refused_with_two_ways_out(save, name, format):
    without, keeping = advice(path := save(DOUBTFUL[name], format))
    assert read(path, lines=without)[1] == sales()
    assert len(read(path, lines=keeping)[1]) > len(ROWS)


def test_a_filter_that_names_the_label_decides(fwl, save):
    rows = [row for at in range(0, 60, 2) for row in (*ROWS[at : at + 2], ["x", "Total", at + 0.5, at, 1])]
    command = ("fit", save(rows), "--y", "sales", "--treat", "staff", "--format", "json")
    (option,) = re.findall(r'--where ".*"', " ".join(fwl(*command).err.split()))
    assert fwl(*command, *shlex.split(option)).fit["n"] == 60


def test_a_folder_ends_in_the_total_of_all_its_files(tmp_path):
    (tmp_path / "a.csv").write_text(as_text(ROWS[:25]))
    (tmp_path / "b.csv").write_text(as_text([*ROWS[25:], summed(ROWS, "Total")]))
    assert read(tmp_path)[1] == sales()


def test_later_rows_keep_their_place(fwl, save, tmp_path):
    rows = grouped(ROWS, lambda area: ("Total", area))

    def residuals(content):
        fwl("residualize", save(content), "--y", "sales", "--controls", "staff", "-o", out := tmp_path / "out.csv")
        return out.read_text()

    assert residuals(rows) == residuals(ROWS)
    rows[40] = [*rows[40][:4], "4o"]
    assert "line 42" in " ".join(fwl("fit", save(rows), "--y", "sales", "--treat", "rent").err.split())


CLEAN, BODY = as_text(ROWS), as_text(ROWS, None).splitlines(True)
TOP = as_text([])
AROUND = {
    "notes": (CLEAN + "\nSource: the office, 2020\nProvisional\n", "2 lines under"),
    "padded notes": (CLEAN + ',,,,\nAll figures in euros,,,,\n"* Two shops, closed\nin May",,,,\n', "2 lines under"),
    "a note as wide as a row": (CLEAN + "Note: for east, west, south, north, and more", "1 line under"),
    "many notes": (CLEAN + "\n" + "See the yearbook\n" * 40, "40 lines under"),
    "comments": (
        "# made by a, b, c, d, e\n" + TOP + "# it's 5\" wide\n" + "# next\n".join(BODY),
        "60 lines of comments",
    ),
    "a preamble of pairs": ("Title:,Shops,of,the,town\nYear,2020\n\n" + CLEAN, "2 lines above"),
    "a survey": (
        TOP
        + "Shop?,Area?,Sales?,Staff?,Rent?\n"
        + ",".join(f'"{{""ImportId"":""Q{n}""}}"' for n in range(5))
        + "\n"
        + "".join(BODY),
        "2 rows of words",
    ),
    "NumPy": ("# " + as_text([[at, 1, *row[2:]] for at, row in enumerate(ROWS)], separator=" "), ""),
    "rows commented out": (TOP + "# s0,East,1,2,3\n" + "".join(BODY), "1 line of comments"),
    "units": (TOP + ",,EUR,people,EUR\n" + "".join(BODY), "1 row of words"),
    "aligned right": ("".join("{:>6} {:>10} {:>9} {:>6} {:>5}\n".format(*row) for row in [HEADER, *ROWS]), ""),
    "aligned left, with gaps": (
        "Shops\n\n"
        + "".join(
            "{:6}{:11}{:<9}{:<7}{}\n".format(*row[:3], "" if row[3] == 7 else row[3], row[4]) for row in [HEADER, *ROWS]
        )
        + "\nSource: the office\n",
        "1 line under",
    ),
    "runs of spaces": ("".join("   ".join(map(str, row)) + "\n" for row in [HEADER, *ROWS]), ""),
}


@pytest.mark.parametrize("names", [NAMES, []])
@pytest.mark.parametrize("name", AROUND)
def test_what_surrounds_a_table(save, name, names):
    text, said = AROUND[name]
    header, found, notes = read(save(text), names)
    assert (header, found) == (HEADER, sales())
    assert said in notes


def test_what_only_looks_like_a_comment_or_a_note(save):
    ranks = [[f"#{at}", "a\n# b, c" if at == 50 else "a", *row[2:]] for at, row in enumerate(ROWS)]
    assert read(save(ranks))[1:] == (sales(), "")
    assert read(save([*ROWS, ["s60", None, None, None, None]]))[1] == [*sales(), None]
    for cut in ("s60", "s60,West", "s60,West,12.5"):
        with pytest.raises(InputError, match="Line 62"):
            read(save(CLEAN + cut))


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson", "xlsx", "dta"])
def test_lines(save, format):
    path, top = save(ROWS, format), int(format in ("csv", "xlsx"))
    assert read(path, lines="11-20")[1] == sales(ROWS[10 - top : 20 - top])
    assert read(path, lines="-5,50-")[1] == sales(ROWS[: 5 - top] + ROWS[49 - top :])
    for lines in ("900-", "5", "9-3", "0-4", "1-5,4-8"):
        with pytest.raises(InputError, match="--lines"):
            read(path, lines=lines)


@pytest.mark.parametrize("names", [NAMES, []])
def test_lines_choose_one_of_two_tables(save, names):
    path = save(as_text([row[:2] for row in ROWS], ["a", "b"]) + "\n" + CLEAN + "damaged,1,2\n")
    assert read(path, names, lines="64-123")[:2] == (HEADER, sales())


@pytest.mark.parametrize("start", ["", "\ufeff", "# shops\n"])
def test_no_header(save, start):
    path = save(start + "".join(BODY))
    assert read(path, ["c3"], no_header=True)[:2] == (["c1", "c2", "c3", "c4", "c5"], sales())
    for names in ([], ["sales"], [str(ROWS[9][3])]):
        with pytest.raises(InputError, match="--no-header"):
            read(path, names)


@pytest.mark.parametrize("header", [["town", "1990", "1991"], ["0", "1", "2"], ["", "a", "b"]])
def test_numbers_unlike_the_data_are_a_header(save, header):
    assert read(save(as_text([[row[4] + 0.5, row[4], row[2]] for row in ROWS], header)), [])[0] == header


def test_an_unnamed_index_beside_one_column(save):
    with open_table(
        str(save(as_text([[at, row[2]] for at, row in enumerate(ROWS)], ["", "y"]))), Reading(), ()
    ) as table:
        assert table.columns == ["", "y"]
