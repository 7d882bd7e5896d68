"""A finished run as a deployment would have recorded it: a log, a roster and an online table."""

from pathlib import Path

import numpy as np
import pandas as pd

from raysim.engine.timeline import timeline_for
from raysim.experiment.prepare import Prepared
from raysim.fleet.ticks import ticks
from raysim.results.folder import all_or_nothing, fresh_folder
from raysim.results.run import RunTables
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Bools
from raysim.util.errors import InputError

FILES = ("log.csv", "roster.csv", "online.csv")


def export(run: RunTables, prepared: Prepared, out: Path | None) -> Path:
    """`prepared` is the run's job."""
    tables = [_log(run), run.clients[["name", "rows", "segment"]], _online(run, prepared)]
    folder = out or fresh_folder(f"{run.path.name}-log")
    with all_or_nothing(folder, FILES) as draft:
        for file, table in zip(FILES, tables, strict=True):
            table.rename(columns={"name": "client"}).to_csv(draft / file, index=False)
    return folder


def _log(run: RunTables) -> pd.DataFrame:
    updates, rounds = run.updates, run.rounds.set_index("round")
    selected = updates["round"].map(rounds["start"])
    ended = selected + updates["seconds"]
    if run.info.get("asynchronous") or run.job["round"]["stragglers"] == "carry":
        raise InputError(
            f"{run.path}: is asynchronous or carries late work on, and its tables do not say when "
            "each client began, so it cannot be written as a log."
        )
    # A log has no column for the server's rate, which scales a round's progress.
    progress = (updates["effective_weight"] / updates["weight"]).fillna(updates["progress"])
    columns = {
        "round": updates["round"],
        "client": run.clients["name"].to_numpy()[updates["client"]],
        "outcome": updates["outcome"],
        "selected_at": selected,
        "ended_at": ended,
        "steps_done": updates["steps_done"],
        "weight": updates["weight"],
        "progress": progress,
    }
    is_cut = "survived" in updates and (updates["survived"].dropna() != 1).any()
    return pd.DataFrame(columns | ({"survived": updates["survived"]} if is_cut else {}))


def _online(run: RunTables, prepared: Prepared) -> pd.DataFrame:
    """A client that is eligible as a round begins is online until the next one does."""
    dispatcher, rounds = timeline_for(prepared.setup()).dispatcher, run.rounds
    names, cohorts = run.clients["name"].to_numpy(), run.updates.groupby("round").indices
    clients, effective = (run.updates[name].to_numpy() for name in ("client", "effective_weight"))
    since, spells, before = np.full(len(names), np.nan), [], (0, 0, 0)

    def end(who: Bools, time: float) -> None:
        spells.append(pd.DataFrame({"client": names[who], "start": since[who], "end": time}))
        since[who] = np.nan

    for number, start, close, eligible in rounds[["round", "start", "end", "eligible"]].itertuples(
        index=False
    ):
        opening = dispatcher.following(*before)
        if not isinstance(opening, Opening) or len(opening.eligible) != eligible:
            raise InputError(f"{run.path}: its job no longer gives round {number} the same fleet.")
        is_there = np.zeros(len(names), bool)
        is_there[opening.eligible] = True
        end(~is_there & ~np.isnan(since), start)
        since[is_there & np.isnan(since)] = start
        own = cohorts.get(number, np.arange(0))
        dispatcher.revise(clients[own], effective[own])
        before = (number, opening.start, ticks(close))
    end(~np.isnan(since), rounds["end"].iloc[-1] + 1)
    return pd.concat(spells).sort_values(["start", "client"])
