"""A log's rows as they are written, as compact arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from raysim.logs.reading.clock import Clock
from raysim.logs.reading.numbering import Numbering
from raysim.logs.reading.pieces import LOG, Piece
from raysim.results.tables import OUTCOMES
from raysim.schedule.log import Outcome
from raysim.tabular.grid import Column, as_text, folded
from raysim.util.arrays import Array, Floats
from raysim.util.errors import InputError, some_of, suggest

OPEN = len(OUTCOMES)  # An invitation that has no outcome yet.
MAX_ROWS = 200_000_000
_WORDS = [*OUTCOMES, "open"]
_BLANK = "blank"
_OF_ACCEPTED = ("steps_done", "weight", "progress")


@dataclass
class Rows:
    """`columns` has `round`, `client` and `outcome`, and each other one that has any value."""

    columns: dict[str, Array]
    round_names: Column
    unread: list[str] = field(default_factory=list)  # the log's other columns


class Outcomes:
    """From the log's words to raysim's outcomes."""

    def __init__(self, words: Mapping[str, str]) -> None:
        self._codes = {word: code for code, word in enumerate(_WORDS)} | {"": OPEN}
        for theirs, ours in words.items():
            if folded(str(ours)) not in _WORDS:
                is_swapped = folded(str(theirs)) in _WORDS
                hint = "Write the log's word first." if is_swapped else suggest(str(ours), _WORDS)
                raise InputError(f"--outcome {theirs}={ours}: raysim has no such outcome. {hint}")
            key = folded(str(theirs))
            self._codes |= dict.fromkeys(
                {key, "" if key == _BLANK else key}, _WORDS.index(folded(ours))
            )
        self._unknown: Counter[str] = Counter()
        self._first_unknown = ""

    def of(self, piece: Piece) -> Array:
        encoded = pc.dictionary_encode(as_text(piece.columns["outcome"]))
        words, places = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        codes = np.array([self._codes.get(folded(word), -1) for word in words], np.int8)
        if (codes < 0).any():
            counts = np.bincount(places)
            self._unknown.update({words[at]: int(counts[at]) for at in np.flatnonzero(codes < 0)})
            self._first_unknown = self._first_unknown or piece.place(int(np.argmin(codes[places])))
        return np.asarray(codes[places])

    def check_all_known(self) -> None:
        if not self._unknown:
            return
        first, *others = self._unknown
        more = f" So are {some_of([repr(word[:40]) for word in others])}." if others else ""
        guess = suggest(first, _WORDS).removeprefix("Did you mean ").removesuffix("?")
        raise InputError(
            f"{self._first_unknown}: the outcome {first[:80]!r} is unknown.{more} Say what "
            f"{'each' if others else 'it'} means, as in --outcome "
            f"{first[:80]!r}={guess if guess in _WORDS else 'OURS'}. raysim's outcomes are "
            f"{', '.join(OUTCOMES)}, and open for an invitation that has not ended."
        )


def read_rows(
    pieces: Iterable[Piece], clients: Numbering, outcomes: Outcomes, clock: Clock
) -> Rows:
    rounds, unread, length = Numbering(), dict[str, None](), 0
    parts: dict[str, list[Array]] = {name: [] for name in LOG.required + LOG.optional}
    first_blank: dict[str, str] = {}  # by column: where an accepted update lacks it
    for piece in pieces:
        if (length := length + len(piece)) > MAX_ROWS:
            raise InputError(f"{piece.grid.origin}: the log is past the limit, {MAX_ROWS:,} rows.")
        unread |= dict.fromkeys(piece.others)
        columns = {
            "round": rounds.of(piece, "round"),
            "client": clients.of(piece, "client"),
            "outcome": outcomes.of(piece),
            **{name: _optional(piece, name, clock) for name in LOG.optional},
        }
        if "ended_at" in piece.columns:
            if piece.columns["ended_at"] is piece.columns.get("selected_at"):
                is_start, times = columns["outcome"] == OPEN, columns["ended_at"]
                columns["selected_at"] = np.where(is_start, times, np.nan)
                columns["ended_at"] = np.where(is_start, np.nan, times)
            clock.settle_repeated_hour(columns["selected_at"], columns["ended_at"])
            is_early = columns["ended_at"] < columns["selected_at"]
            piece.refuse(
                "ended_at", is_early, "which is before selected_at. Are both on one clock?"
            )
        is_accepted = (columns["outcome"] >= 0) & (columns["outcome"] <= Outcome.PARTIAL)
        for name in _OF_ACCEPTED:
            if name not in first_blank and (lacks := is_accepted & np.isnan(columns[name])).any():
                first_blank[name] = piece.place(int(np.argmax(lacks)))
        for name, column in columns.items():
            parts[name].append(column)
    outcomes.check_all_known()
    # A column of blanks takes no room, as it is one value seen many times.
    whole = {
        name: np.concatenate(parts.pop(name))
        for name in [*parts]
        if any(part.strides[0] for part in parts[name]) or name in LOG.required
    }
    is_accepted = whole["outcome"] <= Outcome.PARTIAL
    for name, place in first_blank.items():
        if name in whole and not np.isnan(whole.pop(name)[is_accepted]).all():
            raise InputError(
                f"{place}: an accepted update has no {name}, though others have. Fill it in, or "
                f"leave the column out with --column {name}=none."
            )
    if "steps_done" in whole and not np.any(whole["steps_done"], where=is_accepted):
        del whole["steps_done"]  # A log that does not count steps may write 0 for them.
    return Rows(whole, rounds.names, [*unread])


def _optional(piece: Piece, name: str, clock: Clock) -> Floats:
    blanks = np.broadcast_to(np.nan, len(piece))
    if name not in piece.columns:
        return blanks
    values = clock.seconds(piece, name) if name.endswith("_at") else piece.numbers(name)
    if name in ("steps_done", "progress"):
        piece.refuse(name, values < 0, "which is below 0.")
    piece.refuse(name, abs(values) > 1e30, "which is too large.")
    return blanks if np.isnan(values).all() else values
