"""The audit, as a function of round logs and a table of clients. It knows of no job or fleet."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from raysim.audit.funnel import Funnel
from raysim.schedule.ledger import Ledger
from raysim.schedule.log import RoundLog
from raysim.util.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class ClientTable:
    """Every client, accepted or not. Arrays are [clients], by the numbers that the logs use."""

    rows: Ints
    segment: Ints  # numbered from 0


class Influence(Protocol):
    """Follows the logs to say whose model it is. That takes the rules, so the caller brings it."""

    def add(self, log: RoundLog) -> None: ...

    def influence(self) -> Floats:
        """[segments] NaN if it is not known."""


class Audit:
    def __init__(self, clients: ClientTable, tracer: Influence) -> None:
        self._clients, self._tracer = clients, tracer
        self.ledger = Ledger(clients.rows)
        self._funnel = Funnel(clients.rows / clients.rows.sum())

    def add(self, log: RoundLog) -> None:
        self.ledger.add(log)
        self._funnel.add(log)
        self._tracer.add(log)

    def over(self, logs: Iterable[RoundLog]) -> Self:
        for log in logs:
            self.add(log)
        return self

    def of_clients(self) -> dict[str, Array]:
        """The audit's columns of clients.parquet."""
        counts = ("eligible", "selected", "accepted", "effective_weight")
        return {name: getattr(self.ledger, name) for name in counts} | self._funnel.shares()

    def of_segments(self) -> dict[str, Array]:
        """The audit's columns of audit.parquet."""
        segment = self._clients.segment
        return {
            "clients": np.bincount(segment),
            "rows": np.bincount(segment, self._clients.rows),
            "never_heard": np.bincount(segment, self.ledger.accepted == 0),
            **{stage: np.bincount(segment, each) for stage, each in self._funnel.shares().items()},
            "influence": self._tracer.influence(),
        }

    def state(self) -> dict[str, Any]:
        return {"ledger": self.ledger.state()} | self._funnel.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger.restore(state["ledger"])
        self._funnel.restore(state)
