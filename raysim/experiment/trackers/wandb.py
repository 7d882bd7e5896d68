"""Weights & Biases, in a run of its own beside any that the user has open."""

import os

from wandb import init

from raysim.experiment.trackers.tracker import PROJECT, Description, Metrics
from raysim.results.folder import write_atomically


class WandB:
    def __init__(self, run: Description, id: str | None) -> None:
        self._run = init(
            id=id,
            resume="allow" if id else None,
            reinit="create_new",
            project=os.environ.get("WANDB_PROJECT") or PROJECT,
            name=run.name,
            group=run.sweep,
        )
        self._run.config.update(run.parameters, allow_val_change=True)
        self.id: str = self._run.id
        # Offline there is no server to ask how far the run has come.
        self._mark = run.folder / ".wandb-round"
        is_marked = id and self._run.offline and self._mark.exists()
        self.rounds = int(self._mark.read_bytes() or 0) if is_marked else max(self._run.step - 1, 0)

    def log(self, number: int, metrics: Metrics) -> None:
        self._run.log(metrics, step=number, commit=True)
        write_atomically(self._mark, str(number).encode())

    def close(self, status: str, number: int, final: Metrics) -> None:
        self._run.summary.update(final)
        self._run.finish(exit_code=int(status != "finished"))
