import math
import pickle
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from fwl_cli.data.spec.expressions import compile_sql, names_in, split_derive
from fwl_cli.errors import InputError

SINGLE = [float(np.float32(value)) for value in (0.1, 1.1, 3e20)]
FRAME = pl.DataFrame(
    {
        "a": [7, -7, 2**62],
        "b": [2, 4, 1],
        "id": [2**53, 2**53 + 1, 3],
        "huge": pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        "byte": pl.Series([-128, 127, 0], dtype=pl.Int8),
        "count": pl.Series([0, 1, 255], dtype=pl.UInt8),
        "f": [0.1, 1.1, None],
        "single": pl.Series(SINGLE, dtype=pl.Float32),
        "money": [Decimal("0.10"), Decimal("1.00"), Decimal("2.50")],
        "flag": [True, False, True],
        "s": ["x", "1", "2020-03-04"],
        "iso": ["2020-03-04", "2021-01-02", None],
        "day": [date(2019, 5, 1), date(2020, 1, 1), date(2021, 1, 1)],
        "moment": [datetime(2020, 1, 1, 9), datetime(2020, 1, 1, 15), datetime(2021, 1, 1)],
        "^a$": [10, 20, 30],
        **{name: [1, 2, 3] for name in ("*", "order", "end", "case", "a.b")},
    }
)


def compiled(sql, option="--derive"):
    return compile_sql(sql, option, {name: name.lower() for name in names_in(sql, option)}, FRAME.schema)


