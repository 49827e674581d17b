"""Compare two operands by what they stand for: dates as dates, padded numbers as numbers, labels as their codes."""

from dataclasses import replace

import polars as pl

from fwl_cli.data.spec.sql.operands import Operand, Scope, code_of, is_numeral
from fwl_cli.data.spec.sql.steps import Checked, Kind, Match
from fwl_cli.data.spec.sql.syntax import RefusalError
from fwl_cli.data.types.dates import looks_like_date, read_dates
from fwl_cli.data.types.labels import codes_named


def comparable(scope: Scope, left: Operand, right: Operand, *, ordering: bool) -> tuple[Operand, Operand]:
    """Both sides in one type. Single precision stays, so that x = 0.1 finds the 0.1 that the file stored."""
    if left.constants is not None and right.constants is None:
        right, left = comparable(scope, right, left, ordering=ordering)
        return left, right
    if pl.Null in (left.dtype, right.dtype):
        return left, right
    if ordering and not (left.is_ranked and right.is_ranked) and right.is_text:
        raise RefusalError("its levels have no one order; compare each column by itself, or list the levels with IN")
    if right.is_text and (texts := right.constants) is not None:
        return _with_literals(scope, left, right, texts.drop_nulls().str.normalize("NFC"), ordering)
    if left.is_date or right.is_date:
        return as_dates(scope, left, right)
    if left.is_text and right.is_text and not (left.has_codes and right.has_codes):
        if left.dtype == right.dtype == pl.Enum:
            return left, right
        kinds = {scope.kind(each, "date" if ordering else "text") for each in (left, right)}
        if kinds == {"date"}:
            return as_dates(scope, left, right)
        if kinds != {"number"} or not ordering:
            return scope.as_text(left), scope.as_text(right)
    elif left.is_text and right.constants is not None and scope.kind(left, "number") == "date":
        return as_dates(scope, left, right)  # which refuses the number
    # A word among codes, such as 12A, is unequal to every number.
    return _as_number(scope, left, ordering), _as_number(scope, right, ordering)


def as_dates(scope: Scope, left: Operand, right: Operand) -> tuple[Operand, Operand]:
    instant = left.constants is None and right.constants is None
    left, right = (scope.as_date(each, instant=instant) for each in (left, right))
    zones = {getattr(each.dtype, "time_zone", None) for each in (left, right)}
    if left.dtype == right.dtype:
        return left, right
    if right.dtype == pl.List and right.constants is not None:
        left = _timestamp(scope, left, None)
        return left, scope.constant(right.constants.cast(left.dtype), right)
    zone = "UTC" if None not in zones else None
    return _timestamp(scope, left, zone), _timestamp(scope, right, zone)


def _timestamp(scope: Scope, operand: Operand, zone: str | None) -> Operand:
    """Without a zone, by the operand's own clock."""
    moment = operand.expression
    if getattr(operand.dtype, "time_zone", None):
        moment = moment.dt.convert_time_zone(zone) if zone else moment.dt.replace_time_zone(None)
    return scope.of(moment.cast(pl.Datetime("us", zone)))


def _as_number(scope: Scope, operand: Operand, ordering: bool) -> Operand:
    if (
        ordering
        or not operand.is_text
        or operand.has_codes
        or operand.refused
        or scope.kind(operand, "number") != "number"
    ):
        return scope.as_number(operand)
    number = scope.as_number(operand, lenient=True).expression
    return scope.of(pl.when(operand.expression.is_not_null()).then(number.fill_null(-(2**62))))


