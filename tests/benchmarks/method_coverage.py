"""How often the 95% intervals of `poisson` and `dml` hold the truth, and their bias in standard errors.

python -m tests.benchmarks.method_coverage [DRAWS] [NAME...]
"""

import sys
from functools import partial

import numpy as np

from tests import frames

ELASTICITY, EFFECT = -1.2, 1.0


def poisson(random, stores=100, weeks=20, clustered=False):
    """Overdispersed sales, about 40% of them zero. With clusters, price and demand each drift within a store."""
    store, week = np.divmod(np.arange(stores * weeks), weeks)
    size, (price, demand) = random.normal(size=stores)[store], random.normal(size=(2, stores, weeks))
    if clustered:
        price, demand = (np.cumsum(each, axis=1) / weeks**0.5 for each in (price, demand))
    x = size / 4 + 0.3 * price.ravel()
    y = random.poisson(np.exp(size + np.sin(week) / 3 + ELASTICITY * x + 0.5 * demand.ravel()))
    data, options = {"y": y, "x": x, "store": store, "week": week}, {"cluster": "store"} if clustered else {}
    return frames.fit(data, method="poisson", absorb="store week", **options).estimate["x"], ELASTICITY


def dml(random, curves, rows=10_000):
    """`curves` gives the controls' parts in the treatment and in the outcome."""
    controls = random.normal(size=(6, rows))
    in_treatment, in_outcome = curves(*controls)
    x = in_treatment + random.normal(size=rows)
    named = {f"c{i}": column for i, column in enumerate(controls)}
    data = {"y": EFFECT * x + in_outcome + random.normal(size=rows), "x": x, **named}
    return frames.fit(data, method="dml", controls="c*").estimate["x"], EFFECT


def bends(a, b, c, *_):
    return a**2 + np.sin(2 * b), 1.5 * (a**2 + np.sin(2 * b)) + np.cos(c)


def products(a, b, c, d, *_):
    return np.sin(a) + b * c / 2 + d / 3, 1.5 * (np.sin(a) + b * c / 2) + d / 2


def kinks(a, b, c, d, *_):
    """Unlike the two above, it had no part in the choice of the learner's settings."""
    return np.exp(a / 2) + np.abs(b) + np.tanh(c + d), np.exp(a / 2) + b**2 / 2 + 2 * np.tanh(c + d)


def lines(*controls):
    return sum(controls) / 2, sum(controls)


DESIGNS = {
    "poisson": (poisson, 1000),
    "poisson-clustered": (partial(poisson, clustered=True), 1000),
    **{f"dml-{curves.__name__}": (partial(dml, curves=curves), 200) for curves in (bends, products, kinks, lines)},
}


def rates(name, draws):
    random = np.random.default_rng(0)
    found = [DESIGNS[name][0](random) for _ in range(draws)]
    covered = np.mean([each.ci_low <= truth <= each.ci_high for each, truth in found])
    return float(covered), float(np.mean([(each.coef - truth) / each.se for each, truth in found]))


if __name__ == "__main__":
    for design in sys.argv[2:] or DESIGNS:
        count = int(sys.argv[1]) if sys.argv[1:] else DESIGNS[design][1]
        coverage, bias = rates(design, count)
        print(f"{design}: {coverage:.1%} of {count:,}, bias {bias:+.2f} SE", flush=True)
