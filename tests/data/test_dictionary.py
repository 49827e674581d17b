"""Codes for values: exact, and the same in batches of any size."""

import pickle
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from fwl_cli.batch import MISSING
from fwl_cli.data.dataset import dictionary
from fwl_cli.data.dataset.dataset import Columns, read_dataset
from fwl_cli.data.dataset.dictionary import Encoder, as_factor
from fwl_cli.data.dataset.periods import spacing
from fwl_cli.data.execution.stream import Stream, Threads
from fwl_cli.errors import InputError
from fwl_cli.records.request import Allowance

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 3000, 5000)
COLUMNS = {
    "close": pl.Series(IDS - 1000),
    "ascending": pl.Series(np.sort(IDS) * 50),
    "descending": pl.Series(-np.sort(IDS) * 3),
    "sparse": pl.Series(IDS << 50),
    "extreme": pl.Series([2**63 - 1, -(2**63), 0, None, 2**63 - 2, -(2**63)]),
    "unsigned": pl.Series([2**64 - 1, 0, 2**63, 1], dtype=pl.UInt64),
    "wide": pl.Series([2**64, 0, 2**100, None, 0], dtype=pl.Int128),
    "decimal": pl.Series([Decimal("1.10"), Decimal("0.25"), None, Decimal("1.1")]),
    "float": pl.Series([0.0, 0.5, -0.0, None, -2.5, 0.5]),
    "truth": pl.Series([True, None, False, True]),
    "date": pl.Series([date(2020, 1, 2), None, date(1950, 1, 1)]),
    "text": pl.Series([f"a rather long id {k}" if k % 9 else None for k in IDS]),
    "categorical": pl.Series(["b", "a", None, "b"], dtype=pl.Categorical),
    "enum": pl.Series(["b", "a", "b", "c", "a"], dtype=pl.Enum(["a", "b", "c", "d"])),
    "empty": pl.Series([None, None], dtype=pl.String),
}


def encode(column, batch, ordered=True):
    column = as_factor(column)
    encoder = Encoder(column.dtype)
    codes = np.concatenate([encoder.add(column.slice(at, batch)) for at in range(0, len(column), batch)])
    found, ranks = encoder.finish(ordered=ordered)
    return found, (codes if ranks is None else ranks[codes]).tolist()


@pytest.mark.parametrize("batch", [2, 700])
@pytest.mark.parametrize("kind", COLUMNS)
def test_codes_are_places_among_the_sorted_values(kind, batch):
    column = COLUMNS[kind].head(300 * batch)
    cells = column.to_list()
    places = {value: code for code, value in enumerate(sorted(set(cells) - {None}))}
    found, codes = encode(column, batch)
    assert found.series.to_list() == list(places)
    assert codes == [places.get(cell, MISSING) for cell in cells]
    assert found.counts.tolist() == [cells.count(value) for value in places]
    assert pickle.loads(pickle.dumps(found)).encoder.find(as_factor(column)).tolist() == codes


@pytest.mark.parametrize("kind", COLUMNS)
def test_other_machines_give_the_same_dictionary(kind, monkeypatch):
    def dictionary_of(column):
        parts = Stream([column.head(4), column.slice(4)], Threads(1))
        dataset, _ = read_dataset(parts, inspect, (), {}, Allowance(2**30, 2**30, 1))
        return dataset.dictionaries["a"].series.to_list(), dataset.dictionaries["a"].counts.tolist()

    def inspect(part):
        return Columns(len(part), {}, {"a": as_factor(part)}), {}, None

    monkeypatch.setattr(dictionary, "ALWAYS_SORTED", 10)
    local = dictionary_of(COLUMNS[kind])
    monkeypatch.setattr(Threads, "remote", True)
    assert dictionary_of(COLUMNS[kind]) == local


def test_a_level_that_only_a_second_read_finds_is_no_missing_value():
    with pytest.raises(InputError, match="second read"):
        encode(pl.Series(["a", "b"]), 2)[0].encoder.find(pl.Series(["a", None, "c"]))


def test_a_declared_order_stays_and_numbers_in_text_sort_as_numbers():
    levels = pl.Series(["high", "low", "high"], dtype=pl.Enum(["low", "middle", "high"]))
    assert encode(levels, 2)[0].series.to_list() == ["low", "high"]
    assert encode(pl.Series(["10", "09", "100"]), 2)[0].series.to_list() == ["09", "10", "100"]


@pytest.mark.parametrize(("batch", "run"), [(50, 1), (5000, 1), (4500, 5)])
@pytest.mark.parametrize("weak", [False, True])
def test_many_ids_keep_the_order_in_which_they_occur_even_if_hashes_collide(batch, run, weak, monkeypatch):
    monkeypatch.setattr(dictionary, "ALWAYS_SORTED", 10)
    monkeypatch.setattr(dictionary, "FEW_VALUES", 10)
    if weak:
        real = pl.Series.hash
        monkeypatch.setattr(pl.Series, "hash", lambda self, seed: real(self, seed) % 2 ** min(4 * seed + 4, 60))
    cells = np.repeat(COLUMNS["text"].drop_nulls().to_list(), run).tolist()
    found, codes = encode(pl.Series(cells), batch, ordered=False)
    assert found.series.to_list() == list(dict.fromkeys(cells))
    assert [found[code] for code in codes] == cells


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        ("2020-02-27 2020-02-28 2020-03-02", [0, 1, 4]),
        ("2020-01-06 2020-01-13 2020-01-27", [0, 1, 3]),
        ("2020-03-27 2020-04-03 2020-04-09 2020-04-17", [0, 1, 2, 3]),  # Good Friday
        ("2019-12-01 2020-01-01 2020-03-01", [0, 1, 3]),
        ("2020-01-31 2020-02-29 2020-04-30", [0, 1, 3]),
        ("2020-01-31 2020-02-28 2020-03-31 2020-05-29", [0, 1, 2, 4]),  # last trading days
        ("2019-12-31 2020-03-31 2020-09-30", [0, 1, 3]),
        ("1969-07-01 1970-07-01 1973-07-01", [0, 1, 4]),
        ("2020-01-31 2020-02-01", [0, 1]),
        ("2020-01-31", [0]),
    ],
)
def test_dates_count_in_their_own_spacing(dates, expected):
    days = pl.Series(dates.split()).str.to_date()
    assert spacing(days)[0].tolist() == expected
    assert spacing(days.cast(pl.Datetime).dt.replace_time_zone("Europe/Paris"))[0].tolist() == expected


def test_hours_count_as_periods_and_numbers_keep_their_gaps():
    hours = pl.Series([datetime(2020, 1, 1, 22) + timedelta(hours=k) for k in (0, 1, 4)])
    assert spacing(hours)[0].tolist() == [0, 1, 4]
    for numbers in ([2000.0, 2002.0], [20199, 20200, 20201], [202003, 202006], [202012, 202099, 202101], [-5, 3]):
        assert spacing(pl.Series(numbers))[0].tolist() == numbers
