"""The figures by which a fleet of phones is described, measured from its gates."""

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, NEVER, SECOND
from raysim.fleet.traces.assign import read_recorded
from raysim.job.load import load_job
from tests.support import quadratic

GATES = ["charging", "idle", "unmetered"]


def fleet_of(segments, **keys):
    job = load_job(quadratic(segments, **keys))
    return Fleet(job, np.ones(job.clients, int), recorded=read_recorded(job))


def sampled(segment, require, times):
    """[times, clients] Whether the required gates are all open."""
    gates = fleet_of({"all": segment | {"require": require}}).gates
    return np.array([gates.open_at(int(time)) for time in times])


def spells(segment, require, days):
    """Every open spell that begins and ends within so many days: its client, and its minutes."""
    (only,) = fleet_of({"all": segment | {"require": require}}).gates._gated
    members = np.arange(only.size)
    time, since = np.zeros(only.size, int), np.full(only.size, -1)
    was_open, owners, lengths = np.ones(only.size, bool), [], []
    while len(members):
        is_open = np.all([gate.is_open(members, time) for gate in only.required.values()], axis=0)
        ended = was_open & ~is_open & (since >= 0)
        owners += members[ended].tolist()
        lengths += ((time - since)[ended] / (60 * SECOND)).tolist()
        since = np.where(is_open & ~was_open, time, since)
        time = np.min([gate.next_change(members, time) for gate in only.required.values()], axis=0)
        going = time < min(days * DAY, NEVER)
        members, time, since, was_open = members[going], time[going], since[going], is_open[going]
    return np.array(owners), np.array(lengths)
