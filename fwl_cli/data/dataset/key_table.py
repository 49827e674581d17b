"""A hash table that works on whole arrays, and numbers 64-bit keys in the order in which they are added."""

import numpy as np

from fwl_cli.batch import MISSING, Ints

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: Knuth's multiplicative hash


class KeyTable:
    """Keys that lie close together are their own addresses. Others are hashed, with linear probing."""

    def __init__(self) -> None:
        self.size = 0
        self._keys: Ints = np.zeros(1, np.int64)  # by code, with room to grow
        self._slots = np.full(1, MISSING, np.int32)  # codes, by address
        self._origin: int | None = 0  # the key at address 0, or None where keys are hashed

    def find(self, keys: Ints) -> Ints:
        """Each key's code, or MISSING."""
        addresses = self._addresses(keys)
        codes: Ints = self._slots.take(addresses, mode="clip")
        if self._origin is None:
            wrong = np.flatnonzero(self._keys.take(codes, mode="clip") != keys)
            while len(wrong := wrong[codes[wrong] != MISSING]):
                addresses[wrong] = following = (addresses[wrong] + 1) & (len(self._slots) - 1)
                codes[wrong] = found = self._slots.take(following, mode="clip")
                wrong = wrong[self._keys.take(found, mode="clip") != keys[wrong]]
        return codes

    def add(self, keys: Ints) -> None:
        """`keys` are new and distinct."""
        start, self.size = self.size, self.size + len(keys)
        self._keys = grown(self._keys, self.size)
        self._keys[start : self.size] = keys
        if not self._has_room(keys):
            self._allocate()
            start = 0
        codes, addresses = np.arange(start, self.size, dtype=np.int32), self._addresses(self._keys[start : self.size])
        while len(codes):
            free = self._slots[addresses] == MISSING
            self._slots[addresses[free]] = codes[free]
            waiting = np.flatnonzero(self._slots[addresses] != codes)
            codes, addresses = codes[waiting], (addresses[waiting] + 1) & (len(self._slots) - 1)

    def _has_room(self, keys: Ints) -> bool:
        if self._origin is None:
            return 3 * self.size <= len(self._slots)
        # The first and last slots stay empty, for the keys beyond them.
        return self._origin < int(keys.min()) and int(keys.max()) < self._origin + len(self._slots) - 1

    def _allocate(self) -> None:
        low, high = int(self._keys[: self.size].min()), int(self._keys[: self.size].max())
        margin = (high - low) // 2 + 2
        if high - low <= 8 * self.size + 2**16 and max(-low, high) < 2**62:
            self._origin, slots = low - margin, high - low + 2 * margin
        else:
            self._origin, slots = None, max(2**12, 2 ** (5 * self.size).bit_length())
        self._slots = np.full(slots, MISSING, np.int32)

    def _addresses(self, keys: Ints) -> Ints:
        if self._origin is not None:
            return keys - np.int64(self._origin)
        mixed = keys.view(np.uint64) * _GOLDEN
        mixed >>= np.uint64(65 - len(self._slots).bit_length())
        return mixed.view(np.int64)


def grown(array: Ints, size: int) -> Ints:
    """With at least `size` entries, the new ones zero. Doubling keeps the copying linear."""
    if size <= len(array):
        return array
    larger = np.zeros(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger
