"""Check the structure of delimited text, where Polars would pad a short row or lose rows to a stray quote.

Every `data` here starts and ends with a line feed.
"""

import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen

LONGEST_LINE = 16 << 20
_BLOCK = 1 << 18  # a multiple of 64 that stays in the cache
_LF, _CR, _QUOTE = b'\n\r"'
_NUMBER = re.compile(rb"\s*[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*")
Bits = NDArray[np.uint64]
"""One bit for each byte of the data."""


class DamageError(Exception):
    """Its arguments: the lines of the data before the faulty one, and the rest of a sentence about it."""


@frozen()
class Records:
    data: bytes  # in strict quoting
    ends: NDArray[np.intp]  # record i lies between the line feeds at ends[i] and ends[i + 1]
    filled: NDArray[np.bool_]  # false for an empty row


def long_line(name: str) -> InputError:
    return InputError(f"{name} has a line longer than 16 MB, the limit. Check its line ends.")


def split_records(data: bytes, separator: str, width: int) -> Records:
    measured = _measure(data, separator)
    if measured is None or ((measured[1] != width).any() and re.search(rb"\r[^\n]", data)):
        data = _loose_cells(separator).sub(_strict_cell, data)
        measured = _measure(data, separator)
    assert measured is not None
    ends, widths = measured
    filled = _filled(data, ends, separator)
    for row in np.flatnonzero(filled & (widths != width))[:1]:
        fault = f"has {widths[row]} cell{'s' * (int(widths[row]) > 1)} where the header has {width}"
        raise DamageError(
            data.count(b"\n", 0, ends[row]), f"{fault}. Mend it, leave it out with --lines, or check --separator."
        )
    if b'"' in data:
        _refuse_swallowed_rows(data, ends, separator, width)
    return Records(data, ends, filled)


def starts_with_record(data: bytes, separator: str, width: int) -> bool:
    """Whether text cut from the middle of a file reads as whole rows, as it would not from inside a quoted cell."""
    measured = _measure(data + b'"\n' * (data.count(b'"') % 2), separator)
    if measured is None:
        return False
    widths = measured[1][_filled(data, measured[0].clip(max=len(data) - 1), separator)][:-1]
    return len(widths) > 0 and bool((widths == width).all())


def record_end(data: bytes, separator: str, after: int) -> int:
    """The first line feed from `after` that is outside a quoted cell, or -1. Exact and slow."""
    end = data.find(b"\n", after)
    for cell in _loose_cells(separator).finditer(data) if b'"' in data else ():
        if cell.start() > end:
            break
        if cell[1] and end < cell.end():
            end = data.find(b"\n", cell.end())
    return end


def _measure(data: bytes, separator: str) -> tuple[NDArray[np.intp], NDArray[np.int64]] | None:
    """The ends of the records and their widths, or None if a quote is not where strict CSV has it."""
    array = np.frombuffer(data, np.uint8)
    separators, feeds = _bits(array, ord(separator)), _bits(array, _LF)
    ends = _places(feeds)
    if b'"' in data:
        quotes = _bits(array, _QUOTE)
        inside = _running_parity(quotes)
        borders = separators | feeds | quotes
        closers = borders | (_bits(array, _CR) & _before(feeds))
        if inside[-1] >> 63 or (quotes & ((inside & ~_after(borders)) | (~inside & ~_before(closers)))).any():
            return None
        separators &= ~inside
        ends = ends[(inside[ends >> 6] >> (ends & 63).astype(np.uint64)) & 1 == 0]
    to_word_end = np.cumsum(np.bitwise_count(separators), dtype=np.int64)[ends >> 6]
    return ends, np.diff(to_word_end - np.bitwise_count(separators[ends >> 6] >> (ends & 63).astype(np.uint64))) + 1


def is_rectangular(data: bytes, separator: str, rows: int, width: int) -> bool:
    """For text without quotes in which no row is too long, or none too short: whether all have the width."""
    array = np.frombuffer(data, np.uint8)
    found = sum(np.count_nonzero(array[at : at + _BLOCK] == ord(separator)) for at in range(0, len(array), _BLOCK))
    return bool(found == rows * (width - 1))


