"""`@frozen`: a frozen dataclass that is quick to define.

Before Python 3.13, `dataclass(frozen=True)` compiles six methods for each class, which for this package takes a sixth
of a small fit. Here only `__init__` is compiled, and the rest are shared. It is mypy that forbids assignment.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, eq: bool = True, kw_only: bool = False, slots: bool = False) -> Callable[[type[T]], type[T]]:
    def decorate(cls: type[T]) -> type[T]:
        shared = {"__repr__": _text, **({"__eq__": _equal, "__hash__": _hash} if eq else {})}
        for name in shared.keys() - vars(cls):
            setattr(cls, name, shared[name])
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would write one from the signature, slowly.
        return dataclass(cls, eq=False, repr=False, kw_only=kw_only, slots=slots)

    return decorate


def _values(record: Any) -> tuple[Any, ...]:
    return tuple([getattr(record, each.name) for each in fields(record) if each.compare])


def _equal(record: Any, other: Any) -> Any:
    return _values(record) == _values(other) if type(other) is type(record) else NotImplemented


def _hash(record: Any) -> int:
    return hash(_values(record))


def _text(record: Any) -> str:
    parts = (f"{each.name}={getattr(record, each.name)!r}" for each in fields(record) if each.repr)
    return f"{type(record).__name__}({', '.join(parts)})"
