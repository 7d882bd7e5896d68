"""The jobs that faults.py disturbs: schedules, rules and selectors with state to lose."""

from pathlib import Path

from raysim.job.overrides import apply

EXAMPLES = Path(__file__).parents[2] / "examples"
CHARGING = {"charging": {"share": 0.5, "spell": 60}}
BASE = {
    "data": {"source": "digits", "partition": "dirichlet"},
    "local": {"steps": 2, "batch_size": 8},
    "evaluate": {"every": 50},
    "segments": {
        "urban": {"clients": 20, "dropout": 0.1},
        "rural": {"clients": 10, "seconds_per_step": 3, "gates": CHARGING},
    },
}
ROUND = {"round.clients": 6, "round.deadline": 5, "round.stragglers": "partial"}
ASYNCHRONOUS = {"round.clients": 6, "round.deadline": 7}
# Overrides of BASE.
JOBS = {
    "scaffold": ROUND | {"algorithm.name": "scaffold"},
    "fedbuff": ASYNCHRONOUS | {"algorithm": {"name": "fedbuff", "buffer": 4}},
    "fedasync": ASYNCHRONOUS | {"algorithm.name": "fedasync"},
    "carried": ROUND | {"round.stragglers": "carry", "round.selection": "oort"},
    "regions": {"round.clients": 3, "round.deadline": 7, "algorithm.name": "regions"},
    "own-timer": {"round.schedule": f"{EXAMPLES / 'timer.py'}:Timer"},
    "own-deadline-and-rule": {
        "round.clients": 6,
        "round.schedule": f"{EXAMPLES / 'patient.py'}:Patient",
        "algorithm.name": f"{EXAMPLES / 'feddyn.py'}:FedDyn",
    },
    "large-fleet": ASYNCHRONOUS
    | {
        "algorithm": {"name": "fedbuff", "buffer": 3},
        "data": {"source": "synthetic", "features": 6},
        "segments.urban.clients": 10_000,
        "segments.urban.rows": 8,
        "segments.rural.rows": 8,
        "evaluate": {"every": 0, "sample": 10},
    },
    "fedawe": ROUND | {"algorithm": {"name": "fedawe", "global_lr": 0.1}},
    "f3ast": ROUND | {"algorithm.name": "f3ast", "server.lr": 0.1},
    "ca-fed": ROUND | {"algorithm.name": "ca-fed"},
    "afl": ROUND | {"algorithm.name": "afl", "round.selection": "leaving-soon"},
    "qfedavg": ROUND | {"algorithm.name": "qfedavg", "round.selection": "tiers"},
    "fedrolex": ROUND
    | {
        "algorithm.name": "fedrolex",
        "model": {"kind": "mlp", "hidden": [16]},
        "segments.rural.width": 0.5,
    },
    "attacked": ROUND
    | {"algorithm": {"name": "trimmed-mean", "buckets": 2}, "segments.rural.attack": "little"},
    "private": {
        "round.deadline": 7,
        "privacy": {"clip": 0.3, "noise_multiplier": 1, "sampling_rate": 0.2},
        "compression": {"bits": 4, "top_k": 0.5},
        "server.optimizer": "adam",
        "local.lr": {"schedule": "cosine", "peak": 0.1, "warmup": 5},
    },
}
# The jobs of each sweep, as its variants. The first has a twin, and the last ends by itself.
SWEEPS = {
    "schedules": ["fedbuff", "carried", "regions", "own-timer", "own-deadline-and-rule"],
    "rules": ["scaffold", "fedawe", "afl", "attacked", "private"],
}


def job(name, rounds):
    """The tables of one of JOBS or SWEEPS. A sweep's runs have `rounds` between them."""
    if name in JOBS:
        return apply(BASE, JOBS[name] | {"rounds": rounds})
    variants = {each: JOBS[each] for each in SWEEPS[name]}
    variants[SWEEPS[name][0]] = JOBS[SWEEPS[name][0]] | {"audit.twins": ["ideal"]}
    return BASE | {"rounds": rounds // len(variants), "variants": variants}
