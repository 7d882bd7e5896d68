"""Weights & Biases, in a run of its own beside any that the user has open."""

import json
import os
from pathlib import Path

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
        self._mark = run.folder / ".wandb.json"
        self.rounds = self._offline_rounds() if self._run.offline else max(self._run.step - 1, 0)

    def log(self, number: int, metrics: Metrics) -> None:
        self._run.log(metrics, step=number, commit=True)

    def close(self, status: str, number: int, final: Metrics) -> None:
        self._run.summary.update(final)
        self._run.finish(exit_code=int(status != "finished"))
        self._remember(number)

    def _offline_rounds(self) -> int:
        """There is no server to ask, so the run's folder says how far the closed files go.

        A file that was open when the run was killed has lost an unknown number of rounds. It is
        set aside, and all of its rounds are sent again.
        """
        mark = json.loads(self._mark.read_bytes()) if self._mark.exists() else {}
        if (torn := mark.get("open")) and Path(torn).exists():
            Path(torn).rename(f"{torn}.killed")
        rounds: int = mark.get("rounds", 0)
        self._remember(rounds, str(Path(self._run.settings.sync_file).resolve()))
        return rounds

    def _remember(self, rounds: int, open_file: str | None = None) -> None:
        mark = json.dumps({"rounds": rounds, "open": open_file})
        write_atomically(self._mark, mark.encode(), durable=True)
