"""How a round ends, given when each update arrives. Both clocks use this one rule."""

import numpy as np

from raysim.fleet.ticks import NEVER, SECOND
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import Outcome, RoundLog
from raysim.util.arrays import Ints

# As plain numbers, which NumPy takes several times as fast as members of an enum.
_COMPLETE, _PARTIAL = int(Outcome.COMPLETE), int(Outcome.PARTIAL)
_INTERRUPTED, _DROPPED = int(Outcome.INTERRUPTED), int(Outcome.DROPPED)
_LATE, _SURPLUS = int(Outcome.LATE), int(Outcome.SURPLUS)


def close(invitation: Invitation, arrival: Ints) -> RoundLog:
    """Close the round. `arrival` is `NEVER` for an update that has not been seen."""
    deadline, due = invitation.deadline, invitation.due
    in_order = np.lexsort((invitation.tie_break, arrival))[: invitation.wanted]
    arrived = in_order[arrival[in_order] <= min(deadline, NEVER - 1)]
    expected = np.where(arrival == NEVER, due, arrival)
    filled = len(arrived) == invitation.wanted
    if not len(due):
        length = deadline if deadline < NEVER else SECOND  # Nobody was invited.
    elif filled:
        length = int(arrival[arrived[-1]])
    else:
        # A lost client looks like a slow one, so the server waits for it.
        length = deadline if deadline < NEVER else int(expected.max())

    # Later lines overrule earlier ones, so a client is charged to the first cause in the funnel.
    outcome = np.full(len(due), _SURPLUS if filled else _LATE)
    outcome[invitation.hopeless | ((expected > deadline) & (length == deadline))] = _LATE
    outcome[invitation.dropped] = _DROPPED
    outcome[invitation.cut_off < length] = _INTERRUPTED
    whole = invitation.steps[arrived] == invitation.steps_assigned[arrived]
    outcome[arrived] = np.where(whole, _COMPLETE, _PARTIAL)

    worked = np.minimum(np.minimum(expected, invitation.cut_off), length)
    steps_done = invitation.compute_time.steps_done_by(worked, invitation.steps)
    steps_done[arrived] = invitation.steps[arrived]
    log = RoundLog(
        number=invitation.number,
        start=invitation.start,
        length=length,
        deadline=deadline,
        present=invitation.present,
        eligible=invitation.eligible,
        clients=invitation.clients,
        outcome=outcome,
        staleness=invitation.staleness,
        steps_assigned=invitation.steps_assigned,
        steps_done=steps_done,
        worked=worked,
        needed=invitation.compute_time.ticks_for(invitation.steps_assigned),
        lr=invitation.lr,
        model_share=invitation.model_share,
        min_clients=invitation.min_clients,
        dedicated=invitation.dedicated,
        only_asked=invitation.only_asked,
    )
    return log.without(np.zeros(len(due), bool)) if len(arrived) < log.min_clients else log