def evaluate(sql):
    return FRAME.with_columns(result=pickle.loads(pickle.dumps(compiled(sql))))["result"].to_list()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("A / b", [3.5, -1.75, 2.0**62]),
        ("1.0 / 3.0", [1 / 3] * 3),
        ("b / 3.0", [2 / 3, 4 / 3, 1 / 3]),
        ("floor(b * 49 / 49)", [2, 4, 1]),
        ("b * 49 / (48 + 1)", [2, 4, 1]),
        ("b * 0.1", [0.2, 0.4, 0.1]),
        ("money / 3", [0.1 / 3, 1 / 3, 2.5 / 3]),
        ("a * a", [49, 49, 2**124]),
        ("a * a * a", [343.0, -343.0, 2.0**186]),
        ("a + a + a", [21, -21, 3 * 2**62]),
        ("id * 1000 + b", [2**53 * 1000 + 2, (2**53 + 1) * 1000 + 4, 3001]),
        ("byte * byte", [128**2, 127**2, 0]),
        ("abs(byte)", [128, 127, 0]),
        ("-count", [0, -1, -255]),
        ("count - 1", [-1, 0, 254]),
        ("coalesce(count, 0) + count", [0, 2, 510]),
        ("(a > 0) - (b > 1)", [0, -1, 1]),
        ("flag * 2.5", [2.5, 0.0, 2.5]),
        ("flag / 2", [0.5, 0.0, 0.5]),
        ("cast(b as int) * 2000000000", [4 * 10**9, 8 * 10**9, 2 * 10**9]),
        ("power(b, 70)", [2.0**70, 2.0**140, 1.0]),
        ("a % b", [1, -3, 0]),
        ("single * single", [value * value for value in SINGLE]),
        ("single + byte", [value + byte for value, byte in zip(SINGLE, [-128, 127, 0], strict=True)]),
        ("single = 0.1", [True, False, False]),
        ("single in (0.1, 1.1)", [True, True, False]),
        ("f in (0.1, 2)", [True, False, None]),
        ("b in (2.0, 1.5)", [True, False, False]),
        ("b + 1 in (3, 2)", [True, False, True]),
        ("id = 9007199254740993", [False, True, False]),
        ("id in (9007199254740993, 3)", [False, True, True]),
        ("id + 1 = 9007199254740993", [True, False, False]),
        ("huge = 18446744073709551614", [False, True, False]),
        ("huge in (18446744073709551614, 0)", [False, True, True]),
        ("huge > -1", [True] * 3),
        ("byte < 1000", [True] * 3),
        ("case when flag then byte else 1000 end", [-128, 1000, 0]),
        ("day >= '2020-01-01'", [False, True, True]),
        ("day in ('2020-01-01', '2019-05-01')", [True, True, False]),
        ("moment between '2020-01-01 12:00:00' and '2020-06-01'", [False, True, False]),
        ("2 ^ (f * 2)::int", [1, 4, None]),
        ("case when flag then 'many' else b end", ["many", "4", "many"]),
        ("a = '7'", [True, False, False]),
        ("-b ^ 2 + 2 ** -b", [-3.75, -15.9375, -0.5]),
        ("(b + 1) ^ abs(b - 3) * 2", [6, 10, 8]),
        ("least(f, 1)", [0.1, 1, None]),
        ("greatest(b, f, 3)", [3, 4, None]),
        ("order + end + case + a.b", [4, 8, 12]),
        ("case when case > 1 then end else order * 0 end", [0, 2, 3]),
        ("case order when 1 then 5 else 6 end", [5, 6, 6]),
        ("not order in (1, 2) and end is not null", [False, False, True]),
        ("extract(year from day) - year(day)", [0, 0, 0]),
        ("day - date '2019-12-31'", [-244, 1, 367]),
        ("moment - day", [245.375, 0.625, 0]),
        ("day + 31 = '2020-02-01'", [False, True, False]),
        ("moment - day > interval '1 day'", [True, False, False]),
        ("date_trunc('quarter', day)", [date(2019, 4, 1), date(2020, 1, 1), date(2021, 1, 1)]),
        ("dayname(day) || isodow(day)", ["Wednesday3", "Wednesday3", "Friday5"]),
        ("f * 10 || 'x' || b", ["1x2", "11x4", None]),
        ("substr(s, b - 1, 1) || '!'", ["x!", "!", "!"]),
        ("s <> '-- (select)'", [True] * 3),
        ('"^a$" + "*"', [11, 22, 33]),
        (" + ".join(["b"] * 300), [600, 1200, 300]),
        (" or ".join(f"b = {value}" for value in range(2, 200)), [True, True, False]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_values_are_those_of_exact_arithmetic(sql, expected):
    assert evaluate(sql) == expected


def test_functions_of_narrow_types_are_in_double_precision():
    assert evaluate("ln(single)") == pytest.approx([math.log(value) for value in SINGLE], rel=1e-15)
    assert evaluate("sqrt(count)") == pytest.approx([0, 1, math.sqrt(255)], rel=1e-15)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("a - avg(a)", "own row"),
        ("count(*)", "own row"),
        ("sum(a) over (partition by b)", "own row"),
        ("row_number() over ()", "own row"),
        ("a in (select 1)", "own row"),
        ("a in (from read_csv('absent.csv'))", "own row"),
        ("1 < b < 3", "AND"),
        ("a > 1 --controls b", "comment"),
        ("a = null", "IS NULL"),
        ("a" + "+a" * 4000, "operators"),
        ("random()", "own row"),
        ("columns('a')", "own row"),
        ("a > 1 flag", "'flag' is left over"),
        ("a > 1; b", "semicolon"),
        ("log(a)", "ln.*log10"),
        ("log(10, a)", "ln.*log10"),
        ("a > 1 & b < 3", "and for &"),
        ("a > 1 | b < 3", "or for |"),
        ("a > 1 && flag", "and for &&"),
        ("!flag", "write not"),
        ("a %in% c(1, 2)", "x in"),
        ("is.na(a)", "is null"),
        ("a => 1", ">="),
        ("s = 'x", "never closed"),
        ("(a + 1", "never closed"),
        ("sqr(a)", "did you mean sqrt"),
        ("round(a, 1, 2)", "arguments"),
        ("a ^ b ^ 2", "two things"),
        ("case when flag then 1", "else … end"),
        ("cast(a as banana)", "unknown type"),
        ("date_trunc('fortnight', day)", "one of year"),
        ("day * 2", "difference"),
        ("case when flag then 'NA' else b end", "write null"),
        ("f <> 'NA'", "IS NULL"),
        ("max(a, b)", "greatest"),
        ("a +", "both its sides"),
        ("", "empty"),
        ("s > 1", "compare"),
        ("a = 'x'", "compare"),
        ("s in (1, 2)", "single quotes"),
        ("sqrt(s)", "text"),
        ("a and b", "conditions"),
        ("day > 2019", "date"),
        ("day > '01/02/2020'", "2020-01-31"),
        ("nothing + 1", "no column 'nothing'"),
        ("a * 1e999", "too large"),
        ("a" + "-a" * 200, "too deeply"),
        ("a" + " " * 10_000, "10,000"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_option_and_the_reason(sql, reason):
    with pytest.raises(InputError, match=rf"^--derive.*{reason}"):
        compiled(sql)


def test_a_filter_must_be_a_condition():
    with pytest.raises(InputError, match="not a condition"):
        compiled("a + 1", "--where")


def test_names_come_once_and_as_typed():
    assert names_in("""Wage / "hours worked" > ln(Wage) and s = 'b'""", "--where") == ["Wage", "hours worked", "s"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("post=year >= 3", ("post", "year >= 3")),
        (" log wage = a = 1 ", ("log wage", "a = 1")),
        ('"a=""b" = 1', ('a="b', "1")),
    ],
)
def test_a_derivation_splits_at_its_first_equals_sign(text, expected):
    assert split_derive(text) == expected


@pytest.mark.parametrize("text", ["ln(x)", " = 1", "x =", "x >= 1", "x == 1"])
def test_a_derivation_needs_a_name_and_an_expression(text):
    with pytest.raises(InputError, match="name = SQL"):
        split_derive(text)
