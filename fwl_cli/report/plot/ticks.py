"""The labelled positions of an axis: round numbers, or as many of its levels as there is room for."""

import math
from itertools import pairwise

from fwl_cli.records.picture import Axis
from fwl_cli.report.formats.escape import plain

_LONGEST_NUMBER = 8


def ticks(axis: Axis, most: int) -> dict[float, str]:
    return _numbers(axis, most) if axis.names is None else _thinned(dict(axis.names), most)


def ticks_across(axis: Axis, room: int, most: int, longest: int = 24) -> dict[float, str]:
    """Those that fit side by side in `room` characters. Two always stay, or the axis would have no scale."""
    found = ticks(axis, most)
    for fewer in range(most - 1, 0, -1):
        if axis.names:
            found = {place: shortened(name, longest) for place, name in found.items()}
        gap = min((b - a for a, b in pairwise(found)), default=math.inf) / (axis.high - axis.low) * room
        # A minus sign is wider than a digit.
        if gap > max((len(name) + 0.6 * name.startswith("-") for name in found.values()), default=0):
            break
        if len(thinner := ticks(axis, fewer)) < 2:
            return {place: found[place] for place in (min(found), max(found))}
        found = thinner
    return found


def ranks(count: int, ranked: bool) -> dict[float, str]:
    """For specifications at 1, 2, and so on. Steps are numbered as the columns of their table are."""
    places = range(1, count + 1) if count <= 17 else [1, *(count * quarter // 4 for quarter in range(1, 5))]
    return {float(place): f"{place:,}" if ranked else f"({place})" for place in places}


def shortened(text: str, longest: int) -> str:
    """Both ends stay, since like names often differ only at one."""
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - (longest + 1) // 2 :]}"


def _thinned(names: dict[float, str], most: int) -> dict[float, str]:
    places = sorted(names)
    stride = math.ceil(len(places) / most) or 1
    # In an event study, period 0 keeps its label.
    anchor = next((i for i, place in enumerate(places) if names[place] == "0"), 0)
    return {place: plain(names[place]) for place in places[anchor % stride :: stride]}


def _numbers(axis: Axis, most: int) -> dict[float, str]:
    exponent = math.floor(math.log10((axis.high - axis.low) / (most + 1)))
    for digit, place in ((1, exponent), (2, exponent), (5, exponent), (1, exponent + 1), (2, exponent + 1)):
        step = digit * 10.0**place
        multiples = range(math.ceil(axis.low / step), math.floor(axis.high / step) + 1)
        if len(multiples) <= most:
            break
    values = [multiple * step for multiple in multiples]
    largest = max(map(abs, values), default=0)
    texts = [f"{value:{',' if largest >= 1e4 else ''}.{max(-place, 0)}f}" for value in values]
    if largest and max(map(len, texts)) > _LONGEST_NUMBER:
        short = [f"{value:.{max(math.floor(math.log10(largest)) - place, 0)}e}" if value else "0" for value in values]
        texts = min(texts, short, key=lambda each: max(map(len, each)))
    return dict(zip(values, texts, strict=True))
