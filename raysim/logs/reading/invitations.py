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
    if is_asynchronous:
        notes.append("The log's work overlaps its rounds, so each is read as an asynchronous step.")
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
    if are_numbers := flags(pc.match_substring_regex(written, r"^-?\d{1,15}(\.0*)?$")).all():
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
    # Numbers that follow the times but for a few are the better guide, as a clock can be set back.
    if not np.isnan(first).any() and (np.diff(first) < 0).sum() > are_numbers * len(names) / 10:
        order = np.argsort(first, kind="stable")
        names, columns["round"] = names[order], np.argsort(order).astype(np.int32)[columns["round"]]
    _check_numbers_do_not_repeat(columns, names)
    return names


def _check_numbers_do_not_repeat(columns: dict[str, Array], names: Array) -> None:
    """Refuses a round that ended work before a later round did, and began more work after that."""
    times = [columns[name] for name in ("selected_at", "ended_at") if name in columns]
    apart, is_accepted = 1 if len(times) == 2 else _FAR_APART, columns["outcome"] <= Outcome.PARTIAL
    if not times or len(names) <= apart:
        return
    number = columns["round"][is_accepted]
    first = by_round(np.fmin, times[-1][is_accepted], number, len(names))
    later = np.append(first[apart:], np.full(apart, np.nan))
    again = np.bincount(number[times[0][is_accepted] > later[number]], minlength=len(names))
    is_repeated = (first < later) & (again > np.bincount(number, minlength=len(names)) / 4)
    if is_repeated.any():
        at = int(np.argmax(is_repeated))
        raise InputError(
            f"Round {names[at]} has accepted updates from both before and after round "
            f"{names[at + apart]}. If round numbers start again, as in a second run or after a "
            "restart from a checkpoint, keep the rows that counted, or renumber the rounds so that "
            "they keep rising. An asynchronous log needs both selected_at and ended_at."
        )


def _is_asynchronous(columns: dict[str, Array], rounds: int) -> bool:
    """Whether most rounds have work that began well before the last one ended."""
    if not ({"selected_at", "ended_at"} <= columns.keys() and rounds > 1):
        return False
    is_accepted = columns["outcome"] <= Outcome.PARTIAL
    number = columns["round"][is_accepted]
    begun = by_round(np.fmin, columns["selected_at"][is_accepted], number, rounds)
    ended = by_round(np.fmax, columns["ended_at"][is_accepted], number, rounds)
    return bool((ended[:-1] - begun[1:] > (ended - begun)[1:] / 4).mean() > 0.5)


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
    blank, outcome = np.full(len(rows), np.nan), columns["outcome"][rows]
    selected, ended = (
        columns[n][rows] if n in columns else blank for n in ("selected_at", "ended_at")
    )
    if "selected_at" in columns:  # One row may have the start, and another the end.
        latest = pd.Series(selected).groupby(key).transform("max").to_numpy()
        columns["selected_at"][rows] = selected = np.where(np.isnan(selected), latest, selected)
    selected = np.nan_to_num(selected, nan=-1)

    is_accepted, is_stopped = (
        outcome <= Outcome.PARTIAL,
        np.isin(outcome, [Outcome.LATE, Outcome.SURPLUS]),
    )
    rank = np.select([outcome == OPEN, is_accepted | (outcome == Outcome.ABANDONED)], [0, 3], 2)
    if is_stopped.any():  # An upload can still land after the server has given its attempt up.
        stops = pd.Series(np.where(is_stopped, np.nan_to_num(ended, nan=-1), np.inf))
        stopped_at = stops.groupby([key, selected]).transform("min").to_numpy()
        rank[is_accepted & (stopped_at < np.inf) & ~(ended < stopped_at)] = 1
    ranks = [
        np.where(is_accepted, OPEN - outcome, outcome),
        selected,
        np.nan_to_num(ended, nan=-1),
        rank,
    ]
    # In an asynchronous step a client can work twice.
    rising = np.lexsort([*ranks, *([selected] if is_asynchronous else []), key])
    order[places] = rows[rising]
    if is_asynchronous:
        is_same[places[:-1]] &= np.diff(selected[rising]) == 0
    if extra := int((columns["outcome"][order[is_same]] != OPEN).sum()):
        notes.append(
            f"Of the log's rows, {extra:,} repeat a client in a round, as copies or as retries. "
            "Each invitation counts once: by its attempt that arrived, or else by its last."
        )
    if landed := int((rank == 1).sum()):
        notes.append(
            f"In {landed:,} of those, an update arrives that another row marks as late or surplus. "
            "Such an update does not count as accepted."
        )
    return np.asarray(order[~is_same])


def _closed(with_open: Array, names: Array, notes: list[str]) -> Bools:
    """[rounds] `with_open` has the round of each invitation that never ended."""
    is_closed: Bools = np.bincount(with_open, minlength=len(names)) == 0
    unclosed = [str(name) for name in names[~is_closed]]
    if len(unclosed) > max(2, len(names) // 10) or not is_closed.any():
        raise InputError(
            f"In {len(unclosed):,} of the log's {len(names):,} rounds some client's outcome is "
            f"blank or open: {some_of(unclosed)}. Such a round is left out, as it never closed. If "
            "those clients were lost, give --outcome blank=dropped or open=dropped."
        )
    if unclosed:
        rounds, they = ("Rounds", "they are") if unclosed[1:] else ("Round", "it is")
        notes.append(f"{rounds} {some_of(unclosed)} never closed, so {they} left out.")
    return is_closed
