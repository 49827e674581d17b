"""The items of --steps and --optional: what each one adds to a model."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from fwl_cli.errors import InputError
from fwl_cli.records.request import Item, Model, Request, term_name

MOST_OPTIONAL = 16
_ABSORB = re.compile(r"(?:^|,)\s*absorb\s*=\s*")


def with_items(request: Request, items: Iterable[str] | None = None) -> Request:
    """Adds the items, by default all, to the controls and the effects. What follows `absorb=` in one is absorbed."""
    pieces = [_ABSORB.split(item) for item in ((*request.steps, *request.optional) if items is None else items)]
    controls = [first for first, *factors in pieces if first or not factors]
    absorb = [factor for _, *factors in pieces for factor in factors]
    return replace(request, controls=(*request.controls, *controls), absorb=(*request.absorb, *absorb))


def check_items(request: Request) -> None:
    """Before any file is opened."""
    if request.steps and request.optional:
        raise InputError("--steps and --optional cannot be combined. Move what every fit should have to --controls.")
    if (count := len(request.optional)) > MOST_OPTIONAL:
        raise InputError(
            f"--optional has {count} items, and the limit is {MOST_OPTIONAL}, which make {2**MOST_OPTIONAL:,} fits. "
            "Join some with commas, as in a,b, or move some to --controls."
        )
    if "..." in (*request.steps, *request.optional):
        raise InputError("... is no item. It belongs in --controls, where it leaves out the items' columns.")


def itemised(request: Request, resolve: Callable[[Request], Model]) -> Model:
    """The fullest model, which knows what each item added to it. `resolve` finds a request's columns."""
    base, option = resolve(request), "steps" if request.steps else "optional"
    items: list[Item] = []
    for typed in (*request.steps, *request.optional):
        try:
            item = _added(typed.strip(), base, resolve(with_items(request, [typed])))
        except InputError as error:
            raise InputError(re.sub("^--(controls|absorb)", f"--{option}", str(error), count=1)) from None
        taken = dict.fromkeys(base.y, "--y") | {term_name(term): "--treat" for term in base.treat}
        if twice := [name for name in item.controls if name in taken]:
            raise InputError(f"'{twice[0]}' is in both {taken[twice[0]]} and --{option}. Remove it from one.")
        if not _members(item):
            raise InputError(f"--{option}: '{typed}' adds nothing to --controls and --absorb. Remove it from one.")
        earlier = [set().union(*map(_members, items))] if request.steps else map(_members, items)
        if any(_members(item) <= each if request.steps else _members(item) == each for each in earlier):
            raise InputError(f"--{option}: '{typed}' repeats what an earlier item adds. Leave it out.")
        items.append(item)
    if not items:
        return base
    fullest = resolve(with_items(request))
    return replace(fullest, steps=tuple(items)) if request.steps else replace(fullest, optional=tuple(items))


def _added(name: str, base: Model, own: Model) -> Item:
    return Item(
        name,
        tuple(term_name(term) for term in own.controls if term not in base.controls),
        tuple(term_name(term) for term in own.absorb if term not in base.absorb),
        tuple(
            term_name((factor, column))
            for factor, columns in own.slopes.items()
            for column in columns
            if column not in base.slopes.get(factor, ())
        ),
    )


def _members(item: Item) -> set[tuple[int, str]]:
    return {(role, name) for role, names in enumerate((item.controls, item.absorb, item.slopes)) for name in names}
