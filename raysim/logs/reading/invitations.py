"""From a log's rows to its invitations: in order, each once, and only of rounds that closed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from raysim.logs.reading.numbering import natural_order
from raysim.logs.reading.rows import OPEN, Rows
from raysim.schedule.log import Outcome
from raysim.tabular.grid import Column, flags
from raysim.util.arrays import Array, Bools, Floats, Ints
from raysim.util.errors import InputError, some_of

_FAR_APART = 5  # rounds, between which no real round's updates overlap


@dataclass(frozen=True)
class Invitations:
    """Sorted by round and then by client. Rounds are numbered from 0, in the order of time."""

    columns: dict[str, Array]  # [invitations] as in `Rows`
    round_names: Array  # [rounds] the log's own
    starts: Floats | None  # [rounds] if the log gives them
    is_asynchronous: bool  # whether work that began before one round ends in a later one
    notes: list[str]

    @property
    def rounds(self) -> int:
        return len(self.round_names)

    @property
    def round(self) -> Array:
        return self.columns["round"]

    @property
    def client(self) -> Array:
        return self.columns["client"]

    @property
    def outcome(self) -> Array:
        return self.columns["outcome"]

    @cached_property
    def accepted(self) -> Bools:
        return self.outcome <= Outcome.PARTIAL

    @cached_property
    def counts(self) -> Ints:
        """[rounds, outcomes]"""
        cells = self.round * np.int64(len(Outcome)) + self.outcome
        return np.bincount(cells, minlength=self.rounds * len(Outcome)).reshape(self.rounds, -1)

    @cached_property
    def cohorts(self) -> Ints:
        """[rounds] How many were invited."""
        return np.asarray(self.counts.sum(axis=1))


def invitations_of(rows: Rows, clients: int) -> Invitations:
    """It takes over the rows' arrays, and replaces them one at a time to save memory."""
    columns, notes = rows.columns, list[str]()
    names = _order_rounds(columns, rows.round_names)
    is_asynchronous = _is_asynchronous(columns, len(names))
    starts = _starts(columns, len(names), is_asynchronous)
    kept = _one_row_each(columns, clients, is_asynchronous, notes)
    is_closed = _closed(columns["round"][kept[columns["outcome"][kept] == OPEN]], names, notes)
    kept = kept if is_closed.all() else kept[is_closed[columns["round"][kept]]]
    for name in columns:
        columns[name] = columns[name][kept]
    columns["round"] = (np.cumsum(is_closed, dtype=np.int32) - 1)[columns["round"]]
    starts = None if starts is None or np.isnan(starts[is_closed]).any() else starts[is_closed]
    return Invitations(columns, names[is_closed], starts, is_asynchronous, notes)


def by_round(how: np.ufunc, values: Floats, number: Array, rounds: int) -> Floats:
    """[rounds] `np.fmin` or `np.fmax` of each one's values, or NaN if it has none."""
    result = np.full(rounds, np.nan)
    how.at(result, number, values)
    return result


def _order_rounds(columns: dict[str, Array], written: Column) -> Array:
    """Renumber the rounds by time, or else by name. Returns their names in that order."""
    if flags(pc.match_substring_regex(written, r"^-?\d{1,15}(\.0*)?$")).all():
        numbers = written.cast("float64").to_numpy().astype(np.int64)
        names, number = np.unique(numbers, return_inverse=True)
    else:
        order = natural_order(written)
        names, number = written.take(order).to_numpy(zero_copy_only=False), np.argsort(order)
    columns["round"] = number.astype(np.int32)[columns["round"]]
    first = np.full(len(names), np.nan)
    for name in ("selected_at", "ended_at"):
        if name in columns:
            own = by_round(np.fmin, columns[name], columns["round"], len(names))
            first = np.where(np.isnan(own), first, own)
    if not np.isnan(first).any() and (np.diff(first) < 0).any():
        order = np.argsort(first, kind="stable")
        names, columns["round"] = names[order], np.argsort(order).astype(np.int32)[columns["round"]]
    _check_numbers_do_not_repeat(columns, names)
    return names


