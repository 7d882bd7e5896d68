"""A run's updates table as round logs again, with as much of them as the tracer reads."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from raysim.schedule.log import Outcome, RoundLog


def accepted_logs(
    folder: Path, rounds: int, server_scale: Callable[[int], float]
) -> Iterator[RoundLog]:
    """The accepted updates of each round, for this many rounds from the start."""
    table = pq.read_table(
        folder / "updates.parquet", filters=[("outcome", "in", ["complete", "partial"])]
    )
    numbers = ("round", "client", "staleness", "steps_done", "weight", "progress", "survived", "lr")
    columns = {name: table[name].to_numpy() for name in numbers if name in table.column_names}
    ends = columns["round"].searchsorted(np.arange(rounds + 1), "right")
    for number in range(1, rounds + 1):
        own = {name: each[ends[number - 1] : ends[number]] for name, each in columns.items()}
        clients, steps = own["client"], own["steps_done"]
        yield RoundLog(
            number=number,
            start=0,
            length=0,
            deadline=0,
            present=clients,
            eligible=clients,
            clients=clients,
            outcome=np.full(len(clients), Outcome.COMPLETE),
            staleness=own["staleness"],
            steps_assigned=steps,
            steps_done=steps,
            worked=0 * steps,
            needed=0 * steps,
            lr=own.get("lr"),
            weight=own["weight"],
            progress=own["progress"],
            server_scale=server_scale(number),
            survived=own["survived"],
        )
