"""What stands between a schedule and the round: it keeps the time and writes each step's log."""

import contextlib
import copy
from typing import Any, Protocol

from raysim.schedule.asynchronous.attempt import Attempt
from raysim.schedule.invitation import Invitation
from raysim.schedule.inviter import Probes
from raysim.schedule.log import RoundLog
from raysim.schedule.privacy.budget import Budget
from raysim.schedule.synchronous.closing import close
from raysim.schedule.waiting import End, Opening
from raysim.util.arrays import Floats, Ints


class Timing:
    """When work ends. Here it is worked out; the wall clocks override this to observe it."""

    def begin(self, start: int, invited: list[Invitation], carried: list[Invitation]) -> None:
        """A synchronous round begins at this time, with work from earlier rounds under way."""

    def play(self, invitation: Invitation) -> RoundLog:
        """One of those invitations, until it closes."""
        return close(invitation, invitation.arrival)

    def end(self, log: RoundLog, carried: list[Invitation]) -> None:
        """The synchronous round is over, and only this work goes on."""

    def open(self, start: int, working: list[Attempt]) -> None:
        """An asynchronous step begins at this time, with this work under way.

        The list changes as the step goes on.
        """

    def launch(self, attempt: Attempt) -> None:
        """A client is to begin."""

    def wait_for(self, attempt: Attempt) -> int:
        """Returns when it ended: later than `attempt.end` if the real work is taking longer."""
        return attempt.end

    def wait_until(self, time: int) -> None:
        """Let time pass within an asynchronous step."""

    def close(self, ended: list[Attempt]) -> None:
        """The asynchronous step is over. This is its work, in the order of its log."""


class Dispatcher(Protocol):
    """All that the round knows of its schedule."""

    budget: Budget | None

    def following(self, number: int, start: int, end: int) -> Opening | End:
        """What comes after the step with this number and these times; 0 is before the first."""

    def play(self, opening: Opening, timing: Timing, probes: Probes | None) -> RoundLog: ...

    def after(self, log: RoundLog) -> Opening | End:
        """Take note of a weighed log, and say what follows it."""

    def revise(self, clients: Ints, change: Floats) -> None:
        """Failures changed the effective weights that `after` was given."""

    def versions_in_use(self) -> set[int]:
        """The steps whose model some client is still working on."""

    def state(self) -> dict[str, Any]:
        """A copy, which later steps leave as it is."""

    def restore(self, state: dict[str, Any]) -> None: ...


def attributes_of(method: object) -> dict[str, Any]:
    """A copy of a selector's or a schedule's attributes, for a checkpoint."""
    with contextlib.suppress(TypeError):  # What cannot be copied cannot be saved either.
        return copy.deepcopy(vars(method))
    return vars(method)
