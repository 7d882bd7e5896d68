"""What differs between the clocks: whether time is really spent, and when clients train."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from raysim.engine.messages import Clients, Reply, Weights, Work
from raysim.schedule.buffer import BufferSchedule
from raysim.schedule.closing import Closing, Invitation, close
from raysim.schedule.ledger import Weighed
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Ints

Replies = list[tuple[Ints, Reply]]  # each with its clients' places in the cohort


class Clock(Protocol):
    def idle(self, ticks: int) -> None:
        """Let time pass between rounds."""

    def play(self, invitation: Invitation, sent: Weights) -> Closing:
        """Run the round until it closes."""

    def fill(
        self, schedule: BufferSchedule, opening: Opening, sent: Mapping[int, Weights]
    ) -> Closing:
        """With no rounds: run until the buffer is full."""

    def collect(self, weighed: Weighed, sent: Mapping[int, Weights], measure: bool) -> Replies:
        """The accepted clients' weighted uploads, with their updates' norms if `measure`.

        `sent` holds what was broadcast, by round.
        """

    def finish(self) -> None:
        """Call off any work that is still going on."""

    def notes(self) -> list[str]:
        """What the user should know about how time was kept."""


@dataclass(frozen=True)
class VirtualClock:
    """Works out how a round ends first, and then trains only the clients that count."""

    clients: Clients

    def idle(self, ticks: int) -> None:
        return

    def play(self, invitation: Invitation, sent: Weights) -> Closing:
        return close(invitation, invitation.arrival)

    def fill(
        self, schedule: BufferSchedule, opening: Opening, sent: Mapping[int, Weights]
    ) -> Closing:
        return schedule.play(opening)

    def finish(self) -> None:
        return

    def collect(self, weighed: Weighed, sent: Mapping[int, Weights], measure: bool) -> Replies:
        return [
            (places[work.clients.searchsorted(reply.clients)], reply)
            for places, work in Work.of_accepted(weighed)
            for reply in self.clients.train(sent[work.number], work, measure)
        ]

    def notes(self) -> list[str]:
        return []
