"""Time fwl beside its peers, and print Markdown tables. Files and the peers' environment are kept in .bench/."""

import argparse
import os
import platform
import sys
import tempfile
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from tests.benchmarks import workloads
from tests.benchmarks.contenders import HOME, find_peers
from tests.benchmarks.processes import BenchmarkError
from tests.benchmarks.suites import Bench, measure_all

RACES = ("headline", "features", "shapes", "random")


def suites(seed):
    return {
        "headline": workloads.HEADLINE,
        "features": workloads.FEATURES,
        "shapes": workloads.SHAPES,
        "ratios": workloads.RATIOS,
        "random": workloads.drawn(seed),
        "huge": workloads.HUGE,
        **{
            f"sweep-{size}": {f"{size} {name}": run for name, run in workloads.sweep(rows).items()}
            for size, rows in workloads.SWEEP_ROWS.items()
        },
    }


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=["headline", "features", "shapes", "ratios"],
        help=f"suites ({', '.join(suites(0))}), workloads or globs; by default the first four suites",
    )
    parser.add_argument("--list", action="store_true", help="list the workloads")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes of the random suite; default 0")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N", help="rounds; default 3")
    parser.add_argument("--no-warm-up", action="store_true", help="skip the untimed first round")
    parser.add_argument(
        "--peers",
        nargs="+",
        default=[],
        choices=["fereg", "fixest", "pyfixest", "statsmodels"],
        help="race these too, beside each workload's own peer",
    )
    parser.add_argument("--peer-python", type=Path, metavar="PATH", help="a Python that already has the peers")
    parser.add_argument("--rscript", metavar="PATH", help="by default that of .bench/r, or else the one on PATH")
    return parser.parse_args()


def select(available, patterns):
    def matching(wanted):
        found = {
            suite: {
                name: each
                for name, each in members.items()
                if any(fnmatchcase(suite, p) or fnmatchcase(name, p) for p in wanted)
            }
            for suite, members in available.items()
        }
        return {suite: members for suite, members in found.items() if members}

    if unknown := [pattern for pattern in patterns if not matching([pattern])]:
        raise BenchmarkError(f"No suite or workload matches {unknown[0]!r}. --list shows them.")
    return matching(patterns)


def print_table(title, rows):
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    cells = ([row.get(column, "") for column in columns] for row in rows)
    lines = [columns, ["---"] + ["---:"] * (len(columns) - 1), *cells]
    print(f"\n### {title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True)


def run_suites(chosen, bench, arguments):
    """Print each suite's table, and return what failed."""
    failures, peers = [], find_peers(arguments.peers, arguments.peer_python, arguments.rscript)
    for suite, members in chosen.items():
        if suite in RACES:
            rows = measure_all(members, partial(bench.race, peers=peers), failures)
        elif suite in ("ratios", "huge"):
            rows = measure_all(members, bench.ratio, failures)
        else:
            rows = measure_all(members, bench.distance, failures)
            rows.sort(key=lambda row: -row.get("times the floor", 0))
        print_table(suite, rows)
    return failures


def main():
    arguments = parse_arguments()
    available = suites(arguments.seed)
    if arguments.list:
        print(*(f"{suite}: {name}" for suite, members in available.items() for name in members), sep="\n")
        return
    chosen = select(available, arguments.names)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"{machine}. Medians of {arguments.repeats} rounds, with peak resident memory.")
    HOME.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        failures = run_suites(chosen, Bench(Path(scratch), arguments.repeats, not arguments.no_warm_up), arguments)
    if failures:
        raise BenchmarkError("\n".join(failures))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
