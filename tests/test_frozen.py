"""`@frozen` against the standard library's frozen dataclass."""

import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from fwl_cli.frozen import frozen


@frozen()
class Point:
    x: int
    names: list = field(default_factory=list, compare=False)
    unit: str = field(default="m", kw_only=True)


@frozen()
class Place(Point):
    height: int = 0


def test_fields_fill_in_order_and_each_record_gets_its_own_default():
    first, second = Place(1, ["a"], 2, unit="km"), Place(x=1)
    assert list(vars(first).items()) == [("x", 1), ("names", ["a"]), ("unit", "km"), ("height", 2)]
    assert second.names == [] and second.names is not Place(1).names
    assert replace(first, unit="m", height=0) == second != Point(1)
    assert {pickle.loads(pickle.dumps(first))} == {first}


def test_a_record_cannot_be_changed_or_built_wrongly():
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2
    for values, named in [((), {}), ((1, [], "km"), {}), ((1,), {"y": 2})]:
        with pytest.raises(TypeError):
            Point(*values, **named)
