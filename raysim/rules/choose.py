"""From a job's names to its list of rules. FedAvg is the round itself, so it adds none."""

from raysim.job.schema import Job
from raysim.rules.rule import Rule
from raysim.rules.server import ServerSGD
from raysim.rules.weighting import Equal, Population, Samples

_WEIGHTINGS = {"samples": Samples, "equal": Equal, "population": Population}


def rules_for(job: Job) -> list[Rule]:
    return [_WEIGHTINGS[job.algorithm.weighting](), ServerSGD(job.server.lr)]
