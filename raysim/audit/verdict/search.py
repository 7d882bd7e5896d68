"""Groups that were left out though no segment names them: by a trait, or by what became of them."""

from dataclasses import dataclass

import numpy as np

from raysim.audit.funnel import ratio
from raysim.audit.groups import FIFTHS, trait
from raysim.audit.verdict.judge import WATCHED, Judge, Reading, at_most
from raysim.util.arrays import Bools, Floats

# A group that was searched for is named only if it got less than this part of its fair share.
BY_TRAIT, BY_OUTCOME = 0.9, 0.8
# Invitations of clients that came back, in all or each, from which a low yield is seen to repeat.
_ENOUGH_IN_ALL, _ENOUGH_EACH = 100, 5
_SUSPICIOUS = 0.02  # A p-value below this proves no gap, but forbids an all-clear.


@dataclass(frozen=True)
class Found:
    by: str  # one of FIFTHS, or "client"
    name: str
    members: Bools  # [clients]
    loss: float


@dataclass(frozen=True)
class Searched:
    found: list[Found]
    is_doubtful: bool  # whether a group could get under half its fair share, and be missed


def by_traits(judge: Judge, level: float) -> Searched:
    """The clients beyond some value of each trait, at either end. `level` is for all the tests."""
    values, found, is_doubtful = _varying_traits(judge), [], False
    for by, each in values.items():
        for name, along in zip(FIFTHS[by][1:], (each, -each), strict=True):
            edges = _edges(along)
            sums = judge.sums.groupby(edges.searchsorted(along)).sum().cumsum()[: len(edges)]
            judged = judge.of(sums)
            # The groups lie inside one another, so about three count as one test.
            bar = level / (2 * len(values) * (1 + len(edges) / 3))
            is_short = (judged.p_value < bar) & (judged.at_most < BY_TRAIT)
            if is_short.any():
                best = int(np.argmax(judged.loss * is_short))
                found.append(Found(by, name, along <= edges[best], float(judged.loss[best])))
            is_doubtful |= bool(judged.may_be_halved.any())
    return Searched(found, is_doubtful)


def by_outcomes(judge: Judge, level: float) -> Searched:
    """The clients that are each too short for chance, or fared badly in both halves of the run."""
    evidence, judged = judge.evidence, judge.of(judge.sums)
    is_doubtful = (
        _is_untested(judge)
        or _are_turns_uneven(judge)
        or bool(
            (
                judged.may_be_halved if evidence.can_single_out else judged.uploads_may_be_halved
            ).any()
        )
    )
    if not (evidence.can_single_out or evidence.cutting or _varying_traits(judge)):
        return Searched([], is_doubtful)  # Equal clients under an even-handed method.
    is_short = (judged.at_most < BY_OUTCOME) & (judge.sums["gates"].to_numpy() > 0)
    # A restless spell of a gate can interrupt one client again and again, for longer than shows
    # in the whole fleet's noise. So the more of its losses were of that kind, the less they prove.
    p_values = np.where(is_short, judged.p_value ** (1 - _interrupted_by_luck(judge) * 2 / 3), 1)
    members = _standing_out(p_values, level / 2)
    # Clients that are each too small to be watched can together be a group that is not.
    suspects = _standing_out(np.where(is_short, judged.p_value, 1), _SUSPICIOUS)
    is_doubtful |= bool(judged.fair[suspects & (judged.at_most < 0.5)].sum() >= WATCHED / 2)
    # A weight that makes up for a client's early noise stays low in both halves of the run.
    repeats_luck = evidence.weighs_by_history and not evidence.can_single_out
    for name, reading in judge.readings.items():
        is_telling = name == "levelled" and not (evidence.remembers or repeats_luck)
        if name in ("uploads", "failures") or is_telling:
            repeaters, p_value = _repeaters(reading, len(members))
            members |= repeaters & (p_value < level / 4)
            is_doubtful |= (name == "uploads" or evidence.can_single_out) and p_value < _SUSPICIOUS
    if members.all() or not members.any():
        return Searched([], is_doubtful)
    together = judge.of(judge.sums[members].sum().to_frame().T)
    is_made_up_for = min(together.part[0], together.lasting[0]) > BY_TRAIT or together.part[0] >= 1
    if not (evidence.traces_differ or _varying_traits(judge)):  # Interruptions are then chance.
        stages = evidence.clients.loc[members, ["after_interruption", "after_selection"]].sum()
        is_made_up_for |= together.at_most[0] > BY_OUTCOME * ratio(*stages)
    found = Found("client", "left out", members, float(together.loss[0]))
    return Searched([] if is_made_up_for else [found], is_doubtful)


