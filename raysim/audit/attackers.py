"""Attackers have no claim to a share, so a finding is drawn from the honest clients alone."""

import numpy as np
import pandas as pd

from raysim.results.run import RunTables
from raysim.results.tables import FUNNEL, IDEAL_FUNNEL
from raysim.util.arrays import Bools, Ints

_SHARES = [*FUNNEL, *IDEAL_FUNNEL, "influence", "ideal_influence", "expected_after_gates"]


def is_honest(run: RunTables, table: pd.DataFrame) -> Bools:
    """[rows] Of one of the run's tables that has a `segment`."""
    return ~table["segment"].isin(run.info.get("attacking_segments", [])).to_numpy()


def among_honest(run: RunTables, table: pd.DataFrame) -> pd.DataFrame:
    """Its table of segments or of clients without the attackers, and with shares that total 1."""
    if (honest := is_honest(run, table)).all():
        return table
    table = table[honest].reset_index(drop=True)
    shares = table.columns.intersection(_SHARES)
    table[shares] /= table[shares].sum().replace(0, 1)
    return table


def of_honest(run: RunTables, table: pd.DataFrame) -> pd.DataFrame:
    """The honest clients' rows of a table with a `client`, numbered as `among_honest` has them."""
    if (honest := is_honest(run, run.clients)).all():
        return table
    client: Ints = table["client"].to_numpy(int)
    own: Bools = honest[client]
    return table.assign(client=(np.cumsum(honest) - 1)[client]).loc[own].reset_index(drop=True)


def honest_costs(run: RunTables) -> pd.DataFrame:
    return run.costs.loc[is_honest(run, run.costs)]


def attackers_of(run: RunTables) -> pd.DataFrame:
    """Their rows of the audit table, by segment."""
    return run.audit[~is_honest(run, run.audit)].set_index("segment")
