"""The three kinds of measurement. Each gives one row of a table."""

import json
import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks import contenders
from tests.benchmarks.processes import BenchmarkError, in_turn, paired_ratio
from tests.benchmarks.workloads import Run

AGREEMENT = 1e-6  # the peers stop iterating at about this accuracy
BULKY_BYTES = 10 * 10**9


@dataclass(frozen=True)
class Bench:
    scratch: Path
    repeats: int
    warm_up: bool

    def time(self, processes):
        return in_turn(processes, self.repeats, self.warm_up)

    def race(self, race, peers):
        own = contenders.fwl(Run(race.model, extra=("--format", "json")), self.scratch)
        rivals = peers.processes(race.model)
        times = self.time({"floor": contenders.floor(race.model), "fwl": own, **rivals})
        (fit,) = json.loads(times["fwl"].output)["fits"]
        for name in rivals:
            ours, theirs = fit["fwl"]["x"]["coef"], float(times[name].output.split()[-1])
            if not math.isclose(ours, theirs, rel_tol=AGREEMENT):
                raise BenchmarkError(f"the coefficients differ: fwl has {ours!r}, and {name} has {theirs!r}")
        speed = paired_ratio(times["fereg"].seconds, times["fwl"].seconds)
        return {
            "floor": f"{times['floor'].median:.2f} s",
            **{name: _cost(times[name]) if name in times else "" for name in ("fwl", *peers.names)},
            "speed against fereg": f"{speed:.2f}×",
            "goal": _verdict(f"{race.goal:g}×", speed >= race.goal),
            "share of its memory": f"{times['fwl'].megabytes / times['fereg'].megabytes:.2f}",
            "own time, OLS and FWL": ", ".join(f"{1000 * fit['timings'][name]:,.0f} ms" for name in ("ols", "fwl")),
        }

    def ratio(self, target):
        if not target.bulky:
            return self._ratio(target)
        if shutil.disk_usage(self.scratch).free < BULKY_BYTES:
            raise BenchmarkError(f"it needs {BULKY_BYTES / 1e9:.0f} GB of free disk")
        try:
            return self._ratio(target)
        finally:
            contenders.data_path(target.run.model.file).unlink(missing_ok=True)

    def _ratio(self, target):
        processes = {"run": contenders.fwl(target.run, self.scratch), "base": contenders.fwl(target.base, self.scratch)}
        if target.copy:
            processes["copy"] = contenders.plain_copy(target.run.model, self.scratch)
        times = self.time(processes)
        run = times.pop("run")
        bases = [sum(each) + target.allowance for each in zip(*(t.seconds for t in times.values()), strict=True)]
        ratio = paired_ratio(run.seconds, bases)
        parts = [f"{'a copy' if name == 'copy' else 'fit'} {found.median:.2f} s" for name, found in times.items()]
        return {
            "fwl": _cost(run),
            "compared with": " + ".join(parts + [f"{target.allowance} s"] * bool(target.allowance)),
            "ratio": f"{ratio:.2f}×",
            "limit": _verdict(f"{target.limit:g}×", ratio <= target.limit),
        }

    def distance(self, spec):
        times = self.time({"floor": contenders.floor(spec.model), "fwl": contenders.fwl(spec, self.scratch)})
        ratio = paired_ratio(times["fwl"].seconds, times["floor"].seconds)
        return {
            "floor": f"{times['floor'].median:.2f} s",
            "fwl": _cost(times["fwl"]),
            "times the floor": round(ratio, 2),
        }


def measure_all(workloads, measure, failures):
    """A row for each workload. One that fails is added to `failures`, and does not stop the rest."""
    rows = []
    for name, workload in workloads.items():
        print(f"timing {name}", file=sys.stderr)
        try:
            rows.append({"workload": name, **measure(workload)})
        except BenchmarkError as error:
            failures.append(f"{name}: {error}")
    return rows


def _cost(timings):
    return f"{timings.median:.2f} s, {timings.megabytes:,.0f} MB"


def _verdict(goal, met):
    return goal if met else f"{goal}, missed"
