"""A saved JSON result, read back and checked against the records that wrote it."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from fwl_cli.errors import InputError
from fwl_cli.records.result import Result
from fwl_cli.report.formats.json_format import SCHEMA, TERM_OPTIONS

_ADVICE = "Save one with `fwl fit ... --format json`."
_KINDS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}

Reader = Callable[[Any, str], Any]
"""From a JSON node, and its path for messages, to a value."""


def read_result(path: str) -> Result:
    """`-` is standard input. Keys that this release does not know are passed over."""
    try:
        document = json.loads(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. {_ADVICE}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). {_ADVICE}") from error
    if not isinstance(document, dict) or "schema" not in document:
        raise InputError(f"{path} is not a result of fwl: it has no 'schema'. {_ADVICE}")
    if document["schema"] != SCHEMA:
        raise InputError(f"{path} has schema {document['schema']!r}, and this fwl reads schema {SCHEMA}. Upgrade fwl.")
    try:
        return _checked(_reader(Result)(_as_recorded(document), ""))
    except ValueError as error:
        raise InputError(f"{path} is not a result of fwl: {error}. {_ADVICE}") from error


def _as_recorded(document: dict[str, Any]) -> dict[str, Any]:
    """Undo the places where the document is shaped differently from the records."""
    model = _expect(document.get("model"), dict, ".model")
    for name in TERM_OPTIONS:
        # An interaction stays one name, since a column's own name may hold a colon.
        model[name] = [[term] for term in _expect(model.get(name, []), list, f".model.{name}")]
    for index, fit in enumerate(_expect(document.get("fits"), list, ".fits")):
        path = f".fits[{index}]"
        _expect(fit, dict, path)["dropped_controls"] = _expect(
            fit.get("dropped_reasons"), dict, f"{path}.dropped_reasons"
        )
        _expect(fit.get("joint"), dict, f"{path}.joint")["terms"] = list(_expect(fit.get("fwl"), dict, f"{path}.fwl"))
    return document


def _checked(result: Result) -> Result:
    if not result.fits:
        raise ValueError("it holds no fit")
    for index, fit in enumerate(result.fits):
        if not fit.fwl or not set(fit.first_stage or ()) <= set(fit.fwl):
            raise ValueError(f".fits[{index}].fwl lacks a treatment")
        if any(estimate.se < 0 for estimate in fit.fwl.values()):
            raise ValueError(f".fits[{index}].fwl holds a negative SE")
    if len({(fit.outcome, frozenset((fit.group or {}).items())) for fit in result.fits}) < len(result.fits):
        raise ValueError("it holds two fits of one outcome and group")
    return result


def _expect(node: Any, kind: type, path: str) -> Any:
    if kind is float and type(node) is int and abs(node) < sys.float_info.max:
        return float(node)
    if type(node) is not kind or (type(node) is float and not math.isfinite(node)):
        raise ValueError(f"{path} should be {_KINDS[kind]}")
    return node


@cache
def _reader(kind: Any) -> Reader:
    origin, arguments = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _record_reader(kind)
    if origin in (Union, UnionType):
        return _union_reader(arguments)
    if origin is Literal:
        return lambda node, path: _choice(node, arguments, path)
    if origin is Mapping:
        read = _reader(arguments[1])
        return lambda node, path: {key: read(v, f"{path}.{key}") for key, v in _expect(node, dict, path).items()}
    if origin is tuple:
        return _tuple_reader(arguments)
    return lambda node, path: _expect(node, kind, path)


def _choice(node: Any, choices: tuple[Any, ...], path: str) -> Any:
    if node not in choices:
        raise ValueError(f"{path} cannot be {node!r}")
    return node


def _tuple_reader(kinds: tuple[Any, ...]) -> Reader:
    read_item = _reader(kinds[0])

    def read(node: Any, path: str) -> tuple[Any, ...]:
        if len(_expect(node, list, path)) != len(kinds) and kinds[-1] is not ...:
            raise ValueError(f"{path} should hold {len(kinds)} values")
        return tuple(read_item(item, f"{path}[{index}]") for index, item in enumerate(node))

    return read


def _union_reader(kinds: tuple[Any, ...]) -> Reader:
    readers = [_reader(kind) for kind in kinds if kind is not NoneType]

    def read(node: Any, path: str) -> Any:
        if node is None and NoneType in kinds:
            return None
        for reader in readers[:-1]:
            try:
                return reader(node, path)
            except ValueError:
                continue
        return readers[-1](node, path)

    return read


def _record_reader(record: Any) -> Reader:
    readers = {name: _reader(kind) for name, kind in get_type_hints(record).items()}
    needed = {field.name for field in fields(record) if field.default is field.default_factory is MISSING}

    def read(node: Any, path: str) -> Any:
        if absent := needed - _expect(node, dict, path).keys():
            raise ValueError(f"{path}.{min(absent)} is missing")
        return record(
            **{name: reader(node[name], f"{path}.{name}") for name, reader in readers.items() if name in node}
        )

    return read
