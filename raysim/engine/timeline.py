"""A job's rounds with no training: who is invited, who makes it, and with what weight."""

from collections.abc import Iterator

from raysim.engine.weigher import Weigher
from raysim.schedule.closing import close
from raysim.schedule.ledger import Weighed
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening


def timeline(schedule: Schedule, weigher: Weigher) -> Iterator[Weighed | End]:
    """Each round, and then how the run ends. The caller adds each to the schedule's ledger."""
    upcoming = schedule.first()
    while isinstance(upcoming, Opening):
        invitation = schedule.invite(upcoming)
        closing = close(invitation, invitation.arrival)
        weighed = weigher.weigh(closing)
        upcoming = schedule.after(closing, weighed.effective_weight)
        weigher.record(weighed)
        yield weighed
    yield upcoming
