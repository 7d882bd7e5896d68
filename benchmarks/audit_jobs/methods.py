"""The federated method, at rates at which it is stable."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .draft import Draft

# The odds of each choice.
ALGORITHMS = {
    "fedavg": 8,
    "fedprox": 2,
    "fedsgd": 1,
    "fednova": 1.5,
    "scaffold": 1.5,
    "mifa": 1,
    "fedvarp": 1,
    "fedstale": 1,
    "fedbuff": 1.5,
    "ditto": 0.5,
    "fedbss": 4,
    "fedper": 4,
    "heterofl": 2,
    "fedrolex": 2,
    "f3ast": 1,
    "ca-fed": 1,
    "fedawe": 1,
    "feddyn": 1,
    "fedasync": 0.75,
    "regions": 1,
    "qfedavg": 1,
    "afl": 1,
    "median": 1,
    "trimmed-mean": 1,
    "krum": 1,
}
WEIGHTINGS = {"samples": 6, "equal": 1, "population": 1, "fedau": 1, "segments": 1}
WEIGHTINGS |= {"inverse": 1, "adafed": 1}
SELECTORS = {"uniform": 7, "stratified": 1, "least-represented": 1, "power-of-choice": 1, "oort": 1}
SELECTORS |= {"leaving-soon": 1, "tiers": 1}
SERVERS = {"sgd": 7.5, "momentum": 1, "adam": 0.75, "yogi": 0.75}

NARROWER = {"heterofl", "fedrolex"}
NEED_LABELS = {"fedbss", "fedper"} | NARROWER
MEMORY = {"scaffold", "mifa", "fedvarp", "fedstale", "fedawe", "feddyn"}
ROBUST = {"median", "trimmed-mean", "krum"}
# These go by a client's own loss or update, so they tell clients with different data apart.
READ_DATA = {"ca-fed", "qfedavg", "afl"} | ROBUST
BY_SEGMENT = {"afl", "regions"}
OWN_WEIGHTS = {"mifa", "fedstale", "f3ast", "ca-fed", "fedawe", "feddyn", "fedasync", "regions"}
OWN_WEIGHTS |= {"qfedavg"} | ROBUST
GO_WITH_PRIVACY = {"fedavg", "fedprox", "fedsgd", "ditto", "fedbss"}
BASIC_WEIGHTINGS = {"samples", "equal", "population"}
READ_LOSSES = {"power-of-choice", "oort"}


@dataclass(frozen=True)
class Menu:
    """What a job may use."""

    algorithms: frozenset[str] = frozenset(ALGORITHMS)
    weightings: frozenset[str] = frozenset(WEIGHTINGS)
    selectors: frozenset[str] = frozenset(SELECTORS)
    privacy: float = 0.12  # The chance of it.
    plain_sgd: bool = False  # Whether clients must use SGD with no momentum, at one rate.
    steps: tuple[int, ...] = (1, 2, 5, 5, 10)


def add_method(draft: Draft, menu: Menu) -> None:
    dice, keys = draft.dice, draft.keys
    is_private = dice.chance(menu.privacy)
    allowed = menu.algorithms & GO_WITH_PRIVACY if is_private else menu.algorithms
    if keys["data.source"] == "quadratic":
        allowed -= NEED_LABELS
    name = keys["algorithm.name"] = _choose(draft, ALGORITHMS, allowed)
    _add_parameters(draft, name)
    if not is_private:
        _add_weighting(draft, name, menu)
        if "round.clients" in keys and not draft.is_buffered and name != "f3ast":
            keys["round.selection"] = _choose(draft, SELECTORS, menu.selectors)
    draft.steps = 1 if name == "fedsgd" else dice.one_of(*menu.steps)
    if name == "fedbss":  # It chooses rows by epoch.
        keys |= {"local.epochs": draft.steps, "local.batch_size": "all"}
    elif draft.fleet.get("rows") == 100 and dice.chance(0.2):
        keys |= {"local.epochs": 1, "local.batch_size": math.ceil(100 / draft.steps)}
    else:
        keys["local.steps"] = draft.steps
    _add_client_optimizer(draft, name, menu)
    if name == "regions":  # It averages whole models.
        return
    _add_server_optimizer(draft)
    if name == "f3ast" and keys["server.optimizer"] == "sgd":  # Each weight starts near 1.
        keys["server.lr"] = 1 / draft.cohort
    if is_private:
        _add_privacy(draft)
    if dice.chance(0.12 if keys["data.source"] == "quadratic" else 0.5):
        _add_compression(draft)


def go_together(draft: Draft) -> bool:
    """Whether raysim takes the method with the job's attack, and with its carried updates."""
    keys, name = draft.keys, draft.keys["algorithm.name"]
    is_basic = keys.get("algorithm.weighting", "samples") in BASIC_WEIGHTINGS
    if keys.get("round.stragglers") == "carry" and not is_basic:
        return False
    if draft.attack == "little":
        return not draft.is_private and name not in MEMORY | NARROWER | {"regions", "fedasync"}
    return draft.attack != "sign-flip" or name not in ("scaffold", "fedawe", "regions")


