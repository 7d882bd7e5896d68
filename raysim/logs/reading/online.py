"""The online table: when each client's gates were open."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from raysim.logs.reading.clock import Clock
from raysim.logs.reading.numbering import Numbering, check_spelt_alike
from raysim.logs.reading.pieces import Piece
from raysim.util.arrays import Array, Floats, end_to_end
from raysim.util.errors import InputError


@dataclass(frozen=True)
class Online:
    """Arrays are [spells]. A spell runs from its start up to, but not including, its end."""

    client: Array
    gate: Array
    start: Floats
    end: Floats


def read_online(pieces: Iterable[Piece], clients: Numbering, clock: Clock) -> Online:
    gates, parts, have_gates = Numbering(), [], set()
    for piece in pieces:
        start, end = clock.seconds(piece, "start"), clock.seconds(piece, "end")
        piece.refuse("start", np.isnan(start), "but a spell needs one. Fill it in.")
        clock.settle_repeated_hour(start, end)
        piece.refuse("end", end < start, "which is before its start.")
        have_gates.add("gate" in piece.columns)
        if len(have_gates) > 1:
            raise InputError(f"{piece.grid.origin}: give every file a gate column, or none.")
        if not any(have_gates) and (near := [n for n in piece.others if "gate" in n.lower()]):
            raise InputError(
                f"{piece.grid.origin}: if the column {near[0]} names the gates, give --column "
                f"gate={near[0]}. Otherwise rename it."
            )
        gate = gates.of(piece, "gate") if any(have_gates) else np.zeros(len(piece), np.int32)
        parts.append(
            Online(clients.of(piece, "client"), gate, start, np.nan_to_num(end, nan=np.inf))
        )
    check_spelt_alike(gates.names, "online table's gates")
    return end_to_end(parts)
