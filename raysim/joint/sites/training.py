"""A site that trains. Its rows, its labels and its weights stay with it."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy
import torch
from torch import Tensor

from raysim.joint.batches import Batches
from raysim.joint.results.tables import PREDICTED, write_table
from raysim.joint.sites.matched import MatchedSite
from raysim.joint.sites.messages import Difference, Gradient, Output, Saved, Score
from raysim.joint.sites.networks import Predictions, Top, bottom_model
from raysim.results.folder import write_atomically
from raysim.results.state import packed, unpacked
from raysim.util.arrays import Array
from raysim.util.errors import InputError


class TrainingSite(MatchedSite):
    def start(self) -> None:
        """Make the models as they are before the first round."""
        job, people = self._job, len(self.train_rows)
        self._batches = Batches(job, people)
        self._bottom = bottom_model(job, self._name, len(self.inputs.names))
        self._networks = {"bottom": self._bottom}
        self._latest: dict[str, Array] = {}  # by site: its last output for each training person
        if self._name == job.label:
            self._top = Top(job, len(job.sites), self.targets)
            self._networks["top"] = self._top.network
            if job.round.absent == "stale":
                shape = people, job.model.outputs
                self._latest = {other: np.zeros(shape, np.float32) for other in job.others}
        self.output(1)  # A process's first pass is slow, and the wall clock must not time it.

    # As a site that has no labels.

    @torch.no_grad()
    def output(self, number: int) -> Output:
        """It changes nothing here, so an output that comes too late can simply be forgotten."""
        return Output(self._forward(number).numpy())

    def learn(self, number: int, gradient: Gradient) -> None:
        self._forward(number).backward(torch.tensor(gradient.values))
        self._bottom.step()

    @torch.no_grad()
    def test_output(self) -> Output:
        return Output(self._bottom(torch.from_numpy(self.inputs.test)).numpy())

    def _forward(self, number: int) -> Tensor:
        return self._bottom(torch.from_numpy(self.inputs.train[self._batches.of(number)]))

    # As the label site.

    def step(self, number: int, heard: list[str], *outputs: Output) -> Score:
        """Train on a batch with these sites' outputs, and with stand-ins for the rest."""
        job, batch = self._job, self._batches.of(number)
        self._received = {
            site: torch.tensor(output.values, requires_grad=True)
            for site, output in zip(heard, outputs, strict=True)
        }
        joined = dict.fromkeys(job.sites, torch.zeros(len(batch), job.model.outputs))
        for site, latest in self._latest.items():
            if site in heard:
                latest[batch] = outputs[heard.index(site)].values
            joined[site] = torch.from_numpy(latest[batch])
        joined |= self._received | {self._name: self._forward(number)}
        score = self._top.backward([*joined.values()], batch)
        self._top.network.step()
        self._bottom.step()
        return score

    def gradient(self, site: str) -> Gradient:
        gradient = self._received[site].grad
        assert gradient is not None
        return Gradient(gradient.numpy())

    def score(self, without: str | None, *outputs: Output) -> Score:
        """On the test people, from every other site's output. That of `without` counts as 0."""
        return self._predict(outputs, without).score

    def write_predictions(self, file: Path, *outputs: Output) -> None:
        """They are also what `difference` compares with."""
        own = self._reference = self._predict(outputs)
        classes = self.targets.classes

        def named(values: Array) -> Array:
            return np.array(classes)[values] if classes else values

        people = [self.table.identifiers[row] for row in self.test_rows]
        columns = [people, named(self.targets.test), named(own.predicted), own.losses]
        write_table(file, pa.table(columns, names=PREDICTED))

    def difference(self, *outputs: Output) -> Difference:
        own, other = self._reference, self._predict(outputs)
        gains = own.losses - other.losses
        error = gains.std(ddof=1) / math.sqrt(len(gains))
        return Difference(float(gains.mean()), float(error), float((other.hits - own.hits).mean()))

    def _predict(self, outputs: tuple[Output, ...], without: str | None = None) -> Predictions:
        by_site = dict(zip(self._job.others, outputs, strict=True))
        by_site[self._name] = self.test_output()
        return self._top.test(
            [torch.tensor(by_site[site].values) * (site != without) for site in self._job.sites]
        )

    # Each site writes and reads its own files.

    def write_model(self, file: Path) -> None:
        weights = {
            f"{part}.{name}": weight.detach().numpy()
            for part, network in self._networks.items()
            for name, weight in network.weights.items()
        }
        about = {
            "inputs": {key: getattr(self.inputs, key) for key in ("names", "centre", "spread")}
        }
        if self._name == self._job.label:
            keys = ("classes", "centre", "spread")
            about["target"] = {key: getattr(self.targets, key) for key in keys}
        write_atomically(file, safetensors.numpy.save(weights, {"columns": json.dumps(about)}))

    def save(self, file: Path) -> Saved:
        networks = {part: network.state() for part, network in self._networks.items()}
        content = packed({"networks": networks, "latest": self._latest, "data": self._digest()})
        write_atomically(file, content, durable=True)
        return Saved(hashlib.sha256(content).hexdigest())

    def restore(self, file: Path, saved: Saved) -> None:
        content = file.read_bytes() if file.is_file() else b""
        if hashlib.sha256(content).hexdigest() != saved.digest:
            raise InputError(
                f"{file}: is missing or damaged. Delete {file.parent} to resume from the start."
            )
        state = unpacked(content)
        if state["data"] != self._digest():
            raise InputError(
                f"sites.{self._name}: its matched people or their values have changed since the "
                "run began. Put the sites' tables back as they were, or start a new run."
            )
        for part, network in self._networks.items():
            network.restore(state["networks"][part])
        self._latest = state["latest"]

    def _digest(self) -> str:
        inputs = self.inputs
        digest = hashlib.sha256(repr((inputs.names, inputs.centre, inputs.spread)).encode())
        for rows in (inputs, self.targets) if self._name == self._job.label else (inputs,):
            digest.update(rows.train.tobytes() + rows.test.tobytes())
        return digest.hexdigest()
