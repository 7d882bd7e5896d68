"""What a job's fleet and rules need of the memory, refused with the estimate if it is not free."""

import math

from raysim.engine.setup import Setup
from raysim.job.schema.job import Job
from raysim.job.user_code.methods import key_of
from raysim.models.size import rough_bytes
from raysim.rules.compose import rules_for
from raysim.rules.rule import ON_ALL_UPLOADS, having
from raysim.util import machine
from raysim.util.errors import InputError
from raysim.util.machine import GIB

# Of a cohort's updates: at the actors, on their way, put in order, and in the rule's own hands;
# and as many again while the rule is differentiated for its credit.
UPDATE_COPIES = 8
CLIENT_BYTES = 1024  # the fleet's arrays, the ledger and the tables
_SURELY_FREE = GIB // 10  # Free memory is not known more closely than this.


def check_fleet_fits(clients: int) -> None:
    needed = clients * CLIENT_BYTES
    if needed > _SURELY_FREE and needed > (free := machine.free_to_this_process()):
        raise InputError(
            f"segments: a fleet of {clients:,} clients needs at least {needed / GIB:,.1f} GiB of "
            f"memory, and {free / GIB:,.1f} GiB is free. Use fewer clients."
        )


def model_bytes(setup: Setup) -> int:
    return setup.model_spec.size or rough_bytes(setup.job, setup.data_summary)


def update_bytes(setup: Setup) -> int:
    """Of the parameters that train, which are all that an update or a client's state has."""
    return setup.model_spec.update_size or model_bytes(setup)


def check_state_fits(job: Job, update_bytes: int, free: float, copies: int = 1) -> int:
    """The bytes of per-client state that the job can come to, held this many times in RAM."""
    vectors = copies * sum(len(rule.client_state) for rule in rules_for(job))
    accepted = job.round.clients or job.clients
    clients = min(job.clients, accepted * (job.rounds or job.clients))
    # A round's new state is held beside the old until the round is committed.
    needed = (clients + min(clients, job.round.places)) * vectors * update_bytes
    if needed and needed > free:
        raise InputError(
            f"algorithm.name: {' and '.join(job.algorithm.name)} keeps a copy of the model for "
            f"each client that trains. For {clients:,} clients that is about "
            f"{needed / GIB:,.1f} GiB, and {max(free, 0) / GIB:,.1f} GiB is free. "
            "Use fewer clients or rounds, or a smaller model."
        )
    return needed


def check_updates_fit(setup: Setup) -> None:
    """A rule that aggregates needs a round's updates together, on this machine."""
    job = setup.job
    for rule in having(rules_for(job), *ON_ALL_UPLOADS):
        sampled = math.ceil(job.clients * ((job.privacy and job.privacy.sampling_rate) or 1))
        cohort = min(sampled, job.round.places)
        needed = UPDATE_COPIES * cohort * update_bytes(setup)
        if needed > (free := machine.free_memory()):
            raise InputError(
                f"{key_of(job, rule)}: {rule} needs all of a round's updates at "
                f"once. For {cohort:,} clients that is about {needed / GIB:,.1f} GiB, and "
                f"{free / GIB:,.1f} GiB is free. Lower round.clients, or use a smaller model."
            )
