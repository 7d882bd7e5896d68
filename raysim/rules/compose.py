"""A job's rules, in the order in which their hooks run."""

from collections.abc import Mapping, Sequence

from raysim.job.checks.privacy import divisor
from raysim.job.schema.job import Job, Local
from raysim.job.schema.method import overrides
from raysim.job.schema.rates import peak_of
from raysim.job.schema.registry import SERVER_OPTIMIZERS, built_in
from raysim.job.user_code.methods import methods_of
from raysim.models.parameters import Parameters
from raysim.rules.checks import check_declarations, check_together
from raysim.rules.optimizers.client import Momentum, WeightDecay
from raysim.rules.optimizers.client_adam import Adam
from raysim.rules.rule import HOOKS, Rule, having
from raysim.rules.uploads.compression import Compress, CompressWithFeedback
from raysim.rules.uploads.privacy import Clip, Constant, Noise
from raysim.util.errors import InputError, suggest


def rules_for(job: Job) -> list[Rule]:
    """New objects: the weighting, attacks, algorithms, compression, privacy and both optimisers.

    A checkpoint holds the rules' memories and state by their places in this list.
    """
    methods = methods_of(job)
    for each in methods.algorithms:
        check_declarations(each.method, each.name, job)
    # FedAvg and FedSGD override no hook: they are the round itself.
    named = [each.method for each in methods.algorithms if overrides(each.method, *HOOKS)]
    late = [rule for rule in named if job.compression and rule.after_compression]
    rules = [
        Constant(divisor(job)) if job.privacy else methods.weighting.method,
        *(each.method for each in methods.attacks),
        *(rule for rule in named if not (job.compression and rule.after_compression)),
        *_compression(job),
        *late,
        *(each.method for each in methods.stragglers),
        *_privacy(job),
        *local_optimizer(job.local),
        _server_optimizer(job),
    ]
    check_together(rules, methods.schedule, job)
    return rules


def parameters_under(rules: list[Rule], shapes: Mapping[str, Sequence[int]]) -> Parameters:
    """A model's parameters, less the sharing of those that the rules keep on the clients."""
    kept: set[str] = set()
    for rule in having(rules, "kept_parameters"):
        for name in rule.kept_parameters(Parameters(shapes)):
            if name not in shapes:
                raise InputError(
                    f"{rule}.kept_parameters: the model has no {name!r}. {suggest(name, shapes)}"
                )
            kept.add(name)
    if kept == set(shapes):
        raise InputError("algorithm.name: the rules keep every parameter, so none is shared.")
    return Parameters(shapes, kept)


def local_optimizer(local: Local) -> list[Rule]:
    rules: list[Rule] = [WeightDecay(local.weight_decay)] if local.weight_decay else []
    if local.optimizer == "adam":
        return [*rules, Adam()]
    return [*rules, Momentum(local.momentum)] if local.momentum else rules


def _compression(job: Job) -> list[Rule]:
    if (keys := job.compression) is None:
        return []
    kind = CompressWithFeedback if keys.error_feedback else Compress
    return [kind(keys.bits, keys.top_k, job.seed)]


def _privacy(job: Job) -> list[Rule]:
    """The clip comes last, so that it bounds what is sent, whatever made it."""
    if (keys := job.privacy) is None:
        return []
    deviation = (keys.noise_multiplier or 0) * keys.clip / divisor(job)
    return [Clip(keys.clip), Noise(deviation, job.seed)]


def _server_optimizer(job: Job) -> Rule:
    """At its peak rate. The server scales its move by the rate's schedule."""
    keys = job.server
    assert keys.lr
    values = keys.model_dump(exclude_none=True, exclude={"optimizer"}) | {"lr": peak_of(keys.lr)}
    rule: Rule = built_in(SERVER_OPTIMIZERS[keys.optimizer])(**values)
    return rule
