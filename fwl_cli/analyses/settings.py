"""Named values to a `Request`, whether they come from a command line or a check file."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from fwl_cli.records.request import Reading, Request

Record = TypeVar("Record")

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])I?)?B?")


def parse_size(text: str) -> int:
    """Bytes, where K, M, G and T are powers of 1024."""
    if not (match := _SIZE.fullmatch(text.strip().upper())):
        raise ValueError(f"{text!r} is not a size such as 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def build_request(values: Mapping[str, Any]) -> Request:
    return build(Request, {**values, "reading": build(Reading, values)})


def build(record: type[Record], values: Mapping[str, Any]) -> Record:
    """The record, from those of `values` that are its fields."""
    given = {name: values[name] for name in record.__annotations__ if name in values}
    return record(**{name: tuple(value) if isinstance(value, list) else value for name, value in given.items()})
