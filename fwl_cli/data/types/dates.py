"""Dates and timestamps from text, in the usual spellings."""

import polars as pl

from fwl_cli.frozen import frozen

# A year of two digits is taken to lie in the hundred years from this one.
CENTURY_START = 1940
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_NAME = f"(?P<name>{'|'.join(_MONTHS)})[.]?"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.]?,? )?"
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th|[.])?"
_YEAR = "(?P<year>[0-9]{4})"
_ANY_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_CLOCK = (
    "(?:(?:[t:_]|,? +| at )(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    r"(?:\s?(?P<half>[ap])[.]?m[.]?)? ?(?:z|utc|gmt)?"
    "(?:(?P<sign>[-+])(?P<zone_hours>[0-9]{2}):?(?P<zone_minutes>[0-9]{2})?)?)?"
)
_DAYS = (
    f"{_YEAR}[-/._年](?P<month>[0-9]{{1,2}})[-/._月](?P<day>[0-9]{{1,2}})日?",
    f"(?P<first>[0-9]{{1,2}})[-/.] ?(?P<other>[0-9]{{1,2}})[-/.] ?{_ANY_YEAR}",
    f"{_WEEKDAY}{_DAY}[-/ ]?{_NAME},?[-/ ]?{_ANY_YEAR}",
    f"{_WEEKDAY}{_NAME}[-/ ]+{_DAY},?[-/ ]{_ANY_YEAR}",
    f"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}",
)
_COMPACT = "(?P<year>[12][0-9]{3})(?P<month>[01][0-9])(?P<day>[0-3][0-9])"
_PERIODS = (
    f"{_YEAR}(?:[-/]|-?m)(?P<month>0?[1-9]|1[0-2])",
    f"(?P<month>0?[1-9]|1[0-2])[-/]{_YEAR}",
    f"{_NAME},?[-/ ]?{_YEAR}",
    f"{_NAME}-(?P<year>[0-9]{{2}})",  # as Excel shows a month
    f"{_YEAR}[-/ ]?{_NAME}",
    f"{_YEAR}[-/: ]?q(?P<quarter>[1-4])",
    f"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
    f"{_YEAR}-w(?P<week>[0-5][0-9])",
)
_MOMENTS = (
    *(day + _CLOCK for day in _DAYS),
    f"{_WEEKDAY}{_NAME} +{_DAY}{_CLOCK} {_YEAR}",  # C's ctime
    _COMPACT + "t(?P<hour>[0-9]{2})(?P<minute>[0-9]{2})(?P<second>[0-9]{2})?z?",
)
_SPELLINGS = (*_MOMENTS, _COMPACT + _CLOCK, *_PERIODS)
_FIELDS = "year month day first other name quarter week hour minute second half sign zone_hours zone_minutes"
_ISO = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S"}


@frozen()
class Dates:
    """For each cell, null where it is no date."""

    by_order: dict[str, pl.Series]  # "dmy" and "mdy": the clock time as written
    offset: pl.Series | None = None  # from UTC, where some cell gives one
    short_years: bool = False


def looks_like_date(cells: pl.Series, *, with_day: bool = False) -> pl.Series:
    """Eight digits alone are as likely a number, so they count only where a date is asked for."""
    spellings = [*_MOMENTS, *(() if with_day else _PERIODS)]
    pattern = "|".join(spellings)
    for name in _FIELDS.split():
        pattern = pattern.replace(f"?P<{name}>", "?:")
    return cells.str.contains(f"(?i)^(?:{pattern})$")


def read_dates(cells: pl.Series) -> Dates:
    """A month, a quarter or a week is its first day."""
    present = cells.drop_nulls()
    sizes = present.str.len_bytes()
    if len(present) and (size := sizes[0]) in _ISO and (sizes == size).all() and present[0][:4].isdigit():
        iso = cells.str.to_datetime(_ISO[size].replace(" ", "T" if "T" in present[0] else " "), strict=False)
        if iso.null_count() == cells.null_count():
            return Dates(dict.fromkeys(("dmy", "mdy"), iso.cast(pl.Datetime("us"))))
    fields = _fields(present.unique())
    first, other = _whole("first"), _whole("other")
    minutes = _whole("zone_hours") * 60 + _whole("zone_minutes").fill_null(0)
    distinct = fields.select(
        "cell",
        dmy=_moment(other, first),
        mdy=_moment(first, other),
        offset=pl.duration(minutes=pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes)),
    )
    rows = cells.to_frame("cell").join(distinct, "cell", "left", maintain_order="left")
    offset = (
        rows["offset"].fill_null(strategy="zero") if distinct["offset"].drop_nulls().to_physical().ne(0).any() else None
    )
    short_years = (fields["year"].str.len_bytes() == 2).any()
    return Dates({order: rows[order] for order in ("dmy", "mdy")}, offset, short_years)


def as_days(duration: pl.Expr) -> pl.Expr:
    # Whole days stay exact: Polars divides by a constant as a product with its reciprocal.
    micros, day = duration.dt.total_microseconds(), 86_400_000_000
    return (micros // day).cast(pl.Float64) + (micros % day) / day


def _fields(values: pl.Series) -> pl.DataFrame:
    """The pieces of each value that has one of the spellings."""
    found, rest = [pl.DataFrame(schema=dict.fromkeys(["cell", *_FIELDS.split()], pl.String))], values.alias("cell")
    for spelling in _SPELLINGS:
        if len(rest):
            pieces = rest.str.to_lowercase().str.extract_groups(f"^{spelling}$").struct.unnest().with_columns(rest)
            found.append(pieces.filter(pl.col("year").is_not_null()))
            rest = rest.filter(pieces["year"].is_null())
    return pl.concat(found, how="diagonal")


def _whole(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.Int64)


def _moment(month: pl.Expr, day: pl.Expr) -> pl.Expr:
    year = _whole("year")
    year = (
        pl.when(pl.col("year").str.len_bytes() == 2).then(CENTURY_START + (year - CENTURY_START) % 100).otherwise(year)
    )
    named = pl.col("name").replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)
    month = pl.coalesce(_whole("month"), month, named, _whole("quarter") * 3 - 2)
    date = pl.coalesce(
        pl.format("{}-{}-{}", year, month, pl.coalesce(_whole("day"), day, 1)).str.to_date("%Y-%m-%d", strict=False),
        pl.format("{}-{}-1", year, "week").str.to_date("%G-%V-%u", strict=False),
    )
    hour, half = _whole("hour"), pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    seconds = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    micros = ((hour * 60 + _whole("minute")) * 60_000_000 + (seconds * 1e6).round().cast(pl.Int64)).fill_null(0)
    return pl.when(micros <= 86_400_000_000).then(date.cast(pl.Datetime("us")) + pl.duration(microseconds=micros))
