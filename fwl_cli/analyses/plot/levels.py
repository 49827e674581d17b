"""Which level each of a treatment's terms stands for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from fwl_cli.batch import factor_of, label
from fwl_cli.frozen import frozen
from fwl_cli.records.picture import SINCE
from fwl_cli.records.request import Term, Value, term_name
from fwl_cli.records.result import Fit

if TYPE_CHECKING:
    from fwl_cli.regression.fitted import Fitted


@frozen()
class Treatment:
    name: str
    across: str  # the column whose levels tell its terms apart; empty for a number
    levels: tuple[tuple[str, str | None], ...]  # in order, each level and its term, which a reference level lacks

    @property
    def terms(self) -> list[str]:
        return [term for _, term in self.levels if term is not None]

    @property
    def references(self) -> list[str]:
        return [level for level, term in self.levels if term is None]

    @property
    def dummy_names(self) -> dict[float, str] | None:
        """What 0 and 1 stand for, where this is a category of two levels."""
        if self.name != self.across or len(self.levels) != 2:
            return None
        return {float(term is not None): level for level, term in self.levels}


def treatments_of(fitted: "Fitted") -> Iterator[Treatment]:
    for term in fitted.model.treat:
        name = term_name(term)
        if not (factor := factor_of(term, fitted.sample.categories)):
            yield Treatment(name, "", ((name, name),))
        elif any((values := fitted.levels(term)).values()):
            yield _levelled(term, factor, values)


def recorded_treatments(fit: Fit) -> Iterator[Treatment]:
    """From the names of the answer's terms. A reference level comes first, since its place is not recorded."""
    left = list(fit.estimate)
    for name, use in fit.treatments.items():
        overall = left[0] if fit.did else name  # Of a category, it is the treated level.
        periods = {term: found[1] for term in left if (found := re.fullmatch(rf"{re.escape(overall)}@(-?\d+)", term))}
        if periods:
            # The average over all periods is in the note.
            yield Treatment(overall, SINCE, tuple((period, term) for term, period in periods.items()))
            left = [term for term in left if term not in (overall, *periods)]
        elif use.kind != "number" and (treatment := _parsed(name, use.reference, _own(name, fit, left))):
            yield treatment
            left = [term for term in left if term not in treatment.terms]
    yield from (Treatment(term, "", ((term, term),)) for term in left)


def _own(name: str, fit: Fit, terms: Sequence[str]) -> list[str]:
    """`a=1:b` is a term of the treatment `a:b`, although it could pass for a level of `a`."""
    longer = [other for other in fit.treatments if other.startswith(f"{name}:")]
    theirs = {term for other in longer if (found := _parsed(other, None, terms)) for term in found.terms}
    return [term for term in terms if term not in theirs]


def _parsed(name: str, reference: str | None, terms: Sequence[str]) -> Treatment | None:
    """A column's own name may hold a colon, so that reading is tried after the one as an interaction."""
    for columns in (tuple(name.split(":")), (name,)):
        pattern = ":".join(rf"{re.escape(column)}(?:=(.*))?" for column in columns)
        found = {term: match.groups() for term in terms if (match := re.fullmatch(pattern, term, re.DOTALL))}
        if not found:
            continue
        first = next(iter(found.values()))
        factor = tuple(column for column, level in zip(columns, first, strict=True) if level is not None)
        values: dict[tuple[Value, ...], str | None] = {
            tuple(level for level in levels if level is not None): term for term, levels in found.items()
        }
        if not factor or any(len(levels) != len(factor) for levels in values):
            return None
        omitted = (reference or "").split(":", len(factor) - 1)
        if reference is not None and len(omitted) == len(factor):
            levels = next(iter(values))
            varies = [any(each[i] != levels[i] for each in values) or len(factor) == 1 for i in range(len(factor))]
            values = {tuple(omitted[i] if varies[i] else levels[i] for i in range(len(factor))): None} | values
        return _levelled(columns, factor, values)
    return None


def _levelled(treatment: Term, factor: Term, values: Mapping[tuple[Value, ...], str | None]) -> Treatment:
    """In `group:year`, where only one group has terms, the levels are the years of that group."""
    terms = {value: term for value, term in values.items() if term}
    first = next(iter(terms))
    varying = [i for i in range(len(factor)) if any(value[i] != first[i] for value in terms)] or [len(factor) - 1]
    fixed = {factor[i]: first[i] for i in range(len(factor)) if i not in varying}
    levels = tuple(
        (":".join(label(value[i]) for i in varying), terms.get(value))
        for value in values
        if fixed.items() <= set(zip(factor, value, strict=True))
    )
    name = ":".join(f"{column}={label(fixed[column])}" if column in fixed else column for column in treatment)
    return Treatment(name, ":".join(factor[i] for i in varying), levels)
