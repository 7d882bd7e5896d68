"""The weights of late updates that join a later round (Wu et al. 2020; Abdelmoniem et al. 2023)."""

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


class Carry(Rule):
    """An update that is s rounds old has its weight scaled by 1 / (1 + s)."""

    conflicts = {
        "privacy": "ε is counted for one update from each client in a round",
        **dict.fromkeys(("fedbuff", "fedasync"), "it has no rounds to be late for"),
        **dict.fromkeys(
            ("mifa", "fedvarp", "fedstale", "scaffold", "feddyn", "fedawe", "ditto", "fedper"),
            "a client's state assumes one update a round",
        ),
        **dict.fromkeys(
            ("fedau", "segments", "inverse", "adafed", "f3ast", "ca-fed"),
            "its weights assume one update from a client in a round",
        ),
        **dict.fromkeys(
            ("fedbss", "heterofl", "fedrolex", "regions"), "it is defined for whole rounds"
        ),
        **dict.fromkeys(
            ("median", "trimmed-mean", "krum", "qfedavg"), "it would ignore an update's age"
        ),
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        scaled: Floats = weights / (1 + cohort.staleness)
        return scaled
