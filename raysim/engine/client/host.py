"""The clients of one actor: it owns their shards and state, trains them and scores them."""

import functools
import threading
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from raysim.data.shards import DataSummary, Shards
from raysim.engine.client.cohort_trainer import CohortTrainer
from raysim.engine.client.comparer import Comparer
from raysim.engine.client.scorer import Scorer
from raysim.engine.client.shard_store import ShardStore
from raysim.engine.evaluation.sample import scored_clients
from raysim.engine.evaluation.scores import joined
from raysim.engine.messages import OwnModels, Question, Scores, Weights, Work
from raysim.fleet.fleet import assigned_steps
from raysim.job.schema.job import Job
from raysim.models.builtin import build
from raysim.models.flat import (
    Layout,
    averaged,
    first_trainable,
    flatten,
    flatten_buffers,
)
from raysim.models.frozen import sharing_frozen
from raysim.models.spec import ModelSpec
from raysim.models.task import task_for
from raysim.rules.compose import parameters_under, rules_for
from raysim.rules.rule import having
from raysim.training.choice import trainer_for
from raysim.training.local import LocalTraining, Settings
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Ints
from raysim.util.errors import RunError


class Host:
    def __init__(
        self,
        job: Job,
        data_summary: DataSummary,
        shards: Shards,
        clients: Ints,
        device: str,
        spec: ModelSpec,
        halted: threading.Event | None = None,
    ) -> None:
        self.clients, halted = clients, halted or threading.Event()
        self._job, self._data_summary, self._device = job, data_summary, torch.device(device)
        self._module = module = build(job, data_summary, spec).to(self._device)
        self._rules, layout = rules_for(job), Layout(module)
        self._settings = Settings.of(job, data_summary.train_rows, data_summary.outputs)

        floats = first_trainable(module).dtype
        inputs = torch.int64 if spec.takes_tokens else floats
        self._store = ShardStore(shards, clients, self._device, inputs, floats, spec, job.seed)
        task = task_for(job, data_summary, spec, self._device)
        relabel = self._settings.relabelling(self._rules)
        self._scorer = Scorer(
            job, data_summary, spec, sharing_frozen(module), task, self._store, halted, relabel
        )
        trainer = trainer_for(module, task, spec, data_summary.shape)
        parameters = parameters_under(self._rules, layout.shapes)
        self._training = LocalTraining(self._settings, self._rules, trainer, layout, parameters)
        self._cohort = CohortTrainer(
            self._settings, self._rules, self._training, self._store, halted
        )
        self.states = self._cohort.states

    def warm_up(self) -> Reply:
        """Take two steps and forget them, so that no round pays for torch's first call."""
        model = first_model(self._module)
        zeros = np.zeros_like(model.parameters)
        extras = {name: zeros for rule in self._rules for name in rule.broadcast}
        work = Work(0, self.clients[:1], np.array([2]), np.ones(1))
        return self.train(replace(model, broadcast=extras), work, measure=True)

    def train(
        self, sent: Weights, work: Work, measure: bool, stop: threading.Event | None = None
    ) -> Reply:
        chosen_rows = None
        if any(rule.chooses_rows(work.number) for rule in self._rules):
            chosen_rows = functools.partial(self._chosen_rows, sent, work.number)
        return self._cohort.train(sent, work, measure, stop, chosen_rows)

    def answer(self, question: Question, model: Weights, number: int, clients: Ints) -> Array:
        """[clients] The model's mean loss on their training rows; or else the steps that their
        epochs come to, once rules have chosen their rows.
        """
        if question == "losses":
            return self._scorer.losses(model, clients)
        chosen = (self._chosen_rows(model, number, client) for client in clients.tolist())
        size = self._settings.batch_size
        return np.array([(-(-each.sum(axis=1) // size)).sum() for each in chosen])

    def evaluate(self, model: Weights) -> Scores:
        return self._scorer.scores(model, self._scored)

    def personalize(self, shared: Weights, clients: Ints) -> tuple[OwnModels, Scores]:
        """Their personal models, and how those do on their own test rows."""
        keys, cohort = self._job.personalization, self._cohort
        assert keys
        received = cohort.received(first_model(self._module) if keys.method == "local" else shared)
        models = received.start.repeat(len(clients), 1)
        buffers = received.buffers.repeat(len(clients), 1)
        for rule in having(self._rules, "personal_models"):
            kept = self.states.copies(clients, received.start)
            models = rule.personal_models(received.start, kept.state, kept.is_new)
        if keys.method and keys.lr:
            local = self._job.local.model_copy(update={"steps": keys.steps, "epochs": keys.epochs})
            steps = assigned_steps(local, self._data_summary.train_rows[clients])
            ones = np.ones(len(clients))
            waiting = [*cohort.groups(Work(0, clients, steps, ones, keys.lr * ones))]
            while waiting:
                places = clients.searchsorted((group := waiting.pop()).clients)
                batches = functools.partial(cohort.batches, group)
                try:
                    with self._scorer.blaming(group.clients, "personalized"):
                        own, moved = self._training.alone(received, group, batches, models[places])
                except RunError:
                    if len(places) == 1:
                        raise
                    waiting += self._training.after_failure(group)
                else:
                    models[places], buffers[places] = own, moved.to(self._device)
        made = OwnModels(clients, models.cpu().numpy(), buffers.cpu().numpy())
        each = [self._scorer.scores(made[at], clients[at : at + 1]) for at in range(len(clients))]
        return made, joined(each)

    @functools.cached_property
    def comparer(self) -> Comparer:
        return Comparer(self._job, self._data_summary, self.clients, self._store, self._scorer)

    @functools.cached_property
    def _scored(self) -> Ints:
        return np.intersect1d(scored_clients(self._job, self._data_summary), self.clients, True)

    def _chosen_rows(self, start: Weights, number: int, client: int) -> Array:
        """[epochs, rows]"""
        outputs, losses = self._scorer.of_rows(start, client)
        epochs = self._job.local.epochs or 1
        chosen = torch.ones(epochs, len(losses), dtype=torch.bool, device=self._device)
        for rule in (rule for rule in self._rules if rule.chooses_rows(number)):
            for epoch in range(epochs):
                chosen[epoch] = rule.rows(chosen[epoch], outputs, losses, (epoch + 1) / epochs)
        # A client that is left no row at all, as when its losses are NaN, trains on every one.
        return (chosen | ~chosen.any()).cpu().numpy()


def first_model(module: nn.Module) -> Weights:
    buffers = flatten_buffers(averaged(module))
    return Weights(flatten(module).cpu().numpy(), buffers.cpu().numpy())
