"""From a job's names to its list of rules. FedAvg and FedSGD are the round itself."""

from raysim.job.checks.privacy import divisor
from raysim.job.schema.job import Job
from raysim.job.user_code.plugins import instantiate
from raysim.rules.algorithms.ditto import Ditto, FedPer
from raysim.rules.algorithms.fedbss import FedBSS
from raysim.rules.algorithms.fedbuff import FedBuff
from raysim.rules.algorithms.fednova import FedNova
from raysim.rules.algorithms.fedprox import FedProx
from raysim.rules.algorithms.fedstale import Stale
from raysim.rules.algorithms.scaffold import Scaffold
from raysim.rules.checks import check_rules
from raysim.rules.optimizers.client import Adam, Momentum, WeightDecay
from raysim.rules.optimizers.server import ServerAdam, ServerMomentum, ServerSGD, ServerYogi
from raysim.rules.rule import Rule
from raysim.rules.uploads.compression import Compress, CompressWithFeedback
from raysim.rules.uploads.privacy import Clip, Constant, Noise
from raysim.rules.weighting.fedau import FedAU
from raysim.rules.weighting.samples import Equal, Population, Samples
from raysim.rules.weighting.segments import BySegment


def rules_for(job: Job, shared: int | None = None) -> list[Rule]:
    """The weighting, the algorithm's rules as listed, the upload's, and the two optimisers.

    `shared` is how many parameters are sent. Rules that will train need it, if some are not.
    """
    algorithm = _algorithm(job, shared)
    # The server can remember only what reached it.
    late = [rule for rule in algorithm if job.compression and isinstance(rule, Stale)]
    algorithm = [rule for rule in algorithm if rule not in late]
    upload = [*_compression(job, shared), *late, *_privacy(job, shared)]
    rules = [_weighting(job), *algorithm, *upload, *local_optimizer(job), _server(job)]
    check_rules(job, rules)
    return rules


def _weighting(job: Job) -> Rule:
    keys = job.algorithm
    if job.privacy:
        return Constant(divisor(job))
    if keys.weighting == "fedau":
        return FedAU(keys.cutoff)
    if keys.weighting == "segments":
        assert keys.cap
        return BySegment(keys.cap)
    return {"samples": Samples, "equal": Equal, "population": Population}[keys.weighting]()


def _algorithm(job: Job, shared: int | None) -> list[Rule]:
    keys, momentum = job.algorithm, job.local.momentum
    built_in: dict[str, list[Rule]] = {
        "fedavg": [],
        "fedsgd": [],
        "fedprox": [FedProx(keys.mu or 0)],
        "fednova": [FedNova(momentum, keys.mu or 0)],
        "scaffold": [Scaffold(keys.option or 2, momentum, keys.weighting == "equal")],
        "fedbss": [FedBSS(keys.warmup or 0)],
        "fedbuff": [FedBuff()],
        "ditto": [Ditto(getattr(keys, "lambda") or 0)],
        "fedper": [FedPer(shared)],
        "mifa": [Stale(1)],
        "fedvarp": [Stale(1)],
        "fedstale": [Stale(keys.beta or 0)],
    }
    own = iter(instantiate(job, "algorithm.name", keys.name, keys.own_parameters(), Rule))
    return [
        rule for name in keys.name for rule in (built_in[name] if name in built_in else [next(own)])
    ]


def _compression(job: Job, shared: int | None) -> list[Rule]:
    if (keys := job.compression) is None:
        return []
    return [(CompressWithFeedback if keys.error_feedback else Compress)(keys, shared, job.seed)]


def _privacy(job: Job, shared: int | None) -> list[Rule]:
    """The clip comes last, so that it bounds what is sent, whatever made it."""
    if (keys := job.privacy) is None:
        return []
    deviation = (keys.noise_multiplier or 0) * keys.clip / divisor(job)
    return [Clip(keys.clip), Noise(deviation, shared, job.seed)]


def local_optimizer(job: Job) -> list[Rule]:
    local = job.local
    rules: list[Rule] = [WeightDecay(local.weight_decay)] if local.weight_decay else []
    if local.optimizer == "adam":
        return [*rules, Adam()]
    return [*rules, Momentum(local.momentum)] if local.momentum else rules


def _server(job: Job) -> Rule:
    keys = job.server
    assert keys.lr
    if keys.momentum is None:
        return ServerSGD(keys.lr)
    if keys.beta2 is None or keys.tau is None:
        return ServerMomentum(keys.lr, keys.momentum)
    kind = ServerAdam if keys.optimizer == "adam" else ServerYogi
    return kind(keys.lr, keys.momentum, keys.beta2, keys.tau)
