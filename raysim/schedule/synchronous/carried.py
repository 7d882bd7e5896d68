"""Work that goes on after its round has closed, under `round.stragglers = "carry"`."""

from dataclasses import replace

import numpy as np

from raysim.schedule.dispatcher import Timing
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import Outcome, RoundLog, joined
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Bools, Ints


class Carried:
    def __init__(self, max_staleness: int) -> None:
        self._max_staleness = max_staleness
        #: Earlier rounds' invitations, each cut down to the clients whose work is in no log yet.
        self.work: list[Invitation] = []

    def idle(self, opening: Opening) -> Ints:
        """The eligible clients that are not at work as this round starts."""
        busy = [each.clients[_ends(each) > opening.start] for each in self.work]
        return np.setdiff1d(opening.eligible, np.concatenate(busy)) if busy else opening.eligible

    def next_end(self, now: int) -> int:
        """When the first of the clients that are at work now will be free."""
        ends = np.concatenate([_ends(each) for each in self.work])
        return int(ends[ends > now].min())

    def settle(self, fresh: list[Invitation], logs: list[RoundLog], timing: Timing) -> RoundLog:
        """The round of these logs, with the work that ended in it in place of that which began."""
        number, end = logs[0].number, max(log.end for log in logs)
        # Earlier work is closed as a round is, with this round's end as its deadline.
        earlier = [
            replace(each, deadline=end - each.start, wanted=len(each.clients)) for each in self.work
        ]
        closed = zip([*fresh, *self.work], [*logs, *map(timing.play, earlier)], strict=True)
        parts, self.work = [], []
        for work, log in closed:
            age = number - work.number
            goes_on: Bools = np.isin(log.outcome, (Outcome.LATE, Outcome.SURPLUS))
            goes_on &= age < self._max_staleness
            if goes_on.any():
                self.work.append(work.of(goes_on))
            parts.append(replace(log, staleness=log.staleness + age).of(~goes_on))
        log = joined(logs, parts)
        if not self.work:
            return log
        clients = np.concatenate([each.clients for each in self.work])
        is_late = np.concatenate([each.due > each.deadline for each in self.work])
        counts = np.isin(clients, log.eligible) & ~np.isin(clients, log.clients)
        why = np.where(is_late, Outcome.LATE, Outcome.SURPLUS)
        return replace(log, carried=(clients[counts], why[counts]))


def _ends(work: Invitation) -> Ints:
    ends: Ints = work.start + np.minimum(work.due, work.cut_off)
    return ends
