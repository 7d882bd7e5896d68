"""What each of a log's invitations counted for, from whichever columns the log has."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raysim.audit.funnel import ratio
from raysim.logs.deployment import Deployment
from raysim.schedule.log import surviving
from raysim.util.arrays import Floats

_AT_ONCE = 2**19  # invitations


@dataclass(frozen=True)
class Counted:
    """Arrays are for the invitations in `span`."""

    span: slice
    weight: Floats
    progress: Floats
    survived: Floats

    @property
    def effective(self) -> Floats:
        return self.weight * self.progress

    @property
    def got(self) -> Floats:
        return self.effective * self.survived


class Weights:
    """It works them out some at a time, as a long log has no room for more columns."""

    def __init__(self, deployment: Deployment) -> None:
        self._invitations, self._rows = deployment.invitations, deployment.roster.rows
        columns, accepted = self._invitations.columns, self._invitations.accepted
        given = columns.get("weight")
        #: Whether the log's weights are counts, such as rows, which a round scales to total 1.
        self.are_counts = given is not None and bool(
            np.all((given >= 1) | (given == 0), where=accepted)
        )
        self._totals = None
        if given is None or self.are_counts:
            self._totals = np.zeros(self._invitations.rounds)
            for span in self._spans():
                np.add.at(self._totals, self._invitations.round[span], self._unscaled(span))
        steps = columns.get("steps_done")
        self._most_steps = 1.0 if steps is None else steps.max(where=accepted, initial=0) or 1.0

    def __iter__(self) -> Iterator[Counted]:
        return map(self.of, self._spans())

    def of(self, span: slice) -> Counted:
        columns, accepted = self._invitations.columns, self._invitations.accepted[span]
        weight = self._unscaled(span)
        if self._totals is not None:
            weight = ratio(weight, self._totals[self._invitations.round[span]], otherwise=0)
        progress = survived = np.ones(len(weight))
        if "progress" in columns:
            progress = columns["progress"][span]
        elif "steps_done" in columns:
            progress = columns["steps_done"][span] / self._most_steps
        if "survived" in columns:
            survived = surviving(columns["survived"][span])
        return Counted(span, weight, np.where(accepted, progress, 0), survived)

    def _unscaled(self, span: slice) -> Floats:
        invitations = self._invitations
        given = invitations.columns.get("weight")
        weight = self._rows[invitations.client[span]] if given is None else given[span]
        return np.where(invitations.accepted[span], weight, 0.0)

    def _spans(self) -> Iterator[slice]:
        return (slice(at, at + _AT_ONCE) for at in range(0, len(self._invitations.round), _AT_ONCE))
