"""An actor for each site of a joint run."""

import contextlib
from pathlib import Path

from raysim.cluster.actors.joint_site import JointSiteActor
from raysim.cluster.actors.sites import SiteActors, SiteKind, site_actors
from raysim.job.schema.joint import JointJob
from raysim.util.machine import GIB

_TRAINING = SiteKind(
    JointSiteActor,
    size=GIB // 4,
    remedy="Train with fewer sites, or with --actors 0.",
    # torch imports the last of these when the first optimiser is made.
    modules=("raysim.cluster.actors.joint_site", "raysim.joint.sites.training", "torch._dynamo"),
)


def joint_site_actors(job: JointJob, out: Path) -> contextlib.AbstractContextManager[SiteActors]:
    return site_actors(job, out, _TRAINING)
