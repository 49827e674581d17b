"""Have threads share freed memory.

By default each keeps its own, which adds a third to the peak of a large fit, and reserves 64 MB of address space.
"""

import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def share_allocators() -> None:
    """Call it before Polars loads, and before any thread starts."""
    if sys.platform != "linux":
        return
    import ctypes

    # Polars passes this on to its jemalloc.
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{max(1, len(os.sched_getaffinity(0)) // 2)}")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)  # NumPy allocates under the interpreter's lock, so its threads never contend for it.
        # A batch's temporary arrays are then reused, and not mapped and cleared again for the next batch.
        mallopt(_M_MMAP_THRESHOLD, 24 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
