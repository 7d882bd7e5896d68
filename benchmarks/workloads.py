"""The workloads: Fashion-MNIST, one epoch a round, and no evaluation in the timed rounds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OWN_MODELS = Path(__file__).resolve().with_name("own_models.py")
MOMENTUM = {"momentum": 0.9, "weight_decay": 5e-4}
ADAM = {"optimizer": "adam"}


@dataclass(frozen=True)
class Workload:
    model: str  # a built-in kind, or a function of own_models.py
    clients: int
    cohort: int
    batch_size: int
    lr: float = 0.05
    optimizer: dict[str, Any] = field(default_factory=dict)  # more keys of the job's [local]
    is_own: bool = False
    scored: int = 12  # the round after which accuracies are compared: it must have learned by then
    raysim_rounds: int = 60  # more than the peers', so that its periodic writes are timed too
    floor: float = 1.0  # the least that pfl's time per round should be, over raysim's

    @property
    def contestants(self) -> list[str]:
        if not self.is_own:
            return ["raysim", "flower", "pfl", "pooled", "in-process"]
        return ["raysim", "pfl", "pfl-unfused"] if self.optimizer else ["raysim", "pfl"]

    def job(self, rounds: int) -> dict[str, Any]:
        return {
            "rounds": rounds,
            "data": {"source": "fashion-mnist"},
            "model": {"kind": f"{OWN_MODELS}:{self.model}" if self.is_own else self.model},
            "local": {"lr": self.lr, "epochs": 1, "batch_size": self.batch_size} | self.optimizer,
            "round": {"clients": self.cohort},
            "evaluate": {"every": 0},
            "segments": {"all": {"clients": self.clients}},
        }


def _own(model: str, cohort: int, scored: int = 12, **rest: Any) -> Workload:
    return Workload(model, 1000, cohort, 10, is_own=True, scored=scored, raysim_rounds=30, **rest)


BUILT_IN = {
    "linear": Workload("linear", clients=1000, cohort=100, batch_size=10, raysim_rounds=100),
    "mlp": Workload("mlp", clients=1000, cohort=100, batch_size=10),
    "lenet": Workload("lenet", clients=100, cohort=10, batch_size=50, scored=40, raysim_rounds=40),
}
WORKLOADS = BUILT_IN | {
    "mlp-momentum": _own("mlp", 100, lr=0.05, optimizer=MOMENTUM, floor=4),
    "mlp-adam": _own("mlp", 100, lr=0.001, optimizer=ADAM, floor=2.5),
    "normalised": _own("normalised", 100, lr=0.05, floor=3),
    "lenet-momentum": _own("lenet", 50, scored=36, lr=0.05, optimizer=MOMENTUM, floor=2.3),
    "residual": _own("residual", 20, scored=20, lr=0.02, floor=1.3),
    # Before round 60 its accuracy swings by over 0.05 from one evaluation to the next.
    "lstm": _own("lstm", 50, scored=72, lr=0.3, floor=1.3),
    "transformer": _own("transformer", 50, scored=30, lr=0.2, floor=2),
    "lora": _own("lora", 20, scored=28, lr=0.01, optimizer=ADAM),
}
