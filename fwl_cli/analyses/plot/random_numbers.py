"""Random numbers that follow from a row's place in the input, so that neither batches nor workers change them."""

import numpy as np

from fwl_cli.batch import Floats, Ints

SAMPLING, JITTER_X, JITTER_Y = range(1, 4)


def uniform(rows: Ints, seed: int) -> Floats:
    """A number in [0, 1) for each row, by the SplitMix64 generator (Steele, Lea and Flood 2014)."""
    state = rows.astype(np.uint64)
    state += np.uint64(seed << 48)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state >>= np.uint64(11)
    return state.view(np.int64) * np.float64(2.0**-53)
