"""A job's rounds with no training: who is invited, who makes it, and with what weight."""

from collections.abc import Callable, Iterator

from raysim.engine.server.weigher import Weigher
from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.schedule.buffer import BufferSchedule
from raysim.schedule.ledger import Ledger, Weighed
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening


def schedule_for(
    job: Job, fleet: Fleet, ledger: Ledger, pause: Callable[[], None] = lambda: None
) -> Schedule | BufferSchedule:
    if "fedbuff" in job.algorithm.name:
        return BufferSchedule(job, fleet, pause)
    return Schedule(job, fleet, ledger, pause)


def timeline(schedule: Schedule | BufferSchedule, weigher: Weigher) -> Iterator[Weighed | End]:
    """Each round, and then how the run ends. The caller adds each to the schedule's ledger."""
    upcoming = schedule.first()
    while isinstance(upcoming, Opening):
        closing = schedule.play(upcoming)
        weighed = weigher.weigh(closing)
        upcoming = schedule.after(closing, weighed.effective_weight)
        weigher.record(weighed)
        yield weighed
    yield upcoming
