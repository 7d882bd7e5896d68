"""What clients send back. One type serves a stack, an actor and the whole cohort."""

from dataclasses import dataclass, field

import numpy as np

from raysim.util.arrays import Array, Ints

# raysim's own entries, named so that no rule's can be taken for them.
UPLOAD = "raysim: upload"  # in `weighted`; and in `each`, if a rule aggregates
UPDATE = "raysim: update"  # in `weighted`, if it was measured and rules may have changed it
BUFFERS = "raysim: buffers"  # in `summed`: Σ weight × buffers, and then Σ weight
SURVIVED = "survived"  # in `each`, if a rule changed the upload
LOSS_RMS = "raysim: loss"  # in `each`: the root mean square row loss


@dataclass
class Reply:
    clients: Ints
    weighted: dict[str, Array] = field(default_factory=dict)  # Σ weight × vector, by name
    summed: dict[str, Array] = field(default_factory=dict)  # what rules sent besides
    each: dict[str, Array] = field(default_factory=dict)  # [clients, ...], NaN if there is none
    errors: dict[int, str] = field(default_factory=dict)  # by place in `clients`
    states: dict[int, Array] = field(default_factory=dict)  # new, by client; on the wall clock

    def add(self, part: "Reply", places: Ints, weight: float = 1.0) -> None:
        """Take in the reply of the clients at these places. Its arrays may be Ray's, and stay."""
        for sums, more, factor in (
            (self.weighted, part.weighted, weight),
            (self.summed, part.summed, 1.0),
        ):
            for name, values in more.items():
                term = values if factor == 1 else factor * values
                if name in sums:
                    sums[name] += term
                else:
                    sums[name] = np.array(term)
        for name, values in part.each.items():
            if name not in self.each:
                shape = (len(self.clients), *values.shape[1:])
                self.each[name] = np.full(shape, np.nan, values.dtype if shape[1:] else float)
            self.each[name][places] = values
        self.errors |= {int(places[place]): error for place, error in part.errors.items()}
        self.states |= part.states

    def is_finite(self) -> bool:
        """A sum is finite only if every term is, and is far cheaper than testing each."""
        parts = (self.weighted[UPLOAD], self.each["train_loss"], *self.summed.values())
        with np.errstate(all="ignore"):
            return bool(np.isfinite(sum(part.sum() for part in parts)))

    def column(self, name: str) -> Array:
        """[clients] Of `each`, or NaN if no client gave it."""
        return self.each[name] if name in self.each else np.full(len(self.clients), np.nan)


def sum_of_single(replies: list[Reply], weights: Array, measure: bool) -> Reply:
    """One reply from those of clients that trained alone, measured, before they had a weight."""
    total = Reply(np.concatenate([reply.clients for reply in replies]))
    for place, (reply, weight) in enumerate(zip(replies, weights.tolist(), strict=True)):
        total.add(reply, np.array([place]), weight)
    if not measure:
        total.each.pop("update_norm", None)
        total.weighted.pop(UPDATE, None)
    return total
