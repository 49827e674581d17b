"""From a model's terms to numbered dense columns, and to factors that are never expanded."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np

from fwl_cli.batch import Ints, Levels, Sample, Values, factor_of, label
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import INTERCEPT, Model, Term, Value, term_name
from fwl_cli.records.result import ColumnUse

MOST_DENSE_TERMS = 10_000
WIDE_COLUMNS, WIDE_CELLS = 16, 10**7  # from which sums by level are quicker than building a term's columns
_NUMBER = ColumnUse("number")


@frozen()
class Expansion:
    """The dense columns of one term: the product of its numbers, once for each level of its factor that has a slot."""

    term: Term
    numbers: tuple[str, ...]
    factor: Term
    columns: range
    slots: Ints | None  # for each level, its place among `columns`, or -1
    wide: bool = False  # its columns are so many that they are never built, nor centred

    @cached_property
    def levels(self) -> Ints:
        """The level that each of `columns` stands for."""
        assert self.slots is not None
        return np.argsort(self.slots)[len(self.slots) - len(self.columns) :]


@frozen()
class Roles:
    """Dense columns by role, in the order in which their rank is tested."""

    controls: tuple[int, ...]
    treatments: tuple[int, ...]
    instruments: tuple[int, ...]
    outcomes: tuple[int, ...]

    @cached_property
    def all(self) -> list[int]:
        return [*self.controls, *self.treatments, *self.instruments, *self.outcomes]

    def without(self, columns: Iterable[int]) -> "Roles":
        gone = set(columns)
        lists = (self.controls, self.treatments, self.instruments, self.outcomes)
        return Roles(*(tuple(column for column in found if column not in gone) for found in lists))


class Design:
    """Column 0 holds ones. It is a control only where the model has a constant and no factor supplies it."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.sample = model, sample
        self.names = [INTERCEPT]
        self.ranks = [0]  # the order in which the columns are shown
        self.expansions: list[Expansion] = []
        self.spare: set[int] = set()  # reference levels: left out, without a word, if the other terms explain them
        self.references = self._references()
        categorical = [term for term in model.controls if factor_of(term, sample.categories) == term]
        # Dummies are expanded only where their coefficients are asked for.
        self.control_factors = () if model.show_controls else tuple(categorical)
        self.factors = tuple(dict.fromkeys(model.absorb + self.control_factors))
        self.spans_constant = not model.no_intercept or bool(self.factors)
        others = [term for term in model.controls if term not in categorical]
        dense = self._add_all([*(categorical if model.show_controls else ()), *others], model.controls, control=True)
        self.roles = Roles(
            dense if self.factors or model.no_intercept else (0, *dense),
            self._add_all(model.treat, model.treat + model.controls, control=False),
            self._add_all(model.instruments, model.instruments + model.controls, control=False),
            self._add_all([(name,) for name in sample.outcomes], (), control=False),
        )

        if len(set(self.names)) < self.width:
            twice = next(name for name, count in Counter(self.names).items() if count > 1)
            raise InputError(f"Two terms would be named '{twice}'. Rename or recode one with --derive.")

    @property
    def is_one_of_several(self) -> bool:
        """Then a level that this sample lacks may be in another's, and is no mistake of the user's."""
        return bool(self.sample.group) or self.sample.outcomes != self.model.y

    @property
    def width(self) -> int:
        return len(self.names)

    def dummy_name(self, term: Term, code: int) -> str:
        factor = factor_of(term, self.sample.categories)
        values = dict(zip(factor, self.sample.factors[factor].value(code), strict=True))
        return ":".join(f"{name}={label(values[name])}" if name in values else name for name in term)

    def reference_code(self, factor: Term) -> int:
        """The level in which the most columns are at their reference."""
        return int(np.sum(list(self._at_reference(factor).values()), axis=0).argmax())

    def uses(self, terms: Sequence[Term], left_out: Iterable[int]) -> dict[str, ColumnUse]:
        """How each term was read. `left_out` are the columns that the test of rank removed."""
        spared = self.spare.intersection(left_out)
        whole = {e.term for e in self.expansions if _has_every_level(e) and spared.isdisjoint(e.columns)}
        return {term_name(term): self._use(term, term in whole) for term in terms}

    def _use(self, term: Term, whole: bool) -> ColumnUse:
        factor = factor_of(term, self.sample.categories)
        if not factor:
            return _NUMBER
        kind: Literal["category", "slopes"] = "category" if factor == term else "slopes"
        levels = self.sample.factors[factor]
        columns = zip(factor, levels.values, strict=True)
        reference = ":".join(label(values[self.references[name]]) for name, values in columns)
        return ColumnUse(kind, len(levels), None if whole else reference)

    def _references(self) -> dict[str, int]:
        """Each category's reference level, as a position among the column's values."""
        found: dict[str, int] = {}
        for term in self.model.regressors:
            factor = factor_of(term, self.sample.categories)
            if factor and not found.keys() >= set(factor):
                levels = self.sample.factors[factor]
                for i, name in enumerate(factor):
                    found[name] = _reference(name, levels, i, self.model.reference, shared=self.is_one_of_several)
        return found

    def _at_reference(self, factor: Term) -> dict[str, Ints]:
        positions = zip(factor, self.sample.factors[factor].positions, strict=True)
        return {name: places == self.references[name] for name, places in positions}

    def _add_all(self, terms: Sequence[Term], context: Sequence[Term], *, control: bool) -> tuple[int, ...]:
        start = self.width
        present = {frozenset(term) for term in (*context, *self.model.absorb)} if self.sample.categories else set()
        for term in terms:
            first, factor, slots = self.width, factor_of(term, self.sample.categories), None
            if factor:
                slots = self._add_levels(term, factor, present, control)
            else:
                self._reserve(term, 1)
                self.names.append(term_name(term))
                self.ranks.append(first)
            numbers = tuple(name for name in term if name not in factor) if factor else term
            count = self.width - first
            wide = slots is not None and count >= WIDE_COLUMNS and count * self.sample.rows >= WIDE_CELLS
            self.expansions.append(Expansion(term, numbers, factor, range(first, self.width), slots, wide))
        return tuple(range(start, self.width))

    def _add_levels(self, term: Term, factor: Term, present: set[frozenset[str]], control: bool) -> Ints:
        """A reference level is omitted where the term without that column is in the model, as in R's formulas."""
        levels = len(self.sample.factors[factor])
        omitted, doubt = np.zeros(levels, bool), np.zeros(levels, int)
        for name, at_reference in self._at_reference(factor).items():
            margin = frozenset(term) - {name}
            implied = margin in present if margin else self.spans_constant or term in self.model.treat
            if implied:
                omitted |= at_reference.astype(bool)
            else:
                # Other terms may span the margin all the same. These levels go last, so that they are the ones to go.
                doubt += at_reference
        self.spans_constant |= control and factor == term
        codes = np.flatnonzero(~omitted)
        if not control and not len(codes):
            raise NotEstimableError(f"'{term_name(term)}' has a single level in the rows used, so it does not vary.")
        self._reserve(term, len(codes))
        order = np.argsort(doubt[codes], kind="stable")
        first, codes = self.width, codes[order]
        self.names += [self.dummy_name(term, code) for code in codes.tolist()]
        self.ranks += (first + order).tolist()
        self.spare.update((first + np.flatnonzero(doubt[codes])).tolist())
        slots = np.full(levels, -1)
        slots[codes] = np.arange(len(codes))
        return slots

    def _reserve(self, term: Term, count: int) -> None:
        if self.width + count - 1 > MOST_DENSE_TERMS:
            raise InputError(
                f"With '{term_name(term)}' the model has {self.width + count - 1:,} dense terms; the limit is "
                f"{MOST_DENSE_TERMS:,}. A category adds none in --absorb, or in --controls without --show-controls."
            )


