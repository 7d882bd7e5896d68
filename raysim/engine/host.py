"""The clients' side of a round: it owns their shards, trains them and scores them."""

import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from raysim.arrays import Array, Ints, ranges
from raysim.data.shards import Census, Part, Rows, Shards
from raysim.draws import Draws
from raysim.engine.messages import Reply, Scores, Stopped, Work
from raysim.job.schema import Job
from raysim.models.builtin import build
from raysim.models.flat import assign, flatten
from raysim.models.losses import loss_for
from raysim.training.batches import Batch, Group, read_only, take
from raysim.training.loop import LoopTrainer
from raysim.training.stacked import StackedTrainer
from raysim.training.trainer import Trained, Trainer

# Generated shards are made for this many clients at a time, and so no stack is wider.
_CLIENTS_AT_ONCE = 1024
_ROWS_SCORED_AT_ONCE = 1024


class Host:
    def __init__(
        self, job: Job, census: Census, shards: Shards, clients: Ints, device: str = "cpu"
    ) -> None:
        self.clients = clients
        self._census, self._shards, self._device = census, shards, torch.device(device)
        self._batch_size = 2**62 if job.local.batch_size == "all" else job.local.batch_size
        self._shuffle = Draws(job.seed, "batches")
        self._loss = loss_for(census.task, census.outputs)
        self._scorer = build(job, census).to(self._device).eval()
        module = build(job, census).to(self._device)
        self._trainer: Trainer = (
            StackedTrainer(module, self._loss, job.local.lr, census.shape)
            if job.local.trainer == "stacked"
            else LoopTrainer(module, self._loss, job.local.lr)
        )
        self._resident: dict[Part, tuple[Tensor, Tensor]] = {}
        if shards.nbytes:
            parts: tuple[Part, ...] = ("train", "test")
            self._resident = {part: self._fetch(part, clients[:1])[1:] for part in parts}

    def warm_up(self) -> Reply:
        """Take two steps and forget them, so that no round pays for torch's first call."""
        work = Work(0, self.clients[:1], np.array([2]), np.ones(1))
        return self.train(flatten(self._scorer).cpu().numpy(), work, measure=True)

    def train(
        self, model: Array, work: Work, measure: bool, stop: threading.Event | None = None
    ) -> Reply:
        # A copy: the array may be Ray's, and shared with every other reader.
        start = torch.tensor(model, device=self._device)
        total = torch.zeros_like(start)
        losses, norms = np.full((2, len(work.clients)), np.nan)
        errors: dict[int, str] = {}
        for group in self._groups(work):
            waiting = [group]
            while waiting:
                group = waiting.pop()
                places = np.searchsorted(work.clients, group.clients)
                weights = start.new_tensor(work.weights[places])
                trained = self._attempt(start, group, weights, measure, stop)
                if isinstance(trained, Trained):
                    total += trained.total
                    losses[places] = trained.loss.cpu().numpy()
                    if trained.norm is not None:
                        norms[places] = trained.norm.cpu().numpy()
                elif len(places) == 1:
                    errors[int(group.clients[0])] = trained
                else:
                    # One bad client spoils its stack's sum, so halve the stack until it is alone.
                    middle = len(places) // 2
                    waiting += [group[middle:], group[:middle]]
        return Reply(work.clients, total.cpu().numpy(), losses, norms, errors)

    @torch.inference_mode()
    def evaluate(self, model: Array) -> Scores:
        assign(self._scorer, torch.tensor(model, device=self._device))
        scored = self.clients[self._census.test_rows[self.clients] > 0]
        means = np.full((2, len(scored)), np.nan)
        for first in range(0, len(scored), _CLIENTS_AT_ONCE):
            some = slice(first, first + _CLIENTS_AT_ONCE)
            rows, x, y = self._fetch("test", scored[some])
            index = torch.from_numpy(ranges(rows.starts, rows.counts)).to(self._device)
            parts = [
                self._score(take(x, at), take(y, at)) for at in index.split(_ROWS_SCORED_AT_ONCE)
            ]
            owner = np.repeat(np.arange(len(rows.counts)), rows.counts)
            for mean, values in zip(means, torch.cat(parts, dim=1).cpu().numpy(), strict=True):
                mean[some] = np.bincount(owner, values) / rows.counts
        return Scores(scored, *means)

    def _score(self, x: Tensor, y: Tensor) -> Tensor:
        """[2, rows] Each row's loss, and whether it was classified correctly."""
        output = self._scorer(x)
        losses = self._loss.of_rows(output, y)
        if self._census.task != "classification":
            return torch.stack([losses, torch.full_like(losses, torch.nan)])
        return torch.stack([losses, (output.argmax(-1) == y).to(losses.dtype)])

    def _fetch(self, part: Part, clients: Ints) -> tuple[Rows, Tensor, Tensor]:
        rows = self._shards.rows(part, clients)
        if part in self._resident:
            return rows, *self._resident[part]
        return rows, read_only(rows.x, self._device), read_only(rows.y, self._device)

    def _groups(self, work: Work) -> Iterator[Group]:
        """Stacks of clients with similar work, so that little of a stack is padding."""
        order = np.lexsort((-self._census.train_rows[work.clients], -work.steps))
        for first in range(0, len(order), _CLIENTS_AT_ONCE):
            some = order[first : first + _CLIENTS_AT_ONCE]
            clients, steps = work.clients[some], work.steps[some]
            rows, x, y = self._fetch("train", clients)
            rest = Group(
                work.number,
                clients,
                steps,
                rows.starts,
                rows.counts,
                x,
                y,
                self._batch_size,
                self._shuffle,
            )
            while len(rest.clients):
                widths = np.minimum(rest.counts, self._batch_size)
                size = self._trainer.group_size(rest.steps, widths)
                yield rest[:size]
                rest = rest[size:]

    def _attempt(
        self,
        start: Tensor,
        group: Group,
        weights: Tensor,
        measure: bool,
        stop: threading.Event | None,
    ) -> Trained | str:
        """The group's result, or what went wrong."""
        try:
            trained = self._trainer.train(start, group, _batches(group, stop), weights, measure)
        except Stopped:
            raise
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        # A sum is finite only if every term is, and is far cheaper than testing each.
        is_finite = (trained.total.sum() + trained.loss.sum()).isfinite()
        return trained if is_finite else "The update or its loss is not finite."


def _batches(group: Group, stop: threading.Event | None) -> Iterator[Batch]:
    for batch in group.batches():
        if stop and stop.is_set():
            raise Stopped
        yield batch
