"""A result as the JSON document of docs/output.md."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any

from fwl_cli.records.request import Model, term_name, whole_name, whole_names
from fwl_cli.records.result import Fit, Result

SCHEMA = 1
TERM_OPTIONS = ("treat", "controls", "absorb", "instruments", "cluster")
_ONLY_REPORTING = ("level", "adjust", "bootstrap", "show_controls", "test")
_ALWAYS = ("df", "levels", "reference", "anderson_rubin", "rests_on", "outcome_mean", "arms", "orthogonality")
_WITH = dict.fromkeys(("se", "ci_low", "ci_high"), "coef")  # keys, null or not, wherever that one is
_MOST_FITS_INDENTED = 20

Document = dict[str, Any]


def result_document(result: Result) -> Document:
    """Each field of a record is a key. A command may add keys to this, or to each of `fits`, before `to_json`."""
    head = {"schema": SCHEMA, **_opened(result), "model": model_document(result.model)}
    del head["fits"]  # They come last, being long.
    return head | {"fits": [_fit_document(result.model, fit) for fit in result.fits]}


def models_document(models: Sequence[tuple[str, Result]]) -> Document:
    return {"schema": SCHEMA, "models": [{"name": name} | result_document(result) for name, result in models]}


def model_document(model: Model) -> Document:
    options = {field.name: getattr(model, field.name) for field in fields(model)}
    document = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
    for name in TERM_OPTIONS:
        document[name] = list(whole_names(map(term_name, document[name])))
    derive = {name: sql for name, sql in model.derive.items() if whole_name(name) != sql}
    return document | {"reference": dict(model.reference), "derive": derive}


def model_choices(model: Model) -> dict[str, set[str]]:
    """What each option holds, in no order, since order changes no coefficient."""
    document = model_document(model) | {"se": "iid" if model.se in (None, "cr1") else model.se}
    document["seed"] = (model.seed or 0) if model.method == "dml" else None  # The bootstrap's moves no estimate.
    return {name: _items(value) for name, value in document.items() if name not in _ONLY_REPORTING}


def _items(value: Any) -> set[str]:
    if isinstance(value, dict):
        return {
            f"{key}={item.strip() if isinstance(item, str) else ','.join(sorted(item))}" for key, item in value.items()
        }
    if isinstance(value, list):
        return {str(item).strip() for item in value}
    return set() if value is None or value is False else {"yes" if value is True else str(value)}


def _fit_document(model: Model, fit: Fit) -> Document:
    first = dict.fromkeys(("outcome", "group", "estimate"))
    dropped = {"dropped_controls": list(fit.dropped_controls), "dropped_reasons": fit.dropped_controls}
    document = first | _opened(fit) | dropped
    if model.adjust:  # The key is there even where it is null.
        document["estimate"] = {term: _opened(e) | {"p_adjusted": e.p_adjusted} for term, e in fit.estimate.items()}
    return document


def to_json(document: Document) -> str:
    """Indented for reading; or, where the fits are many, one on each line, which Python writes far faster."""
    if len(document.get("fits", ())) <= _MOST_FITS_INDENTED:
        return _dump(document, indent=2) + "\n"
    return "".join(_lines({key: value for key, value in document.items() if key != "fits"}, document["fits"]))


def result_json(result: Result) -> Iterator[str]:
    """In pieces, so that the text of many fits is never held whole."""
    if len(result.fits) <= _MOST_FITS_INDENTED:
        return iter([to_json(result_document(result))])
    head = result_document(replace(result, fits=()))
    del head["fits"]
    return _lines(head, (_fit_document(result.model, fit) for fit in result.fits))


def _lines(head: Document, fits: Iterable[Document]) -> Iterator[str]:
    yield _dump(head)[:-1] + ', "fits": ['
    for place, fit in enumerate(fits):
        yield ("," if place else "") + "\n" + _dump(fit)
    yield "\n]}\n"


def _dump(node: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(node, indent=indent, allow_nan=False, default=_opened)
    except ValueError:
        return json.dumps(_finite(node), indent=indent, allow_nan=False)


def _opened(node: Any) -> Document:
    if isinstance(node, Mapping):
        return dict(node)
    unused = [name for name in _optional(node.__class__) if getattr(node, _WITH.get(name, name)) is None]
    return {name: value for name, value in vars(node).items() if name not in unused} if unused else vars(node)


@cache
def _optional(record: Any) -> list[str]:
    """A field whose default is None belongs to some option or method, and is no key until that fills it."""
    return [field.name for field in fields(record) if field.default is None and field.name not in _ALWAYS]


def _finite(node: Any) -> Any:
    if isinstance(node, Mapping) or is_dataclass(node):
        return {key: _finite(value) for key, value in _opened(node).items()}
    if isinstance(node, list | tuple):
        return [_finite(value) for value in node]
    return None if isinstance(node, float) and not math.isfinite(node) else node
