"""A model's scores on a host's rows."""

import bdb
import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.data.records.form import IGNORED
from raysim.data.shards import DataSummary, Part, called
from raysim.engine.client.shard_store import CLIENTS_AT_ONCE, ShardStore
from raysim.engine.evaluation.binary import Ranking
from raysim.engine.evaluation.label_hits import merged, tallied
from raysim.engine.messages import Scores, Stopped, Weights
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import seeded
from raysim.job.user_code.tracebacks import described
from raysim.models.flat import Layout
from raysim.models.functions import Function
from raysim.models.lone_values import allow_lone_values
from raysim.models.losses import classes_last, row_means
from raysim.models.outputs import main_output
from raysim.models.spec import ModelSpec
from raysim.models.task import Task, scored_labels
from raysim.training.reader import Reader, rows_of
from raysim.training.relabelling import Relabelling
from raysim.util.arrays import Floats, Ints, end_to_end, ranges
from raysim.util.errors import RunError

_ROWS_AT_ONCE = 1024
_VALUES_AT_ONCE = 2**20  # of the input, so that large images come in fewer rows
_OUTPUTS_AT_ONCE = 2**25  # A language model scores its whole vocabulary at each position.


@dataclass(frozen=True)
class _Scored:
    """Some rows. Arrays are [rows, ...]."""

    output: Tensor
    y: Tensor  # that the outputs predict
    losses: Tensor
    given: Tensor  # y as the data has it, which a language model shifts


