"""The three standard workloads: Fashion-MNIST, one epoch of SGD at 0.05, and no evaluation."""

from dataclasses import dataclass
from typing import Any

LR = 0.05


@dataclass(frozen=True)
class Workload:
    model: str
    clients: int
    cohort: int
    batch_size: int

    def job(self, rounds: int) -> dict[str, Any]:
        return {
            "rounds": rounds,
            "data": {"source": "fashion-mnist"},
            "model": {"kind": self.model},
            "local": {"lr": LR, "epochs": 1, "batch_size": self.batch_size},
            "round": {"clients": self.cohort},
            "evaluate": {"every": 0},
            "segments": {"all": {"clients": self.clients}},
        }


WORKLOADS = {
    "linear": Workload("linear", clients=1000, cohort=100, batch_size=10),
    "mlp": Workload("mlp", clients=1000, cohort=100, batch_size=10),
    "lenet": Workload("lenet", clients=100, cohort=10, batch_size=50),
}
