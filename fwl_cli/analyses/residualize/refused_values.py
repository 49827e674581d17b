"""Cells that a fit would have refused or doubted, had --where not removed their rows. Nothing is computed from them.

They are codes such as -999, and numbers spelt unlike any in the rows that pass, such as 1,5 beside 2.5.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any

import polars as pl

from fwl_cli.batch import PASSES, Batch, Mask
from fwl_cli.data.sample.pool import Pool
from fwl_cli.data.spec.derived import DerivedReader
from fwl_cli.data.types.sentinels import Extremes, find_extremes
from fwl_cli.frozen import frozen

LEAST_CODE = 96


@frozen()
class _Screen:
    reader: DerivedReader
    roots: Mapping[str, set[str]]  # of each of the model's columns
    codes: Mapping[str, list[float]]
    spellings: Mapping[str, list[str]]

    def __call__(self, part: Any) -> dict[str, Mask]:
        stored, frame = _read(self.reader, part)
        numbers = {name: self.reader.numbers(frame, name).alias("").cast(pl.Float64) for name in self.codes}
        found = {name: numbers[name].is_in(codes) for name, codes in self.codes.items()}
        for name, spellings in self.spellings.items():
            odd = _spelling(stored[name]).is_in(spellings)
            found[name] = odd | found.get(name, False)
        refused = {}
        for name, roots in self.roots.items():
            if own := [found[root].fill_null(False) for root in roots & found.keys()]:
                refused[name] = pl.select(pl.any_horizontal(own) & ~frame[PASSES]).to_series().to_numpy()
        return refused


def refused_values(pool: Pool) -> Iterator[Mapping[str, Mask]]:
    """For each part, and each of the model's columns that has any, the rows whose value rests on such a cell."""
    reader, model, dataset = pool.view.reader, pool.view.model, pool.dataset
    roots = {name: reader.roles.roots(name) for name in model.columns}
    inputs = set().union(*roots.values()).difference(model.derive) if model.where else set()
    small = {name for name, summary in dataset.summaries.items() if summary.largest < LEAST_CODE}
    measured = inputs.intersection(reader.measured) - small.difference(reader.doubtful)
    if pool.stream.resident and (held := measured.intersection(pool.view.numbers).difference(reader.doubtful)):
        # A look at the rows in memory mostly spares a read of the file.
        measured -= held.intersection(*pool.stream.map(partial(_without_codes, held), "screening"))
    texts = inputs & {each.use.name for each in reader.stored.columns if each.typed.refused and not each.keeps_na}
    extremes = {name: Extremes() for name in measured}
    spelt = {name: (set[str](), set[str]()) for name in texts}
    surveys = dataset.parts.map(partial(_survey, reader, measured, texts), "screening") if measured or texts else ()
    for ranges, spellings in surveys:
        for name, found in ranges.items():
            for _ in range(2):  # In the sample a code must be repeated to count. Here one is enough.
                extremes[name].add(found, 0)
        for name, sides in spellings.items():
            for seen, side in zip(spelt[name], sides, strict=True):
                seen.update(side)
    codes = {name: far for name, found in extremes.items() if (far := found.sentinels())}
    odd = {name: sorted(new) for name, (inside, outside) in spelt.items() if (new := outside - _with_wholes(inside))}
    if not codes and not odd:
        return repeat({}, len(dataset.sizes))
    return dataset.parts.workers.map(_Screen(reader, roots, codes, odd), dataset.parts.items)


def _without_codes(names: Collection[str], batch: Batch) -> set[str]:
    return {name for name in names if not find_extremes(pl.Series(batch.column(name)), None).codes}


def _read(reader: DerivedReader, part: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    stored, evidence = reader.stored.read(part)
    return stored, reader.extend(stored, evidence)[0]


def _survey(
    reader: DerivedReader, measured: Collection[str], texts: Collection[str], part: Any
) -> tuple[dict[str, Extremes], dict[str, list[list[str]]]]:
    """With the spellings in the rows that pass, and in the others."""
    stored, frame = _read(reader, part)
    sides = (frame[PASSES], ~frame[PASSES])
    spellings = {name: _spelling(stored[name]) for name in texts}
    return (
        {name: reader.extremes(frame, name, None) for name in measured},
        {
            name: [each.filter(side).drop_nulls().unique().to_list() for side in sides]
            for name, each in spellings.items()
        },
    )


def _spelling(cells: pl.Series) -> pl.Series:
    """-12.50% is spelt 0.0%, and every word is spelt a."""
    unsigned = cells.alias("").str.replace_all(r"^[-+−]|[eE][-+]?[0-9]+$", "")
    return unsigned.str.replace_all("[0-9]+", "0").str.replace(r"(?s).*\pL.*", "a")


def _with_wholes(spellings: set[str]) -> set[str]:
    return spellings | {each.replace(f"0{mark}0", "0", 1) for each in spellings for mark in ".,"}