def peak_rate(draft: Draft) -> float:
    rate = draft.keys["local.lr"]
    return rate["peak"] if isinstance(rate, dict) else rate


def _choose(draft: Draft, odds: Mapping[str, float], allowed: frozenset[str]) -> str:
    return draft.dice.weighted({name: odds[name] for name in odds if name in allowed})


def _add_parameters(draft: Draft, name: str) -> None:
    dice, keys = draft.dice, draft.keys
    if name == "fedprox":
        keys["algorithm.mu"] = dice.one_of(0.01, 0.1, 1.0)
    elif name == "scaffold":
        keys["algorithm.option"] = dice.one_of(1, 2, 2)
    elif name == "fedstale":
        keys["algorithm.beta"] = dice.one_of(0.2, 0.5, 0.8)
    elif name == "fedbss":
        keys["algorithm.warmup"] = keys["rounds"] // 2
    elif name == "fedper":
        keys |= {"model.kind": "mlp", "model.hidden": [8]}
    elif name in NARROWER:
        keys |= {"model.kind": "mlp", "model.hidden": [8]}
        draft.fleet["width"] = dice.one_of(0.25, 0.5)
    elif name in ROBUST:
        keys["algorithm.buckets"] = dice.one_of(1, 1, 2)
    elif name == "feddyn":
        keys["algorithm.alpha"] = dice.one_of(0.1, 1.0)
    elif name == "regions":
        keys["algorithm.region_rounds"] = dice.one_of(2, 5)
    elif name == "fedasync":
        keys["round.clients"] = min(draft.cohort, 10)
    elif name == "fedbuff":
        keys["round.clients"] = min(draft.cohort, 50)
        keys["algorithm.buffer"] = math.ceil(draft.cohort / dice.uniform(1, 5))


def _add_weighting(draft: Draft, name: str, menu: Menu) -> None:
    if name in OWN_WEIGHTS:
        return
    takes = BASIC_WEIGHTINGS if name == "fedbuff" else {*WEIGHTINGS}
    if name in {"fednova"} | NARROWER:
        takes = {"samples", "equal", "adafed"}
    draft.keys["algorithm.weighting"] = _choose(draft, WEIGHTINGS, menu.weightings & takes)


def _add_client_optimizer(draft: Draft, name: str, menu: Menu) -> None:
    dice, keys = draft.dice, draft.keys
    progress = dice.uniform(0.15, 0.5)  # Toward its target, in a round.
    if name in MEMORY:  # A remembered update acts until its client is heard again.
        progress = min(progress, max(0.03, 0.5 * draft.cohort / draft.clients))
    rate = 1 - (1 - progress) ** (1 / draft.steps)
    kind = "sgd" if menu.plain_sgd else dice.weighted({"sgd": 8.5, "momentum": 1, "adam": 0.5})
    if kind == "momentum":
        keys["local.momentum"] = dice.one_of(0.5, 0.9)
        rate /= 2
    elif kind == "adam" and name not in ("fednova", "scaffold"):
        keys["local.optimizer"] = "adam"
        rate = 0.05 * draft.target / draft.steps
    keys["local.lr"] = float(f"{rate:.3g}")
    if not menu.plain_sgd and dice.chance(0.15):
        _add_schedule(draft, "local.lr")


def _add_server_optimizer(draft: Draft) -> None:
    name = draft.keys["server.optimizer"] = draft.dice.weighted(SERVERS)
    adaptive = 0.03 * draft.target
    draft.keys["server.lr"] = {"sgd": 1.0, "momentum": 0.15}.get(name, adaptive)
    if draft.dice.chance(0.08):
        _add_schedule(draft, "server.lr")


def _add_schedule(draft: Draft, key: str) -> None:
    dice, rounds, peak = draft.dice, draft.keys["rounds"], draft.keys[key]
    if key == "local.lr" and dice.chance(0.25):
        draft.keys["local.lr_decay"] = round(0.3 ** (1 / rounds), 4)
    elif dice.chance(0.5):
        draft.keys[key] = {"schedule": "cosine", "peak": peak, "warmup": dice.one_of(0, 5)}
    else:
        draft.keys[key] = {"schedule": "step", "peak": peak, "every": rounds // 3, "factor": 0.5}


def _add_privacy(draft: Draft) -> None:
    dice, keys = draft.dice, draft.keys
    keys["privacy.clip"] = round(draft.target * dice.log_uniform(0.05, 1), 3)
    keys["privacy.noise_multiplier"] = dice.one_of(0, 0.1, 0.3, 1 if draft.cohort >= 20 else 0)
    if "round.clients" in keys and dice.chance(0.4):
        keys["privacy.sampling_rate"] = round(keys.pop("round.clients") / draft.clients, 4)


def _add_compression(draft: Draft) -> None:
    dice, keys = draft.dice, draft.keys
    if dice.chance(0.5):
        keys["compression.bits"] = dice.one_of(2, 4, 8)
    else:
        keys["compression.top_k"] = dice.one_of(0.05, 0.25)
        is_refused = draft.is_buffered or draft.is_private
        keys["compression.error_feedback"] = not is_refused and dice.chance(0.7)
