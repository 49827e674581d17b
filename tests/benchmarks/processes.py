"""Time whole processes. This one imports nothing large, since a child's peak memory starts from its parent's."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
# Without this variable, the warm-up leaves compiled bytecode behind, as an installation would.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class BenchmarkError(Exception):
    """A process failed, or two of them disagree."""


@dataclass(frozen=True)
class Process:
    arguments: list
    piped_from: Path | None = None
    keep_output: bool = True


@dataclass(frozen=True)
class Timings:
    seconds: list[float]
    megabytes: float  # the largest peak of resident memory
    output: str

    @property
    def median(self):
        return median(self.seconds)


def paired_ratio(numerators, denominators):
    """Absolute times drift, so only runs of the same round are compared."""
    return median(a / b for a, b in zip(numerators, denominators, strict=True))


def in_turn(processes, repeats, warm_up):
    """Each process's timings, from rounds in which each runs once. The warm-up also fills the page cache."""
    for process in processes.values() if warm_up else ():
        run(process)
    rounds = [{name: run(process) for name, process in processes.items()} for _ in range(repeats)]
    runs = {name: [each[name] for each in rounds] for name in processes}
    return {
        name: Timings([each.seconds[0] for each in found], max(each.megabytes for each in found), found[-1].output)
        for name, found in runs.items()
    }


def run(process):
    arguments = list(map(str, process.arguments))
    with ExitStack() as stack:
        output, errors = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
        start, source = perf_counter(), subprocess.DEVNULL
        if process.piped_from:
            source = stack.enter_context(subprocess.Popen(["cat", process.piped_from], stdout=subprocess.PIPE)).stdout
        sink = output if process.keep_output else subprocess.DEVNULL
        child = subprocess.Popen(arguments, stdin=source, stdout=sink, stderr=errors, env=_ENVIRONMENT)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise BenchmarkError(f"exit {child.returncode} from {shlex.join(arguments)}\n{errors.read()[-1000:]}")
        return Timings([seconds], usage.ru_maxrss * _MAXRSS_BYTES / 1e6, output.read())
