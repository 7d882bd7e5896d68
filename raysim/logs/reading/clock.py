"""The times of a log and of its online table, which must be on one clock."""

import zoneinfo
from datetime import datetime

import numpy as np

from raysim.logs.reading.pieces import Piece
from raysim.tabular.times import Kind, parse_times
from raysim.util.arrays import Floats
from raysim.util.errors import InputError, suggest


class Clock:
    def __init__(self, zone: str | None) -> None:
        if zone is not None and zone not in zoneinfo.available_timezones():
            hint = suggest(str(zone), zoneinfo.available_timezones())
            hint = hint if hint.startswith("Did") else "Give a name such as UTC or Europe/Paris."
            raise InputError(f"--time-zone {zone}: is unknown. {hint}")
        self._zone = zone
        self._kinds: dict[Kind, str] = {}  # where each kind of time first stands

    def seconds(self, piece: Piece, name: str) -> Floats:
        """[rows] NaN for a blank."""
        times = parse_times(
            piece.cells(name),
            piece.grid.separator,
            self._zone,
            lambda index, cause: piece.problem(name, index, cause),
        )
        new = {
            kind: piece.problem(name, at, "which is").args[0] for kind, at in times.kinds.items()
        }
        kinds = self._kinds = new | self._kinds
        if len(kinds) > 1 and "seconds" in kinds:
            dated = kinds.get("local") or kinds["absolute"]
            raise InputError(
                f"{kinds['seconds']} in seconds from some start; but {dated} a date. Write all "
                "times in one of these ways, and leave a missing one blank."
            )
        if len(kinds) > 1:
            raise InputError(
                f"{kinds['local']} a time with no UTC offset; but {kinds['absolute']} tied to UTC. "
                "Say which zone the first is in, as with --time-zone UTC."
            )
        return times.seconds

    def settle_repeated_hour(self, starts: Floats, ends: Floats) -> None:
        """An end before its start, in the hour that the clock repeats, is in its second pass."""
        for at in np.flatnonzero(ends < starts):
            set_back = self.offset_at(ends[at]) - self.offset_at(ends[at] + 3600)
            if set_back <= 0:
                return
            ends[at] += set_back

    @property
    def has_dates(self) -> bool:
        return bool(self._kinds) and "seconds" not in self._kinds

    @property
    def name(self) -> str:
        """Of the clock by which the hours of the day go."""
        return (self._zone or "UTC") if "absolute" in self._kinds else "the log's own clock"

    def offset_at(self, seconds: float) -> float:
        """Seconds by which that clock is ahead of the times."""
        if not (self._zone and self.has_dates):
            return 0.0
        offset = datetime.fromtimestamp(seconds, zoneinfo.ZoneInfo(self._zone)).utcoffset()
        return offset.total_seconds() if offset else 0.0
