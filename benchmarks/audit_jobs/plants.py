"""Ways to cut a group's share.

Each changes a draft so that the group gets about `part` of its due under FedAvg, and returns the
part that arithmetic then gives it.
"""

import math
from pathlib import Path
from statistics import NormalDist

import numpy as np

from .arithmetic import part_by_sampling, part_of_due, progress, rate_for
from .draft import Draft, UnfitError
from .luck import spell
from .methods import peak_rate


def coin(draft: Draft, part: float) -> float:
    draft.give_group("availability", draft.each("availability", 1) * _rate(draft, part), 1)
    return part


def gate(draft: Draft, part: float) -> float:
    share = draft.dice.uniform(0.5, 0.95)
    draft.fleet["gates.planted.spell"] = spell(draft)
    draft.give_group("gates.planted.share", share * _rate(draft, part), share)
    return part


def trace(draft: Draft, part: float) -> float:
    """Open the group's recorded gate for less of each period than the others'."""
    period = round(max(draft.period * draft.dice.uniform(3, 15), 30 * draft.seconds), 2)
    # Work that starts in the last `seconds` of a spell is lost, so those do not count.
    usable = period * draft.dice.uniform(0.6, 0.9)
    lengths = np.where(draft.group, usable * _rate(draft, part), usable) + draft.seconds
    _set_spells(draft, lengths, period)
    return part


def interruptions(draft: Draft, part: float) -> float:
    """Close the group's gate for an instant, so often that most of its work is cut short."""
    length = draft.seconds / (1 - _rate(draft, part))
    period = round(length + 0.01, 4)
    _set_spells(draft, np.where(draft.group, length, period), period)
    return part


def label(draft: Draft, part: float) -> float:
    """Make the clients that hold some labels less available. Each client holds one label."""
    count = draft.dice.whole(1, 4)
    rate, usual = round(rate_for(part, count / 10), 4), draft.fleet.get("availability", 1.0)
    chances = np.where(draft.dice.generator.permutation(10) < count, usual * rate, usual)
    draft.fleet["availability"] = {"by_label": chances.tolist()}
    draft.keys |= {"data.partition": "labels", "data.labels_per_client": 1}
    return part


def dropout(draft: Draft, part: float) -> float:
    draft.give_group("dropout", 1 - (1 - draft.each("dropout", 0)) * _rate(draft, part), 0)
    return part


def often_late(draft: Draft, part: float) -> float:
    """Slow the group until its lognormal compute time meets the deadline only so often."""
    sigma, deadline = 0.3, 3 * draft.seconds
    median = deadline * math.exp(-sigma * NormalDist().inv_cdf(_rate(draft, part)))
    draft.fleet["noise"], draft.keys["round.deadline"] = sigma, deadline
    draft.give_group("seconds_per_step", round(median / draft.steps, 3), 1)
    return part


def always_late(draft: Draft, part: float) -> float:
    deadline = draft.keys["round.deadline"] = 2 * draft.seconds
    if draft.dice.chance(0.3):
        draft.give_group("latency", deadline, 0)
    else:
        draft.give_group("seconds_per_step", 3 * deadline / draft.steps, 1)
    return 0.0


def outrun(draft: Draft, part: float) -> float:
    """Invite more clients than are wanted, and slow the group so that it loses the race."""
    if "round.clients" not in draft.keys or draft.is_buffered:
        raise UnfitError
    draft.keys["round.over_select"] = draft.dice.one_of(1.3, 1.5, 2, 3)
    draft.fleet["noise"] = 0.3
    for slowness in (1.15, 1.3, 1.5, 1.8, 2.2, 3):
        if (got := part_by_sampling(draft, slowness=slowness)) <= part:
            break
    draft.give_group("seconds_per_step", slowness * draft.seconds / draft.steps, 1)
    return got


def fewer_steps(draft: Draft, part: float) -> float:
    """Slow the group so that only some of its steps fit before the deadline."""
    if draft.steps == 1:
        raise UnfitError
    rate, full = peak_rate(draft), progress(peak_rate(draft), draft.steps)
    parts = {
        steps: part_of_due(progress(rate, steps) / full, draft.fair_share)
        for steps in range(1, draft.steps)
    }
    steps = min(parts, key=lambda each: abs(parts[each] - part))
    deadline = draft.keys["round.deadline"] = 1.25 * draft.seconds
    draft.keys["round.stragglers"] = "partial"
    draft.give_group("seconds_per_step", round(deadline / (steps + 0.5), 3), 1)
    return parts[steps]


def equal_weights(draft: Draft, part: float) -> float:
    """Give the group more rows than the others, under weights that ignore rows."""
    of_clients = float(draft.group.mean())
    if not 0.05 <= of_clients / part <= 0.8 or "local.epochs" in draft.keys:
        raise UnfitError
    if draft.keys["algorithm.name"] not in ("mifa", "fedstale"):
        draft.keys["algorithm.weighting"] = "equal"
    draft.fleet["rows"] = np.where(
        draft.group, round(100 * (1 - of_clients) / (part - of_clients)), 100
    )
    return of_clients / draft.fair_share


def clipping(draft: Draft, part: float) -> float:
    """Clip the group's updates, which are the long ones as its target is far from the model.

    With the fair share f and the progress p, the model rests where f × clip = (1 − f) × p × w.
    """
    if draft.fair_share > 0.4 or not draft.is_private:
        raise UnfitError
    pull = progress(peak_rate(draft), draft.steps) * draft.target
    draft.keys["privacy.clip"] = float(f"{part * (1 - draft.fair_share) * pull:.4g}")
    draft.keys["privacy.noise_multiplier"] = draft.dice.one_of(0, 0.05, 0.1)
    return part


def failures(draft: Draft, part: float) -> float:
    _copy_code(draft, _rate(draft, part))
    draft.keys["algorithm.name"] = [draft.keys["algorithm.name"], "planted.py:Raises"]
    return part


def shunning(draft: Draft, part: float) -> float:
    if "round.clients" not in draft.keys or draft.is_buffered:
        raise UnfitError
    _copy_code(draft, _rate(draft, part))
    draft.keys["round.selection"] = "planted.py:Shuns"
    return part_by_sampling(draft, weight=_rate(draft, part))


def other_hours(draft: Draft, part: float) -> float:
    """Put the group's daily peak half a day from the others'. Arithmetic gives no part for it."""
    hour = draft.dice.whole(0, 11)
    keys = {"share": 0.3, "peak_share": draft.dice.uniform(0.6, 0.9), "spell": spell(draft)}
    draft.fleet |= {f"gates.daily.{key}": value for key, value in keys.items()}
    draft.give_group("gates.daily.peak_hour", hour + 12, hour)
    return math.nan


def slower(draft: Draft, part: float) -> float:
    """Only slow the group. What that costs it depends on the rest of the job."""
    draft.give_group("seconds_per_step", round(draft.seconds / draft.steps / part, 3), 1)
    return math.nan


def _rate(draft: Draft, part: float) -> float:
    return round(rate_for(part, draft.fair_share), 4)


def _set_spells(draft: Draft, lengths: np.ndarray, period: float) -> None:
    starts = np.where(lengths < period, draft.dice.generator.uniform(0, period, draft.clients), 0)
    draft.set_trace([*zip(starts, starts + lengths, strict=True)], period)


def _copy_code(draft: Draft, rate: float) -> None:
    code = Path(__file__).with_name("planted_code.py").read_text()
    group = np.flatnonzero(draft.group).tolist()
    draft.files["planted.py"] = code.replace("= []", f"= {group}").replace("= 1.0", f"= {rate}")
