"""Convert plain option values without Pydantic.

Typer imports Pydantic and builds a validator for every option of the command, given or not. That takes longer
than a small fit. Options with a bound, a pattern or another type are still left to Typer.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

_EXPECTED: dict[object, str] = {int: "a whole number", float: "a number"}
_TYPER_CHECKS = ("has_number_range", "min_length", "max_length", "pattern", "exists")


@dataclass(frozen=True)
class _Conversion:
    convert: Callable[[Any], Any]
    choices: tuple[Any, ...] | None

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        try:
            if isinstance(value, list | tuple):
                return [self._one(item) for item in value]
            return self._one(value) if isinstance(value, str) else value
        except ValueError as error:
            raise typer.BadParameter(str(error), ctx=ctx, param=param) from error

    def _one(self, text: str) -> Any:
        if self.choices is not None and text not in self.choices:
            raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}")
        try:
            return self.convert(text)
        except ValueError:
            if self.convert in _EXPECTED:
                raise ValueError(f"{text!r} is not {_EXPECTED[self.convert]}") from None
            raise


def convert_directly(params: Iterable[Any]) -> None:
    for param in params:
        # A Typer that is arranged differently converts for itself, only more slowly.
        if (described := getattr(param, "type_descriptor", None)) and (conversion := _conversion(described)):
            param._runtime_param = conversion


def _conversion(described: Any) -> _Conversion | None:
    if any(getattr(described.parameter_info, check, None) for check in _TYPER_CHECKS):
        return None
    if described.parameter_info.parser:
        return _Conversion(described.parameter_info.parser, None)
    if described.choices and all(type(choice) is str for choice in described.choices):
        return _Conversion(str, described.choices)
    return _Conversion(described.item_type, None) if described.item_type in (str, int, float, bool, Path) else None
