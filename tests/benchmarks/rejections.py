"""How often each 5% test rejects a true null. It prints the table in docs/method.md.

    python -m tests.benchmarks.rejections [SAMPLES]

A design's samples differ only in their errors, so they are fitted together, as the outcomes of one model.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from fwl_cli import pipeline
from fwl_cli.records.request import Request

UNITS, YEARS, START = 50, 14, 10  # Treatment begins in year START, counted from 0.
PERSISTENCE = 0.5
OUTCOMES = 250  # in one model
TESTS = {
    "default": {},
    "conventional": {"df": "conventional"},
    "CR2": {"se": "cr2"},
    "CR3": {"se": "cr3"},
    "bootstrap": {"bootstrap": 999},
}


@dataclass(frozen=True)
class Design:
    columns: dict
    options: dict
    tests: tuple = tuple(TESTS)
    persistence: float = PERSISTENCE

    def errors(self, random, count):
        """Normal, and in a panel autoregressive within each unit."""
        errors = random.normal(size=(count, UNITS, YEARS))
        errors[:, :, 0] /= np.sqrt(1 - self.persistence**2)
        for year in range(1, YEARS):
            errors[:, :, year] += self.persistence * errors[:, :, year - 1]
        return errors.reshape(count, -1)


def panel(treated, leads=0):
    """The test is of the effect; or with `leads`, that the years before the last untreated one show none."""
    unit, year = np.divmod(np.arange(UNITS * YEARS), YEARS)
    terms = {f"lead{k}": year == START - 1 - k for k in range(1, leads + 1)} | {"post": year >= START}
    columns = {name: 1.0 * (when & (unit < treated)) for name, when in terms.items()} | {"unit": unit, "year": year}
    options = {"treat": tuple(terms), "absorb": ("unit", "year"), "cluster": ("unit",)}
    return Design(columns, options | {"test": ("lead*" if leads else "post",)}, tuple(TESTS)[: 4 if leads else 5])


def thin_level(rows):
    columns = {"rare": 1.0 * (np.arange(UNITS * YEARS) < rows)}
    return Design(columns, {"treat": ("rare",), "se": "hc1", "test": ("rare",)}, ("default", "conventional"), 0)


DESIGNS = {
    **{f"{treated} treated": panel(treated) for treated in (2, 3, 5, 10, 25)},
    **{f"{leads} leads, {treated} treated": panel(treated, leads) for leads in (4, 8) for treated in (5, 10, 15, 25)},
    "a level of 3 rows, HC1": thin_level(3),
}


def rejection_rates(design, samples, tests):
    """By test. None where it gives no p-value."""
    random, found = np.random.default_rng(2027), {test: [] for test in tests}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples.parquet")
        for start in range(0, samples, OUTCOMES):
            errors = design.errors(random, min(OUTCOMES, samples - start))
            pl.DataFrame(design.columns | {f"outcome{i}": y for i, y in enumerate(errors)}).write_parquet(path)
            for test in tests:
                options = design.options | TESTS[test] | ({"seed": start} if test == "bootstrap" else {})
                fits = pipeline.run(Request(str(path), y=("outcome*",), **options)).fits
                found[test] += [each.p for fit in fits for each in (fit.bootstrap or fit.tests).values()]
    return {test: None if None in p else float(np.mean(np.array(p) < 0.05)) for test, p in found.items()}


def main(samples=4000):
    print(f"| design | {' | '.join(TESTS)} |\n|---|{'--:|' * len(TESTS)}")
    for name, design in DESIGNS.items():
        rates = rejection_rates(design, samples, design.tests)
        cells = {test: "no p" if rate is None else f"{rate:.1%}" for test, rate in rates.items()}
        print(f"| {name} | {' | '.join(cells.get(test, '') for test in TESTS)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
