"""How much memory a run may use, and how many threads fit in it."""

from fwl_cli.data.execution.limits import address_space, available_memory, cores
from fwl_cli.data.files.table import Table
from fwl_cli.records.request import Allowance

MB = 2**20
LIBRARIES = 130 * MB
BLOCKS = 40 * MB  # a thread's dense blocks and what it derives from them
COPIES = 4  # of a part, while a thread reads it: stored, decoded, filtered, and freed but not yet returned
MOST_THREADS = 16
MAPPED, MAPPED_PER_CORE = 450 * MB, 12 * MB  # address space that the libraries reserve and never fill
LEAST_CAP = 250 * MB  # that reads a large file


def cap_of(asked: int | None) -> int:
    if asked:
        return asked
    cap = available_memory() * 9 // 10
    if limit := address_space():
        return min(cap, max((limit - MAPPED - cores() * MAPPED_PER_CORE) * 4 // 5, LEAST_CAP))
    return cap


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