def _with_literals(
    scope: Scope, left: Operand, like: Operand, texts: pl.Series, ordering: bool
) -> tuple[Operand, Operand]:
    if left.labels is not None:
        return _with_labels(scope, left, like, texts, ordering)
    if left.dtype == pl.Boolean and set(texts.str.to_lowercase()) <= {"true", "false"}:
        return left, scope.constant(texts.str.to_lowercase() == "true", like)
    if left.dtype == pl.Time:
        if (times := texts.str.to_time(strict=False)).has_nulls():
            raise RefusalError("write a time of day as '14:30:00'")
        return left, scope.constant(times, like)
    are_dates = looks_like_date(texts, with_day=not ordering).all()
    if left.is_date or (left.is_number and are_dates):
        return _with_dates(scope, left, like, texts, ordering)
    if left.is_number:
        return left, scope.as_number(like)
    if ordering and texts.str.contains(r"^\d\d?:\d\d(:\d\d)?$").all():
        return _clock(scope, scope.as_text(left)), _clock(scope, like)
    if ordering:
        guess: Kind = "date" if are_dates else "number" if is_numeral(texts[0]) else "text"
        kind = scope.kind(left, guess)
        if "date" in (kind, guess):
            return _with_dates(scope, left, like, texts, ordering)
        if kind == guess == "number":
            return scope.as_number(left), scope.as_number(like)
    elif are_dates and _have_one_reading(texts) and scope.kind(left, "date") == "date":
        # A cell that is no date is unequal to every date.
        date = scope.as_date(left, lenient=True).expression.cast(pl.Datetime("us")).fill_null(pl.datetime(1, 1, 1))
        moments, moment = scope.read_constants(texts), scope.of(pl.when(left.expression.is_not_null()).then(date))
        scope.steps.append(Match(replace(scope.source(left), expression=moment.expression), moments))
        return moment, scope.constant(moments, like)
    elif left.constants is None:
        scope.steps.append(Match(scope.source(left), texts))
    return scope.as_text(left), scope.constant(texts, like)


def _clock(scope: Scope, text: Operand) -> Operand:
    """As text, 9:00 would come after 19:30."""
    cells = text.expression.str.to_uppercase().str.replace(r"\s*([AP])\.?M\.?$", " ${1}M")
    forms = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
    time = scope.of(pl.coalesce(cells.str.to_time(form, strict=False) for form in forms))
    if text.constants is None:
        scope.steps.append(Checked(scope.source(text), time.expression, "time of day"))
    elif pl.select(time.expression).item() is None:
        raise RefusalError("write a time of day as '14:30:00'")
    return time


def _have_one_reading(texts: pl.Series) -> bool:
    dmy, mdy = read_dates(texts).by_order.values()
    return not (dmy != mdy).any() and not dmy.fill_null(mdy).has_nulls()


def _with_dates(
    scope: Scope, left: Operand, like: Operand, texts: pl.Series, ordering: bool
) -> tuple[Operand, Operand]:
    instant = texts.str.contains(r":\d\d.*(?:Z|UTC|[-+]\d\d:?\d*)$").any()
    date = scope.as_date(left, instant=instant)
    if instant and getattr(date.dtype, "time_zone", None):
        date = _timestamp(scope, date, "UTC")
    moments, moment = scope.read_constants(texts, instant), _timestamp(scope, date, None)
    if not ordering and left.constants is None:
        scope.steps.append(Match(replace(scope.source(left), expression=moment.expression), moments))
    return moment, scope.constant(moments, like)


def _with_labels(
    scope: Scope, left: Operand, like: Operand, texts: pl.Series, ordering: bool
) -> tuple[Operand, Operand]:
    """A literal is a label, or failing that a code."""
    labels = left.labels or {}
    found = [code_of(text, labels) for text in texts]
    if not ordering:
        # A label that several codes share stands for them all.
        shared = {labels[c]: text for text in texts if len(named := codes_named(labels, text)) > 1 for c in named}
        names = pl.Series([labels.get(code, text) for code, text in zip(found, texts, strict=True)]).replace(shared)
        cells = scope.of(scope.as_text(left).expression.replace(shared)) if shared else scope.as_text(left)
        scope.steps.append(Match(replace(scope.source(left), expression=cells.expression), names))
        return cells, scope.constant(names, like)
    is_code = left.has_codes and isinstance(found[0], float)
    if len(codes_named(labels, texts[0])) > 1 or not (is_code or found[0] in labels):
        levels = ", ".join(map(repr, list(labels.values())[:12]))
        raise RefusalError(f"{texts[0]!r} is none of the levels, which are {levels}")
    if is_code:
        return scope.as_number(left), scope.of(pl.lit(found[0]))
    return scope.of(left.expression.to_physical().cast(pl.Int64)), scope.of(pl.lit(list(labels).index(found[0])))
