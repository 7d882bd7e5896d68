"""What the rows of a data set have in common, and how some of them become one padded batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from raysim.util.arrays import Array

IGNORED = -100  # as a position's label; the default of torch's losses
PLAIN = ""  # the name of the only input of a row that is no dictionary
Row = tuple[dict[str, Array], Array]  # its inputs by name, and its target
Targets = Literal["label", "positions", "values"]


@dataclass(frozen=True)
class Form:
    shapes: dict[str, tuple[int, ...]]  # the largest of each input
    kinds: dict[str, str]  # NumPy's letter for each input's type
    targets: Targets
    is_uneven: bool = False  # whether the rows differ in length
    is_random: bool = False  # whether reading a row draws random numbers
    largest: int = 0  # of the whole numbers in the main input

    @property
    def main(self) -> str:
        """The first of the largest inputs, which stands for the row in sizes and messages."""
        return max(self.shapes, key=lambda name: np.prod(self.shapes[name]))

    def __str__(self) -> str:
        """Forms that read alike can be joined. A row's length, its first axis, may differ."""
        words = {"f": "floats", "i": "integers", "b": "booleans"}
        return (
            ", ".join(
                f"{name or 'x'} as {words[self.kinds[name]]} "
                f"[{', '.join(['length', *map(str, shape[1:])][: len(shape)])}]"
                for name, shape in sorted(self.shapes.items())
            )
            + {
                "label": " and one label",
                "positions": " and a label for each position",
                "values": " and float targets",
            }[self.targets]
        )

    def beside(self, other: "Form") -> "Form":
        return replace(
            self,
            shapes={name: max(shape, other.shapes[name]) for name, shape in self.shapes.items()},
            is_uneven=self.is_uneven or other.is_uneven or self.shapes != other.shapes,
            is_random=self.is_random or other.is_random,
            largest=max(self.largest, other.largest),
        )

    def batch(self, rows: Sequence[Row]) -> Row:
        """[rows, ...] each. Inputs are padded at their end with 0, and labels with `IGNORED`."""
        x = {name: padded([inputs[name] for inputs, _ in rows], 0) for name in self.shapes}
        if self.targets == "values":
            return x, np.stack([y.reshape(-1) for _, y in rows]).astype(np.float32)
        if self.targets == "label":
            return x, np.array([y.item() for _, y in rows], np.int64)
        return x, padded([as_positions(y).astype(np.int64) for _, y in rows], IGNORED)


def as_positions(y: Array) -> Array:
    """One row's labels. A mask often comes with an axis for its one channel."""
    return y[0] if y.ndim > 2 and len(y) == 1 else np.atleast_1d(y)


def padded(arrays: Sequence[Array], value: int) -> Array:
    shape = np.max([each.shape for each in arrays], axis=0).astype(int)
    whole = np.full((len(arrays), *shape), value, arrays[0].dtype)
    for at, each in enumerate(arrays):
        whole[at, ...][tuple(slice(size) for size in each.shape)] = each
    return whole


def as_array(value: object) -> Array:
    """Of a tensor too. NumPy has no bfloat16, and float32 holds every such value."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        value = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
    return np.asarray(value)


def typed(x: object, y: object, keeps_integers: bool) -> Row:
    """A row as its source gave it, in the types that a model is handed."""
    is_named = isinstance(x, Mapping)
    inputs = {}
    for name, value in x.items() if isinstance(x, Mapping) else [(PLAIN, x)]:
        array = as_array(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name or 'x'} must hold numbers, not {value!r:.40}")
        if is_named and array.dtype.kind == "b" and keeps_integers:
            inputs[name] = array
        else:
            is_whole = keeps_integers and array.dtype.kind in ("iu" if is_named else "i")
            inputs[name] = array.astype(np.int64 if is_whole else np.float32)
    if not is_named:
        inputs[PLAIN] = np.atleast_1d(inputs[PLAIN])
    target = as_array(y)
    if target.dtype.kind not in "biuf":
        raise TypeError(f"its target must hold numbers, with classes from 0, not {y!r:.40}")
    return inputs, target
