"""Named values to a `Request`, whether they come from a command line or a check file."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from fwl_cli.model import Reading, Request

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])I?)?B?")


def parse_size(text: str) -> int:
    """Bytes, where K, M, G and T are powers of 1024."""
    if not (match := _SIZE.fullmatch(text.strip().upper())):
        raise ValueError(f"{text!r} is not a size such as 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def build_request(values: Mapping[str, Any]) -> Request:
    return Request(**_fields_of(Request, values), reading=build_reading(values))


def build_reading(values: Mapping[str, Any]) -> Reading:
    return Reading(**_fields_of(Reading, values))


def _fields_of(record: type[Request | Reading], values: Mapping[str, Any]) -> dict[str, Any]:
    given = {field.name: values[field.name] for field in fields(record) if field.name in values}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
