"""What the system lets this process use. Importing this loads no library."""

import sys


def cores() -> int:
    """Polars sizes its own pool by the process's affinity and its control groups' CPU quota, or POLARS_MAX_THREADS."""
    import polars as pl

    return pl.thread_pool_size()


def available_memory() -> int:
    """Bytes: what the machine has free, or what the process's control groups have left if that is less."""
    import proclimits
    import psutil

    machine, budget = int(psutil.virtual_memory().available), proclimits.get_memory_budget()
    return min(machine, budget.available) if budget else machine


def out_of_memory() -> str:
    if limit := address_space():
        return f"Out of memory: `ulimit -v` allows {limit // 2**20:,} MB of address space. Raise that limit."
    return "out of memory; set --memory below what this machine has free, or fit a smaller model"


def address_space() -> int | None:
    """Bytes, where `ulimit -v` sets a limit."""
    if sys.platform != "linux":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit
