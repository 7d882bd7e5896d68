"""What differs between the clocks: whether time is really spent, and when clients train."""

from dataclasses import dataclass
from typing import Protocol

from raysim.arrays import Array
from raysim.engine.messages import Clients, Reply, Work
from raysim.schedule.closing import Closing, Invitation, close
from raysim.schedule.ledger import Weighed


class Clock(Protocol):
    def idle(self, ticks: int) -> None:
        """Let time pass between rounds."""

    def play(self, invitation: Invitation, sent: Array) -> Closing:
        """Run the round until it closes."""

    def collect(self, weighed: Weighed, sent: Array, measure: bool) -> list[Reply]:
        """The accepted clients' weighted uploads, with their updates' norms if `measure`."""

    def notes(self) -> list[str]:
        """What the user should know about how time was kept."""


@dataclass(frozen=True)
class VirtualClock:
    """Works out how a round ends first, and then trains only the clients that count."""

    clients: Clients

    def idle(self, ticks: int) -> None:
        return

    def play(self, invitation: Invitation, sent: Array) -> Closing:
        return close(invitation, invitation.arrival)

    def collect(self, weighed: Weighed, sent: Array, measure: bool) -> list[Reply]:
        if not weighed.closing.accepted.any():
            return []
        return self.clients.train(sent, Work.of_accepted(weighed), measure)

    def notes(self) -> list[str]:
        return []