class Scorer:
    def __init__(
        self,
        job: Job,
        data_summary: DataSummary,
        model_spec: ModelSpec,
        module: nn.Module,
        task: Task,
        store: ShardStore,
        halted: threading.Event,
        relabel: Relabelling | None = None,
    ) -> None:
        self._halted, self._relabel = halted, relabel
        allow_lone_values(module.eval())
        self._module, self._layout, self._task, self._store = module, Layout(module), task, store
        self._job, self._data_summary, self._model_spec = job, data_summary, model_spec
        self._device = next(module.parameters()).device
        self._metrics = {
            name: Function.of(job, key, reference, model_spec.target_formats[key], self._device)
            for name, reference in (job.model.metrics or {}).items()
            if (key := f"model.metrics.{name}")
        }
        self._segment_ends = np.cumsum([each.clients for each in job.segments.values()])
        most = min(
            _VALUES_AT_ONCE // math.prod(data_summary.shape),
            _OUTPUTS_AT_ONCE // model_spec.output_size,
        )
        self._rows_at_once = int(np.clip(most, 1, _ROWS_AT_ONCE))
        self._in_use = threading.Lock()

    def scores(self, model: Weights, clients: Ints) -> Scores:
        """On their test rows. Each client must have some."""
        names = ["loss", "accuracy", *self._model_spec.score_names(self._job, self._data_summary)]
        means = {name: np.full(len(clients), np.nan) for name in names}
        rankings, hits = [], []
        with self._holding(model):
            for some in self._chunks(clients):
                with self.blaming(clients[some]):
                    own, ranking, own_hits = self._means("test", clients[some])
                for name, values in own.items():
                    means[name][some] = values
                if own_hits is not None:
                    hits.append(own_hits)
                if ranking:
                    owners = clients[some][ranking.group]
                    rankings.append(ranking.by(self._segment_ends.searchsorted(owners, "right")))
        return Scores(clients, means, end_to_end(rankings) if rankings else None, merged(hits))

    def losses(self, model: Weights, clients: Ints) -> Floats:
        """[clients] The mean on their training rows."""
        losses = np.empty(len(clients))
        with self._holding(model):
            for some in self._chunks(clients):
                with self.blaming(clients[some]):
                    losses[some] = self._means("train", clients[some])[0]["loss"]
        return losses

    def sums(
        self, model: Weights, x: Tensor | Reader, y: Tensor, index: Ints, owner: int
    ) -> Floats:
        """[2] Of the loss and the accuracy, over these rows. `owner` is named if they fail."""
        sums, own = np.zeros(2), self._metrics.get("accuracy")
        with self._holding(model), self.blaming(np.array([owner])):
            for each in self._score(index, x, y):
                accuracy = own(each.output, each.given) if own else self._correct(each)
                sums += [len(each.y) * float(v.double().mean()) for v in (each.losses, accuracy)]
        return sums

    def of_rows(self, model: Weights, client: int) -> tuple[Tensor, Tensor]:
        """A score for each class, and the loss, for each of a client's training rows."""
        with self._holding(model), self.blaming(np.array([client])):
            rows, x, y = self._store.fetch("train", np.array([client]))
            index, owners = ranges(rows.starts, rows.counts), np.repeat(client, rows.counts)
            parts = list(self._score(index, x, y, owners))
            output, losses = (
                _joined([p.output for p in parts]),
                torch.cat([p.losses for p in parts]),
            )
            if (
                self._job.model.loss or self._model_spec.labels
            ):  # It may give only the mean of what it is shown.
                parts = list(self._score(index, x, y, owners, rows_at_once=1))
                losses = torch.cat([part.losses for part in parts])
        if self._model_spec.output == "scores":
            return output, losses
        logit = output.logit(1e-7) if self._model_spec.output == "probability" else output
        return nn.functional.pad(logit.reshape(-1, 1), (1, 0)), losses

    @contextlib.contextmanager
    def _holding(self, model: Weights) -> Iterator[None]:
        with self._in_use, torch.no_grad():
            vectors = (torch.tensor(each) for each in (model.parameters, model.buffers))
            self._layout.assign(self._module, *vectors)
            yield

    @contextlib.contextmanager
    def blaming(self, clients: Ints, doing: str = "scored") -> Iterator[None]:
        if not self._runs_users_code:
            yield
            return
        try:
            with seeded(self._job.seed, int(clients[0]), device=self._device):
                yield
        except (Stopped, bdb.BdbQuit):
            raise
        except Exception as error:
            who = called(self._data_summary, clients[0])
            raise RunError(f"The model could not be {doing} on {who}: {described(error)}") from None

    @property
    def _runs_users_code(self) -> bool:
        return bool(self._job.model.is_external or self._job.model.loss or self._metrics)

    def _chunks(self, clients: Ints) -> Iterator[slice]:
        """A user's code sees one client at a time, as it would in the field."""
        size = 1 if self._runs_users_code else CLIENTS_AT_ONCE
        return (slice(first, first + size) for first in range(0, len(clients), size))

    def _means(
        self, part: Part, clients: Ints
    ) -> tuple[dict[str, Any], Ranking | None, Ints | None]:
        is_binary = self._model_spec.is_binary(self._data_summary) and part == "test"
        metrics = self._metrics if part == "test" else {}
        # A user's own accuracy is a mean over a client's rows, and cannot be split by class.
        by_label = part == "test" and self._data_summary.labels and "accuracy" not in metrics
        columns, kept, labels = [], [], []
        rows, x, y = self._store.fetch(part, clients)
        owners = np.repeat(clients, rows.counts) if part == "train" else None
        for scored in self._score(ranges(rows.starts, rows.counts), x, y, owners):
            row = [scored.losses, self._correct(scored)]
            row += [self._f1(scored)] if self._model_spec.is_multi_label else []
            row += [self._margin(scored.output), scored.y] if is_binary else []
            columns.append(torch.stack([each.to(scored.losses.dtype) for each in row]))
            kept += [scored] if metrics else []
            labels += [scored.y] if by_label else []
        values = torch.cat(columns, dim=1).cpu().numpy()
        owner = np.repeat(np.arange(len(clients)), rows.counts)
        names = ("loss", "accuracy", "f1")[: 2 + self._model_spec.is_multi_label]
        means: dict[str, Any] = {
            name: np.bincount(owner, each) / rows.counts
            for name, each in zip(names, values, strict=False)
        }
        ranking = Ranking(owner, values[2], values[3], 1 - values[3]) if is_binary else None
        means |= ranking.rates(len(clients)) if ranking else {}
        if metrics:
            output, y = (
                _joined([each.output for each in kept]),
                _joined([each.given for each in kept], IGNORED),
            )
            means |= {name: float(metric(output, y).mean()) for name, metric in metrics.items()}
        hits = None
        if labels and not np.isnan(values[1]).any():
            segment = self._segment_ends.searchsorted(clients, "right")[owner]
            hits = tallied(segment, torch.cat(labels).cpu().numpy(), values[1] > 0)
        return means, ranking, hits

    def _score(
        self,
        index: Ints,
        x: Tensor | Reader,
        y: Tensor,
        owners: Ints | None = None,
        rows_at_once: int = 0,
    ) -> Iterator[_Scored]:
        """`owners` are the rows' clients, if they are training rows."""
        spec, size = self._model_spec, rows_at_once or self._rows_at_once
        for first in range(0, len(index), size):
            if self._halted.is_set():
                raise Stopped
            inputs, labels = rows_of(x, y, index[first : first + size], self._store.inputs)
            if self._relabel and owners is not None:
                labels = self._relabel(labels, owners[first : first + size])
            losses, output = self._task(self._module, inputs, labels)
            main = main_output(output, spec.output_key)
            yield _Scored(main, scored_labels(labels, spec.labels), losses, labels)

    def _margin(self, output: Tensor) -> Tensor:
        if self._model_spec.output == "scores":
            return output[:, 1] - output[:, 0]
        return output.reshape(-1) - 0.5 * (self._model_spec.output == "probability")

    def _correct(self, scored: _Scored) -> Tensor:
        output, y = scored.output, scored.y
        if self._model_spec.output != "scores":
            return row_means((self._says_one(scored) == y).to(output.dtype), y)
        if self._data_summary.hot == "one" and output.shape == y.shape:
            y = y.argmax(1)
        scores = classes_last(output, self._model_spec.classes_second)
        if y.is_floating_point() or scores.shape[:-1] != y.shape:
            return torch.full((len(y),), torch.nan, device=y.device)
        return row_means((scores.argmax(-1) == y).to(output.dtype), y)

    def _says_one(self, scored: _Scored) -> Tensor:
        return (self._margin(scored.output) > 0).reshape(scored.y.shape)

    def _f1(self, scored: _Scored) -> Tensor:
        """[rows] Of the labels that it gives against the true ones; 1 if both are none."""
        said, true = (
            (self._says_one(scored) & (scored.y != IGNORED)).flatten(1),
            scored.y.flatten(1) == 1,
        )
        both, total = (said & true).sum(1).double(), said.sum(1) + true.sum(1)
        return torch.where(total > 0, 2 * both / total, 1.0)


def _joined(parts: list[Tensor], padding: int = 0) -> Tensor:
    """Batches end to end. Each was padded only to its own longest row."""
    shape = np.max([each.shape[1:] for each in parts], axis=0).astype(int)
    whole = parts[0].new_full((sum(map(len, parts)), *shape), padding)
    for rows, each in zip(whole.split([len(each) for each in parts]), parts, strict=True):
        rows[tuple(map(slice, each.shape))] = each
    return whole