def _places(bits: Bits) -> NDArray[np.intp]:
    """Of the bits that are set. They are few, so most bytes need no closer look."""
    packed = bits.view(np.uint8)
    used = np.flatnonzero(packed != 0)
    within = np.flatnonzero(np.unpackbits(packed[used], bitorder="little").view(bool))
    places: NDArray[np.intp] = used[within >> 3] * 8 + (within & 7)
    return places


def _bits(array: NDArray[np.uint8], byte: int) -> Bits:
    packed = np.zeros((len(array) // 64 + 1) * 8, np.uint8)
    for start in range(0, len(array), _BLOCK):
        block = np.packbits(array[start : start + _BLOCK] == byte, bitorder="little")
        packed[start // 8 : start // 8 + len(block)] = block
    return packed.view("<u8")


def _after(bits: Bits) -> Bits:
    return np.asarray((bits << 1) | (np.roll(bits, 1) >> 63), np.uint64)


def _before(bits: Bits) -> Bits:
    return np.asarray((bits >> 1) | (np.roll(bits, -1) << 63), np.uint64)


def _running_parity(bits: Bits) -> Bits:
    """Set from each odd set bit up to the next: for quotes, the inside of a cell."""
    parity = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << shift
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> 63)
    return parity


def _filled(data: bytes, ends: NDArray[np.intp], separator: str) -> NDArray[np.bool_]:
    blank = b' \t\r\n\f"\x1a' + separator.encode()
    is_blank = np.zeros(256, bool)
    is_blank[list(blank)] = True
    array, filled = np.frombuffer(data, np.uint8), np.ones(len(ends) - 1, bool)
    rows = np.arange(len(filled))
    for step in (1, 2, 3):
        rows = rows[is_blank[array[np.minimum(ends[rows] + step, ends[rows + 1])]]]
    spans = zip(ends[rows].tolist(), ends[rows + 1].tolist(), strict=True)
    filled[rows] = [bool(data[start:stop].strip(blank)) for start, stop in spans]
    return filled


@cache
def _loose_cells(separator: str) -> re.Pattern[bytes]:
    """A quoted cell with padding around it, another cell that holds a quote, or a line end with CR."""
    border, pad = re.escape(separator) + r"\r\n", rf"(?:(?!{re.escape(separator)})[ \t])*"
    quoted = rf'{pad}("[^"]*+(?:""[^"]*+)*"){pad}(?=[{border}])'
    return re.compile(rf'(?<=[{border}])(?:{quoted}|([^{border}"]*+"[^{border}]*))|\r+\n?'.encode())


def _strict_cell(cell: re.Match[bytes]) -> bytes:
    if not cell[2]:
        return cell[1] or b"\n"
    if cell[2].lstrip().startswith(b'"') and cell[2].count(b'"') % 2:
        line = cell.string.count(b"\n", 1, cell.start())
        raise DamageError(line, 'opens a quote that does not close. Remove it, or write it as "" in a quoted cell.')
    return b'"' + cell[2].replace(b'"', b'""') + b'"'


def _refuse_swallowed_rows(data: bytes, ends: NDArray[np.intp], separator: str, width: int) -> None:
    """Two stray quotes in one column make a well-formed cell of all the rows between them."""
    feeds = _places(_bits(np.frombuffer(data, np.uint8), _LF))
    lines_before = np.searchsorted(feeds, ends)
    for row in np.flatnonzero(np.diff(lines_before) > 1):
        lines = [line.split(separator.encode()) for line in data[ends[row] + 1 : ends[row + 1]].split(b"\n")]
        whole = [cells for cells in lines if len(cells) == width]
        if len(whole) > max(1, sum(len(cells) > 1 for cells in lines) / 2) and any(
            2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in column) > len(column)
            for column in zip(*whole, strict=True)
        ):
            fault = f"opens a quote that takes in {len(whole)} rows as one. Remove the stray quotes."
            raise DamageError(int(lines_before[row]), fault)
