"""The tracer: the same rules on the same timeline, over a quadratic model.

The model has one coordinate per segment. It starts at 0, and each client pulls it toward the
one-hot target of its segment. A coordinate is then the part of the model that comes from that
segment.
"""

import bdb
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from raysim.audit.funnel import scaled
from raysim.engine.tracing.coverage import Coverage
from raysim.engine.tracing.quadratic import QuadraticModel
from raysim.job.user_code.tracebacks import parted
from raysim.results.state import State
from raysim.rules.rule import having
from raysim.schedule.log import RoundLog
from raysim.training.local import Settings
from raysim.util.arrays import Floats, Ints

_UNFOLLOWED = 0.05  # of the rounds may be without credit, and then go by their weights
_OVERSHOOT = 1.25  # A model that is a mean of the clients' targets has coordinates that total 1.
_MOST_COORDINATES, _MOST_VALUES = 128, 2**24  # the latter over all the clients' state


class Tracer:
    def __init__(
        self, coverage: Coverage, settings: Settings, curvature: float, is_plan: bool
    ) -> None:
        sizes = [*settings.segment_sizes.values()]
        self._segment = np.repeat(np.arange(len(sizes)), sizes)
        self._coverage, self._settings, self._curvature = coverage, settings, curvature
        self._model = QuadraticModel(coverage.traced(), settings, curvature, self._segment)
        # An optimiser that was left out bounds the real step, so the tracer's must not overshoot.
        self._damped = bool(having(coverage.on_the_sum, "step"))
        self._is_plan, self._failure = is_plan, ""
        self._rounds_heard = self._rounds_unfollowed = 0
        #: Rules that the figures leave out, as there were no updates to measure them on.
        self.unmeasured = (
            [*dict.fromkeys([*coverage.measured, *coverage.unknown])] if is_plan else []
        )

    @property
    def unknown(self) -> str | None:
        """Why influence cannot be known, if it cannot."""
        if self._coverage.unknown and not self._is_plan:
            return " ".join(next(iter(self._coverage.unknown.items())))
        if self._rounds_unfollowed > _UNFOLLOWED * self._rounds_heard:
            return (
                "the derivative of the rule's aggregate does not say how far it follows each "
                "client, and the rule returns no credit of its own"
            )
        if self._failure:
            return f"the rules failed on the audit's test model {self._failure}"
        return None

    @property
    def traced(self) -> Floats:
        """[segments]"""
        return self._model.path[-1] * (np.nan if self.unknown else 1)

    def influence(self) -> Floats:
        """[segments] The mean over the later half of the rounds, scaled to total 1."""
        return _influence(self._model) * (np.nan if self._unknown_in_the_end else 1)

    def add(self, log: RoundLog) -> None:
        self._rounds_heard += bool(log.accepted.any())
        self._rounds_unfollowed += not log.has_credit
        try:
            self._model.step(log, self._damped)
        except bdb.BdbQuit:
            raise
        except Exception as error:  # The real model may be fine, so the run goes on.
            self._fall_back(f"in round {log.number}: {parted(str(error))[0].rstrip('.')}")
            self._model.step(log, self._damped)

    def of_clients(self, logs: Iterable[RoundLog], effective: Floats) -> Floats | None:
        """[clients] Each one's influence, where weights do not give it. It reads all the logs.

        `effective` is [clients]. In a large fleet, clients of one segment whose effective weights
        are about the same part of their fair share have one coordinate, and share it by their rows.
        """
        heard, rows = np.flatnonzero(effective), self._settings.rows
        if not (self._coverage.by_client and len(heard)) or self._unknown_in_the_end:
            return None
        count = int(np.clip(_MOST_VALUES // len(heard), 8, _MOST_COORDINATES))
        heard = heard[np.lexsort(((effective / rows)[heard], self._segment[heard]))]
        choice: Ints = np.zeros(len(rows), np.int64)
        choice[heard] = np.unique(np.arange(len(heard)) * count // len(heard), return_inverse=True)[
            1
        ]
        model = QuadraticModel(self._coverage.traced(), self._settings, self._curvature, choice)
        for log in logs:
            model.step(log, self._damped)
        shares = np.where(effective != 0, rows, 0)
        influence: Floats = (_influence(model) / np.bincount(choice, shares))[choice] * shares
        return influence

    def facts(self) -> dict[str, Any]:
        """What the finding needs, for run.json."""
        return {
            "method_remembers": self._coverage.remembers,
            "method_forgets": self._coverage.forgets,
            "weighs_by_history": self._coverage.weighs_by_history,
            "influence_unknown": self._unknown_in_the_end,
            "unmeasured_rules": self.unmeasured,
            "cutting_rules": self._coverage.cutting,
            "aggregating_rule": self._coverage.aggregating,
            "attacking_segments": self._coverage.attacking_segments,
        }

    def notes(self) -> list[str]:
        notes = []
        if left_out := ", ".join(map(str, self._coverage.on_the_sum)):
            notes.append(f"The tracer leaves out what is not linear: {left_out}.")
        if (measured := ", ".join(self._coverage.measured)) and not self._is_plan:
            notes.append(
                f"The ideal fleet's shares leave out the rules that need real updates: {measured}."
            )
        if not self._coverage.remembers and self.influence().min() < -0.02:
            notes.append(
                "A segment's influence is negative, so influence is unreliable here: at these "
                "rates and weights the tracer's model overshoots. Go by the effective shares."
            )
        if self._coverage.remembers:
            notes.append(
                "This method lets absent clients shape the model. Only influence shows that: the "
                "effective shares count only the accepted updates, and overstate the gap."
            )
        return notes

    def state(self) -> State:
        model = self._model
        return {
            "path": np.array(model.path),
            "failure": self._failure,
            "server": model.server.state,
            "clients": model.clients.states.chunk(0, math.inf) if model.clients else None,
            "rounds": (self._rounds_heard, self._rounds_unfollowed),
            "unmeasured": self.unmeasured,
        }

    def restore(self, state: State) -> None:
        if state["failure"]:
            self._fall_back(state["failure"])
        model, self.unmeasured = self._model, state["unmeasured"]
        model.path, model.server.state = list(state["path"]), state["server"]
        self._rounds_heard, self._rounds_unfollowed = state["rounds"]
        if model.clients and state["clients"]:
            model.clients.states.restore(*state["clients"])

    @property
    def _unknown_in_the_end(self) -> str | None:
        """Under a method that remembers, weights cannot stand in for a tracer that went astray."""
        later = _later_mean(self._model)
        if self.unknown or not self._coverage.remembers:
            return self.unknown
        if later.min() > -0.02 * later.sum() - 1e-12 and later.sum() < _OVERSHOOT:
            return None
        return (
            "the method overshoots on the audit's test model, as it does when its rates are high "
            "or the updates that it remembers are very old"
        )

    def _fall_back(self, failure: str) -> None:
        self._failure, path = failure, self._model.path
        self._model = QuadraticModel([], self._settings, self._curvature, self._segment)
        self._model.path = path


def _influence(model: QuadraticModel) -> Floats:
    return scaled(_later_mean(model))


def _later_mean(model: QuadraticModel) -> Floats:
    rounds = len(model.path) - 1
    mean: Floats = np.mean(model.path[1 + rounds // 2 :] or model.path, axis=0)
    return mean
