"""A schedule decides who works when. It plays the run one server step at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from raysim.job.schema.method import Method

if TYPE_CHECKING:
    from raysim.schedule.synchronous.step import SyncStep


class Schedule(Method):
    """The base of a schedule, which decides when clients work and when the server takes a step.

    One object lasts the run, and its attributes are saved in checkpoints.
    """

    #: Whether a client's work can outlast a server step.
    asynchronous: ClassVar[bool] = False

    def play(self, step: Any) -> None:
        """Have clients work until the server is to step on the updates that have arrived.

        `step` is an `AsyncStep` if the schedule is asynchronous, and otherwise a `SyncStep`.
        """
        raise NotImplementedError


class Rounds(Schedule):
    """The default: one round for each step, by the job's `[round]` keys."""

    keeps_privacy = True

    def play(self, step: SyncStep) -> None:
        step.run_round()
