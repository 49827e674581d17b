"""`@frozen`: a frozen dataclass that is quick to define.

`dataclass(frozen=True)` compiles six methods for each class, and this package has over 200 of them.
Here only `__init__` is compiled, when it is first called.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, eq: bool = True, kw_only: bool = False, timed: bool = False) -> Callable[[type[T]], type[T]]:
    """A `timed` class is compiled at once, or FWL, which uses it first, would be charged for that."""

    def decorate(cls: type[T]) -> type[T]:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would write one from the signature, slowly.
        dataclass(cls, init=False, eq=False, repr=False, kw_only=kw_only)
        initialiser = _compiled(cls) if timed else _initialiser(cls)
        shared = {"__init__": initialiser, "__setattr__": _refuse, "__delattr__": _refuse, "__repr__": _text}
        shared |= {"__eq__": _equal, "__hash__": _hash} if eq else {}
        for name in shared.keys() - vars(cls):
            setattr(cls, name, shared[name])
        return cls

    return decorate


def _initialiser(cls: Any) -> Callable[..., None]:
    def compile_and_call(*values: Any, **named: Any) -> None:
        cls.__init__ = _compiled(cls)
        cls.__init__(*values, **named)

    return compile_and_call


def _compiled(cls: Any) -> Any:
    """An `__init__` that writes to `__dict__`, past the refusal of assignment."""
    own, lines = {each.name: each for each in fields(cls)}, ["_state = _self.__dict__"]
    ordered, named = ["_self"], list[str]()
    for name, each in own.items():
        parameter, value = name, name
        if each.default_factory is not MISSING:
            parameter, value = f"{name}=_MISSING", f"_own[{name!r}].default_factory() if {name} is _MISSING else {name}"
        elif each.default is not MISSING:
            parameter = f"{name}=_own[{name!r}].default"
        (named if each.kw_only else ordered).append(parameter)
        lines.append(f"_state[{name!r}] = {value}")
    lines += ["_self.__post_init__()"] * hasattr(cls, "__post_init__")
    signature = ", ".join([*ordered, "*", *named] if named else ordered)
    scope: dict[str, Any] = {"_own": own, "_MISSING": MISSING}
    exec(f"def __init__({signature}): {'; '.join(lines)}", scope)
    return scope["__init__"]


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
