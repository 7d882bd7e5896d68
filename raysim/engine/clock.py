"""What differs between the clocks: whether time is really spent, and when clients train."""

import threading
from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np

from raysim.engine.messages import Clients, Stopped, Weights, Work
from raysim.fleet.ticks import SECOND
from raysim.schedule.dispatcher import Timing
from raysim.schedule.log import RoundLog
from raysim.training.reply import Reply, sum_of_single
from raysim.util.arrays import Ints


class VirtualClock(Timing):
    """Works out how a round ends first, and then trains only the clients that count."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def idle(self, ticks: int) -> None:
        """Let time pass between rounds."""

    def broadcast(self, number: int, sent: Mapping[int, Weights]) -> None:
        """Round `number` begins. `sent` has its model, and the older ones that are still in use."""
        self._number, self._sent = number, sent

    def collect(self, log: RoundLog, measure: bool) -> Reply:
        """The accepted clients' weighted uploads, with their updates' norms if `measure`."""
        total = Reply(log.clients)
        # An asynchronous step has a part for each version of the model, and they all begin at once.
        parts = deque((*part, self._replies(*part, measure)) for part in Work.of_accepted(log))
        while parts:
            places, work, replies = parts.popleft()
            for reply in replies:
                total.add(reply, places[work.clients.searchsorted(reply.clients)])
        return total

    def finish(self) -> None:
        """Cancel any work that is still going on."""

    def notes(self) -> list[str]:
        """What the user should know about how time was kept."""
        return []

    def _replies(self, places: Ints, work: Work, measure: bool) -> Iterable[Reply]:
        return self._clients.start_training(self._sent[work.number], work, measure)


class SleepingClock(VirtualClock):
    """The wall clock with no actors. Each round's time is really waited, and training then follows.

    Clients cannot train side by side in one process, so real work makes none of them late, and
    neither does a stop in the debugger.
    """

    def __init__(self, clients: Clients, time_scale: float, stop: threading.Event) -> None:
        super().__init__(clients)
        self._time_scale, self._stop, self._waited_for = time_scale, stop, 0

    def idle(self, ticks: int) -> None:
        if self._stop.wait(min(ticks / SECOND * self._time_scale, 1e9)):
            raise Stopped

    def collect(self, log: RoundLog, measure: bool) -> Reply:
        if self._waited_for != log.number:
            self._waited_for = log.number
            self.idle(log.length)
        return super().collect(log, measure)

    def notes(self) -> list[str]:
        return ["With 0 actors the wall clock waits, but real training time makes no client late."]

    def _replies(self, places: Ints, work: Work, measure: bool) -> list[Reply]:
        """One at a time and weighed afterwards, as on an actor, so that it rounds the same."""
        sent, alone = self._sent[work.number], work.unweighted()
        singles = [
            self._clients.train(sent, alone.of(np.array([at])), True)[0]
            for at in range(len(places))
        ]
        return [sum_of_single(singles, work.weights, measure)]
