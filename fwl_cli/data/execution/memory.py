"""How much memory a run may use, and how many threads fit in it."""

import sys
from pathlib import Path

from fwl_cli.data.execution.stream import cores
from fwl_cli.data.files.protocol import Table
from fwl_cli.records.request import Allowance

MB = 2**20
LIBRARIES = 130 * MB
BLOCKS = 40 * MB  # a thread's dense blocks and what it derives from them
COPIES = 4  # of a part, while a thread reads it: stored, decoded, filtered, and freed but not yet returned
MOST_THREADS = 16
_CONTROL_GROUPS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cap_of(asked: int | None) -> int:
    return asked or available() * 9 // 10


def part_cells(cap: int) -> int:
    """The most cells that a part should hold."""
    return max(MB, (cap - LIBRARIES) // (8 * COPIES * 6))


def plan_memory(cap: int, table: Table, reserve: int) -> Allowance:
    """`reserve` is what the command needs for itself, beside the fit."""
    cells = table.estimated_rows * len(table.columns) // len(table.parts)
    # A small file has small blocks, and a part of text takes more room than its numbers do.
    per_thread = min(BLOCKS + COPIES * max(8 * cells, 16 * MB), 10 * MB + 400 * cells)
    left = cap - LIBRARIES - reserve
    threads = max(1, min(cores(), MOST_THREADS, left // (3 * per_thread)))
    allowance = Allowance(cap, left - threads * per_thread, threads)
    allowance.require(MB, f"Reading {table.name}")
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
