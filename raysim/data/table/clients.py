"""Whose each row is, and which segment each client is in."""

import numpy as np

from raysim.data.shards import Owners
from raysim.data.table.cells import Levels, named_levels
from raysim.data.table.parts import Parts
from raysim.tabular.grid import is_empty
from raysim.util.errors import InputError


def owners_of(parts: Parts, names: list[str] | None) -> Owners | None:
    """Each row's client, if the table says. If each file is a client, `names` has their names."""
    keys = parts.keys
    if keys.client_column is not None:
        clients = _names(parts, keys.client_column, 'set data.no_client = "drop"')
    elif names is not None:
        clients = Levels("client", np.repeat(np.arange(len(names)), parts.counts), names)
    elif keys.segment_column is not None:
        raise InputError(
            "data.segment_column: needs clients to group. "
            "Set data.client_column, or give a file for each client."
        )
    else:
        return None
    if keys.segment_column is None:
        return Owners(clients.names, clients.codes)
    segments = _names(parts, keys.segment_column, "remove the row")
    _, firsts = np.unique(clients.codes, return_index=True)
    homes = segments.codes[firsts]
    elsewhere = segments.codes != homes[clients.codes]
    if elsewhere.any():
        row = np.argmax(elsewhere)
        client = clients.codes[row]
        raise parts.problem(
            row,
            f"client {clients.names[client]!r} has {segments.name} "
            f"{segments.names[segments.codes[row]]!r} here and {segments.names[homes[client]]!r} "
            f"in {parts.place(firsts[client])}. A client is in one segment.",
        )
    return Owners(clients.names, clients.codes, segments=[segments.names[at] for at in homes])


def _names(parts: Parts, column: str, or_else: str) -> Levels:
    name, text = parts.called(column), parts.text(column)
    empty = is_empty(text)
    if empty.any():
        row = np.argmax(empty)
        raise parts.problem(row, f"has no {name}. Fill it in, or {or_else}.")
    return named_levels(parts, name, text)
