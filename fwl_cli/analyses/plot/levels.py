"""Which level each of a treatment's terms stands for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fwl_cli.batch import factor_of, label
from fwl_cli.records.request import Term, Value, term_name
from fwl_cli.regression.fitted import Fitted


@dataclass(frozen=True)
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


def treatments_of(fitted: Fitted) -> Iterator[Treatment]:
    for term in fitted.model.treat:
        name = term_name(term)
        if not (factor := factor_of(term, fitted.sample.categories)):
            yield Treatment(name, "", ((name, name),))
        elif any((values := fitted.levels(term)).values()):
            yield _levelled(term, factor, values)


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
