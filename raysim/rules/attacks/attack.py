"""What the attacks have in common."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from raysim.job.schema.registry import BORROWED
from raysim.rules.rule import Rule
from raysim.util.arrays import Bools, Ints


@dataclass(frozen=True)
class Attack(Rule):
    attacks: dict[str, str] = field(default_factory=dict, metadata=BORROWED)  # by segment

    name: ClassVar[str]

    @property
    def attacking_segments(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(segment for segment, name in self.attacks.items() if name == self.name)

    def is_own(self, segment: Ints, segment_names: list[str]) -> Bools:
        """[clients] Which of them make this attack."""
        return np.isin(segment_names, self.attacking_segments)[segment]
