"""The absorbed effects as one long table, with a row for each outcome, factor and level."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from fwl_cli.batch import Levels
from fwl_cli.data.dataset.dictionary import Dictionary
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, term_name, union
from fwl_cli.regression.fitted import Fitted, LevelEffects
from fwl_cli.report.formats.escape import spreadsheet

SLICE_LEVELS = 2**16
WITH_CONSTANT, MEAN_ZERO = "with constant", "mean zero"
_MAY_NEED_ESCAPING = r"^\s*[-+=@]|[\pC\p{Zl}\p{Zp}]"


@frozen()
class FactorEffects:
    outcomes: Sequence[str]
    levels: Levels
    found: LevelEffects


def effects_of(fitted: Fitted) -> list[FactorEffects]:
    return [FactorEffects(fitted.outcomes, fitted.sample.factors[found.factor], found) for found in fitted.effects()]


def effect_frames(
    model: Model, factors: Sequence[FactorEffects], dictionaries: Mapping[str, Dictionary], *, for_csv: bool
) -> Iterator[pl.DataFrame]:
    for outcome in model.y:
        for each in (each for each in factors if outcome in each.outcomes):
            for start in range(0, len(each.levels), SLICE_LEVELS):
                frame = _frame(model, outcome, each, slice(start, start + SLICE_LEVELS), dictionaries)
                yield pl.DataFrame([inert(column).alias(column.name) for column in frame]) if for_csv else frame


def _frame(
    model: Model, outcome: str, each: FactorEffects, codes: slice, dictionaries: Mapping[str, Dictionary]
) -> pl.DataFrame:
    found, at, levels = each.found, each.outcomes.index(outcome), Levels(each.levels.values, each.levels.keys[codes])

    def same(text: str | None) -> pl.Series:
        return pl.repeat(text, len(levels), dtype=pl.String, eager=True)

    # A combined factor has a column for each part, since no separator is safe among users' levels.
    parts = [
        _as_text(dictionaries[name].series.gather(p)) for name, p in zip(found.factor, levels.positions, strict=True)
    ]
    parts += [same(None)] * (max(map(len, model.absorb)) - len(parts))
    slopes = {
        f"slope_{name}": found.slopes[name][codes, at] if name in found.slopes else np.full(len(levels), np.nan)
        for name in union(model.slopes.values())
    }
    columns = {
        "outcome": same(outcome),
        "factor": same(term_name(found.factor)),
        **{f"level_{place}" if place > 1 else "level": part for place, part in enumerate(parts, 1)},
        "effect": found.effects[codes, at],
        **slopes,
        "rows": found.rows[codes],
        "set": found.sets[codes].astype(np.int64),
        "normalisation": same(WITH_CONSTANT if found.factor == model.absorb[0] else MEAN_ZERO),
        "identified": found.unique[codes],
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _as_text(values: pl.Series) -> pl.Series:
    """As in the names of terms, where a year is 2001 and not 2001.0."""
    text = values.cast(pl.String)
    if values.dtype.is_float():
        return text.str.strip_suffix(".0")
    return text.str.replace(r"\.0+($|[-+])", "$1") if values.dtype == pl.Datetime else text


def inert(column: pl.Series) -> pl.Series:
    """`spreadsheet` of each cell of text. Few need it, and only those pass through Python."""
    if column.dtype not in (pl.String, pl.Enum):
        return column
    text = column.alias("").cast(pl.String)
    risky = text.filter(text.str.contains(_MAY_NEED_ESCAPING)).unique()
    return text.replace(risky, list(map(spreadsheet, risky))) if len(risky) else text
