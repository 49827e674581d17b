"""Shapes of data drawn at random, so that speed is not tuned to the listed workloads."""

import math
from dataclasses import dataclass
from random import Random

ID_KINDS = ("int", "sparse", "long", "text", "uuid")


@dataclass(frozen=True)
class Factor:
    levels: int
    kind: str  # one of ID_KINDS, or "date", which is written as text
    power: int  # levels are drawn as this power of a uniform, so that above 1 their sizes are skewed

    def __str__(self):
        return f"{self.levels:,} {self.kind}" + " skewed" * (self.power > 1)


@dataclass(frozen=True)
class Shape:
    rows: int
    ending: str
    factors: dict[str, Factor]  # the first has the most levels
    controls: int
    cluster: str | None
    sorted_by: str | None
    missing: bool
    mixed: bool  # controls stored as integers, single floats and booleans
    weights: bool

    def __str__(self):
        traits = [
            f"{self.rows / 1e6:g}M {self.ending}",
            " + ".join(map(str, self.factors.values())),
            f"{self.controls} {'mixed ' * self.mixed}control{'s' * (self.controls > 1)}",
            f"sorted by {self.sorted_by}" if self.sorted_by else "shuffled",
            self.cluster and f"clustered by {self.cluster}",
            self.missing and "missing",
            self.weights and "weights",
        ]
        return "; ".join(filter(None, traits))


def draw_shape(seed, number):
    random = Random(f"{seed} {number}")
    rows = random.choice([1_000_000, 1_000_000, 1_500_000, 2_000_000, 2_000_000, 3_000_000])
    # The first factor leaves three rows to a level, and the others fewer levels, so that x stays identified.
    bounds = [(1000, rows // 3), *[(10, rows // 30)] * random.randint(1, 3)]
    if number > 25:  # an even draw of the logarithm would seldom come near a million levels
        rows, bounds[0] = 3_000_000, (300_000, 1_000_000)
    counts = sorted((_log_uniform(random, *each) for each in bounds), reverse=True)
    factors = {f"f{place}": _draw_factor(random, levels) for place, levels in enumerate(counts, 1)}
    return Shape(
        rows,
        ending=random.choice(["parquet", "parquet", "csv"]),
        factors=factors,
        controls=random.choice([1, 2, 3, 5, 9]),
        cluster=random.choice([None, "f1", *factors]),
        sorted_by=random.choice([None, None, "f1", random.choice(list(factors))]),
        missing=random.random() < 0.5,
        mixed=random.random() < 0.5,
        weights=random.random() < 0.3,
    )


def _log_uniform(random, low, high):
    return int(float(f"{math.exp(random.uniform(math.log(low), math.log(high))):.2g}"))


def _draw_factor(random, levels):
    kinds = ID_KINDS + ("date", "date") * (levels <= 5000)
    return Factor(levels, random.choice(kinds), random.choice([1, 1, 2, 4]))