def _has_every_level(expansion: Expansion) -> bool:
    return expansion.slots is not None and len(expansion.slots) == len(expansion.columns)


def _reference(name: str, levels: Levels, column: int, chosen: Mapping[str, str], *, shared: bool) -> int:
    positions, values = levels.positions[column], levels.values[column]
    if name not in chosen:
        return _first(positions, values)
    present = {values[position]: position for position in np.unique(positions).tolist()}
    wanted = chosen[name]
    matches = [p for value, p in present.items() if label(value) == wanted]
    matches = matches or [p for value, p in present.items() if _resembles(value, wanted)]
    if len(matches) == 1:
        return int(matches[0])
    shown = ", ".join(label(value) for value in list(present)[:12]) + (", …" if len(present) > 12 else "")
    known = shared and any(label(values[i]) == wanted or _resembles(values[i], wanted) for i in range(len(values)))
    raise (NotEstimableError if known else InputError)(
        f"--reference: '{name}' has no level '{wanted}' in the rows used. Its levels are {shown}."
    )


def _first(positions: Ints, values: Values) -> int:
    """A word that occurs only in dropped rows makes the column sort as text, although the rows used hold numbers."""
    first = int(positions.min())
    if isinstance(values[first], str) and len(positions) < min(len(values), MOST_DENSE_TERMS):
        with suppress(ValueError):
            return int(min(np.unique(positions).tolist(), key=lambda position: float(values[position])))
    return first


def _resembles(value: Value, typed: str) -> bool:
    if label(value).casefold() == typed.casefold():
        return True
    try:
        return not isinstance(value, str) and float(typed) == value
    except ValueError:
        return False
