"""`--config`: a TOML file of named checks, whose keys are the options' names."""

import glob
import tomllib
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from fwl_cli.diagnostics.checks import Check, Criteria
from fwl_cli.diagnostics.settings import build, build_request, parse_size
from fwl_cli.errors import InputError
from fwl_cli.model import Reading, Request

_KINDS = {
    name: kind
    for record in (Request, Reading, Criteria)
    for name, kind in get_type_hints(record).items()
    if name not in ("reading", "show_controls")
}
_WANTED = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def read_checks(path: str) -> list[Check]:
    """A fault in one check becomes its `defect`; only a fault in the whole file is raised."""
    document = _load(path)
    if unknown := [key for key in document if key not in ("check", "defaults")]:
        raise InputError(f"{path}: unknown key '{unknown[0]}'. Options belong under [defaults] or a [[check]].")
    defaults, entries = document.get("defaults", {}), document.get("check", [])
    if not isinstance(defaults, dict) or not isinstance(entries, list) or any(type(e) is not dict for e in entries):
        raise InputError(f"{path}: write [defaults] in single brackets, and each [[check]] in double ones.")
    if not entries:
        raise InputError(f"{path} has nothing to check. Add a [[check]].")
    names = [entry.pop("name", None) for entry in entries]
    for number, name in enumerate(names, 1):
        if not isinstance(name, str) or not name.strip():
            raise InputError(f'{path}: check {number} has no name. Add name = "...".')
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: two checks are named '{repeated[0]}'. Rename one.")
    shared, defects = _settings(defaults, Path(path).parent)
    if defects:
        raise InputError(f"{path}, [defaults]: {' '.join(defects)}")
    return [_check(name, shared, entry, path) for name, entry in zip(names, entries, strict=True)]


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
            near = get_close_matches(name, _KINDS, n=1)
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
    value = _typed(value, _KINDS[name])
    return _beside(folder, value) if name in ("file", "baseline") else value


def _typed(value: Any, kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (option for option in get_args(kind) if option is not NoneType)
    if get_origin(kind) is tuple:
        return [_typed(item, str) for item in (value if isinstance(value, list) else [value])]
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise ValueError(f"{value!r} is not one of {', '.join(get_args(kind))}")
    elif type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f"{value!r} should be {_WANTED[kind]}")
    return value


def _beside(folder: Path, written: str) -> str:
    if written in ("-", ""):
        raise ValueError("a check file needs a path here")
    path = folder / written
    if written != glob.escape(written) and not path.exists():  # A glob, of which the folder's own name is no part.
        path = glob.escape(str(folder)) / Path(written)
    return str(path)
