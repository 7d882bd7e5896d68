"""The three measures of how far a run has come: rounds, simulated time and bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from raysim.audit.run import Run
from raysim.fleet.ticks import unit_for
from raysim.report.terminal.console import unit_of_size
from raysim.util.errors import InputError

By = Literal["round", "time", "bytes"]


@dataclass(frozen=True)
class Along:
    by: By
    title: str
    unit: float

    @classmethod
    def of(cls, by: By, runs: Sequence[Run]) -> Self:
        """In a unit that suits these runs."""
        if by not in get_args(By):
            raise InputError(f'by must be "round", "time" or "bytes", not {by!r}.')
        if by == "round":
            return cls(by, "round", 1)
        most = max(cls(by, "", 1).by_round(run).to_numpy().max(initial=0) for run in runs)
        name, unit = unit_for(most) if by == "time" else unit_of_size(most)
        return cls(by, f"simulated time, {name}" if by == "time" else f"{name} sent", unit)

    def by_round(self, run: Run) -> pd.Series:
        """At each round's end."""
        rounds = run.rounds.set_index("round", drop=False)
        sent = (rounds["bytes_down"] + rounds["bytes_up"]).cumsum()
        return {"round": rounds["round"], "time": rounds["end"], "bytes": sent}[self.by] / self.unit

    def curve(self, run: Run, segment: str | None, column: str) -> pd.Series:
        """The scores of a segment, or of all clients, indexed by how far the run had come."""
        table = run.rounds if segment is None else run.segments[run.segments["segment"] == segment]
        table = table.dropna(subset=column)
        return table[column].set_axis(table["round"].map(self.by_round(run)).to_numpy(float))

    def mark(self, axes: Axes) -> None:
        if self.by == "round":
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
