"""Distinct values of an array of keys, quickly where they are integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwl_cli.batch import Ints, Mask

CLOSE = 8  # integers are close where their span is at most this many times their number
GLANCE = 512  # keys that are looked at for runs


def _offsets(keys: NDArray[Any]) -> tuple[int, int, Ints] | None:
    """For integers: the least, their span, and each one's distance from the least."""
    if not len(keys) or keys.dtype.kind != "i":
        return None
    low = int(keys.min())
    span = int(keys.max()) - low + 1
    if span * len(keys) >= 2**62:
        return None
    return low, span, np.subtract(keys, low, dtype=np.intp) if low else np.asarray(keys, np.intp)


def _marked(offsets: Ints, span: int) -> Ints:
    seen = np.zeros(span, bool)
    seen[offsets] = True
    return np.flatnonzero(seen)


def opens_run(ordered: Ints) -> Mask:
    """The keys that differ from the one before."""
    firsts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=firsts[1:])
    return firsts


def present(keys: Ints) -> Ints:
    """The sorted distinct keys. Close integers need no sort."""
    if (spread := _offsets(keys)) and spread[1] <= CLOSE * len(keys):
        return _marked(spread[2], spread[1]) + spread[0]
    ordered = np.sort(keys)
    return ordered[opens_run(ordered)]


def distinct(keys: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """The sorted distinct keys, and each key's place among them."""
    if not (spread := _offsets(keys)):
        return np.unique(keys, return_inverse=True)
    low, span, offsets = spread
    if span <= CLOSE * len(keys):
        found = _marked(offsets, span)
        if len(found) == span:
            return found + low, offsets
        places = np.empty(span, np.intp)
        places[found] = np.arange(len(found))
        return found + low, places.take(offsets, mode="clip")
    ordered, order = in_order(offsets, span)
    firsts, places = opens_run(ordered), np.empty(len(keys), np.intp)
    places[order] = np.cumsum(firsts) - 1
    return ordered[firsts] + low, places


def in_order(keys: Ints, span: int) -> tuple[Ints, Ints]:
    """64-bit keys from 0 up to `span`, sorted, and the place that each had."""
    bits = len(keys).bit_length()
    if span << bits > 2**63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # Sorting keys that carry their place in the low bits is several times quicker than an argsort.
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> bits, np.bitwise_and(packed, 2**bits - 1, out=packed)


def run_starts(keys: NDArray[Any], least: int) -> Ints | None:
    """Where each run of equal keys starts, if the first runs are `least` long on average."""
    if len(keys) < 8 * GLANCE or np.count_nonzero(keys[1:GLANCE] != keys[: GLANCE - 1]) * least > GLANCE:
        return None
    return np.flatnonzero(opens_run(keys))


def tally(keys: Ints, counts: Ints | None = None) -> tuple[Ints, Ints]:
    """The sorted distinct keys, and the rows or the positive `counts` that each has."""
    if (spread := _offsets(keys)) and spread[1] <= 2 * len(keys):
        totals = np.bincount(spread[2], counts)
        found = np.flatnonzero(totals)
        return found + spread[0], totals[found].astype(np.int64, copy=False)
    found, places = distinct(keys)
    return found, np.bincount(places, counts, len(found)).astype(np.int64, copy=False)
