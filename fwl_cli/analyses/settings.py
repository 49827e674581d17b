"""Named values to a record such as `Request`, whether they come from a command line or a check file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from fwl_cli.records.request import Reading, Request

Record = TypeVar("Record")

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])I?)?B?")


class Option(NamedTuple):
    """How a field or parameter appears on the command line. Its name, type and default are the field's own."""

    metavar: str  # empty for a flag; one that ends in ... takes several values after one flag
    help: str
    section: str = "Options"
    short: str | None = None
    parser: Callable[[str], Any] | None = None


def value_type(annotation: Any) -> Any:
    """What a field holds when it is given: `tuple[str, ...]` of `Annotated[tuple[str, ...] | None, ...]`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return value_type(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation


def parse_size(text: str) -> int:
    """Bytes, where K, M, G and T are powers of 1024."""
    if not (match := _SIZE.fullmatch(text.strip().upper())):
        raise ValueError(f"{text!r} is not a size such as 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def build(record: type[Record], values: Mapping[str, Any]) -> Record:
    """The record, from those of `values` that are its fields."""
    if record is Request:
        values = {"file": "", **values, "reading": build(Reading, values)}
    own = fields(cast(Any, record))
    return record(**{each.name: values[each.name] for each in own if each.name in values})
