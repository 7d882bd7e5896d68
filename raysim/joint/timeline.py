"""When each round starts and ends, and which sites take part in it. It needs no model."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from raysim.fleet.devices import ModelCost
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.fleet.traces.assign import read_recorded
from raysim.job.schema.data import Data
from raysim.job.schema.job import Job, Local, Round
from raysim.job.schema.joint import JointJob
from raysim.joint.batches import Batches
from raysim.joint.protocol import Matched
from raysim.joint.sites.messages import BYTES_PER_VALUE
from raysim.schedule.invitation import Invitation, Workload
from raysim.schedule.inviter import Inviter
from raysim.schedule.ledger import Ledger
from raysim.schedule.log import Outcome, RoundLog
from raysim.schedule.selection.selector import Selector
from raysim.schedule.waiting import End, Opening, Wait
from raysim.util.errors import InputError

_LABEL = np.array([0])  # The label site is the fleet's first client.

# From an invitation and the names of its sites to how the wait for their outputs ended.
Collect = Callable[[Invitation, list[str]], RoundLog]


@dataclass(frozen=True)
class JointRoundLog:
    """Times are in ticks."""

    number: int
    start: int
    length: int
    closed: int  # from its start to the end of the wait for outputs
    waited: int  # for a site that the round could not start without
    outcomes: dict[str, str]  # by site
    worked: dict[str, int]  # by invited site: until it was done or stopped
    held_up: list[str]  # the sites that were needed and away when the round could have started

    @property
    def end(self) -> int:
        return self.start + self.length


def learners(job: JointJob, outcomes: dict[str, str]) -> list[str]:
    """The sites that take a step in a round with these outcomes; none if its batch is lost."""
    heard = [site for site in job.sites if outcomes[site] == "complete"]
    needed = job.sites if job.round.needs_every_site else [job.label]
    return heard if {*needed} <= {*heard} else []


class Timeline:
    """A round depends only on its number and on when the one before it started and ended."""

    def __init__(self, matched: Matched) -> None:
        job = self._job = matched.job
        self._names = [job.label, *job.others]
        self._needed = self._names if job.round.absent == "wait" else [job.label]
        self.as_segments = _as_segments(job, self._names)
        try:
            recorded = read_recorded(self.as_segments)
        except InputError as error:
            raise InputError(_about_sites(str(error))) from None
        self.notes = recorded.notes
        people = matched.enrolment.train
        size = round(Batches(job, people).mean_size * job.model.outputs * BYTES_PER_VALUE)

        def fleet_of(names: list[str]) -> Fleet:
            rows = np.full(len(names), people)
            return Fleet(_as_segments(job, names), rows, ModelCost(size, flops=1), recorded)

        fleet = self._fleet = fleet_of(self._names)
        for client, name in enumerate(self._names):
            if job.sites[name].flops_per_second is not None:  # Each has a model of its own size.
                fleet.devices.step[client] *= matched.sizes[name].operations
        self._inviter = Inviter(
            self.as_segments,
            fleet,
            Ledger(fleet.rows),
            Selector(),
            lambda _, clients: Workload(np.ones_like(clients)),
        )
        # The needed sites come first in both fleets, so they have the same draws in both.
        self._wait = Wait(
            fleet_of(self._needed),
            need=len(self._needed),
            redraw=ticks(job.round.interval) or SECOND,
            limit=max(1, ticks(job.duration)) if job.duration else NEVER,
            pause=lambda: None,
        )

    def following(self, last: JointRoundLog | None) -> Opening | End:
        """When the next round starts, and which of all the sites are then eligible."""
        number, earliest = last.number + 1 if last else 1, self._earliest(last)
        if number > self._job.rounds:
            return End()
        found = self._wait.for_enough(number, earliest)
        if isinstance(found, End):
            who = "every site" if len(self._needed) > 1 else "the label site"
            reason = re.sub(r"round\.min_clients = \d+", f"the need for {who}", found.reason or "")
            return End(_about_sites(reason) or None)
        return self._opening(number, found.start, earliest)

    def play(self, opening: Opening, last: JointRoundLog | None, collect: Collect) -> JointRoundLog:
        """The other sites send their outputs, and then the label site takes its step."""
        fleet, number, start = self._fleet, opening.number, opening.start
        is_open = fleet.gates.open_at(start)
        outcomes = {
            name: "unavailable" if is_open[client] else "gate_closed"
            for client, name in enumerate(self._names)
        }
        worked, closed, heard = dict[str, int](), 0, 0
        if len(invited := opening.eligible[1:]):
            names = self._named(invited)
            log = collect(self._inviter.invite(opening, invited, number), names)
            for name, outcome, time in zip(names, log.outcome, log.worked.tolist(), strict=True):
                outcomes[name], worked[name] = Outcome(outcome).name.lower(), time
            closed, heard = log.length, int(log.accepted.sum())

        # The label site's link carries an output and a gradient for each site that was heard.
        link = fleet.compute_time(_LABEL, share=np.array([float(heard)]))
        own = replace(link, step=fleet.compute_time(_LABEL, number).step)
        # A round of no length would let an absent site miss every batch in one instant.
        length = closed + int(own.ticks_for(np.array([1]))[0]) or (0 if len(invited) else SECOND)
        closes = int(fleet.gates.first_closing(_LABEL, start, np.array([start + length]))[0])
        label = self._job.label
        worked[label] = min(length, closes - start)
        if closes < start + length:
            outcomes[label] = "interrupted"
        else:
            outcomes[label] = "dropped" if fleet.drops_out(_LABEL, number)[0] else "complete"

        earliest, held_up = self._earliest(last), []
        if start > earliest:
            there = self._named(self._opening(number, earliest, earliest).eligible)
            held_up = [name for name in self._needed if name not in there]
        waited = start - earliest
        return JointRoundLog(number, start, length, closed, waited, outcomes, worked, held_up)

    def _earliest(self, last: JointRoundLog | None) -> int:
        return max(last.end, last.start + ticks(self._job.round.interval)) if last else 0

    def _opening(self, number: int, time: int, earliest: int) -> Opening:
        present, attempt = self._fleet.present_at(time), (time - earliest) // self._wait.redraw
        return Opening(number, time, present, self._fleet.eligible_of(present, number, attempt))

    def _named(self, clients: Iterable[int]) -> list[str]:
        return [self._names[client] for client in clients]


def _as_segments(job: JointJob, names: list[str]) -> Job:
    """The keys that a fleet reads: each site is a segment of one client, which takes one step."""
    return Job(
        seed=job.seed,
        rounds=job.rounds,
        duration=job.duration,
        data=Data(source="table"),
        local=Local(steps=1, batch_size=job.training.batch_size),
        round=Round(deadline=job.round.deadline),
        segments={name: job.sites[name].as_segment() for name in names},
    )


def _about_sites(message: str) -> str:
    return re.sub(r"(?<!\S)segments\.", "sites.", message, count=1)
