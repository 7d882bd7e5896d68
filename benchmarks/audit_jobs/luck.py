"""The hazards that every client faces alike."""

from .draft import Draft


def add_cohort(draft: Draft, most: int) -> None:
    """Invite everyone, or from a few clients to half of the fleet."""
    if draft.clients > most or (draft.clients >= 4 and draft.dice.chance(0.75)):
        highest = min(most, draft.clients / 2)
        draft.keys["round.clients"] = round(draft.dice.log_uniform(min(3, highest), highest))


def add_luck(draft: Draft, calm: bool = False, may_trace: bool = True) -> None:
    """`calm` leaves out the hazards that would fall harder on a client which is slower."""
    dice, fleet = draft.dice, draft.fleet
    draft.seconds = float(dice.whole(5, 60))
    fleet["seconds_per_step"] = draft.seconds / draft.steps
    gates = dice.weighted({0: 0.5, 1: 0.3, 2: 0.12, 3: 0.08})
    if not draft.is_buffered and dice.chance(0.7 if gates else 0.4):
        draft.keys["round.interval"] = dice.one_of(600, 1800, 3600)
    for name in ("charging", "idle", "unmetered")[:gates]:
        _add_gate(draft, name, dice.uniform(0.2 if gates == 1 else 0.5, 0.9), calm)
    if may_trace and dice.chance(0.15):
        _add_trace(draft, calm)
    if dice.chance(0.3):
        fleet["availability"] = dice.uniform(0.2, 0.9)
    if dice.chance(0.4):
        fleet["dropout"] = dice.log_uniform(0.02, 0.4)
    if not calm:
        _add_races(draft)


def add_carrying(draft: Draft) -> None:
    """Have late clients work on, in some of the jobs that have any."""
    keys = draft.keys
    has_stragglers = "round.deadline" in keys or "round.over_select" in keys
    may = keys["algorithm.name"] in ("fedavg", "fedprox", "fedsgd") and not draft.is_private
    if has_stragglers and may and draft.dice.chance(0.5):
        keys |= {"round.stragglers": "carry", "round.max_staleness": draft.dice.one_of(1, 5)}


def spell(draft: Draft, calm: bool = False) -> float:
    """A spell of from half a round to 50 rounds, which most work can finish in."""
    shortest = draft.seconds * (60 if calm else 2)
    return round(max(shortest, draft.period * draft.dice.log_uniform(0.5, 50)))


def _add_gate(draft: Draft, name: str, share: float, calm: bool) -> None:
    dice = draft.dice
    gate = {"share": share, "spell": spell(draft, calm), "burstiness": dice.one_of(0, 1, 1, 2)}
    if dice.chance(0.35):
        gate["peak_hour"] = dice.whole(0, 23)
    draft.fleet |= {f"gates.{name}.{key}": value for key, value in gate.items()}


def _add_trace(draft: Draft, calm: bool) -> None:
    """Have the clients take equal turns over whole rounds, or else all follow one pattern."""
    dice = draft.dice
    turns = [each for each in (2, 5, 10) if draft.clients % each == 0]
    if turns and "round.interval" in draft.keys:
        count = dice.one_of(*turns)
        length = dice.whole((count + 1) // 2, count - 1) * draft.period
        starts = dice.generator.permutation(draft.clients) % count * draft.period
        draft.set_trace([(start, start + length) for start in starts], count * draft.period)
    else:
        length = 3 * spell(draft, calm)
        draft.set_trace([(0, length)] * draft.clients, round(length / dice.uniform(0.3, 0.9)))


def _add_races(draft: Draft) -> None:
    dice, keys, fleet = draft.dice, draft.keys, draft.fleet
    if dice.chance(0.6):
        fleet["noise"] = dice.uniform(0.1, 0.6)
    if dice.chance(0.2):
        fleet |= {"bandwidth": 10, "latency": 0.1}
    is_plain_round = not (draft.is_private or draft.is_buffered)
    if dice.chance(0.4):
        keys["round.deadline"] = round(draft.seconds * dice.uniform(1.1, 2), 1)
        if is_plain_round and dice.chance(0.2):
            keys["round.deadline"] = {"percentile": 80}
        if draft.steps > 1 and dice.chance(0.35):
            keys["round.stragglers"] = "partial"
    if is_plain_round and dice.chance(0.15):
        keys["round.slowed"] = dice.one_of(0.1, 0.3, 0.5)
        if "round.deadline" not in keys or draft.steps == 1:
            keys["round.slowdown"] = dice.one_of(3, 10)
    if "round.clients" in keys and not draft.is_buffered and dice.chance(0.3):
        keys["round.over_select"] = dice.one_of(1.3, 1.5, 2)
