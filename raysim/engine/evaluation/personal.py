"""At a run's end: each client's own model beside the shared one, on its rows and on others'."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from raysim.engine.client.shard_store import CLIENTS_AT_ONCE
from raysim.engine.evaluation.sample import scored_clients
from raysim.engine.evaluation.scores import Scoreboard, joined
from raysim.engine.messages import CHUNK_BYTES, Clients, OwnModels, Scores, Weights
from raysim.engine.setup import Setup
from raysim.models.flat import Layout
from raysim.results import personal
from raysim.results.tables import ON_OTHERS
from raysim.util.arrays import Array, Floats, Ints, end_to_end


@dataclass(frozen=True)
class Personalized:
    own_rows: Scores
    others_rows: Scores  # its means are ON_OTHERS


def personalize(
    setup: Setup,
    clients: Clients,
    module: nn.Module,
    shared: Weights,
    tell: Callable[[float], None],
) -> Personalized | None:
    """A few at a time, so that their models never fill the memory. `tell` gets the share done."""
    scored = scored_clients(setup.job, setup.data_summary)
    if not len(scored):
        return None
    size = int(np.clip(CHUNK_BYTES // shared.nbytes, 1, CLIENTS_AT_ONCE))
    own_rows, others_rows = [], []
    saves = setup.job.personalization and setup.job.personalization.save
    with personal.writing(setup.folder) if saves else contextlib.nullcontext() as folder:
        for some in np.split(scored, range(size, len(scored), size)):
            tell(float(scored.searchsorted(some[0]) / len(scored)))
            made = clients.personalize(shared, some)
            own_rows += [scores for _, scores in made]
            models = end_to_end([each for each, _ in made])
            if folder:
                _save(folder, Layout(module), models)
            rows, *sums = np.sum(clients.compare(shared, models), axis=0).T
            means = np.array(sums)[:, rows > 0] / rows[rows > 0]
            others_rows.append(
                Scores(models.clients[rows > 0], dict(zip(ON_OTHERS, means, strict=True)))
            )
    return Personalized(joined(own_rows), joined(others_rows))


def _save(folder: Path, layout: Layout, models: OwnModels) -> None:
    for place, client in enumerate(models.clients.tolist()):
        own = models[place]
        views = layout.views(torch.tensor(own.parameters))
        tensors = views | layout.buffers(torch.tensor(own.buffers))
        personal.file_in(folder, client).write_bytes(safetensors.torch.save(tensors))


def personal_columns(
    setup: Setup, segment: Ints, found: Personalized | None
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """For the clients and for the segments. They are NaN if the run did not reach its end."""
    own, others = Scoreboard(setup, segment, "personal_"), Scoreboard(setup, segment, "", ON_OTHERS)
    if found:
        own.scores, others.scores = found.own_rows, found.others_rows
    return own.of_clients() | others.of_clients(), own.of_segments() | others.of_segments()


def personal_notes(setup: Setup, heard: Array, found: Personalized | None) -> list[str]:
    """`heard` is [clients]: how many of each one's updates were accepted."""
    keys, notes = setup.job.personalization, []
    if keys and not setup.data_summary.test_rows.any():
        notes.append("Personal models are made only to be scored, and there are no test rows.")
    if keys and found:
        if not keys.method and (absent := (heard[found.own_rows.clients] == 0).sum()):
            notes.append(
                "Clients that never had an update accepted have only the shared model: "
                f'{absent:,}. personalization.method = "finetune" gives them their own.'
            )
        if keys.save and (unsaved := len(heard) - len(found.own_rows.clients)):
            notes.append(
                "Clients with no saved personal model, as they have no test rows or lie outside "
                f"evaluate.sample: {unsaved:,}."
            )
        if broken := (~np.isfinite(found.own_rows.means["loss"])).sum():
            rate = "personalization.lr" if keys.method else "local.lr, or the method's parameters"
            notes.append(f"Personal models that diverged: {broken:,}. Lower {rate}.")
    return notes
