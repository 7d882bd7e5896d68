"""Let time pass until enough clients are eligible for a round."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, END_OF_TIME, NEVER, SECOND, describe
from raysim.util.arrays import Bools, Ints

# The search goes from one change of a gate to the next. So that a hopeless wait ends, it then
# takes strides of at least 1% of the time waited, and gives up after ten years.
EXACT_LOOKS = 2000
PATIENCE = 3650 * DAY
_COINS_PER_LOOK = 2**16


@dataclass(frozen=True)
class Opening:
    """A moment at which a round can start."""

    number: int
    start: int  # ticks
    present: Ints  # rising: the clients whose gates are open
    eligible: Ints  # rising: those of them that are available


@dataclass(frozen=True)
class End:
    """No round follows. `reason` is set when that is sooner than the job asked."""

    reason: str | None = None


BY_CALLBACK = End("A callback stopped it.")


@dataclass(frozen=True)
class Wait:
    fleet: Fleet
    need: int
    redraw: int  # ticks between draws of `availability`
    limit: int  # no round starts at this time or later
    pause: Callable[[], None]  # called between looks; it may raise, to stop the run
    # With no rounds: the clients at work, who do not count. `availability` then goes by the clock.
    busy: Ints | None = None

    @property
    def _able(self) -> Bools:
        able = self.fleet.is_able.copy()
        if self.busy is not None:
            able[self.busy] = False
        return able

    def for_enough(self, number: int, earliest: int) -> Opening | End:
        now, looks = earliest, 0
        coin, origin = (number, earliest) if self.busy is None else (0, 0)
        while now < min(self.limit, END_OF_TIME):
            present = self.fleet.present_at(now, self.busy)
            attempt = (now - origin) // self.redraw
            eligible = self.fleet.eligible_of(present, coin, attempt)
            if len(eligible) >= self.need:
                return Opening(number, now, present, eligible)
            if len(present) < self.need:
                later = self._when_gates_allow(now, present)
            else:
                good = self._next_good_attempt(coin, attempt, present)
                change = int(self.fleet.gates.next_change(now).min())
                later = min(origin + good * self.redraw, change, NEVER - 1)
            looks += 1
            later = later if looks < EXACT_LOOKS else max(later, now + (now - earliest) // 100)
            if self.busy is not None and len(self.busy) and later >= self.limit:
                return End()
            if later == NEVER:
                return End(self._blame(earliest, now, present, "can never be met", for_good=True))
            if later >= self.limit and number == 1:
                return End(self._blame(earliest, now, present, "was not met within duration"))
            if later < self.limit and later - earliest > PATIENCE:
                return End(
                    self._blame(earliest, now, present, "was not met in ten years of waiting")
                )
            now = later
            self.pause()
        return End(None if now >= self.limit else "The simulated clock stops at 73 years.")

    def _when_gates_allow(self, now: int, present: Ints) -> int:
        """The earliest time by which enough of the absent clients could have come."""
        absent = self._able
        absent[present] = False
        openings = self.fleet.gates.next_change(now)[absent]
        last = self.need - len(present) - 1
        return int(np.partition(openings, last)[last]) if last < len(openings) else NEVER

    def _next_good_attempt(self, number: int, attempt: int, present: Ints) -> int:
        """The next draw that finds enough of `present`, or else the first one not looked at."""
        attempts = attempt + 1 + np.arange(max(1, _COINS_PER_LOOK // len(present)))
        for some in np.split(attempts, [16]):
            counts = self.fleet.available(present, number, some[:, None]).sum(axis=1)
            if (counts >= self.need).any():
                return int(some[np.argmax(counts >= self.need)])
        return int(attempts[-1]) + 1

    def _blame(
        self, earliest: int, now: int, present: Ints, verdict: str, for_good: bool = False
    ) -> str:
        fleet = self.fleet
        cause = None
        if len(present) < self.need <= (fleet.availability > 0).sum():
            cause = fleet.gates.blame(now, for_good)
        if cause is None:
            cause = _lowest_availability(fleet)
        need = f"round.min_clients = {self.need}" if self.busy is None else "the need for a client"
        return f"After {describe(earliest / SECOND)}, {need} {verdict}: {cause}."


def _lowest_availability(fleet: Fleet) -> str:
    """A clause naming the segment of the client that is least often available."""
    segment = fleet.segment[np.argmin(fleet.availability)]
    own = fleet.availability[fleet.segment == segment]
    clause = f"segments.{fleet.segment_names[segment]}.availability is {own.min():g}"
    lowest = int((own == own.min()).sum())
    if lowest == len(own):
        return clause
    return f"{clause} for {lowest:,} of its {len(own):,} clients, and {own.mean():.3g} on average"
