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
from tests.benchmarks.contenders import HOME, REQUIREMENTS, find_peers
from tests.benchmarks.processes import BenchmarkError
from tests.benchmarks.suites import Bench, measure_all

SUITES = {
    "headline": workloads.HEADLINE,
    "shapes": workloads.SHAPES,
    "ratios": workloads.RATIOS,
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
        default=["headline", "shapes", "ratios"],
        help=f"suites ({', '.join(SUITES)}), workloads or globs; by default the first three suites",
    )
    parser.add_argument("--list", action="store_true", help="list the workloads")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N", help="rounds; default 3")
    parser.add_argument("--no-warm-up", action="store_true", help="skip the untimed first round")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=[*REQUIREMENTS, "fixest"],
        help="fereg always runs; by default so does fixest, if R has it",
    )
    parser.add_argument("--peer-python", type=Path, metavar="PATH", help="a Python that already has the peers")
    parser.add_argument("--rscript", default="Rscript", metavar="PATH", help="the Rscript that has fixest")
    return parser.parse_args()


def select(patterns):
    def matching(wanted):
        found = {
            suite: {
                name: each
                for name, each in members.items()
                if any(fnmatchcase(suite, p) or fnmatchcase(name, p) for p in wanted)
            }
            for suite, members in SUITES.items()
        }
        return {suite: members for suite, members in found.items() if members}

    if unknown := [pattern for pattern in patterns if not matching([pattern])]:
        raise BenchmarkError(f"No suite or workload matches {unknown[0]!r}. --list shows them.")
    return matching(patterns)


def print_table(title, rows):
    if rows:
        lines = [rows[0].keys(), ["---"] + ["---:"] * (len(rows[0]) - 1), *(row.values() for row in rows)]
        print(f"\n### {title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True)


def run_suites(chosen, bench, arguments):
    """Print each suite's table, and return what failed."""
    failures, peers = [], None
    for suite, members in chosen.items():
        if suite in ("headline", "shapes"):
            peers = peers or find_peers(arguments.peers, arguments.peer_python, arguments.rscript)
            rows = measure_all(members, partial(bench.race, peers=peers), failures)
        elif suite in ("ratios", "huge"):
            rows = measure_all(members, bench.ratio, failures)
        else:
            rows = sorted(measure_all(members, bench.distance, failures), key=lambda row: -row["times the floor"])
        print_table(suite, rows)
    return failures


def main():
    arguments = parse_arguments()
    if arguments.list:
        print(*(f"{suite}: {name}" for suite, members in SUITES.items() for name in members), sep="\n")
        return
    chosen = select(arguments.names)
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
