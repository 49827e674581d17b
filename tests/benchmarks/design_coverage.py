"""How often the 95% intervals of `experiment` and `did` hold the truth, and their 5% tests reject it.

python -m tests.benchmarks.design_coverage [DRAWS] [NAME...]
"""

import sys
from collections import defaultdict
from functools import partial

import numpy as np

from tests import frames


def experiment(random, rows=600, clusters=None):
    """A third are treated. The outcome is skewed, its slope differs by arm, and a control is 15% missing."""
    unit = random.integers(0, clusters, rows) if clusters else np.arange(rows)
    arm, x = random.permutation(clusters or rows)[unit] % 3 == 0, random.gamma(4, 0.5, rows)
    noise = random.gamma(3, 1, rows) - 3 + (random.normal(size=clusters)[unit] if clusters else 0)
    data = {"y": 8 + x + arm * x / 2 + noise * (1 + arm / 2), "d": arm, "unit": unit}
    data["x"] = np.where(random.random(rows) < 0.15, np.nan, x)
    options = {"cluster": "unit"} if clusters else {}
    fit = frames.fit(data, treat="d", controls="x", method="experiment", **options)
    found = fit.estimate["d"]
    return {
        "effect": found.ci_low <= 1 <= found.ci_high,
        "lift": found.lift_ci_low <= 0.1 <= found.lift_ci_high,
        "balance test": fit.experiment.balance.p > 0.05,
    }


def did(random, treated=45, units=60, periods=10):
    """Three cohorts, an effect that grows, and errors that follow an AR(1) of 0.5."""
    start = np.where(np.arange(units) < treated, np.resize([4, 6, 7], units), 99)
    unit, t = np.divmod(np.arange(units * periods), periods)
    event, noise = t - start[unit], random.normal(size=(periods, units))
    for period in range(1, periods):
        noise[period] += noise[period - 1] / 2
    effect = (event >= 0) * (1 + event / 5)
    data = {"y": random.normal(size=units)[unit] + t / 5 + effect + noise.T.ravel(), "d": event >= 0}
    options = {"method": "did", "panel": "unit", "time": "t", "horizon": 2, "leads": 2}
    fit = frames.fit(data | {"unit": unit, "t": t}, treat="d", **options)
    truths = {"effect": ("d", effect[event >= 0].mean()), "horizon 2": ("d@2", 1.4), "lead 1": ("d@-1", 0)}
    held = {name: fit.estimate[term].ci_low <= b <= fit.estimate[term].ci_high for name, (term, b) in truths.items()}
    return held | ({} if fit.tests["leads"].p is None else {"test of leads": fit.tests["leads"].p > 0.05})


DESIGNS = {
    "experiment": experiment,
    "experiment-30-clusters": partial(experiment, clusters=30),
    "did": did,
    "did-6-treated": partial(did, treated=6),
    "did-3-treated": partial(did, treated=3),
}


def rates(name, draws):
    random, found = np.random.default_rng(0), defaultdict(list)
    for _ in range(draws):
        for figure, held in DESIGNS[name](random).items():
            found[figure].append(held)
    return {figure: float(np.mean(each)) for figure, each in found.items()}


if __name__ == "__main__":
    for design in sys.argv[2:] or DESIGNS:
        found = rates(design, int(sys.argv[1]) if sys.argv[1:] else 1000)
        print(f"{design}: {', '.join(f'{figure} {rate:.1%}' for figure, rate in found.items())}", flush=True)
