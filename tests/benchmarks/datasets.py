"""The benchmark's files. `python -m tests.benchmarks.datasets PATH…` writes each, by its name.

A name is a shape, optionally its arguments (usually a row count), and an ending: `panel.parquet`, `mixed-1000.csv`.
"""

import gzip
import shutil
import sys
from pathlib import Path
from uuid import UUID

import numpy as np
import polars as pl

from fwl_cli.analyses.simulate import simulated_frames
from fwl_cli.data.write.output import whole_file, write_frames
from tests.benchmarks.drawn import draw_shape

YEARS, WEEKS = 10, 40
CONTROLS = [f"c{number}" for number in range(1, 10)]


def regression(random, rows, effects=0.0, controls=CONTROLS):
    """y, x and normal controls, where x depends on the controls and on `effects`."""
    columns = {name: random.standard_normal(rows) for name in controls}
    index = sum(
        weight * column for weight, column in zip(random.uniform(-1, 1, len(controls)), columns.values(), strict=True)
    )
    x = 0.3 * (index + effects) + random.standard_normal(rows)
    return pl.DataFrame({"y": 1.5 * x + index + effects + random.standard_normal(rows), "x": x, **columns})


def with_effects(random, controls=CONTROLS, **factors):
    effects = sum(random.standard_normal(codes.max() + 1)[codes] for codes in factors.values())
    return regression(random, len(effects), effects, controls).hstack(pl.DataFrame(factors))


def panel(random, rows=10_000_000):
    """Workers over ten years, with firms assigned at random (`firm`) and as a thin graph (`ring`)."""
    row, firms = np.arange(rows), max(rows // 230, 2)
    frame = with_effects(random, worker=row // YEARS, year=row % YEARS, firm=random.integers(firms, size=rows))
    return frame.with_columns(ring=row % firms)


def unsorted(random, rows=10_000_000):
    return panel(random, rows)[random.permutation(rows)]


def text(random, rows=10_000_000):
    return unsorted(random, rows).with_columns(worker=pl.format("w-{}", "worker"), firm=pl.format("firm {}", "firm"))


def skewed_codes(random, rows, levels, power):
    return (levels * random.random(rows) ** power).astype(np.int64)


def skewed(random, rows=10_000_000):
    """A few large workers and firms, and a long tail of small ones, singletons among them."""
    worker, firm = (skewed_codes(random, rows, levels, 4) for levels in (rows // YEARS, rows // 230))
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


def sales(random, rows=4_000_000):
    """Text ids of very unequal size, in no order, with an integer control and one that is 3% missing."""
    user, shop = skewed_codes(random, rows, 600_000, 3), skewed_codes(random, rows, 20_000, 4)
    frame = with_effects(random, CONTROLS[:2], user=user, shop=shop).with_columns(
        user=pl.format("user_{}", "user"), shop=pl.format("shop_{}", "shop"), c1=(3 * pl.col("c1")).round().cast(int)
    )
    return with_holes(random, frame, ["c2"], 0.03)


def shops(random, rows=2_000_000):
    """Units over 40 weeks, with a count, a treatment of 200 levels, a random arm and a staggered adoption."""
    unit, week = np.divmod(np.arange(rows), WEEKS)
    frame = with_effects(random, CONTROLS[:8], unit=unit, week=week)
    level, arm = random.integers(200, size=rows), random.integers(2, size=rows)
    post = week >= random.integers(5, 2 * WEEKS, size=unit[-1] + 1)[unit]
    return frame.with_columns(
        y=pl.col("y") + pl.Series(level / 100 + 0.5 * arm + post),
        sold=random.poisson(np.exp(0.2 * frame["y"].to_numpy())),
        level=pl.Series([f"L{number:03}" for number in range(200)]).gather(level),
        arm=arm,
        post=post.astype(np.int64),
        state=unit % 50,
    )


def terms(random, rows=10_000_000):
    """A shuffled panel, with a lag, a winsorized outcome and a natural spline's basis computed beforehand."""
    unit, week = np.divmod(np.arange(rows), WEEKS)
    frame = with_effects(random, CONTROLS[:1], unit=unit, week=week)
    y, c1, knots = pl.col("y"), pl.col("c1"), np.quantile(frame["c1"].to_numpy(), np.linspace(0, 1, 5))
    cubes = [((c1 - knot).clip(0) ** 3 - (c1 - knots[-1]).clip(0) ** 3) / (knots[-1] - knot) for knot in knots[:-1]]
    return frame.with_columns(
        *((cube - cubes[-1]).alias(f"s{number}") for number, cube in enumerate(cubes[:-1], 2)),
        s1=c1,
        lagged=pl.when(pl.col("week") > 0).then(pl.col("x").shift()),
        clipped=y.clip(y.quantile(0.01, "linear"), y.quantile(0.99, "linear")),
    )[random.permutation(rows)]


def points(random, rows=100_000):
    """Spread evenly over a box the size of the United States."""
    return regression(random, rows).with_columns(lat=random.uniform(25, 49, rows), lon=random.uniform(-124, -67, rows))


def curved(random, rows=200_000):
    bend = pl.col("c1").sin() + pl.col("c2") * pl.col("c3") / 2
    return regression(random, rows).with_columns(x=pl.col("x") + bend, y=pl.col("y") + 2.5 * bend)


def drawn(_, seed, number):
    shape, random = draw_shape(seed, number), np.random.default_rng([seed, number])
    codes = {name: skewed_codes(random, shape.rows, each.levels, each.power) for name, each in shape.factors.items()}
    if shape.sorted_by:
        codes[shape.sorted_by].sort()
    controls = CONTROLS[: shape.controls]
    frame = with_effects(random, controls, **codes).with_columns(
        **{name: ids(random, each).gather(codes[name]) for name, each in shape.factors.items()}
    )
    if shape.mixed:
        casts = [(10 * pl.col("c1")).cast(pl.Int32), pl.col("c2").cast(pl.Float32), pl.col("c3") > 0]
        frame = frame.with_columns(casts[: shape.controls])
    if shape.weights:
        frame = frame.with_columns(w=random.uniform(0.5, 2, shape.rows))
    return with_holes(random, frame, ["y", "c1", "f2"], 0.02) if shape.missing else frame


def ids(random, factor):
    """The id of each of the factor's levels."""
    codes = np.arange(factor.levels)
    match factor.kind:
        case "int":
            return pl.Series(codes + 1)
        case "sparse":
            return pl.Series(random.integers(1, 2000, factor.levels).cumsum())
        case "long":
            return pl.Series(10**17 + random.integers(1, 10**12, factor.levels).cumsum())
        case "text":
            return pl.Series([f"id{code:07}" for code in codes])
        case "uuid":
            return pl.Series([str(UUID(bytes=random.bytes(16))) for _ in codes])
        case "date":
            return pl.Series(np.datetime64("2010-01-01") + codes).cast(pl.String)


def long(random, rows):
    """Ten columns, one a 1,000-level category, in blocks: the whole need not fit in memory."""
    effects = random.standard_normal(1000)
    for start in range(0, rows, 1_000_000):
        size = min(1_000_000, rows - start)
        g = random.integers(1000, size=size)
        yield regression(random, size, effects[g], CONTROLS[:7]).with_columns(g=g)


_PANELS = (panel, unsorted, text, skewed, missing, mixed, sales, shops, terms, drawn)
SHAPES = {shape.__name__: shape for shape in (*_PANELS, outcomes, wide, article, marks, points, curved)}
SHAPES["semicolons"] = article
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
