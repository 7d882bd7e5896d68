"""A job while it is being drawn, and the random choices that fill it in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class UnfitError(Exception):
    """The draws so far do not go together, so the job is drawn again."""


class Dice:
    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)

    def chance(self, of: float) -> bool:
        return bool(self.generator.random() < of)

    def uniform(self, low: float, high: float) -> float:
        return float(f"{self.generator.uniform(low, high):.4g}")

    def log_uniform(self, low: float, high: float) -> float:
        return float(f"{math.exp(self.generator.uniform(math.log(low), math.log(high))):.4g}")

    def whole(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return int(self.generator.integers(low, high + 1))

    def one_of(self, *choices: T) -> T:
        return choices[self.whole(0, len(choices) - 1)]

    def weighted(self, odds: Mapping[T, float]) -> T:
        chances = np.array([*odds.values()]) / sum(odds.values())
        return [*odds][self.generator.choice(len(odds), p=chances)]


@dataclass
class Draft:
    dice: Dice
    sizes: list[int]  # The number of clients in each segment.
    group: np.ndarray  # [clients], true for those whose share is in question.
    keys: dict[str, Any] = field(default_factory=dict)  # The job's, by dotted name.
    # The segments' keys by dotted name. Each is one value for all, or an array [clients].
    fleet: dict[str, Any] = field(default_factory=dict)
    # The keys that only the group's own segments have.
    group_only: dict[str, Any] = field(default_factory=dict)
    attack: str | None = None  # That of the last segment.
    files: dict[str, str] = field(default_factory=dict)  # The text of each, by name.
    steps: int = 1
    seconds: float = 1.0  # What an ordinary client's work takes.
    target: float = 1.0  # The group's, on quadratic data.

    @property
    def clients(self) -> int:
        return len(self.group)

    @property
    def cohort(self) -> int:
        return self.keys.get("round.clients", self.clients)

    @property
    def fair_share(self) -> float:
        """The group's share of the rows."""
        return float(np.average(self.group, weights=self.each("rows", 1)))

    @property
    def is_named(self) -> bool:
        """Whether the group is made of whole segments."""
        return all(self.group[part].all() or not self.group[part].any() for part in self.parts())

    @property
    def is_private(self) -> bool:
        return "privacy.clip" in self.keys

    @property
    def is_buffered(self) -> bool:
        return self.keys["algorithm.name"] in ("fedbuff", "fedasync")

    @property
    def period(self) -> float:
        """Roughly the seconds from one round's start to the next."""
        return self.keys.get("round.interval", self.seconds)

    def parts(self) -> list[np.ndarray]:
        """Each segment's clients."""
        return np.split(np.arange(self.clients), np.cumsum(self.sizes)[:-1])

    def each(self, key: str, default: float) -> np.ndarray:
        """A segment key's value for each client."""
        return np.broadcast_to(self.fleet.get(key, default), self.clients)

    def give_group(self, key: str, value: Any, default: float) -> None:
        """Set the group's value. The others keep theirs, which is `default` if they have none."""
        self.fleet[key] = np.where(self.group, value, self.each(key, default))

    def set_trace(self, spells: list[tuple[float, float]], period: float) -> None:
        """Have each client's gate open from its start to its end, once in every period."""
        names = [
            f"s{at}" if size == 1 else f"s{at}-{member}"
            for at, size in enumerate(self.sizes)
            for member in range(size)
        ]
        rows = [f"{name},{a:.4f},{b:.4f}\n" for name, (a, b) in zip(names, spells, strict=True)]
        self.files["trace.csv"] = "client,start,end\n" + "".join(rows)
        self.fleet |= {"trace.path": "trace.csv", "trace.period": period}

    def job(self) -> dict[str, Any]:
        keys = dict(self.keys)
        for at, part in enumerate(self.parts()):
            own = {key: _for_clients(value, part) for key, value in self.fleet.items()}
            if self.group[part].all():
                own |= self.group_only
            for key, value in ({"clients": len(part)} | own).items():
                keys[f"segments.s{at}.{key}"] = value
        if self.attack:
            keys[f"segments.s{len(self.sizes) - 1}.attack"] = self.attack
        return _nested(keys)


def _for_clients(value: Any, clients: np.ndarray) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    own = value[clients].round(6).tolist()
    return own[0] if len(set(own)) == 1 else own


def _nested(keys: dict[str, Any]) -> dict[str, Any]:
    job: dict[str, Any] = {}
    for key, value in keys.items():
        *path, last = key.split(".")
        table = job
        for name in path:
            table = table.setdefault(name, {})
        table[last] = value
    return job
