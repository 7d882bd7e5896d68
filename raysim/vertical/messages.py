"""Everything that leaves a site. docs/vertical.md lists each field, and a test holds it to that.

In a `pa.Table` here, numbers are float64, categories are text, and a gap is null.
"""

from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from raysim.util.arrays import Floats, Ints

Kind = Literal["number", "code", "text"]  # A code is a category that is written as a whole number.


@dataclass(frozen=True)
class Description:
    people: int
    kinds: dict[str, Kind]  # by column
    empty: list[str]  # columns with no value


@dataclass(frozen=True)
class Blinded:
    request: bytes


@dataclass(frozen=True)
class Reblinded:
    response: bytes
    setup: bytes


@dataclass(frozen=True)
class Hashes:
    salt: bytes
    digests: list[bytes]  # sorted, so their order says nothing


@dataclass(frozen=True)
class Block:
    places: Ints  # among the digests
    values: pa.Table  # a row for each place


@dataclass(frozen=True)
class Question:
    shared: pa.Table  # a row for each person who lacks a value, shuffled


@dataclass(frozen=True)
class Answer:
    values: pa.Table  # a row for each of the question's
    distances: Floats  # to the nearest donor that gave a value; NaN with no shared value
    # The categories in which most of the question's values are no donor's.
    unfamiliar: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    column: str
    hidden: int
    error: float  # root mean square for numbers; the share wrong for categories
    baseline: float  # the same, filling with the mean or the commonest category
    helps: bool
    binary: bool  # a column of numbers that are all 0 or 1


@dataclass(frozen=True)
class Check:
    scores: list[Score]
    reach: float  # 90% of the hidden people have a donor within this distance


@dataclass(frozen=True)
class Tally:
    matched: int
    filled: int
    unplaced: int  # of the filled, those with no shared value
    distance: float  # the median
    unfamiliar: list[str]  # as in the answer


@dataclass(frozen=True)
class Markers:
    """The names of the marker columns in a site's file."""

    filled: dict[str, str]  # by column
    distance: dict[str, str]  # by donor
