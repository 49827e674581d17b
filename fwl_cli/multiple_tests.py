"""p-values adjusted for the number of tests: Holm's (1979), or Benjamini and Hochberg's (1995)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from fwl_cli.records.result import Fit


def adjusted(p: Sequence[float], rule: str) -> list[float]:
    count, order = len(p), sorted(range(len(p)), key=p.__getitem__, reverse=rule == "bh")
    if rule == "holm":
        found = accumulate((p[test] * (count - place) for place, test in enumerate(order)), max)
    else:
        found = accumulate((p[test] * count / (count - place) for place, test in enumerate(order)), min)
    return [min(value, 1.0) for _, value in sorted(zip(order, found, strict=True))]


def with_adjusted(fits: Sequence[Fit], rule: str) -> Iterator[Fit]:
    """A family is all the outcomes, groups and terms of one specification that have a p-value."""
    families: defaultdict[object, dict[tuple[int, str], float]] = defaultdict(dict)
    for place, fit in enumerate(fits):
        families[fit.specification] |= {(place, term): e.p for term, e in fit.estimate.items() if e.p is not None}
    found: dict[tuple[int, str], float] = {}
    for family in families.values():
        found |= zip(family, adjusted(list(family.values()), rule), strict=True)
    return (
        replace(
            fit, estimate={term: replace(e, p_adjusted=found.get((place, term))) for term, e in fit.estimate.items()}
        )
        for place, fit in enumerate(fits)
    )
