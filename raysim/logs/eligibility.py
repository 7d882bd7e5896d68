"""Who was eligible in which rounds, as spans of rounds, so that no round visits every client."""

from dataclasses import dataclass

import numpy as np

from raysim.logs.reading.invitations import Invitations
from raysim.logs.reading.online import Online
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.errors import InputError

_MOST_MISSED = 0.25  # of the invitations, beyond which the two tables cannot be of one fleet
_AT_ONCE = 2**20


@dataclass(frozen=True)
class Eligibility:
    """Arrays are [spans]. A client is eligible from `first` up to, but not including, `last`."""

    client: Array
    first: Array
    last: Array
    clients: int
    rounds: int

    def by_round(self, values: Ints) -> Floats:
        """[rounds] The sum of the eligible clients' values."""
        own, size = values[self.client], self.rounds + 1
        return np.cumsum(np.bincount(self.first, own, size) - np.bincount(self.last, own, size))[
            :-1
        ]

    def by_client(self, values: Array) -> Floats:
        """[clients] The sum of the values of the rounds in which each was eligible."""
        before = np.append(0.0, np.cumsum(values))
        sums = np.bincount(self.client, before[self.last] - before[self.first], self.clients)
        return sums.astype(float)


def eligibility_of(
    online: Online, invitations: Invitations, clients: int, notes: list[str]
) -> Eligibility:
    """A client is eligible if all its gates were open as the round began, or if it was invited."""
    assert invitations.starts is not None
    starts, width = np.maximum.accumulate(invitations.starts), np.int64(invitations.rounds + 1)
    _check_covers(online, starts, invitations.round_names)
    # Each client has a stretch of one line, on which a place stands for a client and a round.
    first, last = (
        online.client * width + starts.searchsorted(t) for t in (online.start, online.end)
    )
    gates = [
        _covered(first[own], last[own], 1)
        for own in (online.gate == gate for gate in range(online.gate.max() + 1))
    ]
    first, last = map(np.concatenate, zip(*gates, strict=True))
    first, last = _covered(first, last, len(gates))

    missed = []
    for at in range(0, len(invitations.client), _AT_ONCE):
        some = slice(at, at + _AT_ONCE)
        places = np.sort(invitations.client[some] * width + invitations.round[some])
        missed.append(
            places[first.searchsorted(places, "right") == last.searchsorted(places, "right")]
        )
    added = np.unique(np.concatenate(missed))
    if len(added) and not invitations.is_asynchronous:
        _tell_of_missed(len(added), len(invitations.client), notes)
    first, last = np.append(first, added), np.append(last, added + 1)
    client = first // width
    first, last = ((each - client * width).astype(np.int32) for each in (first, last))
    return Eligibility(client.astype(np.int32), first, last, clients, invitations.rounds)


def _covered(first: Ints, last: Ints, times: int) -> tuple[Ints, Ints]:
    """Rising and apart: the spans that at least this many of these cover."""
    first, last = np.sort(first), np.sort(last)
    # From the k-th start to the (k − times + 1)-th end, so many are open.
    first, last = first[times - 1 :], last[: max(0, len(last) - times + 1)]
    first, last = first[first < last], last[first < last]
    is_apart = np.append(True, first[1:] > last[:-1])[: len(first)]
    return first[is_apart], last[np.roll(is_apart, -1)]


def _check_covers(online: Online, starts: Floats, names: Array) -> None:
    is_outside = (starts < online.start.min()) | (starts > online.end.max())
    if is_outside.sum() > max(1, len(starts) // 20) or is_outside.all():
        raise InputError(
            f"The online table does not cover {is_outside.sum():,} of the log's {len(starts):,} "
            f"rounds, such as round {names[np.argmax(is_outside)]}. Give one for the log's whole "
            "time and on the log's clock, or cut the log, or leave --online out."
        )


def _tell_of_missed(missed: int, invited: int, notes: list[str]) -> None:
    said = (
        f"By the online table, {missed:,} of {invited:,} invitations went to a client that was not "
        "online as its round began."
    )
    if missed > _MOST_MISSED * invited:
        raise InputError(
            f"{said} Check that both tables have the same clock and time zone, and that the online "
            "table has only the gates that a client needs. Or leave --online out."
        )
    notes.append(f"{said} They count as eligible.")
