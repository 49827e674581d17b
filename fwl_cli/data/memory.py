"""How much memory a run may use, and how many threads fit in it."""

import sys
from pathlib import Path

from fwl_cli.data.stream import cores
from fwl_cli.model import Allowance

LIBRARIES = 170 * 2**20
PER_THREAD = 110 * 2**20  # the parts that a thread reads, works on and has waiting
MOST_THREADS = 16
_CONTROL_GROUPS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def plan_memory(cap: int | None) -> Allowance:
    cap = cap or available() * 9 // 10
    threads = max(1, min(cores(), MOST_THREADS, (cap - LIBRARIES) // (2 * PER_THREAD)))
    allowance = Allowance(cap, cap - LIBRARIES - threads * PER_THREAD, threads)
    allowance.require(2**20, "Reading a file")
    return allowance


def available() -> int:
    if sys.platform != "linux":
        import psutil

        return int(psutil.virtual_memory().available)
    fields = Path("/proc/meminfo").read_text().split()
    machine = int(fields[fields.index("MemAvailable:") + 1]) * 1024
    # Inside a container, /proc/meminfo describes the host.
    limits = [path.read_text().strip() for path in map(Path, _CONTROL_GROUPS) if path.exists()]
    return min([machine, *(int(limit) for limit in limits if limit.isdigit())])
