"""The on/off gates of small segments, read in one pass, as a pass costs more than its members."""

from collections.abc import Sequence

import numpy as np

from raysim.fleet.on_off import JoinedProcesses, OnOffProcess
from raysim.util.arrays import Bools, Ints


class JointGates:
    """An entry is one gate of one client."""

    def __init__(self, gates: Sequence[tuple[Ints, OnOffProcess]]) -> None:
        """Each gate comes with the clients that are its members."""
        self._process = JoinedProcesses([gate for _, gate in gates])
        client = np.concatenate([clients for clients, _ in gates])
        self._entries = np.argsort(client, kind="stable")
        self._client = client[self._entries]  # rising

    def shut(self, is_open: Bools, time: int) -> None:
        """Clear the clients that have a closed gate in `is_open`, which is [clients]."""
        is_open[self._client[~self._process.is_open(self._entries, time)]] = False

    def bring_forward(self, closing: Ints, clients: Ints, start: int) -> None:
        """Lower each client's `closing` to when a gate first closes on it after `start`."""
        first = self._client.searchsorted(clients)
        counts = self._client.searchsorted(clients, "right") - first
        places = np.arange(len(clients)).repeat(counts)
        entries = self._entries[np.arange(len(places)) + (first + counts - counts.cumsum())[places]]
        time = self._process.next_change(entries, start)
        while (ahead := time < closing[places]).any():
            places, entries, time = places[ahead], entries[ahead], time[ahead]
            is_open, change = self._process.read(entries, time)
            np.minimum.at(closing, places[~is_open], time[~is_open])
            time = change
