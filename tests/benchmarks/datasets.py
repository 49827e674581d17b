"""The benchmark's files. `python -m tests.benchmarks.datasets PATH…` writes each, by its name.

A name is a shape, optionally a row count, and an ending: `panel.parquet`, `mixed-1000.csv`.
"""

import gzip
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl

from fwl_cli.analyses.simulate import simulated_frames
from fwl_cli.data.write.output import whole_file, write_frames

YEARS = 10
CONTROLS = [f"c{number}" for number in range(1, 10)]


def regression(random, rows, effects=0.0, controls=CONTROLS):
    """y, x and normal controls, where x depends on the controls and on `effects`."""
    columns = {name: random.standard_normal(rows) for name in controls}
    index = sum(
        weight * column for weight, column in zip(random.uniform(-1, 1, len(controls)), columns.values(), strict=True)
    )
    x = 0.3 * (index + effects) + random.standard_normal(rows)
    return pl.DataFrame({"y": 1.5 * x + index + effects + random.standard_normal(rows), "x": x, **columns})


def with_effects(random, **factors):
    effects = sum(random.standard_normal(codes.max() + 1)[codes] for codes in factors.values())
    return regression(random, len(effects), effects).hstack(pl.DataFrame(factors))


def panel(random, rows=10_000_000):
    """Workers over ten years, with firms assigned at random (`firm`) and as a thin graph (`ring`)."""
    row, firms = np.arange(rows), max(rows // 230, 2)
    frame = with_effects(random, worker=row // YEARS, year=row % YEARS, firm=random.integers(firms, size=rows))
    return frame.with_columns(ring=row % firms)


def unsorted(random, rows=10_000_000):
    return panel(random, rows)[random.permutation(rows)]


def text(random, rows=10_000_000):
    return unsorted(random, rows).with_columns(worker=pl.format("w-{}", "worker"), firm=pl.format("firm {}", "firm"))


def skewed(random, rows=10_000_000):
    """A few large workers and firms, and a long tail of small ones, singletons among them."""
    worker, firm = ((levels * random.random(rows) ** 4).astype(np.int64) for levels in (rows // YEARS, rows // 230))
    return with_effects(random, worker=np.sort(worker), year=random.integers(YEARS, size=rows), firm=firm)


def with_holes(random, frame, columns, share):
    return frame.with_columns(pl.when(pl.Series(random.random(frame.height) > share)).then(name) for name in columns)


def missing(random, rows=10_000_000):
    return with_holes(random, panel(random, rows), ["y", "x", *CONTROLS], 0.02)


def mixed(random, rows=10_000_000):
    """The panel, with weights, an instrument and a 1,000-level group."""
    return panel(random, rows).with_columns(
        w=random.uniform(0.5, 2, rows),
        z=pl.col("x") + pl.Series(random.standard_normal(rows)),
        g=random.integers(min(1000, rows // 100), size=rows),
    )


def outcomes(random, rows=10_000_000):
    return regression(random, rows).with_columns(
        (pl.col("y") + pl.Series(random.standard_normal(rows))).alias(f"y{number}") for number in range(1, 10)
    )


def wide(random, rows=200_000, controls=400):
    """Controls that share five factors, so that any two are strongly correlated."""
    matrix = random.standard_normal((rows, 5)) @ random.uniform(0, 1, (5, controls))
    matrix += 0.2 * random.standard_normal((rows, controls))
    columns = pl.DataFrame(matrix, schema=[f"c{number + 1}" for number in range(controls)])
    return regression(random, rows, matrix @ random.uniform(-0.1, 0.1, controls), controls=[]).hstack(columns)


def article(random, rows=500_000):
    return pl.concat(simulated_frames(rows, seed=112))


def marks(random, rows=500_000):
    """Few enough holes in each column that the fit keeps most of its rows."""
    frame = article(random, rows)
    return with_holes(random, frame, frame.columns[:-1], 0.001)


def long(random, rows):
    """Ten columns, one a 1,000-level category, in blocks: the whole need not fit in memory."""
    effects = random.standard_normal(1000)
    for start in range(0, rows, 1_000_000):
        size = min(1_000_000, rows - start)
        g = random.integers(1000, size=size)
        yield regression(random, size, effects[g], CONTROLS[:7]).with_columns(g=g)


SHAPES = {
    shape.__name__: shape for shape in (panel, unsorted, text, skewed, missing, mixed, outcomes, wide, article, marks)
} | {"semicolons": article}
CSV_OPTIONS = {"marks": {"null_value": "NA"}, "semicolons": {"separator": ";", "decimal_comma": True}}


def write(path):
    stem, _, ending = path.name.partition(".")
    shape, *rows = stem.split("-")
    random = np.random.default_rng(0)
    if shape == "long":
        write_frames(long(random, int(*rows)), path)
    elif ending == "csv.gz":
        compress(path.with_suffix(""), path)
    else:
        frame = SHAPES[shape](random, *map(int, rows))
        writers = {
            "parquet": frame.write_parquet,
            "csv": frame.write_csv,
            "arrow": frame.write_ipc,
            "jsonl": frame.write_ndjson,
        }
        with whole_file(path) as stream:
            writers[ending](stream, **CSV_OPTIONS.get(shape, {}))


def compress(source, path):
    if not source.exists():
        write(source)
    with source.open("rb") as plain, whole_file(path) as stream, gzip.open(stream, "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        write(Path(argument))
