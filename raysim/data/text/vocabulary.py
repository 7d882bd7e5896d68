"""From words or characters to tokens. A symbol is a word's or a character's own number."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raysim.data.arrays import narrowest
from raysim.util.arrays import Array, Ints

PADDING, UNKNOWN = 0, 1
RESERVED = ("<padding>", "<unknown>")


@dataclass(frozen=True)
class Symbols:
    """Some texts, end to end."""

    values: Array  # [all the texts' symbols]; they sort as their spellings do
    lengths: Ints  # [texts]
    spell: Callable[[int], str]


def characters(texts: list[str]) -> Symbols:
    # JSON can hold half of a surrogate pair, which is no character.
    points = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), "<i4")
    return Symbols(points, np.array([len(text) for text in texts], np.int64), chr)


def words(texts: list[str]) -> Symbols:
    """The texts' words, in lower case. Punctuation stands alone, but for an inner apostrophe."""
    # \w leaves out combining marks, which are the vowels of many scripts.
    marks = "".join(c for c in set().union(*texts) if unicodedata.category(c).startswith("M"))
    word = re.compile(rf"[\w{marks}]+(?:'[\w{marks}]+)*|\S")
    split = [word.findall(text.lower()) for text in texts]
    spellings = sorted(set().union(*split))
    numbers = {spelling: number for number, spelling in enumerate(spellings)}
    values = np.fromiter((numbers[each] for text in split for each in text), np.int32)
    return Symbols(values, np.array([len(text) for text in split], np.int64), spellings.__getitem__)


def tokenise(symbols: Symbols, training: Array, size: int) -> tuple[Array, list[str]]:
    """Every symbol's token, and what each token stands for.

    The vocabulary is the reserved tokens and the commonest of `training`: `size` at most.
    """
    counts = np.bincount(training, minlength=int(symbols.values.max()) + 1)
    seen = np.flatnonzero(counts)
    kept = seen[np.argsort(-counts[seen], kind="stable")][: size - len(RESERVED)]
    tokens = np.full(len(counts), UNKNOWN)
    tokens[kept] = len(RESERVED) + np.arange(len(kept))
    return narrowest(tokens)[symbols.values], [*RESERVED, *map(symbols.spell, kept.tolist())]
