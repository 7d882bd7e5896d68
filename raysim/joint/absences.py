"""What a site's absence cost: the run is trained again with that site present in every round."""

from collections.abc import Sequence

from raysim.job.schema.joint import JointJob
from raysim.joint import protocol
from raysim.joint.sites.messages import Difference
from raysim.joint.timeline import JointRoundLog, learners
from raysim.vertical.protocol import Sites


def cost_of_absence(
    job: JointJob, sites: Sites, logs: Sequence[JointRoundLog], site: str
) -> Difference:
    """The other sites keep the outcomes that they had, so this serves the wall clock too.

    It starts the sites' models afresh. Save them, and write their predictions, first.
    """
    protocol.start(job, sites)
    for log in logs:
        if names := learners(job, log.outcomes | {site: "complete"}):
            names.remove(job.label)
            outputs = protocol.ask_for_outputs(sites, log.number, names)
            protocol.train_on_batch(job, sites, log.number, outputs)
    difference: Difference = protocol.on_test_people(job, sites, "difference")
    return difference
