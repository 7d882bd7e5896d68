"""All that is known of a deployment, read from the user's tables and checked once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raysim.logs.eligibility import Eligibility, eligibility_of
from raysim.logs.reading import nvflare
from raysim.logs.reading.clock import Clock
from raysim.logs.reading.invitations import Invitations, invitations_of
from raysim.logs.reading.numbering import Numbering, natural_order
from raysim.logs.reading.online import read_online
from raysim.logs.reading.pieces import LOG, ONLINE, Headers, Source, pieces_of, sources_of
from raysim.logs.reading.roster import Roster, read_roster
from raysim.logs.reading.rows import Outcomes, read_rows
from raysim.tabular.read import kind_of
from raysim.tabular.text import text_pieces
from raysim.util.arrays import Ints
from raysim.util.errors import InputError

_HEAD = 2**16  # characters


@dataclass(frozen=True)
class Deployment:
    roster: Roster
    invitations: Invitations
    eligibility: Eligibility | None
    clock: Clock
    unread: list[str]  # the log's other columns
    notes: list[str]

    def has(self, *columns: str) -> bool:
        return all(name in self.invitations.columns for name in columns)

    @cached_property
    def hours(self) -> Ints | None:
        """[rounds] The hour of the day that is nearest to each one's start."""
        if (starts := self.invitations.starts) is None:
            return None
        return np.rint((starts + self.clock.offset_at(starts[0])) / 3600).astype(np.int64) % 24

    @cached_property
    def seconds(self) -> float:
        """From the log's first time to its last; NaN if it has none."""
        columns = self.invitations.columns
        times = [columns[name] for name in ("selected_at", "ended_at") if name in columns]
        ends = [how.reduce(each) for each in times for how in (np.fmin, np.fmax)]
        return float(np.fmax.reduce([np.nan, *ends]) - np.fmin.reduce([np.nan, *ends]))


def read_deployment(
    log: Any,
    roster: Any,
    online: Any,
    columns: Mapping[str, str | Sequence[str]] | None,
    outcomes: Mapping[str, str] | None,
    time_zone: str | None,
) -> Deployment:
    for name, given in (("columns", columns), ("outcomes", outcomes)):
        if not isinstance(given, Mapping | None):
            raise InputError(f"{name}: must be a dictionary, not {type(given).__name__}.")
    headers, words, clock = Headers(columns or {}), Outcomes(outcomes or {}), Clock(time_zone)
    rosters, onlines = ([] if each is None else sources_of(each) for each in (roster, online))
    logs, named, notes = _as_tables(sources_of(log, [*rosters, *onlines]))
    known = read_roster(rosters, headers) if rosters else None
    clients = Numbering(known.names if known else pa.array(named, pa.large_string()))
    rows = read_rows(pieces_of(logs, LOG, headers), clients, words, clock)
    spells = read_online(pieces_of(onlines, ONLINE, headers), clients, clock) if onlines else None
    headers.check_all_found()
    if known:
        known.check_has(clients)
    else:
        order = natural_order(clients.names)
        known, number = (
            Roster.of_seen(clients.names.take(order)),
            np.argsort(order).astype(np.int32),
        )
        rows.columns["client"] = number[rows.columns["client"]]
        spells = spells and replace(spells, client=number[spells.client])
    pa.default_memory_pool().release_unused()

    invitations, eligibility = invitations_of(rows, len(known)), None
    notes += [*known.notes, *invitations.notes]
    if spells and invitations.starts is not None:
        eligibility = eligibility_of(spells, invitations, len(known), notes)
    elif spells:
        notes.append("The online table was not used, as some round of the log has no selected_at.")
    return Deployment(known, invitations, eligibility, clock, rows.unread, notes)


def _as_tables(sources: list[Source]) -> tuple[list[Source], list[str], list[str]]:
    """With NVFlare's server logs made a table; the clients that they name; and notes on them."""
    files = [each for each in sources if isinstance(each, Path) and _is_nvflares(each)]
    if not files:
        return sources, [], []
    if len(files) < len(sources):
        raise InputError(
            f"{files[0]}: is NVFlare's server log, and other files of the log are not. Name only "
            "the files of one log."
        )
    read = nvflare.read([(str(file), _lines(file)) for file in files])
    return [read.table], read.clients, [*read.notes]


def _is_nvflares(file: Path) -> bool:
    return kind_of(file) == "text" and nvflare.is_server_log(next(text_pieces(file))[:_HEAD])


def _lines(file: Path) -> Iterator[str]:
    for text in text_pieces(file):
        yield from text.removesuffix("\n").split("\n")
