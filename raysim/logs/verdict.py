"""Which groups a log shows to be left out, beyond sampling noise. docs/logs.md gives the method.

A run's verdict takes out the noise that its job describes. A log has no job, so its noise is
measured from how much a group's share moves between stretches of the log.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from raysim.audit.funnel import ratio
from raysim.audit.groups import bins_of
from raysim.audit.verdict.judge import WATCHED, at_most, deviance
from raysim.logs.deployment import Deployment
from raysim.logs.updates import Weights
from raysim.util.arrays import Bools, Floats, Ints

_LEVEL = 0.01 / 3  # for each of three searches: segments, other columns and the least heard
_DOUBT = 0.02
_STRETCHES, _FEWEST_DAYS, _DAY = 10, 6, 86400
_FEW_VALUES, _MOST_GROUPS = 12, 1000
_FEW_CLIENTS = 200  # up to which each is judged by itself too
_SPLIT = ["least heard", "other"]
_ENOUGH_EACH = 20  # accepted updates of an average client, for a group with no name to show


@dataclass(frozen=True)
class Shortfall:
    """Of one way to group the clients."""

    by: str  # "segment", another column, or "client"
    group: Ints  # [clients]
    names: list[str]  # [groups]
    is_binned: bool
    order: Ints  # the groups, from the worst served
    short: int  # how many of the first are short beyond chance
    loss: float
    is_doubtful: bool  # whether some group could be getting under half its fair share
    share: float  # of the worst group, in the rounds that it was judged on
    is_from_halves: bool = False  # whether it was picked on one half and judged on the other

    @property
    def members(self) -> Bools:
        members: Bools = self.group == self.order[0]
        return members


@dataclass(frozen=True)
class Verdict:
    word: Literal["gap", "no gap", "too short", "not known"]
    by_segment: Shortfall
    gaps: list[Shortfall]  # the leading one first
    columns: list[str]  # the others that it looked at
    is_sparse: bool  # whether a group that no column names could be missed

    @property
    def leading(self) -> Shortfall:
        return self.gaps[0] if self.gaps else self.by_segment


def verdict_of(deployment: Deployment, weights: Weights, columns: pd.DataFrame) -> Verdict:
    """`columns` has what the clients can be grouped by, besides their segment."""
    roster, invitations = deployment.roster, deployment.invitations
    whole = _Stretches(deployment, weights, 0)
    by_segment = whole.judge("segment", roster.segment, roster.segment_names, _LEVEL)
    groupings = [*_groupings(columns)]
    by_column = [
        whole.judge(by, group, names, _LEVEL / len(groupings), is_binned)
        for by, group, names, is_binned in groupings
    ]
    found, is_one_doubtful = _least_heard(deployment, weights, whole.got.sum(axis=0)), False
    if len(roster) <= _FEW_CLIENTS:
        singly = whole.judge("client", np.arange(len(roster)), [""] * len(roster), _LEVEL / 2)
        others, is_one_doubtful = (
            ~np.isin(singly.group, singly.order[: singly.short]),
            singly.is_doubtful,
        )
        if singly.short:
            found.append(
                replace(whole.judge("client", others * 1, _SPLIT, 1), order=np.arange(2), short=1)
            )
    unnamed = max(found, key=lambda each: each.loss, default=None)
    named = sorted((each for each in by_column if each.short), key=lambda each: -each.loss)
    if by_segment.short:  # Segments lead, unless another column explains far more.
        named.insert(sum(each.loss > 2 * by_segment.loss for each in named), by_segment)
    is_wider = unnamed and unnamed.loss > 2 * max((each.loss for each in named), default=0)
    gaps = [*named, unnamed] if unnamed and is_wider else named

    is_sparse = bool(invitations.accepted.sum() < _ENOUGH_EACH * len(roster))
    has_groups = len(roster.segment_names) > 1 or bool(groupings)
    word: Literal["gap", "no gap", "too short", "not known"] = "no gap"
    if gaps or not whole.got.any():
        word = "gap"
    elif not roster.is_given:
        word = "not known"
    elif (
        is_one_doubtful
        or any(each.is_doubtful for each in (by_segment, *by_column))
        or (is_sparse and not has_groups)
    ):
        word = "too short"
    return Verdict(word, by_segment, gaps, [each.by for each in by_column], is_sparse)


class _Stretches:
    """What each client got in each stretch of the rounds from `first` on."""

    def __init__(self, deployment: Deployment, weights: Weights, first: int) -> None:
        invitations, rows = deployment.invitations, deployment.roster.rows
        stretch = _stretch_of(deployment, first)
        self.fair, self.got = rows / rows.sum(), np.zeros((stretch.max() + 1, len(rows)))
        squares = heard = 0.0
        for each in weights:
            own = stretch[invitations.round[each.span]]
            got = each.got[own >= 0]
            np.add.at(self.got, (own[own >= 0], invitations.client[each.span][own >= 0]), got)
            squares, heard = squares + float(got @ got), heard + int(np.count_nonzero(got))
        # Where nearly everyone is heard in every round, little is left to chance.
        absent = max(0.05, 1 - heard / (len(rows) * (invitations.rounds - first)))
        self._updates = self.got.sum() ** 2 / (squares or 1) / absent

    def judge(
        self, by: str, group: Ints, names: list[str], level: float, is_binned: bool = False
    ) -> Shortfall:
        fair = np.bincount(group, self.fair, len(names)).clip(max=1)
        got = np.array([np.bincount(group, each, len(names)) for each in self.got])
        totals, stretches = got.sum(axis=1, keepdims=True), len(got)
        share = got.sum(axis=0) / (totals.sum() or 1)
        part, freedom = ratio(share, fair), max(1, stretches - 1)
        spread = np.sqrt(((got - totals * share) ** 2).sum(axis=0) * stretches / freedom)
        error = np.maximum(spread / abs(totals.sum() or 1), 1e-12) if stretches > 1 else np.inf
        trials = np.full(len(names), self._updates)
        p_value = np.maximum(stdtr(freedom, (share - fair) / error), at_most(part, trials, fair))

        least = {"segment": 0.05, "client": 0.2}.get(by, 0.1)
        is_notable = (part < 1 - least) | ((by == "segment") & (fair - share > 0.02))
        is_short = is_notable & (p_value < level / len(names)) & (len(names) > 1)
        by_chance = np.sqrt(fair * (1 - fair) / max(self._updates, 1e-9))
        lowest = share - stdtrit(freedom, 1 - _DOUBT) * np.maximum(error, by_chance)
        is_doubtful = len(names) > 1 and bool(
            ((fair >= WATCHED - 1e-9) & (lowest < fair / 2)).any()
        )
        order = np.lexsort((share - fair, part.round(6), ~is_short))
        together = fair[is_short].sum(keepdims=True)
        loss = float(deviance(together, ratio(share[is_short].sum(keepdims=True), together))[0])
        short, worst = int(is_short.sum()), float(share[order[0]])
        return Shortfall(by, group, names, is_binned, order, short, loss, is_doubtful, worst)


def _stretch_of(deployment: Deployment, first: int) -> Ints:
    """[rounds] From 0, and −1 before `first`. Whole days, if there are enough of them."""
    rounds, starts = deployment.invitations.rounds - first, deployment.invitations.starts
    stretch = np.arange(rounds) * min(_STRETCHES, rounds) // rounds
    if starts is not None:
        day = ((starts[first:] - starts[first:].min()) // _DAY).astype(np.int64)
        if len(np.unique(day)) >= _FEWEST_DAYS:
            stretch = np.unique(
                day * min(_STRETCHES, day.max() + 1) // (day.max() + 1), return_inverse=True
            )[1]
    return np.append(np.full(first, -1), stretch)


def _groupings(columns: pd.DataFrame) -> Iterator[tuple[str, Ints, list[str], bool]]:
    """Each column's groups: its values or, for a number that has many, its fifths."""
    for by, values in columns.items():
        distinct = values.nunique()
        is_binned = pd.api.types.is_numeric_dtype(values) and distinct > _FEW_VALUES
        # A column with a value of its own for each client is an identifier.
        if not is_binned and not 0 < distinct <= min(_MOST_GROUPS, max(2, len(values) - 1)):
            continue
        group, levels = (bins_of(values, 5) if is_binned else values).factorize(sort=True)
        names = [_written(each) for each in levels]
        if is_binned:
            ends = values[group >= 0].groupby(group[group >= 0]).agg(["min", "max"]).map(_written)
            names = [a if a == b else f"{a} to {b}" for a, b in ends.itertuples(index=False)]
        if (group < 0).any():
            group, names = np.where(group < 0, len(names), group), [*names, "(blank)"]
        if len(names) > 1:
            yield str(by), group.astype(np.int64), names, is_binned


def _written(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _least_heard(deployment: Deployment, weights: Weights, got: Floats) -> list[Shortfall]:
    """Groups are picked from the first half of the rounds, and judged on the second alone."""
    rounds, rows = deployment.invitations.rounds, deployment.roster.rows
    if rounds < 4:
        return []
    later = _Stretches(deployment, weights, rounds // 2)
    served = ratio(got - later.got.sum(axis=0), later.fair, otherwise=np.inf)
    ranks: list[Floats] = [served.round(6)]
    if deployment.eligibility:
        ranks.append(deployment.eligibility.by_client(np.arange(rounds) < rounds // 2))
    found, parts = [], [0, 0.05, 0.2, 0.5]
    for values in ranks:
        for edge in np.unique(np.quantile(values, parts, method="lower")):
            others = (values > edge) | (rows == 0)
            each = later.judge("client", others * 1, _SPLIT, _LEVEL / (len(parts) * len(ranks)))
            if each.short and each.order[0] == 0:
                found.append(replace(each, is_from_halves=True))
    return found
