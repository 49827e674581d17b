"""A saved JSON result, read back and checked against the records that wrote it."""

import json
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fwl_cli.errors import InputError
from fwl_cli.records.result import Estimate, Fit, Result, fit_key
from fwl_cli.report.formats.json_format import SCHEMA, TERM_OPTIONS

_ADVICE = "Save one with `fwl fit ... --format json`."


class _Parts(msgspec.Struct):
    """The objects that the document shapes differently from the records."""

    model: dict[str, Any]
    fits: list[dict[str, Any]]


def read_result(path: str) -> Result:
    (_, result), *others = read_results(path)
    if others:
        raise InputError(f"{path} holds {len(others) + 1} models, and a baseline is of one. {_ADVICE}")
    return result


def read_results(path: str) -> list[tuple[str, Result]]:
    """Each model with its name, which only those of `fit --config` have.

    `-` is standard input. Keys that this release does not know are passed over.
    """
    try:
        text = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        document = json.loads(text, parse_constant=str)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. {_ADVICE}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). {_ADVICE}") from error
    if not isinstance(document, dict) or "schema" not in document:
        raise InputError(f"{path} is not a result of fwl: it has no 'schema'. {_ADVICE}")
    if document["schema"] != SCHEMA:
        raise InputError(f"{path} has schema {document['schema']!r}, and this fwl reads schema {SCHEMA}. Upgrade fwl.")
    try:
        models = msgspec.convert(document.get("models") or [document], list[dict[str, Any]])
        return [(str(each.get("name", "")), _checked(msgspec.convert(_as_recorded(each), Result))) for each in models]
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a result of fwl: {error}. {_ADVICE}") from error


def _as_recorded(document: dict[str, Any]) -> dict[str, Any]:
    parts = msgspec.convert(document, _Parts)
    for name in TERM_OPTIONS:
        # An interaction stays one name, since a column's own name may hold a colon.
        if isinstance(terms := parts.model.get(name), list):
            parts.model[name] = [[term] for term in terms]
    for fit in parts.fits:
        fit["dropped_controls"] = fit.get("dropped_reasons")
        if isinstance(fit.get("joint"), dict) and isinstance(fit.get("fwl"), dict):
            fit["joint"].setdefault("terms", list(fit["fwl"]))
    return document | {"model": parts.model, "fits": parts.fits}


def _checked(result: Result) -> Result:
    fits = tuple(map(_with_answer, result.fits))
    if not fits:
        raise ValueError("it holds no fit")
    for index, fit in enumerate(fits):
        if not fit.fwl or not {*(fit.first_stage or ()), *fit.thin} <= {*fit.estimate, *fit.ols}:
            raise ValueError(f"`$.fits[{index}]` lacks a treatment")
        if fit.n < 1 or not all(0 <= each.se < math.inf for each in fit.estimate.values()):
            raise ValueError(f"`$.fits[{index}]` holds no rows, or a negative or infinite SE")
    if len(set(map(fit_key, fits))) < len(fits):
        raise ValueError("it holds two fits of one outcome and group")
    return replace(result, fits=fits)


def _with_answer(fit: Fit) -> Fit:
    """Release 0.1 saved no `estimate`. Its answer was FWL's, on the fit's degrees of freedom."""
    answer = {term: Estimate(e.coef, e.se, e.t, e.p, e.ci_low, e.ci_high, df=fit.df) for term, e in fit.fwl.items()}
    return fit if fit.estimate else replace(fit, estimate=answer)
