"""`@frozen`: a frozen dataclass that is quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which for this package would add a third to a small fit.
Here none is compiled.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    def decorate(cls: type[T]) -> type[T]:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would write one from the signature, slowly.
        dataclass(cls, init=False, eq=False, repr=False, kw_only=kw_only)
        shared = {"__init__": _initialiser(cls), "__setattr__": _refuse, "__delattr__": _refuse, "__repr__": _text}
        shared |= {"__eq__": _equal, "__hash__": _hash} if eq else {}
        for name in shared.keys() - vars(cls):
            setattr(cls, name, shared[name])
        return cls

    return decorate


def _initialiser(cls: Any) -> Callable[..., None]:
    own = fields(cls)
    defaults, ordered = {each.name: each.default for each in own}, [each.name for each in own if not each.kw_only]
    factories = {each.name: each.default_factory for each in own if each.default_factory is not MISSING}
    unset = [name for name, default in defaults.items() if default is MISSING]
    check = getattr(cls, "__post_init__", None)

    def initialise(self: Any, /, *values: Any, **named: Any) -> None:
        state = self.__dict__
        state.update(defaults)
        state.update(zip(ordered, values, strict=False), **named)
        if len(state) > len(defaults) or len(values) > len(ordered):
            raise TypeError(f"{cls.__name__} takes only {', '.join(defaults)}")
        for name in unset:
            if state[name] is MISSING:
                if name not in factories:
                    raise TypeError(f"{cls.__name__} needs {name}")
                state[name] = factories[name]()
        if check:
            check(self)

    return initialise


def _refuse(record: Any, name: str, value: Any = None) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name} of a {type(record).__name__}")


def _values(record: Any) -> tuple[Any, ...]:
    return tuple([getattr(record, each.name) for each in fields(record) if each.compare])


def _equal(record: Any, other: Any) -> Any:
    return _values(record) == _values(other) if type(other) is type(record) else NotImplemented


def _hash(record: Any) -> int:
    return hash(_values(record))


def _text(record: Any) -> str:
    parts = (f"{each.name}={getattr(record, each.name)!r}" for each in fields(record) if each.repr)
    return f"{type(record).__name__}({', '.join(parts)})"