def _standing_out(p_values: Floats, level: float) -> Bools:
    """Benjamini and Hochberg's rule: the more clients stand out, the less each one needs to."""
    rising = np.sort(p_values)
    passed = rising[rising <= level * np.arange(1, len(rising) + 1) / len(rising)]
    stands_out: Bools = p_values <= passed.max(initial=-1)
    return stands_out


def _varying_traits(judge: Judge) -> dict[str, Floats]:
    evidence = judge.evidence
    return {
        by: trait(evidence.clients, by).to_numpy("float32")
        for by in FIFTHS
        if evidence.can_matter(by)
    }


def _edges(values: Floats) -> Floats:
    """Rising, and below the largest: at steps of a quarter in rank, and at the widest gaps."""
    rising, size = np.sort(values), len(values)
    ranks = np.geomspace(1, size, 2 + int(np.log(size) / np.log(1.25))).astype(int) - 1
    watched = [int(np.ceil(WATCHED * size)) - 1]
    gaps = ratio(np.diff(rising), np.abs(rising[1:]) + np.abs(rising[:-1]), otherwise=0)
    edges = np.unique(rising[np.concatenate([ranks, watched, np.argsort(-gaps)[:3]])])
    below: Floats = edges[edges < rising[-1]]
    return below


def _repeaters(reading: Reading, size: int) -> tuple[Bools, float]:
    """The clients with a low yield, and the p-value of its repeating in the run's second half.

    That needs only a few invitations each.
    """
    invited, noise = reading.invited, reading.noise
    is_early = invited.number < len(noise.effective) // 2

    def yields(which: Bools) -> Floats:
        client = invited.client[which]
        return ratio(
            *(np.bincount(client, each[which], size) for each in (invited.got, invited.due))
        )

    again = ~is_early & (yields(is_early) < BY_OUTCOME)[invited.client]
    due, got = invited.due[again], invited.got[again]
    part = ratio([got.sum()], [due.sum()])
    trials = ratio([due.sum() ** 2], [due @ due], otherwise=0) / noise.persistence
    p_value = at_most(part, trials, np.array([1 / (1 + max(noise.of_yield, 1e-12))]))
    is_low: Bools = yields(is_early | True) < (1 + part[0]) / 2
    return is_low, float(p_value[0]) if part[0] < BY_OUTCOME else 1.0


def _is_untested(judge: Judge) -> bool:
    """Whether much was lost for no known reason, and too few came back to see if it repeats."""
    evidence, levelled = judge.evidence, judge.readings["levelled"]
    invited = levelled.invited
    is_low = invited.got < invited.due / 2
    is_own = evidence.reads_clients & (evidence.updates["outcome"] == "complete").to_numpy()
    lost = invited.due[evidence.unexplained | (is_low & is_own)].sum()
    if uploads := judge.readings.get("uploads"):
        lost += uploads.invited.due[uploads.invited.got < 0.6 * uploads.invited.due].sum()
    is_early = invited.number < len(evidence.rounds) // 2
    came_back = np.isin(invited.client[~is_early], invited.client[is_early]).sum()
    needed = min(_ENOUGH_IN_ALL, _ENOUGH_EACH * len(judge.sums))
    is_tested = came_back >= needed * max(1, levelled.noise.of_yield)  # Noisy ones show less.
    return bool(lost > WATCHED / 2 and not (is_tested or judge.noise.is_certain))


def _are_turns_uneven(judge: Judge) -> bool:
    """Whether a selector favours some clients, though it may take longer to say which."""
    from scipy.special import chdtrc

    clients, noise = judge.evidence.clients, judge.noise
    if judge.is_uniform or not judge.evidence.reads_clients:
        return False
    if judge.evidence.has_users_selection and noise.invitations < _ENOUGH_EACH:
        return True  # It could pass over whom it likes, and that would look like an ordinary draw.
    there = clients[clients["eligible"] > 0]
    due = there["eligible"] * noise.chance
    # Against independent draws: `of_selection` has the gates' spells too, which `due` allows for.
    spread = ((there["selected"] - due) ** 2 / due).sum() / (1 - noise.chance)
    passed_over = there["fair_share"][there["selected"] < due / 2].sum()
    return bool(passed_over >= WATCHED / 2 and chdtrc(len(there) - 1, spread) < _SUSPICIOUS)


def _interrupted_by_luck(judge: Judge) -> Floats:
    """[clients] The share of each one's lost updates that a gate with random spells interrupted."""
    clients, updates = judge.evidence.clients, judge.evidence.updates
    interrupted = np.bincount(updates["client"], updates["outcome"] == "interrupted", len(clients))
    lost = clients["selected"] - clients["accepted"]
    return ratio(interrupted * judge.evidence.has_random_gates, lost, otherwise=0)
