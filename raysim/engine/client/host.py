"""The clients' side of a round: it owns their shards and state, trains them and scores them."""

import functools
import threading
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from raysim.data.shards import DataSummary, Shards
from raysim.engine.client.comparer import Comparer
from raysim.engine.client.scorer import Scorer
from raysim.engine.client.shard_store import CLIENTS_AT_ONCE, ShardStore
from raysim.engine.client.states import ClientStates
from raysim.engine.evaluation.sample import scored_clients
from raysim.engine.evaluation.scores import joined
from raysim.engine.messages import OwnModels, Reply, Scores, Stopped, Weights, Work
from raysim.engine.server.health import NOT_FINITE
from raysim.fleet.fleet import assigned_steps
from raysim.job.schema.job import Job
from raysim.job.user_code.tracebacks import described
from raysim.models.builtin import build
from raysim.models.flat import (
    Layout,
    averaged,
    flatten,
    flatten_buffers,
    shared_parameters,
    trainable,
)
from raysim.models.losses import Loss, loss_for
from raysim.models.own import copied
from raysim.models.spec import ModelSpec
from raysim.rules.algorithms.ditto import Personal
from raysim.rules.choose import rules_for
from raysim.rules.rule import Rule, Vectors
from raysim.training.batches import Batch, Group
from raysim.training.local import LocalTraining, Received
from raysim.training.loop import LoopTrainer
from raysim.training.stacked.trainer import StackedTrainer
from raysim.training.trainer import Trained, Trainer
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.draws import Draws


