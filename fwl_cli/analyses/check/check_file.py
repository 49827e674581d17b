"""`--config`: a TOML file of named checks or models, whose keys are the options' names."""

import glob
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from fwl_cli.analyses.check.criteria import Check, Criteria
from fwl_cli.analyses.settings import build, parse_size, value_type
from fwl_cli.errors import InputError
from fwl_cli.records.request import Reading, Request

_KINDS = {
    field.name: value_type(field.type)
    for record in (Request, Reading, Criteria)
    for field in fields(record)
    if field.name != "reading"
}
_CHECK_HEADS = ("check", "checks", "model", "models")
_PAIRED = ("reference", "derive")  # whose NAME=VALUE items may be written as a table
_WORDS_FOR_FILE = ("data", "dataset", "input", "path")

_NOTHING = Request("")

Entry = dict[str, Any]


def read_checks(path: str, beside: Request = _NOTHING, options: Collection[str] = _KINDS) -> list[Check]:
    """A fault in one check becomes its `defect`; only a fault in the whole file is raised.

    `beside` is what the command line gives: data in place of the file's, and the machine's resources.
    `options` are the fields of a request that the command line offers.
    """
    given = {key: value for key in ("file", "memory", "scheduler") if (value := getattr(beside, key)) not in (None, "")}
    if beside != replace(_NOTHING, **given):
        raise InputError(f"With --config, the model and the reading options belong in {path}. Move them there.")
    defaults, entries = _split(_load(path), path)
    known = [*options, *vars(Criteria())]
    shared, defects = _settings(defaults, Path(path).parent, known)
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
    settings = [_settings(entry, Path(path).parent, known) for entry in entries]
    files = sorted({file for own, _ in settings if (file := (shared | own).get("file"))})
    if beside.file and len(files) > 1:
        raise InputError(
            f"{path} names several data files ({', '.join(files)}), so it is unclear which {beside.file} replaces. "
            "Leave it out, or keep a TOML file for each."
        )
    return [
        _check(name, shared | own | given, defects, path) for name, (own, defects) in zip(names, settings, strict=True)
    ]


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


def _check(name: str, values: Mapping[str, Any], defects: list[str], path: str) -> Check:
    if "file" not in values and not defects:
        defects = ['It names no data. Add file = "...", or give FILE before --config.']
    defect = f"{path}: {' '.join(defects)}" if defects else None
    return Check(name, build(Request, values), build(Criteria, values), defect)


def _settings(entry: Mapping[str, Any], folder: Path, known: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """The values that are sound, by field name, and what is wrong with the rest."""
    values, defects = {}, []
    for key, value in entry.items():
        name = key.replace("-", "_")
        if name not in known:
            near = ["file"] if name in _WORDS_FOR_FILE else get_close_matches(name, known, n=1)
            defects.append(f"Unknown key '{key}'." + (f" Did you mean '{near[0].replace('_', '-')}'?" if near else ""))
        elif name in values:
            defects.append(f"'{key}' is given twice, once with a hyphen. Keep one.")
        else:
            try:
                values[name] = _value(name, value, folder)
            except (ValueError, msgspec.ValidationError) as error:
                choices = [each for each in get_args(_KINDS[name]) if isinstance(each, str)]
                defects.append(f"'{key}': {error}." + (f" It takes {', '.join(choices)}." if choices else ""))
    return values, defects


def _value(name: str, value: Any, folder: Path) -> Any:
    if name == "memory" and isinstance(value, str):
        return parse_size(value)
    if name in _PAIRED and isinstance(value, dict):
        value = [f"{key}={msgspec.convert(_spelt(item), str)}" for key, item in value.items()]
    if get_origin(_KINDS[name]) is tuple:
        value = value if isinstance(value, list) else [value]
        value = [_spelt(item) for item in value] if get_args(_KINDS[name])[0] is str else value
    value = msgspec.convert(value, _KINDS[name])
    return _beside(folder, value) if name in ("file", "baseline") else value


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
