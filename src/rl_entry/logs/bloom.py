"""A Bloom filter (Bloom 1970): a set of hashes in a few bits each, which cannot be listed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rl_entry.logs.split import scrambled
from rl_entry.spaces.actions import Array

_BITS_PER_KEY = 12
_FEWEST_WORDS, _MOST_WORDS = 2**13, 2**22  # 64 KiB and 32 MiB
# A key sets a few bits in each of a few words, which is quicker than as many scattered bits.
_WORDS_PER_KEY, _BITS_IN_A_WORD = 3, 2
_KEYS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class BloomFilter:
    """Holds every key that was added, and by mistake a small share of all others."""

    words: Array  # of uint64

    @classmethod
    def with_room_for(cls, keys: int) -> Self:
        words = min(max(keys * _BITS_PER_KEY // 64, _FEWEST_WORDS), _MOST_WORDS)
        return cls(np.zeros(words, np.uint64))

    def add(self, keys: Array) -> None:
        for _, places, bits in self._probes(keys):
            np.bitwise_or.at(self.words, places, bits)

    def holds(self, keys: Array) -> Array:
        is_held = np.ones(len(keys), bool)
        for part, places, bits in self._probes(keys):
            is_held[part] &= self.words[places] & bits == bits
        return is_held

    @cached_property
    def error_rate(self) -> float:
        """The chance that it holds a key which was never added."""
        filled = np.bitwise_count(self.words) / 64
        return float((filled**_BITS_IN_A_WORD).mean() ** _WORDS_PER_KEY)

    def _probes(self, keys: Array) -> Iterator[tuple[slice, Array, Array]]:
        """For some of the keys at a time: a word of each, and its bits in that word."""
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            hashes = keys[part := slice(start, start + _KEYS_AT_ONCE)]
            for _ in range(_WORDS_PER_KEY):
                hashes = scrambled(hashes)
                bits = np.zeros_like(hashes)
                for bit in range(_BITS_IN_A_WORD):
                    bits |= np.uint64(1) << ((hashes >> 6 * bit) & 63)
                yield part, ((hashes >> 32) * len(self.words) >> 32).view(np.int64), bits
