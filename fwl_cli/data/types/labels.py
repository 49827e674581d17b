"""Columns whose levels the file declares: value labels, and ordered categoricals."""

from collections.abc import Iterable, Mapping
from typing import Any
from unicodedata import normalize

import polars as pl

from fwl_cli.data.types.shapes import BLANKS

Labels = Mapping[Any, str]
"""Each code's name, in the levels' order. The codes are all floats or all text, unless they are `Unranked`."""


class Unranked(dict[Any, str]):
    """Labels with a level that has no place among the others, and so no code but its name. They are only listed."""


def tidy_labels(labels: Labels) -> dict[Any, str]:
    return _distinct((code, normalize("NFC", label.strip(BLANKS))) for code, label in labels.items())


def with_unlabelled(labels: Labels, occurring: Iterable[Any]) -> Labels:
    """A code without a label is its own name."""
    extra = {code: spelt(code) for code in sorted(occurring)}
    pairs = [*labels.items(), *((code, name) for code, name in extra.items() if code not in labels)]
    return _distinct(sorted(pairs) if list(labels) == sorted(labels) else pairs)


def codes_named(labels: Labels, text: str) -> list[Any]:
    """The code with this name, or else all those that share it as their label, and so are named as in `low (1)`."""
    exact = [code for code, name in labels.items() if name == text]
    return exact or [code for code, name in labels.items() if name == f"{text} ({spelt(code)})"]


def spelt_out(labels: Labels, most: int = 6) -> str:
    """Such as `0 = No, 1 = Yes`. Of many, the first and last."""
    pairs = [f"{spelt(code)} = {name}" for code, name in labels.items()]
    return ", ".join(pairs if len(pairs) <= most else [*pairs[: most // 2], "…", *pairs[-most // 2 :]])


def as_levels(codes: pl.Series, labels: Labels) -> pl.Series:
    return codes.replace_strict(list(labels), list(labels.values()), default=None, return_dtype=levels_type(labels))


def as_codes(levels: pl.Expr, labels: Labels) -> pl.Expr:
    return levels.to_physical().replace_strict(dict(enumerate(labels)), default=None).cast(pl.Float64)


def levels_type(labels: Labels) -> pl.Enum:
    return pl.Enum(list(labels.values()))


def spelt(code: float | str) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")


def _distinct(pairs: Iterable[tuple[Any, str]]) -> dict[Any, str]:
    codes: dict[str, Any] = {}
    for code, name in pairs:
        codes[f"{name} ({code})" if name in codes else name] = code
    return {code: name for name, code in codes.items()}
