"""The connected sets of levels, where a row of data links its levels to each other."""

import numpy as np

from fwl_cli.batch import Ints
from fwl_cli.regression.design.pairs import Matrix

LINKS_AT_ONCE = 2**17


def linked_sets(pairs: Matrix) -> tuple[Ints, Ints]:
    """The set, from 0, of each row and of each column of a table of pairs."""
    (height, width), dense = pairs.shape, isinstance(pairs, np.ndarray)
    sets: Ints = np.arange(width)
    leaders, step = [], max(1, max(LINKS_AT_ONCE, width) * height // pairs.size)
    for start in range(0, height, step):
        if dense:
            rows, columns = np.nonzero(pairs[start : start + step])
            starts = np.searchsorted(rows, np.arange(rows[-1] + 2))
        else:
            starts, columns = pairs.indptr[start : start + step + 1], pairs.indices
        leaders.append(columns[starts[:-1]])
        sets = joined(sets, np.repeat(leaders[-1], np.diff(starts)), columns[starts[0] : starts[-1]])
        if not sets.any():
            return np.zeros(height, int), sets
    return sets[np.concatenate(leaders)], sets


def joined(sets: Ints, left: Ints, right: Ints) -> Ints:
    """Each level's set, once the levels `left` are linked to those `right`. Sets keep the order of their levels.

    Each round hooks a set to the least that it touches, as in Shiloach and Vishkin (1982). Importing SciPy's search
    would take longer than this does.
    """
    roots = np.arange(int(sets.max()) + 1)
    left, right = sets.take(left), sets.take(right)
    while len(apart := np.flatnonzero(left != right)):
        left, right = left[apart], right[apart]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        left, right = roots[left], roots[right]
    numbers: Ints = np.cumsum(roots == np.arange(len(roots))) - 1
    return numbers[roots[sets]]
