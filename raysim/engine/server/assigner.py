"""What the rules assign to invited clients: their steps, their rate and their part of the model."""

import functools

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Local
from raysim.job.schema.method import overrides
from raysim.models.parameters import Parameters
from raysim.rules.masks import mask_of
from raysim.rules.rule import Rule, having
from raysim.rules.views import Memory
from raysim.schedule.invitation import Invited, Workload
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError

_MOST_STEPS = 10**9


class Assigner:
    def __init__(
        self,
        rules: list[tuple[Rule, Memory]],
        fleet: Fleet,
        parameters: Parameters,
        local: Local,
        seed: int,
    ) -> None:
        self._assigning = [each for each in rules if overrides(each[0], "assign")]
        self._masking = having((rule for rule, _ in rules), "parameter_mask")
        self._fleet, self._parameters, self._local, self._seed = fleet, parameters, local, seed
        self._share = functools.lru_cache(len(fleet.segment_names))(self._share_of)

    def __call__(self, number: int, clients: Ints) -> Workload:
        fleet, steps, share = self._fleet, self._fleet.steps[clients], None
        if self._masking:
            share = np.array([self._share(each, number) for each in fleet.segment[clients]], float)
        if not self._assigning:
            return Workload(steps, None, share)
        times, lr = fleet.compute_time(clients, None, share), self._local.lr_in(number)
        invited = Invited(
            number=number,
            clients=clients,
            segment=fleet.segment[clients],
            segment_names=fleet.segment_names,
            rows=fleet.rows[clients],
            fair_share=fleet.fair_share[clients],
            seconds_per_step=times.step,
            seconds_on_network=times.download + times.upload,
        )
        rates = np.full(len(clients), lr)
        for rule, memory in self._assigning if len(clients) else ():
            steps, rates = _checked(rule, rule.assign(steps, rates, invited, memory), len(clients))
        return Workload(steps, rates, share)

    def _share_of(self, segment: int, number: int) -> float:
        name, parameters = self._fleet.segment_names[segment], self._parameters
        held = mask_of(self._masking, name, number, parameters, self._seed)
        return int(held[parameters.shared].sum()) / parameters.shared_size


def _checked(rule: Rule, made: object, clients: int) -> tuple[Ints, Floats]:
    try:
        assert isinstance(made, tuple)
        steps, rates = (np.broadcast_to(np.asarray(each, float), clients) for each in made)
    except (AssertionError, TypeError, ValueError):
        raise RunError(f"{rule}.assign must return steps and lr, for each client.") from None
    if not ((steps >= 1) & (steps <= _MOST_STEPS) & (steps == steps.round())).all():
        raise RunError(
            f"{rule}.assign must give whole numbers of steps from 1 to {_MOST_STEPS:,}, "
            f"not {steps[:10].tolist()}."
        )
    if not ((rates > 0) & np.isfinite(rates)).all():
        raise RunError(f"{rule}.assign must give finite rates above 0, not {rates[:10].tolist()}.")
    return steps.astype(np.int64), rates.copy()
