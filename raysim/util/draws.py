"""Randomness as a pure function of the seed, a purpose and integer keys.

No draw depends on an earlier one, so a client's draws are the same on any actor, in any order, and
under any algorithm. The hash is the SplitMix64 finaliser, applied once per key.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from raysim.util.arrays import Array, Floats, Ints

Key = int | Array
Bits = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_ALL_BITS = 2**64 - 1
_AT_ONCE = 2**14


def extend(bits: Bits, key: Key) -> Bits:
    """Fold one more key into hashed bits. Shapes broadcast."""
    mixed: Bits = np.atleast_1d(key).astype(np.uint64) * _GOLDEN + (bits + _GOLDEN)
    mixed ^= mixed >> np.uint64(30)
    mixed *= _FIRST
    mixed ^= mixed >> np.uint64(27)
    mixed *= _SECOND
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _extend_one(bits: int, key: int) -> int:
    """`extend` for single numbers, on which Python's integers are ten times as fast as NumPy."""
    mixed = ((key + 1) * int(_GOLDEN) + bits) & _ALL_BITS
    mixed = ((mixed ^ (mixed >> 30)) * int(_FIRST)) & _ALL_BITS
    mixed = ((mixed ^ (mixed >> 27)) * int(_SECOND)) & _ALL_BITS
    return mixed ^ (mixed >> 31)


def to_uniform(bits: Bits) -> Floats:
    """Hashed bits as numbers strictly between 0 and 1."""
    if bits.shape == (1,):
        return np.array([((bits.item() >> 12) + 0.5) * 2.0**-52])
    return ((bits >> np.uint64(12)).astype(np.int64) + 0.5) * 2.0**-52


class Draws:
    """The random numbers of one purpose, such as `Draws(seed, "dropout")`."""

    def __init__(self, seed: int, *purpose: str) -> None:
        digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
        self._root = int.from_bytes(digest, "little")

    def bits(self, *keys: Key) -> Bits:
        """64 bits per key. Give single numbers before arrays: each key costs a pass."""
        root, done = self._root, 0
        for key in keys:
            if isinstance(key, np.ndarray) and key.shape == (1,):
                key = key.item()
            if not isinstance(key, int):
                break
            root, done = _extend_one(root, key), done + 1
        bits = np.array([root], np.uint64)
        for key in keys[done:]:
            bits = extend(bits, key)
        return bits

    def uniform(self, *keys: Key) -> Floats:
        return to_uniform(self.bits(*keys))

    def normal(self, *keys: Key) -> Floats:
        bits = self.bits(*keys)
        radius = np.sqrt(-2 * np.log(to_uniform(bits)))
        more = self.bits(*keys, 0) if bits.size == 1 else extend(bits, 0)
        normal: Floats = radius * np.cos(2 * np.pi * to_uniform(more))
        return normal

    def smallest(self, count: int, *keys: Key) -> Ints:
        """The places of the `count` smallest of `uniform(*keys)`, whose last key is an array.

        They are drawn a cacheful at a time, and only those below a generous bar are compared.
        """
        *firsts, last = keys
        root, many = self.bits(*firsts), np.asarray(last)
        bar = (count + 8 * count**0.5 + 20) / len(many)
        if bar < 0.5:
            lows = [
                first
                + np.flatnonzero(extend(root, many[first : first + _AT_ONCE]) < int(bar * 2**64))
                for first in range(0, len(many), _AT_ONCE)
            ]
            if len(places := np.concatenate(lows)) >= count:
                return places[np.argpartition(extend(root, many[places]), count - 1)[:count]]
        return np.argpartition(extend(root, many), count - 1)[:count]

    def generator(self, *keys: int) -> np.random.Generator:
        """A NumPy generator, for a long run of draws that belong to one key."""
        return np.random.default_rng(int(self.bits(*keys)[0]))
