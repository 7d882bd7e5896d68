"""Training a round's clients: in stacks, with their state, and with each failure kept apart."""

import bdb
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from raysim.engine.client.device import fault_of
from raysim.engine.client.shard_store import CLIENTS_AT_ONCE, ShardStore
from raysim.engine.client.states import ClientStates
from raysim.engine.messages import NOT_FINITE, Stopped, Weights, Work
from raysim.job.user_code.tracebacks import described
from raysim.rules.rule import Rule
from raysim.training.at_work import Received
from raysim.training.batches import Batch, Group
from raysim.training.local import LocalTraining, Settings
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Floats
from raysim.util.draws import Draws

RowChooser = Callable[[int], Array]  # from a client to its [epochs, rows] mask


class CohortTrainer:
    def __init__(
        self,
        settings: Settings,
        rules: list[Rule],
        training: LocalTraining,
        store: ShardStore,
        halted: threading.Event | None = None,
    ) -> None:
        self.states = ClientStates([name for rule in rules for name in rule.client_state])
        self._settings, self._training, self._store = settings, training, store
        self._halted, self._relabel = halted or threading.Event(), settings.relabelling(rules)

    def train(
        self,
        sent: Weights,
        work: Work,
        measure: bool,
        stop: threading.Event | None = None,
        chosen_rows: RowChooser | None = None,
    ) -> Reply:
        received, total = self.received(sent), Reply(work.clients)
        for first in self.groups(work, chosen_rows):
            waiting = [first]
            while waiting:
                group = waiting.pop()
                places = np.searchsorted(work.clients, group.clients)
                reply = self._attempt(received, group, work.weights[places], measure, stop)
                if isinstance(reply, Reply):
                    total.add(reply, places)
                elif len(places) == 1:
                    total.errors[int(places[0])] = reply
                else:
                    waiting += reversed(self._training.after_failure(group))
        return total

    def received(self, sent: Weights) -> Received:
        # Copies: the arrays may be Ray's, and shared with every other reader.
        here = functools.partial(torch.tensor, device=self._store.device)
        broadcast = {name: here(each) for name, each in sent.broadcast.items()}
        return Received(here(sent.parameters), here(sent.buffers), broadcast)

    def groups(self, work: Work, chosen_rows: RowChooser | None = None) -> Iterator[Group]:
        """Stacks of clients with one rate and similar work, so that little is padding."""
        if work.lr is None:
            yield from self._stacks(work, self._settings.keys.lr_in(work.number), chosen_rows)
        else:
            for lr in np.unique(work.lr).tolist():
                yield from self._stacks(work.of(work.lr == lr), lr, chosen_rows)

    def batches(self, group: Group, stop: threading.Event | None = None) -> Iterator[Batch]:
        for batch in group.batches():
            if self._halted.is_set() or (stop and stop.is_set()):
                raise Stopped
            yield batch

    def _stacks(self, work: Work, lr: float, chosen_rows: RowChooser | None) -> Iterator[Group]:
        settings = self._settings
        order = np.lexsort((-settings.rows[work.clients], -work.steps))
        for first in range(0, len(order), CLIENTS_AT_ONCE):
            some = order[first : first + CLIENTS_AT_ONCE]
            rows, x, y = self._store.fetch("train", work.clients[some])
            rest = Group(
                work.number,
                work.clients[some],
                work.steps[some],
                rows.starts,
                rows.counts,
                x,
                y,
                settings.batch_size,
                Draws(settings.seed, "batches"),
                inputs=self._store.inputs,
                augment=Draws(settings.seed, "augment") if settings.augment else None,
                lr=lr,
                relabel=self._relabel,
            )
            if chosen_rows:
                rest = replace(rest, chosen=[chosen_rows(each) for each in rest.clients.tolist()])
            while len(rest.clients):
                size = self._training.group_size(rest)
                yield rest[:size]
                rest = rest[size:]

    def _attempt(
        self,
        received: Received,
        group: Group,
        weights: Floats,
        measure: bool,
        stop: threading.Event | None,
    ) -> Reply | str:
        """The group's reply, or what went wrong."""
        start, batches = received.start, functools.partial(self.batches, group, stop)
        remembered = self.states.copies(group.clients, start)
        try:
            reply = self._training.train(
                received, group, batches, remembered, start.new_tensor(weights), measure
            )
        except (Stopped, bdb.BdbQuit):
            raise
        except Exception as error:
            if fault := fault_of(error):
                raise fault from None
            return described(error)
        if not reply.is_finite():
            return NOT_FINITE
        self.states.propose(group.number, group.clients, remembered.state)
        return reply
