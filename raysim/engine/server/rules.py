"""The hooks that see a round's cohort, and the memory that each rule keeps on the server."""

import contextlib
import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysim.engine.server.credit import credit_of
from raysim.engine.server.progress import progress
from raysim.engine.server.server import checked
from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.job.schema.method import overrides
from raysim.job.user_code.seeding import seeded
from raysim.models.parameters import Parameters
from raysim.results.state import State
from raysim.rules.rule import ON_ALL_UPLOADS, Rule
from raysim.rules.views import Cohort, Memory
from raysim.schedule.log import RoundLog
from raysim.training.reply import UPLOAD, Reply
from raysim.util.arrays import Floats, Ints
from raysim.util.draws import Draws
from raysim.util.errors import RunError


class ServerRules:
    def __init__(
        self,
        rules: list[Rule],
        fleet: Fleet,
        parameters: Parameters,
        job: Job,
        curvature: float,
        chances: Floats | None = None,
    ) -> None:
        self._chances = chances
        self.with_memory: list[tuple[Rule, Memory]] = [(rule, {}) for rule in rules]
        self.reads_losses = any(rule.reads_losses for rule in rules)
        self._fleet, self._parameters, self._curvature = fleet, parameters, curvature
        self._local, self._server, self._seed = job.local, job.server, job.seed
        self._weighing, self._intercepting, self._aggregating, self._recording = (
            [each for each in self.with_memory if overrides(each[0], hook)]
            for hook in ("weigh", "intercept", "aggregate", "record")
        )
        self._early = [overrides(rule, "assign", *ON_ALL_UPLOADS) for rule in rules]

    def state(self) -> State:
        """With copies of the memories that a round can change before it is committed."""
        memories = [memory for _, memory in self.with_memory]
        for at in np.flatnonzero(self._early):
            with contextlib.suppress(TypeError):  # What cannot be copied cannot be saved either.
                memories[at] = copy.deepcopy(memories[at])
        return {"memories": memories}

    def restore(self, state: State) -> None:
        for (_, memory), saved in zip(self.with_memory, state["memories"], strict=True):
            memory.update(saved)

    def weigh(self, log: RoundLog) -> RoundLog:
        """With each accepted update's weight, which the rules decide without seeing it."""
        rates, covered = self._rates(log), np.zeros(len(log.clients))
        for lr in np.unique(rates).tolist():
            steps = log.steps_done[rates == lr]
            covered[rates == lr] = progress(steps, lr, self._curvature, self._local.momentum)
        scale = self._server.scale_in(log.number)
        log = replace(log, weight=np.zeros(len(covered)), progress=covered, server_scale=scale)
        log = replace(log, survived=log.model_share)
        if log.accepted.any():
            cohort = self._cohort(log)
            weights: Floats = np.ones(len(cohort.clients))
            for rule, memory in self._weighing:
                weights = rule.weigh(weights, _shown_to(rule, cohort), memory)
                if np.shape(weights) != cohort.clients.shape or not np.isfinite(weights).all():
                    raise RunError(f"{rule}.weigh must return a finite weight for each client.")
            log.weight[log.accepted] = weights
        return log

    def aggregate(self, log: RoundLog, reply: Reply) -> tuple[Tensor | None, RoundLog]:
        """The round's update if a rule makes it in place of the weighted sum, and its credit."""
        if not ((self._aggregating or self._intercepting) and log.accepted.any()):
            return None, log
        accepted = np.flatnonzero(log.accepted)
        updates = self._intercepted(torch.from_numpy(reply.each[UPLOAD][accepted]), log)
        if not self._aggregating:
            return updates.new_tensor(log.weight[accepted]) @ updates, log
        (rule, memory), before = self._aggregating[0], None
        with contextlib.suppress(TypeError, RuntimeError):
            before = copy.deepcopy((rule, memory))

        def call(rule: Rule, memory: Memory, uploads: Tensor, places: Ints) -> Any:
            weights, cohort = updates.new_tensor(log.weight[places]), self._cohort(log, places)
            with seeded(self._seed, log.number, purpose="aggregate"):
                return rule.aggregate(uploads, weights, _shown_to(rule, cohort), memory)

        def again(uploads: Tensor, order: Ints) -> Any:
            assert before
            return call(*copy.deepcopy(before), uploads, accepted[order])

        made = call(rule, memory, updates.clone(), accepted)
        update, own = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
        update = (
            checked(update, updates.shape[1], rule, "aggregate").detach().to(updates, copy=True)
        )
        if update.isnan().any():
            raise RunError(f"{rule}.aggregate returned NaN from finite updates.")
        if own is not None:
            credit = _checked_credit(own, len(accepted), rule)
        elif (updates == updates[0]).all():
            return update, log  # Whichever of them it follows, it comes to the same.
        else:
            draws = Draws(self._seed, "credit").generator(log.number)
            credit = credit_of(again, updates, update, log.model_share is not None, draws)
        if credit is None:
            return update, replace(log, has_credit=False)
        credits = np.zeros(len(log.clients))
        credits[accepted] = credit
        return update, replace(log, credit=credits)

    def record(self, log: RoundLog) -> None:
        """Once the round is committed."""
        if self._recording and log.accepted.any():
            cohort = self._cohort(log)
            for rule, memory in self._recording:
                rule.record(log.weight[log.accepted], _shown_to(rule, cohort), memory)

    def notes(self, rounds: int) -> list[str]:
        return [note for rule, memory in self.with_memory for note in rule.notes(memory, rounds)]

    def _intercepted(self, updates: Tensor, log: RoundLog) -> Tensor:
        for rule, memory in self._intercepting:
            with seeded(self._seed, log.number, purpose="intercept"):
                made = rule.intercept(updates, _shown_to(rule, self._cohort(log)), memory)
            if not (isinstance(made, Tensor) and made.shape == updates.shape):
                raise RunError(f"{rule}.intercept must return a tensor of its updates' shape.")
            updates = made.detach().to(updates)
        return updates

    def _rates(self, log: RoundLog) -> Floats:
        """What each client trained at: by default the rate of the round whose model it had."""
        if log.lr is not None:
            return log.lr
        ages, which = np.unique(log.staleness, return_inverse=True)
        return np.array([self._local.lr_in(log.number - age) for age in ages.tolist()])[which]

    def _cohort(self, log: RoundLog, places: Ints | None = None) -> Cohort:
        fleet, accepted = self._fleet, log.accepted if places is None else places
        clients = log.clients[accepted]
        return Cohort(
            number=log.number,
            lr=self._local.lr_in(log.number),
            momentum=self._local.momentum,
            clients=clients,
            segment=fleet.segment[clients],
            fair_share=fleet.fair_share[clients],
            steps=log.steps_done[accepted],
            rates=self._rates(log)[accepted],
            progress=log.progress[accepted],
            staleness=log.staleness[accepted],
            fleet_size=fleet.size,
            segment_names=fleet.segment_names,
            segment_shares=fleet.segment_shares,
            parameters=self._parameters,
            fleet_shares=fleet.fair_share,
            chances=self._chances,
            _start_loss=None if log.start_loss is None else log.start_loss[accepted],
            _train_loss=None if log.train_loss is None else log.train_loss[accepted],
        )


def _checked_credit(credit: Any, clients: int, rule: Rule) -> Floats | None:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        values: Floats = torch.as_tensor(credit).detach().double().numpy()
        if values.shape == (clients,) and np.isfinite(values).all():
            return values
    raise RunError(
        f"{rule}.aggregate must return a finite credit for each of the {clients} clients."
    )


def _shown_to(rule: Rule, cohort: Cohort) -> Cohort:
    """Hide the losses from a rule without `reads_losses`, since a plan does not compute them."""
    if rule.reads_losses or (cohort._start_loss is None and cohort._train_loss is None):
        return cohort
    return replace(cohort, _start_loss=None, _train_loss=None)
