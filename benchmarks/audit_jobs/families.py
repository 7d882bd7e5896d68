"""The three families of jobs. Job number k is drawn from the seed k alone."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from . import fleets
from .causes import PLANTS
from .draft import Dice, Draft, UnfitError
from .luck import add_carrying, add_cohort, add_luck
from .methods import BY_SEGMENT, READ_DATA, READ_LOSSES, Menu, add_method, go_together

EXCHANGEABLE, PLANTED, END_POINT = FAMILIES = ("exchangeable", "planted", "end point")
ROUNDS = {20: 0.08, 50: 0.12, 100: 0.72, 300: 0.08}
MOST_IN_A_COHORT = 1000
MOST_IN_A_FAILING_COHORT = 20  # A stack in which a client raises is trained again one by one.


@dataclass(frozen=True)
class Case:
    family: str
    draft: Draft
    plants: tuple[str, ...] = ()
    part: float = math.nan  # The part of its due that arithmetic gives a planted job's group.
    has_other_gaps: bool = False  # Whether clients differ lastingly in more than the group.

    @property
    def cause(self) -> str | None:
        return PLANTS[self.plants[0]].cause if self.family == PLANTED else None


def cases(number: int) -> Iterator[Case]:
    """Job `number`, and then its redraws, which keep its family, its length and its plants."""
    dice, family = Dice(number), FAMILIES[number % 3]
    keys = {"seed": number, "rounds": dice.weighted(ROUNDS), "evaluate.every": 0}
    plants = _plants(dice, family)
    while True:
        with contextlib.suppress(UnfitError):
            if family == EXCHANGEABLE:
                case = exchangeable(dice, keys)
            elif family == PLANTED:
                case = planted(dice, keys, plants[0])
            else:
                case = end_point(dice, keys, plants)
            if go_together(case.draft):
                yield case


def exchangeable(dice: Dice, keys: dict[str, int]) -> Case:
    source = dice.weighted(fleets.SOURCES)
    draft = fleets.without_group(dice, fleets.fleet_size(dice, source))
    draft.keys |= keys
    fleets.add_data(draft, source)
    add_cohort(draft, MOST_IN_A_COHORT)
    # Clients with rows of their own differ lastingly to a method that reads losses or updates.
    blind = Menu(Menu.algorithms - READ_DATA, selectors=Menu.selectors - READ_LOSSES)
    add_method(draft, Menu() if source == "quadratic" else blind)
    selector = draft.keys.get("round.selection")
    by_segment = selector == "stratified" or draft.keys.get("algorithm.weighting") == "segments"
    if by_segment or draft.keys["algorithm.name"] in BY_SEGMENT:
        fleets.even_out_segments(draft)
    add_luck(draft)
    add_carrying(draft)
    if len(draft.sizes) > 1 and draft.sizes[-1] < draft.clients / 3 and dice.chance(0.4):
        attacks = ("sign-flip", "little", *(["label-flip"] if source != "quadratic" else []))
        draft.attack = dice.one_of(*attacks)
    if source == "quadratic":
        draft.fleet["target"] = 1.0
        if not _reads_targets(draft) and dice.chance(0.5):
            draft.fleet["target"] = {"distribution": "normal", "mean": 1, "deviation": 1}
    return Case(EXCHANGEABLE, draft)


def planted(dice: Dice, keys: dict[str, int], name: str) -> Case:
    plant = PLANTS[name]
    source = plant.source or dice.weighted(fleets.SOURCES)
    draft = _fleet(dice, keys, source, (name,))
    add_method(draft, plant.menu)
    _maybe_spread_rows(draft, (name,))
    add_luck(draft, plant.calm, plant.may_trace)
    if source == "quadratic":
        is_apart = name == "clipping" or (not _reads_targets(draft) and dice.chance(0.5))
        draft.fleet["target"] = draft.target * draft.group if is_apart else draft.target
    part = plant.apply(draft, dice.uniform(*dice.weighted({(0.03, 0.48): 4, (0.5, 0.75): 1})))
    if part > 0.76:
        raise UnfitError
    return Case(PLANTED, draft, (name,), part)


def end_point(dice: Dice, keys: dict[str, int], names: tuple[str, ...]) -> Case:
    draft = _fleet(dice, keys, "quadratic", names)
    is_users = {"shunning", "failures"} & {*names}
    add_method(draft, Menu(privacy=1 if "clipping" in names else 0 if is_users else Menu.privacy))
    _maybe_spread_rows(draft, names)
    add_luck(draft, may_trace=all(PLANTS[name].may_trace for name in names))
    draft.fleet["target"] = draft.target * draft.group
    for name in names:
        PLANTS[name].apply(draft, dice.uniform(*dice.weighted({(0.03, 0.5): 3, (0.5, 0.95): 1})))
    add_carrying(draft)
    has_other_gaps = "gates.charging.share" in draft.fleet and dice.chance(0.2)
    if has_other_gaps:
        draft.fleet["gates.charging.spread"] = dice.uniform(0.5, 2)
    if names and draft.is_named and dice.chance(0.25):
        _add_operation(draft)
    return Case(END_POINT, draft, names, has_other_gaps=has_other_gaps)


def _plants(dice: Dice, family: str) -> tuple[str, ...]:
    if family == PLANTED:
        return (dice.weighted({name: each.odds for name, each in PLANTS.items() if each.cause}),)
    if family == EXCHANGEABLE or dice.chance(0.12):
        return ()
    first = dice.weighted({name: each.odds for name, each in PLANTS.items() if name != "label"})
    second = dice.one_of("coin", "dropout", "slower")
    return (first, second) if first != second and dice.chance(0.2) else (first,)


def _fleet(dice: Dice, keys: dict[str, int], source: str, plants: tuple[str, ...]) -> Draft:
    clients = fleets.fleet_size(dice, source)
    if "label" in plants:
        draft = Draft(dice, [size := dice.one_of(10, 20, 30)], np.zeros(size, bool))
    elif "equal weights" in plants:  # Its group is few clients with many rows.
        draft = fleets.with_group(dice, clients, dice.log_uniform(0.01, 0.2))
    else:
        draft = fleets.with_group(dice, clients, dice.log_uniform(0.052, 0.5))
    draft.keys |= keys
    draft.target = dice.one_of(1.0, 10.0) if source == "quadratic" else 1.0
    fleets.add_data(draft, source)
    add_cohort(draft, MOST_IN_A_FAILING_COHORT if "failures" in plants else MOST_IN_A_COHORT)
    return draft


def _maybe_spread_rows(draft: Draft, plants: tuple[str, ...]) -> None:
    """Vary the rows in some of the jobs whose weights follow rows and whose steps do not."""
    keys = draft.keys
    follows_rows = not draft.is_private and keys.get("algorithm.weighting") != "equal"
    may = follows_rows and "local.steps" in keys and "rows" in draft.fleet
    if may and "equal weights" not in plants and draft.dice.chance(0.3):
        fleets.spread_rows(draft)


def _reads_targets(draft: Draft) -> bool:
    """Whether the method treats a client differently for having a target further off."""
    is_adam = draft.keys.get("local.optimizer") == "adam"
    reads = draft.keys.get("round.selection") in READ_LOSSES
    return draft.is_private or is_adam or reads or draft.keys["algorithm.name"] in READ_DATA


def _add_operation(draft: Draft) -> None:
    if draft.is_private or draft.is_buffered:
        return
    if "gates.planted.share" in draft.fleet:
        draft.group_only["relax"] = draft.dice.one_of(
            {"gates": ["planted"]}, {"gates": ["planted"], "when": "lagging"}
        )
    else:
        draft.group_only["dedicated"] = draft.dice.one_of({"every": 5}, {"when": "lagging"})
