"""FedSGD (McMahan et al. 2017): one step on each client's whole shard."""

from raysim.rules.rule import Rule


class FedSGD(Rule):
    local_keys = {"steps": 1, "epochs": None, "batch_size": "all"}
    conflicts = dict.fromkeys(
        ("fedprox", "fedbss", "fednova"), "with a single step that method changes nothing"
    )
