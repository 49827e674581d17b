"""The specifications of --steps and --optional: which items each one adds, and its own model."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fwl_cli.records.request import Model, Term, term_name, union

Specification = tuple[str, ...]
"""The names of the items that were added, in the order in which they were given."""


def specifications_of(model: Model) -> list[Specification]:
    """Steps add up. Subsets count in binary, with the first item as the lowest bit."""
    names = [item.name for item in model.items]
    return [tuple(names[:count]) for count in range(len(names) + 1)] if model.steps else subsets_of(names)


def count_of(model: Model) -> int:
    return len(model.steps) + (1 << len(model.optional))


def subsets_of(names: Sequence[str]) -> list[Specification]:
    subsets: list[Specification] = [()]
    for name in names:
        subsets += [(*subset, name) for subset in subsets]
    return subsets


def specified(model: Model, added: Collection[str] | None) -> Model:
    """The model that a user would name to get this one specification. `model` holds the terms of all its items."""
    if added is None:
        return model
    chosen = [item for item in model.items if item.name in added]

    def kept(terms: Sequence[Term], role: str) -> tuple[Term, ...]:
        gone = set(union(getattr(item, role) for item in model.items))
        gone.difference_update(*(getattr(item, role) for item in chosen))
        return tuple(term for term in terms if term_name(term) not in gone)

    slopes = {
        factor: tuple(name for _, name in left)
        for factor, names in model.slopes.items()
        if (left := kept([(factor, name) for name in names], "slopes"))
    }
    controls, absorb = kept(model.controls, "controls"), kept(model.absorb, "absorb")
    own = replace(model, controls=controls, absorb=absorb, slopes=slopes, steps=(), optional=())
    return replace(
        own,
        categorical=tuple(name for name in own.categorical if name in own.columns),
        reference={name: level for name, level in own.reference.items() if name in union(own.regressors)},
    )
