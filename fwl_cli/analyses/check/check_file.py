"""`--config`: a TOML file of named checks, whose keys are the options' names."""

import glob
import tomllib
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from fwl_cli.analyses.check.checks import Check, Criteria
from fwl_cli.analyses.settings import build, build_request, parse_size
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading, Request

_KINDS = {
    name: kind
    for record in (Request, Reading, Criteria)
    for name, kind in get_type_hints(record).items()
    if name not in ("reading", "show_controls")
}
_WANTED = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
_CHECK_HEADS = ("check", "checks")
_PAIRED = ("reference", "derive")  # whose NAME=VALUE items may be written as a table
_WORDS_FOR_FILE = ("data", "dataset", "input", "path")

Entry = dict[str, Any]


def read_checks(path: str) -> list[Check]:
    """A fault in one check becomes its `defect`; only a fault in the whole file is raised."""
    defaults, entries = _split(_load(path), path)
    shared, defects = _settings(defaults, Path(path).parent)
    if defects:
        raise InputError(f"{path}: {' '.join(defects)}")
    if not entries:
        raise InputError(f"{path} has nothing to check. Add a [[check]].")
    names = [entry.pop("name", f"check {number}") for number, entry in enumerate(entries, 1)]
    for number, name in enumerate(names, 1):
        if not isinstance(name, str) or not name.strip():
            raise InputError(f'{path}: check {number} has no name. Write name = "...".')
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: two checks are named '{repeated[0]}'. Rename one.")
    return [_check(name, shared, entry, path) for name, entry in zip(names, entries, strict=True)]


def _split(document: Entry, path: str) -> tuple[Entry, list[Entry]]:
    """The keys that every check shares, and the checks."""
    defaults, entries = document.pop("defaults", {}), []
    if not isinstance(defaults, dict):
        raise InputError(f"{path}: write [defaults] in single brackets.")
    for key, value in document.items():
        if key in _CHECK_HEADS:
            entries += _entries(value)
        elif isinstance(value, dict) and key not in _PAIRED:
            entries += _entries({key: value})
        elif key in defaults:
            raise InputError(f"{path}: '{key}' is given at the top and under [defaults]. Keep one.")
        else:
            defaults[key] = value
    if not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path}: each check is a table, headed [[check]] or [check.NAME].")
    return defaults, entries


def _entries(value: Any) -> list[Any]:
    """The checks under [[check]], [check.NAME] or a single [check]."""
    if isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values()):
        return [{"name": name, **entry} for name, entry in value.items()]
    return value if isinstance(value, list) else [value]


def _load(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"--config: cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"--config: {path} is not TOML: {error}.") from error


def _check(name: str, shared: Mapping[str, Any], entry: Mapping[str, Any], path: str) -> Check:
    own, defects = _settings(entry, Path(path).parent)
    values = {"file": "", **shared, **own}
    if not values["file"] and not defects:
        defects.append('It names no data. Add file = "...".')
    defect = f"{path}: {' '.join(defects)}" if defects else None
    return Check(name, build_request(values), build(Criteria, values), defect)


def _settings(entry: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], list[str]]:
    """The values that are sound, by field name, and what is wrong with the rest."""
    values, defects = {}, []
    for key, value in entry.items():
        name = key.replace("-", "_")
        if name not in _KINDS:
            near = ["file"] if name in _WORDS_FOR_FILE else get_close_matches(name, _KINDS, n=1)
            defects.append(f"Unknown key '{key}'." + (f" Did you mean '{near[0].replace('_', '-')}'?" if near else ""))
        elif name in values:
            defects.append(f"'{key}' is given twice, once with a hyphen. Keep one.")
        else:
            try:
                values[name] = _value(name, value, folder)
            except ValueError as error:
                defects.append(f"'{key}': {error}.")
    return values, defects


def _value(name: str, value: Any, folder: Path) -> Any:
    if name == "memory" and isinstance(value, str):
        return parse_size(value)
    if name in _PAIRED and isinstance(value, dict):
        value = [f"{key}={_typed(_spelt(item), str)}" for key, item in value.items()]
    value = _typed(value, _KINDS[name])
    return _beside(folder, value) if name in ("file", "baseline") else value


def _typed(value: Any, kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (option for option in get_args(kind) if option is not NoneType)
    if get_origin(kind) is tuple:
        return [_typed(_spelt(item), str) for item in (value if isinstance(value, list) else [value])]
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise ValueError(f"{value!r} is not one of {', '.join(get_args(kind))}")
    elif type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f"{value!r} should be {_WANTED[kind]}")
    return value


def _spelt(value: Any) -> Any:
    """A whole number, such as -99 or a year, as text. TOML does not keep how other numbers were written."""
    return str(value) if type(value) is int else value


def _beside(folder: Path, written: str) -> str:
    if written in ("-", ""):
        raise ValueError("a check file needs a path here")
    path = folder / written
    if written != glob.escape(written) and not path.exists():  # A glob, of which the folder's own name is no part.
        path = glob.escape(str(folder)) / Path(written)
    return str(path)