class Host:
    def __init__(
        self,
        job: Job,
        data_summary: DataSummary,
        shards: Shards,
        clients: Ints,
        device: str = "cpu",
        model_spec: ModelSpec | None = None,
        rules: list[Rule] | None = None,
        loss: Loss | None = None,
        halted: threading.Event | None = None,
    ) -> None:
        self.clients, model_spec = clients, model_spec or ModelSpec()
        self._halted = halted or threading.Event()
        self._job, self._data_summary, self._device = job, data_summary, torch.device(device)
        self._module = module = build(job, data_summary, model_spec.weights).to(self._device)
        if rules is None:
            rules = rules_for(job, shared_parameters(module, job.algorithm.layers))
        self._rules = rules
        self.states = ClientStates([name for rule in self._rules for name in rule.client_state])
        self._batch_size = 2**62 if job.local.batch_size == "all" else job.local.batch_size
        floats = next(iter(trainable(module).values())).dtype
        inputs = torch.int64 if model_spec.takes_tokens else floats
        self._store = ShardStore(shards, clients, self._device, inputs, floats)
        loss = loss or loss_for(job, data_summary, model_spec, self._device)
        self._scorer = Scorer(
            job, data_summary, model_spec, copied(module), loss, self._store, self._halted
        )
        trainer: Trainer = (
            LoopTrainer(module, loss)
            if model_spec.looped_because
            else StackedTrainer(module, loss, data_summary.shape)
        )
        self._training = LocalTraining(
            job, data_summary.train_rows, self._rules, trainer, Layout(module)
        )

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
        received = self._received(sent)
        sums: Vectors = {"total": torch.zeros_like(received.start)}
        numbers = np.full((3, len(work.clients)), np.nan)
        errors: dict[int, str] = {}
        measured: dict[str, Floats] = {}
        chooses_rows = any(rule.chooses_rows(work.number) for rule in self._rules)
        for first in self._groups(work, sent if chooses_rows else None):
            waiting = [first]
            while waiting:
                group = waiting.pop()
                places = np.searchsorted(work.clients, group.clients)
                weights = received.start.new_tensor(work.weights[places])
                trained = self._attempt(received, group, weights, measure, stop)
                if isinstance(trained, Trained):
                    self.states.propose(work.number, group.clients, trained.state)
                    _add(sums, trained)
                    numbers[:2, places] = trained.loss.cpu().numpy()
                    if trained.norm is not None:
                        numbers[2, places] = trained.norm.cpu().numpy()
                    for name, values in trained.measured.items():
                        whole = measured.setdefault(name, np.full(len(work.clients), np.nan))
                        whole[places] = values.cpu().numpy()
                elif len(places) == 1:
                    errors[int(group.clients[0])] = trained
                else:
                    # One bad client spoils its stack's sum, so halve the stack until it is alone.
                    middle = len(places) // 2
                    waiting += [group[middle:], group[:middle]]
        arrays = {name: values.cpu().numpy() for name, values in sums.items()}
        total, plain, buffers = arrays["total"], arrays.get("plain"), arrays.get("buffers")
        extras = {name[5:]: each for name, each in arrays.items() if name.startswith("sent ")}
        loss, square, norm = numbers
        rms = np.sqrt(square)
        return Reply(
            work.clients, total, loss, rms, norm, errors, plain, extras, buffers, measured=measured
        )

    def restore(self, clients: Ints, states: Array) -> None:
        self.states.restore(clients, states, self._device)

    def evaluate(self, model: Weights) -> Scores:
        return self._scorer.scores(model, self._scored)

    @functools.cached_property
    def _scored(self) -> Ints:
        return np.intersect1d(scored_clients(self._job, self._data_summary), self.clients, True)

    def personalize(self, shared: Weights, clients: Ints) -> tuple[OwnModels, Scores]:
        """Their personal models, and how those do on their own test rows."""
        keys = self._job.personalization
        assert keys
        received = self._received(first_model(self._module) if keys.method == "local" else shared)
        models = received.start.repeat(len(clients), 1)
        buffers = received.buffers.repeat(len(clients), 1)
        for rule in self._rules:
            if isinstance(rule, Personal):
                kept = self.states.copies(clients, received.start)
                models = rule.own_models(received.start, kept.state, kept.is_new)
        if keys.method and keys.lr:
            local = self._job.local.model_copy(update={"steps": keys.steps, "epochs": keys.epochs})
            steps = assigned_steps(local, self._data_summary.train_rows[clients])
            for group in self._groups(Work(0, clients, steps, np.ones(len(clients)))):
                places = clients.searchsorted(group.clients)
                own, batches = (
                    models[places],
                    functools.partial(_batches, group, None, self._halted),
                )
                with self._scorer.blaming(group.clients, "personalized"):
                    moved = self._training.alone(received, group, batches, own, keys.lr)
                models[places], buffers[places] = own, moved.to(self._device)
        made = OwnModels(clients, models.cpu().numpy(), buffers.cpu().numpy())
        each = [self._scorer.scores(made[at], clients[at : at + 1]) for at in range(len(clients))]
        return made, joined(each)

    @functools.cached_property
    def comparer(self) -> Comparer:
        return Comparer(self._job, self._data_summary, self.clients, self._store, self._scorer)

    def losses(self, model: Weights, number: int, clients: Ints) -> Floats:
        """[clients] The model's mean loss on their training rows."""
        return self._scorer.losses(model, clients)

    def steps(self, model: Weights, number: int, clients: Ints) -> Ints:
        """[clients] The steps that their epochs come to, once rules have chosen their rows."""
        chosen = (self._chosen_rows(model, number, client) for client in clients.tolist())
        return np.array([(-(-each.sum(axis=1) // self._batch_size)).sum() for each in chosen])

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

    def _received(self, sent: Weights) -> Received:
        # Copies: the arrays may be Ray's, and shared with every other reader.
        here = functools.partial(torch.tensor, device=self._device)
        broadcast = {name: here(each) for name, each in sent.broadcast.items()}
        return Received(here(sent.parameters), here(sent.buffers), broadcast)

    def _groups(self, work: Work, start: Weights | None = None) -> Iterator[Group]:
        """Stacks of clients with similar work, so that little of a stack is padding.

        `start` is given if rules are to choose the clients' rows by it.
        """
        order = np.lexsort((-self._data_summary.train_rows[work.clients], -work.steps))
        shuffle = Draws(self._job.seed, "batches")
        for first in range(0, len(order), CLIENTS_AT_ONCE):
            some = order[first : first + CLIENTS_AT_ONCE]
            clients, steps = work.clients[some], work.steps[some]
            rows, x, y = self._store.fetch("train", clients)
            rest = Group(
                work.number,
                clients,
                steps,
                rows.starts,
                rows.counts,
                x,
                y,
                self._batch_size,
                shuffle,
                inputs=self._store.inputs,
                augment=Draws(self._job.seed, "augment") if self._job.data.augment else None,
            )
            if start:
                chosen = [self._chosen_rows(start, work.number, each) for each in clients.tolist()]
                rest = replace(rest, chosen=chosen)
            while len(rest.clients):
                widths = np.minimum(rest.counts, self._batch_size)
                size = self._training.group_size(rest.steps, widths)
                yield rest[:size]
                rest = rest[size:]

    def _attempt(
        self,
        received: Received,
        group: Group,
        weights: Tensor,
        measure: bool,
        stop: threading.Event | None,
    ) -> Trained | str:
        """The group's result, or what went wrong."""
        batches = functools.partial(_batches, group, stop, self._halted)
        state = self.states.copies(group.clients, received.start)
        try:
            trained = self._training.train(received, group, batches, state, weights, measure)
        except Stopped:
            raise
        except Exception as error:
            return described(error)
        # A sum is finite only if every term is, and is far cheaper than testing each.
        parts = [trained.total, trained.loss[0], *trained.sums.values()]
        parts += [] if trained.buffers is None else [trained.buffers]
        is_finite = torch.stack([part.sum() for part in parts]).sum().isfinite()
        return trained if is_finite else NOT_FINITE


def first_model(module: nn.Module) -> Weights:
    buffers = flatten_buffers(averaged(module))
    return Weights(flatten(module).cpu().numpy(), buffers.cpu().numpy())


def _add(sums: Vectors, trained: Trained) -> None:
    parts = {"total": trained.total, "plain": trained.plain, "buffers": trained.buffers}
    for name, part in (
        parts | {f"sent {name}": part for name, part in trained.sums.items()}
    ).items():
        if part is not None:
            sums[name] = sums[name].add_(part) if name in sums else part


def _batches(
    group: Group, stop: threading.Event | None, halted: threading.Event
) -> Iterator[Batch]:
    for batch in group.batches():
        if halted.is_set() or (stop and stop.is_set()):
            raise Stopped
        yield batch
