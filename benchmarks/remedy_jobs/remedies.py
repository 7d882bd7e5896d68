"""Each remedy as the keys that it changes. All but the rates are at a default or a usual value."""

from typing import Any

Changes = dict[str, Any]

_ALGORITHMS = ("scaffold", "feddyn", "fedbss", "mifa", "fedvarp", "fedstale", "fedawe", "ca-fed")
_WEIGHTINGS = ("fedau", "inverse", "adafed")
_SELECTORS = ("least-represented", "power-of-choice", "oort", "leaving-soon")


def remedies_for(job: dict[str, Any]) -> dict[str, Changes]:
    """Those that have something to act on in this fleet. FedAvg is the first."""
    keys, rural = job["round"], job["segments"].get("rural")
    longer = 4 * keys["deadline"]
    no_rounds = {"round.deadline": "none", "round.stragglers": "drop"}
    remedies: dict[str, Changes] = {
        "fedavg": {},
        "server-momentum": {"server.optimizer": "momentum", "server.lr": 0.5},
        "server-adam": {"server.optimizer": "adam", "server.lr": 0.01},
        "fedprox": {"algorithm.name": "fedprox", "algorithm.mu": 0.1},
        "fednova": {"algorithm.name": "fednova", "round.stragglers": "partial"},
        **{name: {"algorithm.name": name} for name in _ALGORITHMS},
        "f3ast": {"algorithm.name": "f3ast", "server.lr": 1 / keys["clients"]},
        "qfedavg": {"algorithm.name": "qfedavg"},
        **{name: {"algorithm.weighting": name} for name in _WEIGHTINGS},
        **{name: {"round.selection": name} for name in _SELECTORS},
        "tiers": {"round.selection": "tiers", "round.deadline": longer},
        "longer-deadline": {"round.deadline": longer},
        "partial": {"round.stragglers": "partial"},
        "carry": {"round.stragglers": "carry"},
        "fedbuff": {"algorithm.name": "fedbuff"} | no_rounds,
        "fedasync": {"algorithm.name": "fedasync"} | no_rounds,
    }
    if keys.get("stragglers") == "partial":
        del remedies["partial"]
    if rural is None:
        return remedies
    remedies |= {
        "segments": {"algorithm.weighting": "segments"},
        "afl": {"algorithm.name": "afl"},
        "stratified": {"round.selection": "stratified"},
        "dedicated": {"segments.rural.dedicated": {"when": "lagging", "deadline": longer}},
        "regions": {"algorithm.name": "regions", "algorithm.region_deadlines.rural": longer},
        "heterofl": {"algorithm.name": "heterofl", "segments.rural.width": 0.25},
        "fedrolex": {"algorithm.name": "fedrolex", "segments.rural.width": 0.25},
    }
    if "trace" in rural:
        remedies["relaxed"] = {"segments.rural.relax": {"gates": ["unmetered"]}}
    return remedies
