"""What a column means: each case is a file as people save it, against values worked out in plain Python."""

import random
import re
import shlex
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from fwl_cli.batch import PASSES
from fwl_cli.data.csv import delimited
from fwl_cli.data.files.opening import open_table
from fwl_cli.data.spec.derived import derived_reader, stored_reader
from fwl_cli.data.spec.roles import assign_roles, mentioned
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading, Request
from tests import frames

ROWS = 120
RNG = np.random.default_rng(5)
X = RNG.normal(size=ROWS).round(4)
Y = (2 * X + RNG.normal(size=ROWS)).round(4)
DAYS = [date(2019, 11, 1) + timedelta(int(day)) for day in RNG.integers(0, 400, ROWS)]


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes y, x and the given columns, which repeat to fill the rows. Text files come in many parts."""
    monkeypatch.setattr(delimited, "PART_BYTES", (700, 700))

    def save(kind="csv", labels=None, **columns):
        series = {name: pl.Series(cells) for name, cells in columns.items()}
        frame = pl.DataFrame(
            {"y": Y, "x": X} | {name: s.gather(np.arange(ROWS) % len(s)) for name, s in series.items()}
        )
        path = tmp_path / f"data.{kind}"
        if kind == "dta":
            pytest.importorskip("pyreadstat").write_dta(frame, str(path), variable_value_labels=labels)
        elif kind == "parquet":
            frame.write_parquet(path, row_group_size=50)
        else:
            frame.write_csv(path, separator="\t" if kind == "tsv" else ",")
        return path

    return save


@pytest.fixture
def fit(fwl):
    return lambda path, options: fwl("fit", path, "--y", "y", "--format", "json", *shlex.split(options))


def computed(path, sql, where=(), **reading):
    request = Request(str(path), ("y",), ("v",), derive=(f"v = {sql}",), where=where, reading=Reading(**reading))
    with open_table(request.file, request.reading, mentioned(request)) as table:
        roles = assign_roles(request, table.columns, table.name)
        reader = derived_reader(stored_reader(table, [roles]), roles)
        while True:
            parts, evidence = zip(*map(reader.read, table.parts), strict=True)
            if (settled := reader.settle(evidence)) is reader:
                frame = pl.concat(parts)
                return (frame.filter(frame[PASSES]) if where else frame)["v"].to_list()
            reader = settled


def slope(*controls, rows=slice(None)):
    return np.linalg.lstsq(np.column_stack([X, np.ones(ROWS), *controls])[rows], Y[rows])[0][0]


def dummies(cells):
    cells = np.resize(cells, ROWS)
    return cells[:, None] == np.unique(cells)


def coef(run):
    return pytest.approx(run.fit["ols"]["x"]["coef"], rel=1e-9)


def codes(run):
    return [warning["code"] for warning in run.fit["warnings"]]


def advice(run, option):
    """The option as the error spells it, with its value."""
    assert run.code == 2
    return re.search(rf"{option} (?:'[^']*'|[^\s,]+)", run.err)[0]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%-m/%-d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m-%d-%y", "%d%b%Y", "%d-%b-%y", "%B %-d, %Y"),
        *("%a, %d %b %Y 00:00:00 GMT", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00:00", "%-m/%-d/%Y 12:00 AM"),
    ],
)
def test_dates_in_any_spelling(save, kind, spelling):
    path = save(kind, d=[day.strftime(spelling) for day in DAYS])
    assert computed(path, "d - date '2020-01-01'") == [(day - date(2020, 1, 1)).days for day in DAYS]
    assert computed(path, f"d <= '{DAYS[3]}'") == [day <= DAYS[3] for day in DAYS]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("year(d) * 100 + month(d)", lambda d, e: d.year * 100 + d.month),
        ("quarter(d)", lambda d, e: (d.month + 2) // 3),
        ("dayofweek(d)", lambda d, e: d.isoweekday() % 7),
        ("date_trunc('month', d)", lambda d, e: d.replace(day=1)),
        ("date_trunc('week', d)", lambda d, e: d - timedelta(d.weekday())),
        ("cast(d as date)", lambda d, e: d),
        ("d + 30", lambda d, e: d + timedelta(30)),
        ("e - d", lambda d, e: (e - d).days),
        ("date_diff('day', d, e)", lambda d, e: (e - d).days),
        ("d < e", lambda d, e: d < e),
        ("least(d, e)", min),
        ("d between '2020-01-01' and '6/30/2020'", lambda d, e: d.year == 2020 and d.month <= 6),
        (f"d in ('{DAYS[0]}', '{DAYS[1]}')", lambda d, e: d in DAYS[:2]),
        ("right(d, 4)", lambda d, e: str(d.year)),
        ("year(n)", lambda d, e: d.year),
    ],
)
def test_functions_of_dates_in_text(save, sql, expected):
    path = save(
        d=[f"{day:%-m/%-d/%Y}" for day in DAYS], e=list(map(str, DAYS[::-1])), n=[f"{day:%Y%m%d}" for day in DAYS]
    )
    assert computed(path, sql) == list(map(expected, DAYS, DAYS[::-1]))


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2020Q3", datetime(2020, 7, 1)),
        ("2020m11", datetime(2020, 11, 1)),
        ("Sept 2020", datetime(2020, 9, 1)),
        ("2020-W02", datetime(2020, 1, 6)),
        ("15JAN2020:13:05:09", datetime(2020, 1, 15, 13, 5, 9)),
        ("1/15/55 1:05 PM", datetime(1955, 1, 15, 13, 5)),
        ("2020-02-01 00:00:00.25+01:00", datetime(2020, 2, 1, 0, 0, 0, 250_000)),
    ],
)
def test_periods_and_timestamps(save, cell, moment):
    assert set(computed(save(d=[cell]), "cast(d as timestamp)")) == {moment}


def test_a_span_between_zones_is_the_time_that_passed(save):
    assert set(computed(save(a=["2020-03-01T12:00:00+01:00"], b=["2020-03-01T12:00:00-05:00"]), "b - a")) == {0.25}


def test_the_order_of_day_and_month_is_asked_only_where_it_matters(save):
    path = save(d=["01/02/2020", "03/04/2021"])
    assert computed(path, "year(d)")[:2] == [2020, 2021]
    assert computed(path, "d >= '2021-01-01'")[:2] == [False, True]
    with pytest.raises(InputError, match="--date-order dmy"):
        computed(path, "month(d)")
    assert computed(path, "month(d)", date_order="dmy")[:2] == [2, 4]
    assert computed(path, "month(d)", date_order="mdy")[:2] == [1, 3]
    late = ["01/02/2020"] * (ROWS - 1) + ["13/02/2020"]
    assert set(computed(save(d=late), "month(d)")) == {2}
    with pytest.raises(InputError, match="against --date-order"):
        computed(save(d=late), "month(d)", date_order="mdy")
    with pytest.raises(InputError, match="has both"):
        computed(save(d=["02/13/2020", *late[1:]]), "month(d)")


def test_a_cell_that_is_no_date_is_refused_or_removed(save, fit):
    path = save(d=["unknown", *map(str, DAYS[1:])])
    options = """--treat x --where "d >= '2020-01-01'" """
    kept = [row for row, day in enumerate(DAYS) if row and day.year >= 2020]
    assert coef(fit(path, options + advice(fit(path, options), "--na"))) == slope(rows=kept)
    assert coef(fit(path, options + """--where "d <> 'unknown'" """)) == slope(rows=kept)
    assert "is no date" in fit(path, """--treat x --where "d >= '2020'" """).err


def test_dates_stay_levels_as_the_file_spells_them(save, fit):
    run = fit(save(d=["1/15/2020", "2/15/2020", "3/15/2020"]), "--treat d --where 'month(d) < 3'")
    assert list(run.fit["ols"]) == ["d=2/15/2020"]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_time_takes_dates_in_text(save, fit, kind):
    months = [month + (month > 50) for month in range(ROWS)]
    path = save(kind, t=[f"{month:03}" for month in months], d=[f"{m % 12 + 1}/15/{2000 + m // 12}" for m in months])
    by_date, by_number = (fit(path, f"--treat x --se nw --lags 3 --time {name}").fit for name in "dt")
    assert by_date["ols"] == by_number["ols"]


def test_stata_and_workbook_dates(save, tmp_path):
    pytest.importorskip("fastexcel")
    pl.DataFrame({"y": Y, "d": DAYS}).write_excel(book := tmp_path / "a.xlsx")
    for path in (book, save("dta", d=DAYS)):
        assert computed(path, f"d <= '{DAYS[3]}' and month(d) > 1") == [d <= DAYS[3] and d.month > 1 for d in DAYS]


@pytest.mark.parametrize("held", [True, False])
def test_parts_that_are_read_again_mean_the_same(held):
    days = ["01/02/2020"] * 60 + [f"{day:%d/%m/%Y}" for day in DAYS[60:]]
    ages = ["4o", *map(str, np.arange(1, ROWS) % 7)]
    options = {"derive": ["m = month(d)", "a = cast(age as double)"], "where": ["age <> '4o'"], "controls": "m a"}
    found = frames.fit({"y": Y, "x": X, "d": days, "age": ages}, batch=25, held=held, **options)
    months = [int(day[3:5]) for day in days]
    assert found.ols["x"].coef == pytest.approx(slope(months, np.arange(ROWS) % 7, rows=slice(1, None)))


def test_a_stored_duration_is_days(save):
    assert computed(save("parquet", s=[timedelta(49), timedelta(hours=36)]), "s")[:2] == [49, 1.5]


def test_padded_numbers_compare_as_numbers_and_stay_levels(save, fit):
    path = save(m=[f"{month:02}" for month in range(1, 13)], big=["90071992547409931", "90071992547409932"])
    months = np.arange(ROWS) % 12 + 1
    assert computed(path, "m <= 6") == list(months <= 6)
    assert computed(path, "m in (2, 11) or m = '03'") == list(np.isin(months, (2, 3, 11)))
    assert computed(path, "m + m")[:2] == [2, 4]
    assert computed(path, "big % 10")[:2] == [1, 2]
    assert computed(path, "big = 90071992547409931")[:2] == [True, False]
    assert coef(fit(path, "--treat x --controls m --where 'm > 2'")) == slope(dummies(months), rows=months > 2)
    assert coef(fit(path, "--treat x --controls m --numeric m")) == slope(months)


def test_value_labels(save, fit):
    labels = {"arm": {1: "Usual care", 2: "NA", 5: "Boosted"}, "age": {89: "89 or older"}}
    path = save("dta", labels, arm=[5, 1, 2], age=[20, 89, 41, 63, 35])
    arm, age = np.resize([5, 1, 2], ROWS), np.resize([20, 89, 41, 63, 35], ROWS)
    assert list(fit(path, "--treat arm").fit["ols"]) == ["arm=NA", "arm=Boosted"]
    for level in ("5", "Boosted"):
        assert list(fit(path, f"--treat arm --reference arm={level}").fit["ols"]) == ["arm=Usual care", "arm=NA"]
    assert coef(fit(path, "--treat x --controls arm age")) == slope(dummies(arm), age)
    assert coef(fit(path, "--treat x --controls arm --numeric arm")) == slope(arm)
    assert list(fit(path, "--treat age --categorical age").fit["ols"])[-2:] == ["age=63", "age=89 or older"]
    for where in ("arm <> 5", "arm < 'Boosted'", "arm in ('NA', 'Usual care')", "lower(arm) not like 'b%'"):
        assert coef(fit(path, f'--treat x --controls arm --where "{where}"')) == slope(dummies(arm), rows=arm < 5)
    for where in ("age < 89", "age <> '89 or older'", "age < '89 or older'"):
        assert coef(fit(path, f'--treat x --where "{where}"')) == slope(rows=age < 89)


def test_an_unlabelled_code_that_is_missing_leaves_a_category(save, fit):
    path = save("dta", {"q": {1: "no", 2: "yes"}}, q=[1, 2, 2, 9, 1])
    assert list(fit(path, "--treat q").fit["ols"]) == ["q"]
    assert list(fit(path, "--treat q --na q=9").fit["ols"]) == ["q=yes"]


ARMS = {"arm": {1: "Placebo", 2: "Low", 10: "High"}}


@pytest.mark.parametrize(
    ("sql", "cells", "levels"),
    [
        ("coalesce(arm, 1)", "Placebo Low High Placebo", "Low High"),
        ("coalesce(arm, 'Low')", "Placebo Low High Low", "Low High"),
        ("coalesce(arm, '10')", "Placebo Low High High", "Low High"),
        ("coalesce(arm, 5)", "Placebo Low High 5", "Low 5 High"),
        ("coalesce(arm, 'Absent')", "Placebo Low High Absent", "Low High Absent"),
        ("case when arm = 2 then 1 when arm is null then 'No' else arm end", "Placebo Placebo High No", "High No"),
        ("coalesce(arm, 'NA')", "Placebo Low High NA", "Low High NA"),
        ("case when arm = 2 then 1 else arm end", "Placebo Placebo High -", "High"),
        ("case when arm = 1 then arm when arm = 2 then 10 else 'Low' end", "Placebo High Low Low", "Low High"),
        (
            "case when arm = 1 then arm when arm = 2 then 'Any' when y > -99 then 2 end",
            "Placebo Any Low Low",
            "Low Any",
        ),
        ("case when arm = 10 then 'Any' else coalesce(arm, 2) end", "Placebo Low Any Low", "Low Any"),
    ],
)
def test_recoding_keeps_labels_and_their_order(save, fit, sql, cells, levels):
    path = save("dta", ARMS, arm=[1, 2, 10, None])
    assert [cell or "-" for cell in computed(path, sql)[:4]] == cells.split()
    found, cells = fit(path, f'--derive "v = {sql}" --treat v').fit["ols"], np.resize(cells.split(), ROWS)
    assert list(found) == [f"v={level}" for level in levels.split()]
    for level in levels.split():
        assert found[f"v={level}"]["coef"] == pytest.approx(Y[cells == level].mean() - Y[cells == "Placebo"].mean())


def test_recoding_a_number_or_an_enum(save, fit):
    path = save("dta", ARMS | {"age": {89: "89 or older"}}, arm=[1, 2, 10, None], age=[20, None, 89])
    assert computed(path, "coalesce(age, '89 or older')")[:3] == [20, 89, 89]
    assert computed(path, "coalesce(arm, 2.5)")[:4] == [1, 2, 10, 2.5]
    assert computed(path, "coalesce(arm, 0) * 2")[:4] == [2, 4, 20, 0]
    path = save("parquet", size=pl.Series(["large", "small", None], dtype=pl.Enum(["small", "medium", "large"])))
    assert list(fit(path, """--derive "v = coalesce(size, 'medium')" --treat v""").fit["ols"]) == [
        "v=medium",
        "v=large",
    ]


def test_a_shared_label_stands_for_all_its_codes(save, fit):
    path = save("dta", {"q": {1: "low", 2: "low", 3: "mid", 4: "high"}}, q=[1, 2, 3, 4])
    q = np.resize([1, 2, 3, 4], ROWS)
    for where, rows in (("q <> 'low'", q > 2), ("q in ('low', 'high')", q != 3), ("q = 'low (2)'", q == 2)):
        run = fit(path, f'--treat x --where "{where}"')
        assert coef(run) == slope(rows=rows) and "unmatched_text" not in codes(run)
    assert "'low (1)', 'low (2)'" in fit(path, """--treat x --where "q > 'low'" """).err
    assert coef(fit(path, "--treat x --controls q --na q=low")) == slope(dummies(q), rows=q > 2)


@pytest.mark.parametrize(
    ("values", "labelled", "doubtful"),
    [
        ([0, 1, -9], [-9, 0, 1], [-9]),
        ([1, 2, -1], [-3, -2, -1, 1, 2], [-1]),
        ([1200, 0, 350, -1], [-1], [-1]),
        ([1, 3, 5, 8, 9], [1, 5, 8, 9], [8, 9]),
        ([0, 4, 10, 77], [0, 10, 77, 88], [77]),
        ([-2, 0, 2, -9], [-9, -2, -1, 0, 1, 2], [-9]),
        ([-2, 0, 1], [-2, -1, 0, 1, 2], []),
        ([-1, 1], [-1, 1], []),
        ([-1, 0, 2], [-1, 0, 1, 2], []),
        ([1, 3, 5, 7, 9], [1, 3, 5, 7, 9], []),
        ([0, 3, 5, 7], [0, 7], []),
        ([0, 5, 10, -2], range(-8, 11), [-2]),
        ([1, 2, 9], range(1, 10), []),
        ([1, 4, 6, 7], [1, 7], []),
        ([18, 50, 90, 99], [99], []),
        ([-10, -9, 3], [-10], []),
    ],
)
def test_a_labelled_code_apart_from_the_scale_is_refused(save, fwl, values, labelled, doubtful):
    path, q = save("dta", {"q": {code: f"is {code}" for code in labelled}}, q=values), np.resize(values, ROWS)
    options = ["fit", path, "--y", "q", "--treat", "x", "--format", "json"]
    run, rows = fwl(*options), ~np.isin(q, doubtful)
    if doubtful:
        assert f"{doubtful[0]} (is {doubtful[0]})" in run.err
        assert coef(fwl(*options, *advice(run, "--numeric").split())) == np.polyfit(X, q, 1)[0]
        run = fwl(*options, *re.search("Say (.*) if that marks", run.err)[1].split())
    assert coef(run) == np.polyfit(X[rows], q[rows], 1)[0]
    assert "q is read as its codes" in run.out


@pytest.mark.parametrize(
    ("labels", "refused"),
    [
        ({-1: "Refused", 0: "No", 1: "Yes"}, "-1 (Refused)"),
        ({-2: "Refused", -1: "Don't know", 1: "Yes", 2: "No"}, "-2 (Refused) or -1 (Don't know)"),
        ({code: f"is {code}" for code in range(1, 8)} | {8: "DK"}, "8 (DK)"),
    ],
)
@pytest.mark.parametrize("y", ["q", "2 * q", "coalesce(q, 1)", "std(q)", "cast(q as double)"])
def test_a_label_that_reads_as_no_answer_is_refused_in_any_expression(save, fwl, labels, refused, y):
    options = ["fit", save("dta", {"q": labels}, q=list(labels)), "--y", y, "--treat", "x"]
    run = fwl(*options)
    assert run.code == 2 and refused in run.err
    assert fwl(*options, *re.search("Say (.*) if that marks", run.err)[1].split()).code == 0


def test_no_fitted_value_rests_on_a_labelled_code_that_the_filter_removed(save, fwl, tmp_path):
    path = save("dta", {"q": {-9: "Refused", 0: "No", 1: "Yes"}}, q=[0, -9, 1])
    options = ["--y", "y", "--treat", "2 * q", "--where", "q >= 0", "--fitted", "-o", tmp_path / "rows.csv"]
    assert fwl("residualize", path, *options).code == 0
    assert pl.read_csv(tmp_path / "rows.csv")["y_fitted"].is_null().to_list() == [False, True, False] * (ROWS // 3)


def test_joined_labels_are_compared_only_in_a_known_order(save, fit):
    labels = {"a": {1: "bad", 2: "good"}, "b": {1: "awful", 2: "good"}, "c": {0: "none", 2: "good"}}
    path = save("dta", labels, a=[1, 2, None, None], b=[1, 2, 1, 2], c=[0, 2, 0, 2])
    first = np.arange(ROWS) % 2 == 0
    assert coef(fit(path, """--treat x --where "coalesce(a, c) < 'good'" """)) == slope(rows=first)
    for sql in ("coalesce(a, b)", "coalesce(a, 'unsure')"):
        assert "no one order" in fit(path, f"""--treat x --where "{sql} < 'good'" """).err
    assert coef(fit(path, """--treat x --where "coalesce(a, b) in ('bad', 'awful')" """)) == slope(rows=first)
    assert fit(path, """--treat x --where "coalesce(a, 'unsure') <> '2'" """).fit["n"] == ROWS * 3 // 4
    assert "labels_kept" in fit(path, "--treat 'coalesce(a, 1)'").out
    path = save("parquet", k=pl.Series(["1", "4", None], dtype=pl.Enum(["1", "2", "3", "4"])))
    assert computed(path, "coalesce(k, 0) < '3'")[:3] == [True, False, True]


def test_a_labelled_code_in_a_control_is_refused_unless_filtered(save, fit):
    path, pay = save("dta", {"pay": {-1: "Refused"}}, pay=[12, -1, 30, 7]), np.resize([12, -1, 30, 7], ROWS)
    assert "-1 (Refused)" in fit(path, "--treat x --controls pay").err
    assert coef(fit(path, "--treat x --controls pay --where 'pay > 0'")) == slope(pay, rows=pay > 0)


def test_every_other_control_skips_the_index_of_pandas_and_dask(fit, tmp_path):
    index, path = Y.argsort().argsort().astype(np.int32), tmp_path / "data.dta"
    pytest.importorskip("pyreadstat").write_dta(pl.DataFrame({"index": index, "y": Y, "x": X}), str(path))
    run = fit(path, "--treat x --controls ...")
    assert coef(run) == slope() and "index_left_out" in run.out
    assert coef(fit(path, "--treat x --controls ... index")) == slope(index)
    assert "index_left_out" in fit(path, "--treat x --controls ... --where 'index > 3'").out
    pytest.importorskip("pyreadstat").write_dta(pl.DataFrame({"index": index % 5, "y": Y, "x": X}), str(path))
    assert coef(fit(path, "--treat x --controls ...")) == slope(index % 5)
    pl.DataFrame({"__null_dask_index__": index, "y": Y, "x": X}).write_csv(path := tmp_path / "data.csv")
    assert coef(fit(path, "--treat x --controls ...")) == slope()


def test_an_enum_keeps_its_order(save, fit):
    path = save("parquet", size=pl.Series(["large", "small", "medium"], dtype=pl.Enum(["small", "medium", "large"])))
    assert list(fit(path, "--treat size").fit["ols"]) == ["size=medium", "size=large"]
    assert list(fit(path, """--treat size --where "size > 'small'" """).fit["ols"]) == ["size=large"]


def test_percentages(save):
    assert computed(save(p=["100%", "none", "some"]), "p")[:2] == ["100%", "none"]
    assert computed(save(p=["7%", "-12.5 %", "0"]), "p")[:3] == [0.07, -0.125, 0]
    with pytest.raises(InputError, match="percentages"):
        computed(save(p=["7%", "12%", "15"]), "p * 1")
    assert computed(save(p=["7%", "12%", "15"]), "cast(replace(p, '%', '') as double)")[:3] == [7, 12, 15]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_na_among_codes(save, fit, kind):
    path, cells = save(kind, r=["EMEA", "NA", "APAC"]), ["EMEA", "NA", "APAC"]
    others = np.arange(ROWS) % 3 != 1
    assert "--na r=NA" in (refusal := fit(path, "--treat x --controls r")).err
    assert coef(fit(path, "--treat x --controls r " + advice(refusal, "--na"))) == slope(dummies(cells))
    for fix in ("--na r=NA", """--where "r <> 'NA'" """):
        assert coef(fit(path, "--treat x --controls r " + fix)) == slope(dummies(cells), rows=others)
    assert "--na r=NA" in fit(save(kind, r=["Other", "NA", "US", "EU27"]), "--treat x --absorb r").err
    assert fit(save(kind, r=["YES", "NA", "NO"]), "--treat x --controls r").fit["n"] == 80


def test_a_comma_beside_decimal_points(save, fit):
    cells = ["1", "2", "3"] * 39 + ["1,2", "1,2", "2,3"]
    path, options = save(q=cells), "--treat x --controls q "
    refusal = fit(path, options)
    assert coef(fit(path, options + advice(refusal, "--categorical"))) == slope(dummies(cells))
    assert coef(fit(path, options + advice(refusal, "--numeric"))) == slope([float(c.replace(",", ".")) for c in cells])


def test_a_comma_that_can_be_no_list_is_decimal(save):
    assert computed(save(q=["1,2"] * (ROWS - 1) + ["3,05"]), "q")[-2:] == [1.2, 3.05]


@pytest.mark.parametrize("order", [1, -1])
def test_thousands_marks_in_any_row_order(tmp_path, order):
    sizes = sorted(random.Random(1).sample(range(20, 4000), 1500))[::order]
    (path := tmp_path / "a.tsv").write_text("y\ts\n" + "".join(f"{s % 7}\t{s:,}\n".replace(",", ".") for s in sizes))
    with pytest.raises(InputError, match="--decimal"):
        computed(path, "s * 1")
    assert computed(path, "s * 1", decimal=",") == sizes


@pytest.mark.parametrize("kind", ["csv", "parquet", "dta"])
@pytest.mark.parametrize("marks", [(-999, -999), (9999, 9998, 9999), (-999, -888, -999)])
def test_sentinels(save, fit, kind, marks):
    age = np.concatenate([np.arange(ROWS - len(marks)) % 50 + 20, marks])
    path, options, real = save(kind, age=age), "--treat x --controls age ", (age > 0) & (age < 100)
    refusal = fit(path, options)
    fix = re.search("--na .*(?= if that)", refusal.err)[0]
    for each in (fix, "--where 'age between 0 and 100'"):
        assert coef(fit(path, options + each)) == slope(age, rows=real)
    assert coef(fit(path, options + advice(refusal, "--numeric"))) == slope(age)
    assert "--na age=" in fit(path, "--treat x --controls a --derive 'a = age / 10'").err
    cleaning = "--treat x --controls a --derive 'a = case when age between 0 and 100 then age / 10 end'"
    assert coef(fit(path, cleaning)) == slope(age, rows=real)


@pytest.mark.parametrize("cells", [[499, 999, 750, 999], [0, 999], [3, 50, 99, 99], [1, 2, 3] * 39 + [1, 2, 999]])
def test_nines_that_are_no_sentinels(save, fit, cells):
    assert coef(fit(save(p=cells), "--treat x --controls p")) == slope(np.resize(cells, ROWS))


def test_marks_for_one_column(save, fit):
    path = save(a=["1", "2", "5", "7", "NA"], g=["null", "b", "7"])
    assert fit(path, "--treat x --controls a g --na a=7 g=").fit["n"] == ROWS * 3 // 5
    assert "no column 'b'" in fit(path, "--treat x --na b=7").err


def test_levels_that_differ_in_case(save, fit):
    cells = ["Bern", "BERN", "Genf"]
    path = save(g=cells)
    refusal = fit(path, "--treat x --controls g")
    assert coef(fit(path, "--treat x --controls g " + advice(refusal, "--categorical"))) == slope(dummies(cells))
    assert coef(fit(path, "--treat x --controls g_lower " + advice(refusal, "--derive"))) == slope(dummies([0, 0, 1]))
    assert fit(path, """--treat x --controls g --where "g <> 'BERN'" """).fit["n"] == 80
    ids = [f"{letter}{number}" for letter in "aA" for number in range(30)]
    run = fit(save(g=ids), "--treat x --absorb g")
    assert coef(run) == slope(dummies(ids)) and "levels_differ_in_case" in codes(run)


@pytest.mark.parametrize("row", [0, ROWS - 1])
def test_sql_removes_or_cleans_a_refused_cell(save, fit, row):
    age = np.arange(ROWS) % 7 + 40.5
    cells = [f"{value} b" if at == row else str(value) for at, value in enumerate(age)]
    path, others = save(age=cells, flag=np.arange(ROWS) == row), np.arange(ROWS) != row
    for options in (
        "--controls age",
        "--controls age --where 'x < 9'",
        "--where 'age > 0'",
        "--controls a --derive a=age",
    ):
        assert f"{cells[row]}' at line {row + 2}" in fit(path, "--treat x " + options).err
    for where in (f"age <> '{cells[row]}'", "not flag", "age > 0 and age not like '%b'", "try_cast(age as double) > 0"):
        assert coef(fit(path, f'--treat x --controls age --where "{where}"')) == slope(age, rows=others)
    for sql, rows in {
        "cast(split_part(age, ' ', 1) as double)": slice(None),
        "replace(age, ' b', '')": slice(None),
        f"case when flag then {age[row]} else age end": slice(None),
        f"nullif(age, '{cells[row]}')": others,
    }.items():
        assert coef(fit(path, f'--treat x --controls a --derive "a = {sql}"')) == slope(age, rows=rows)


def test_text_that_matches_no_cell(save, fit):
    path = save(g=["São Paulo", "Lima", "Quito"], d=["1/15/2020", "2/15/2020"])
    assert codes(fit(path, """--treat x --where "g <> 'Bogotá'" """)) == ["unmatched_text"]
    assert codes(fit(path, """--treat x --where "g <> 'Lima'" """)) == []
    assert codes(fit(path, """--treat x --where "d <> '2020-01-16'" """)) == ["unmatched_text"]
    assert codes(fit(path, """--treat x --where "d <> '2020-01-15'" """)) == []
    for literal in ("são paulo", "SãoPaulo", "Sao Paulo", "SÃ£o Paulo"):
        assert "but has 'São Paulo'" in fit(path, f"""--treat x --where "g not in ('Lima', '{literal}')" """).err
    assert "single quotes: 'Lima'" in fit(path, "--treat x --where 'g = Lima'").err
    assert "a:b" in fit(path, "--treat x --absorb g^x").err


def test_a_product_with_an_identifier(save, fit):
    unit, year = np.arange(ROWS) // 10 + 1, np.arange(ROWS) % 10
    path, options = save(id=unit, year=year, post=year // 5), "--treat x --absorb id --controls id:year "
    refusal, effects = fit(path, options), dummies(unit)
    assert coef(fit(path, options + advice(refusal, "--categorical"))) == slope(effects, effects * year[:, None])
    assert coef(fit(path, options + advice(refusal, "--numeric"))) == slope(effects, unit * year)
    assert fit(path, "--treat x x:post --absorb post").code == 0


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ("--treat x x:z", True),
        ("--treat x:g", True),
        ("--treat x x:z --absorb id", True),
        ("--treat x x:z --controls z", False),
        ("--treat x:g --controls g", False),
        ("--treat x x:g --absorb id", False),
        ("--treat treated:post --absorb id year", False),
    ],
)
def test_a_missing_moderator(save, fit, options, warns):
    unit, year = np.arange(ROWS) % 12, np.arange(ROWS) // 12
    path = save(id=unit, year=year, z=Y[::-1], g=["a", "b"], treated=unit % 2, post=year // 5)
    assert ("missing_moderator" in codes(fit(path, options))) == warns
