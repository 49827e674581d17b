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
        rivals = peers.processes(race)
        times = self.time({"floor": contenders.floor(race.model), "fwl": own, **rivals})
        fits = json.loads(times["fwl"].output)["fits"]
        ours = [term["coef"] for fit in fits for term in fit["estimate"].values()]
        for name in rivals:
            _compare(ours, [float(word) for word in times[name].output.split()], name, race.agreement)
        row = {"floor": f"{times['floor'].median:.2f} s", "fwl": _cost(times["fwl"])}
        if race.peer not in rivals:
            return row | {"peer": f"{race.peer} needs R"}
        speed = paired_ratio(times[race.peer].seconds, times["fwl"].seconds)
        row |= {
            "peer": f"{race.peer} {_cost(times[race.peer])}",
            "speed": f"{speed:.2f}×",
            "least": _verdict(race.least, speed >= race.least),
            "goal": _verdict(race.goal, speed >= race.goal),
            "share of its memory": f"{times['fwl'].megabytes / times[race.peer].megabytes:.2f}",
        }
        if len(fits) == 1 and not race.model.method:
            own_times = (f"{1000 * fits[0]['timings'][name]:,.0f} ms" for name in ("ols", "fwl"))
            row["own time, OLS and FWL"] = ", ".join(own_times)
        return row | {name: _cost(times[name]) for name in rivals if name != race.peer}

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
            "limit": _verdict(target.limit, ratio <= target.limit),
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
            rows.append({"workload": name, "fwl": "failed"})
    return rows


def _compare(ours, theirs, peer, agreement):
    """Sorted, since each program names and orders its terms and specifications in its own way."""
    if len(ours) != len(theirs):
        raise BenchmarkError(f"fwl has {len(ours)} coefficients, and {peer} has {len(theirs)}")
    tolerance = agreement * max(map(abs, ours))
    for a, b in zip(sorted(ours), sorted(theirs), strict=True):
        if not math.isclose(a, b, rel_tol=0, abs_tol=tolerance):
            raise BenchmarkError(f"the coefficients differ: fwl has {a!r}, and {peer} has {b!r}")


def _cost(timings):
    return f"{timings.median:.2f} s, {timings.megabytes:,.0f} MB"


def _verdict(multiple, met):
    return f"{multiple:g}×, {'met' if met else 'missed'}"
