"""The connected sets of levels, where a row of data links its levels to each other."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fwl_cli.batch import Ints
from fwl_cli.regression.design.pairs import Matrix
from fwl_cli.sparse import RUN

LINKS_AT_ONCE = 2**17


def linked_sets(pairs: Matrix) -> tuple[Ints, Ints]:
    """The set, from 0, of each row and of each column of a table of pairs."""
    height, width = pairs.shape
    sets: Ints = np.arange(width)
    leaders = np.full(height, -1, np.int32)  # for each row, one of its columns
    for rows, columns in _links(pairs):
        fresh = np.flatnonzero(leaders.take(rows) < 0)
        leaders[rows[fresh]] = columns[fresh]
        sets = joined(sets, leaders.take(rows), columns)
        if not sets.any():
            return np.zeros(height, int), sets
    return sets[leaders], sets


def _links(pairs: Matrix) -> Iterator[tuple[Ints, Ints]]:
    """Rows and columns, in runs that are long beside the table's width, which each run costs."""
    most = max(LINKS_AT_ONCE, pairs.shape[1])
    if isinstance(pairs, np.ndarray):
        for start in range(0, len(pairs), step := most // pairs.shape[1]):
            rows, columns = np.nonzero(pairs[start : start + step])
            yield rows + start, columns
    else:
        entries = pairs.entries()
        while runs := list(islice(entries, max(1, most // RUN))):
            yield np.concatenate([run[0] for run in runs]), np.concatenate([run[1] for run in runs])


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
