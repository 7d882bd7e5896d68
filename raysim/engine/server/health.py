"""Stop a run that can come to nothing: every client keeps failing, or the model has diverged."""

from collections.abc import Callable

import numpy as np

from raysim.engine.messages import LOST, NOT_FINITE
from raysim.job.schema.job import Job
from raysim.results.state import State
from raysim.schedule.log import Outcome, RoundLog
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import DivergedError, RunError

# So many rounds in a row, over so many clients that a small cohort cannot cause it by chance.
_ROUNDS, _CLIENTS, _ROUNDS_WHOEVER = 5, 20, 50
_SUSPICIOUS_LOSS, _RISE = 1e6, 1e6


class Health:
    def __init__(self, job: Job, losses_at_start: Callable[[Ints], Floats]) -> None:
        self._enough_clients = min(_CLIENTS, job.clients)
        self._advice = "Lower local.lr or server.lr."
        if job.privacy and (noise := job.privacy.noise_multiplier):
            self._advice = (
                f"If the cause is the privacy noise, at a multiplier of {noise:g}, lower "
                "server.lr, privacy.clip or privacy.noise_multiplier, or raise privacy.epsilon. "
                "Otherwise lower local.lr."
            )
        self._losses_at_start = losses_at_start
        self._streak, self._clients, self._error = 0, set[int](), ""
        self._has_worked = False

    def state(self) -> State:
        return {"has worked": self._has_worked, "error": self._error}  # A resume gets a new streak.

    def restore(self, state: State) -> None:
        self._has_worked, self._error = state["has worked"], state["error"]

    def check_step(self, log: RoundLog, moved: float) -> None:
        accepted = log.accepted
        diverged = f"The model diverged in round {log.number}"
        if not np.isfinite(moved):
            raise DivergedError(f"{diverged}. {self._advice}")
        assert log.loss_rms is not None
        if accepted.any() and (loss := log.loss_rms[accepted].min()) > _SUSPICIOUS_LOSS:
            # A loss has no natural scale, so it is held against the first model's on the same rows.
            first = self._losses_at_start(np.unique(log.clients[accepted])[:_CLIENTS]).max()
            if loss > _RISE * max(first, 1):
                raise DivergedError(
                    f"{diverged}: a loss of {first:.3g} is now {loss:.3g}. {self._advice}"
                )

    def check_round(self, log: RoundLog, first_error: str | None) -> None:
        if log.uploaded.any():
            self._streak, self._clients, self._has_worked = 0, set(), True
        elif first_error and not first_error.endswith(LOST):  # The caller counts those.
            self._streak, self._error = self._streak + 1, first_error
            self._clients.update(log.clients[log.outcome == Outcome.FAILED])
        is_everyone = len(self._clients) >= self._enough_clients
        if self._streak >= (_ROUNDS if is_everyone else _ROUNDS_WHOEVER):
            raise self._stop(f"Every client failed for {self._streak} rounds in a row")

    def check_end(self) -> None:
        if self._error and not self._has_worked:
            raise self._stop("Every client that trained failed")

    def _stop(self, what: str) -> RunError:
        said = f"{what}. The last error: {self._error}"
        if self._error.endswith(NOT_FINITE):
            return DivergedError(f"{said} The model may have diverged. {self._advice}")
        return RunError(said)