def _check_numbers_do_not_repeat(columns: dict[str, Array], names: Array) -> None:
    times = columns.get("ended_at")
    if times is None or len(names) < 3:
        return
    is_accepted, apart = columns["outcome"] <= Outcome.PARTIAL, min(_FAR_APART, len(names) - 1)
    first, last = (
        by_round(how, times[is_accepted], columns["round"][is_accepted], len(names))
        for how in (np.fmin, np.fmax)
    )
    overlaps = last[:-apart] > first[apart:]
    if overlaps.mean() > 0.1:
        at = int(np.argmax(overlaps))
        raise InputError(
            f"Round {names[at]} has accepted updates from both before and after round "
            f"{names[at + apart]}, and so have others. If the log holds several runs whose round "
            "numbers start again, audit one at a time, or number the rounds on."
        )


def _is_asynchronous(columns: dict[str, Array], rounds: int) -> bool:
    if not ({"selected_at", "ended_at"} <= columns.keys() and rounds > 1):
        return False
    is_accepted = columns["outcome"] <= Outcome.PARTIAL
    number = columns["round"][is_accepted]
    begun = by_round(np.fmin, columns["selected_at"][is_accepted], number, rounds)
    ended = by_round(np.fmax, columns["ended_at"][is_accepted], number, rounds)
    return bool((begun[1:] < ended[:-1]).mean() > 0.5)


def _starts(columns: dict[str, Array], rounds: int, is_asynchronous: bool) -> Floats | None:
    if "selected_at" not in columns:
        return None
    starts = by_round(np.fmin, columns["selected_at"], columns["round"], rounds)
    if is_asynchronous:  # A server step begins as the one before it ends.
        ends = by_round(np.fmax, columns["ended_at"], columns["round"], rounds)
        starts = np.append(np.nanmin(starts), ends[:-1])
    return starts


def _one_row_each(
    columns: dict[str, Array], clients: int, is_asynchronous: bool, notes: list[str]
) -> Ints:
    """The rows that count, in order. Which they are does not depend on the order of the file."""
    key = columns["round"] * np.int64(clients) + columns["client"]
    order = np.argsort(key, kind="stable")
    key = key[order]
    is_same = np.append(key[1:] == key[:-1], False)  # as the next
    if not is_same.any():
        return order
    places = np.flatnonzero(is_same | np.roll(is_same, 1))
    key, rows = key[places], order[places]
    outcome, selected = columns["outcome"][rows], columns.get("selected_at")
    has_arrived = (outcome <= Outcome.PARTIAL) | (outcome == Outcome.ABANDONED)
    ranks = [np.where(outcome <= Outcome.PARTIAL, OPEN - outcome, outcome)]
    ranks += [
        np.nan_to_num(columns[n][rows], nan=-1) for n in ("selected_at", "ended_at") if n in columns
    ]
    ranks.append(has_arrived.astype(np.int8) + (outcome != OPEN))
    if is_asynchronous and selected is not None:  # There, a client can work twice in one step.
        ranks.append(np.nan_to_num(selected[rows], nan=-1))
    order[places] = rows = rows[np.lexsort([*ranks, key])]
    if is_asynchronous and selected is not None:
        is_same[places[:-1]] &= ~(selected[rows[1:]] > selected[rows[:-1]])
    elif selected is not None:  # One row may have the start, and another the end.
        latest = pd.Series(selected[rows]).groupby(key).transform("max").to_numpy()
        selected[rows] = np.where(np.isnan(selected[rows]), latest, selected[rows])
    if extra := int((columns["outcome"][order[is_same]] != OPEN).sum()):
        notes.append(
            f"Of the log's rows, {extra:,} repeat a client in a round, as copies or as retries. "
            "Each invitation counts once: by its attempt that arrived, or else by its last."
        )
    return np.asarray(order[~is_same])


def _closed(with_open: Array, names: Array, notes: list[str]) -> Bools:
    """[rounds] `with_open` has the round of each invitation that never ended."""
    is_closed: Bools = np.bincount(with_open, minlength=len(names)) == 0
    unclosed = [str(name) for name in names[~is_closed]]
    if len(unclosed) > max(2, len(names) // 10) or not is_closed.any():
        raise InputError(
            f"In {len(unclosed):,} of the log's {len(names):,} rounds some client's outcome is "
            f"blank or open: {some_of(unclosed)}. A round with one is left out, as it never "
            "closed. If those clients were lost, give --outcome blank=dropped or open=dropped."
        )
    if unclosed:
        rounds, they = ("Rounds", "they are") if unclosed[1:] else ("Round", "it is")
        notes.append(f"{rounds} {some_of(unclosed)} never closed, so {they} left out.")
    return is_closed
