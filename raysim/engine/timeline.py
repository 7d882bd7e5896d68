"""A job's rounds with no training: who is invited, who makes it, and with what weight."""

from collections.abc import Iterator

from raysim.engine.server import Server
from raysim.fleet.fleet import Fleet
from raysim.job.schema import Job
from raysim.rules.choose import rules_for
from raysim.schedule.closing import close
from raysim.schedule.ledger import Weighed, curvature, progress
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening


def timeline(job: Job, fleet: Fleet) -> Iterator[Weighed | End]:
    """Each round, and then how the run ends."""
    schedule, server = Schedule(job, fleet), Server(rules_for(job), fleet)
    bowl = curvature(job, fleet)
    upcoming = schedule.first()
    while isinstance(upcoming, Opening):
        invitation = schedule.invite(upcoming)
        closing = close(invitation, invitation.arrival)
        weight = server.weights(server.assign(invitation), closing.accepted)
        yield Weighed(closing, weight, progress(closing.steps_done, job.local.lr, bowl))
        upcoming = schedule.after(closing)
    yield upcoming
