"""A result as the JSON document of docs/output.md."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from fwl_cli.records.request import Model, term_name
from fwl_cli.records.result import Fit, Result

SCHEMA = 1
TERM_OPTIONS = ("treat", "controls", "absorb", "instruments", "cluster")
_MOST_FITS_INDENTED = 20

Document = dict[str, Any]


def result_document(result: Result) -> Document:
    """Plain dictionaries, with `fits` in the result's order. A command may add keys to them before `to_json`."""
    return {
        "schema": SCHEMA,
        "model": model_document(result.model),
        "notes": [_record(note) for note in result.notes],
        "failures": [_record(failure) for failure in result.failures],
        "fits": [fit_document(fit) for fit in result.fits],
    }


def model_document(model: Model) -> Document:
    options = {field.name: getattr(model, field.name) for field in fields(model)}
    document = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
    for name in TERM_OPTIONS:
        document[name] = [term_name(term) for term in document[name]]
    return document | {"reference": dict(model.reference), "derive": dict(model.derive)}


def fit_document(fit: Fit) -> Document:
    return {
        "outcome": fit.outcome,
        "group": None if fit.group is None else dict(fit.group),
        "n": fit.n,
        "parameters": fit.parameters,
        "cluster_parameters": fit.cluster_parameters,
        "df": fit.df,
        "dropped_rows": _record(fit.dropped_rows),
        "missing_by_column": dict(fit.missing_by_column),
        "dropped_controls": list(fit.dropped_controls),
        "dropped_reasons": dict(fit.dropped_controls),
        "treatments": _records(fit.treatments),
        "controls": _records(fit.controls),
        "absorbed": _records(fit.absorbed),
        "se_type": fit.se_type,
        "clusters": dict(fit.clusters),
        "estimate": _records(fit.estimate),
        "raw": _records(fit.raw),
        "ols": _records(fit.ols),
        "fwl": _records(fit.fwl),
        "vcov": {term: dict(row) for term, row in fit.vcov.items()},
        "joint": {"f": fit.joint.f, "p": fit.joint.p},
        "tests": _records(fit.tests),
        "first_stage": None if fit.first_stage is None else _records(fit.first_stage),
        "agree": fit.agree,
        "difference": fit.difference,
        "r2": fit.r2,
        "within_r2": fit.within_r2,
        "timings": dict(fit.timings),
        "warnings": [_record(warning) for warning in fit.warnings],
    }


def _record(record: object) -> Document:
    return dict(vars(record))


def _records(records: Mapping[str, object]) -> Document:
    return {name: _record(record) for name, record in records.items()}


def to_json(document: Document) -> str:
    """Indented for reading; or, where the fits are many, one on each line, which Python writes far faster."""
    if len(document.get("fits", ())) <= _MOST_FITS_INDENTED:
        return _dump(document, indent=2) + "\n"
    head = _dump({key: value for key, value in document.items() if key != "fits"})
    return head[:-1] + ', "fits": [\n' + ",\n".join(map(_dump, document["fits"])) + "\n]}\n"


def _dump(node: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(node, indent=indent, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(node), indent=indent, allow_nan=False)


def _finite(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _finite(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_finite(value) for value in node]
    return None if isinstance(node, float) and not math.isfinite(node) else node
