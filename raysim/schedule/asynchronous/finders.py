"""Two ways to find the idle clients that begin next: one for small fleets, and one for large."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.fleet.ticks import END_OF_TIME, SECOND
from raysim.schedule.asynchronous.candidates import Candidates
from raysim.schedule.asynchronous.idle_list import IdleList
from raysim.schedule.inviter import Inviter
from raysim.schedule.waiting import End, Opening, Wait
from raysim.util.arrays import Bools, Ints

LARGE = 10_000  # clients in a fleet, from which it is sampled
_MOST_SAMPLED = 0.05  # of the fleet in one draw; for more, reading all of it is as cheap
_COUNTED_A_SECOND = 5000  # clients, so a million are counted every 200 simulated seconds


@dataclass(frozen=True)
class Found:
    start: int  # ticks
    clients: Ints  # rising
    open_until: Ints | None = None  # [clients] a time before which no gate closes, if it is known


class Scanning:
    """Reads the whole fleet for each answer."""

    def __init__(
        self, inviter: Inviter, busy: Bools, redraw: int, pause: Callable[[], None]
    ) -> None:
        """`busy` is [clients], and the caller keeps it current. A coin holds for `redraw` ticks."""
        self._inviter, self._fleet = inviter, inviter.fleet
        self._busy, self._redraw, self._pause = busy, redraw, pause

    def find(self, wave: int, count: int, working: int, now: int, limit: int) -> Found | End:
        """Up to `count` idle clients, drawn uniformly when any are next eligible before `limit`.

        `wave` keys the draw, and `working` is how many clients are at work.
        """
        idle = self._wait(wave, now, limit)
        if isinstance(idle, End):
            return idle
        return Found(idle.start, self._inviter.select(wave, idle.eligible, count, None)[0])

    def end(self, wave: int, now: int, limit: int) -> End | None:
        """Why no idle client will be eligible before `limit`, if none will."""
        idle = self._wait(wave, now, limit)
        return idle if isinstance(idle, End) else None

    def release(self, client: int, now: int) -> None:
        """This client's work has ended."""

    def counted_at(self, now: int) -> int | None:
        """When the fleet was counted for a step that begins now, if steps share their counts."""
        return None

    def opening(self, number: int, now: int) -> Opening:
        """Who is eligible, at work or not, for the audit of a step that begins now."""
        present = self._fleet.present_at(now)
        eligible = self._fleet.eligible_of(present, 0, now // self._redraw)
        return Opening(number, now, present, eligible)

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass

    def _wait(self, wave: int, now: int, limit: int) -> Opening | End:
        wait = Wait(self._fleet, 1, self._redraw, limit, self._pause, np.flatnonzero(self._busy))
        return wait.for_enough(wave, now)


class Sampling(Scanning):
    """Tries clients at random while many are idle, and keeps a list of them while few are."""

    def __init__(
        self, inviter: Inviter, busy: Bools, redraw: int, pause: Callable[[], None]
    ) -> None:
        super().__init__(inviter, busy, redraw, pause)
        self._candidates = Candidates(self._fleet, busy, redraw)
        self._list = IdleList(self._fleet, busy, redraw)
        self._are_few, self._period = False, self._fleet.size * SECOND // _COUNTED_A_SECOND
        self._count: Opening | None = None

    def find(self, wave: int, count: int, working: int, now: int, limit: int) -> Found | End:
        last = min(limit, END_OF_TIME)
        is_sampled = now < last and not self._are_few and count < self._fleet.size * _MOST_SAMPLED
        if is_sampled and (drawn := self._candidates.draw(count, now)):
            return Found(now, *drawn)
        look = now
        while look < last:
            idle, open_until = self._list.at(look)
            # At this many, trying clients at random costs as much as going through the list.
            self._are_few = len(idle) - count < math.isqrt(self._fleet.size)
            if len(idle):
                clients, _ = self._inviter.select(wave, idle, count, None)
                return Found(look, clients, open_until[idle.searchsorted(clients)])
            if not working:
                break
            look = self._list.next_look
            self._pause()
        # With nobody at work the wait may be endless, and a scan can tell why.
        return End() if working else super().find(wave, count, working, now, limit)

    def end(self, wave: int, now: int, limit: int) -> End | None:
        position = self._candidates.position
        is_any = len(self._list.at(now)[0]) if self._are_few else self._candidates.draw(1, now)
        self._candidates.position = position  # Asking must not change the next draw.
        return None if is_any and now < min(limit, END_OF_TIME) else super().end(wave, now, limit)

    def release(self, client: int, now: int) -> None:
        self._list.release(client, now)

    def counted_at(self, now: int) -> int:
        return now - now % self._period

    def opening(self, number: int, now: int) -> Opening:
        if self._count is None or self._count.start != self.counted_at(now):
            self._count = super().opening(number, self.counted_at(now))
        return Opening(number, now, self._count.present, self._count.eligible)

    def state(self) -> dict[str, Any]:
        return {"sampling": (self._candidates.position, self._are_few)}

    def restore(self, state: dict[str, Any]) -> None:
        self._candidates.position, self._are_few = state["sampling"]
