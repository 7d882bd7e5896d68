"""A model's parameters by name and shape, and where each lies in the flat vector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from raysim.util.arrays import Ints

if TYPE_CHECKING:
    from torch import Tensor


class Parameters:
    """The parameters that train, in the order in which they lie in a model's vector."""

    def __init__(self, shapes: Mapping[str, Sequence[int]], kept: Iterable[str] = ()) -> None:
        """`kept` are the names of those that never leave a client."""
        #: By name, as in the module's `named_parameters`.
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        #: The length of the vector.
        self.size = sum(self._sizes)
        is_kept = np.isin([*self.shapes], [*kept])
        #: How many of its values are sent, and indices of those that are and that are not.
        self.shared_size = self.size - int(is_kept @ np.array(self._sizes))
        self.shared, self.kept = self._index(~is_kept), self._index(is_kept)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """[..., parameters] cut into the model's parameters, by name. They share its memory."""
        pieces = zip(self.shapes.items(), flat.split_with_sizes(self._sizes, -1), strict=True)
        return {name: piece.view((*flat.shape[:-1], *shape)) for (name, shape), piece in pieces}

    def _index(self, chosen: np.ndarray) -> slice | Ints:
        """Of these parameters' values: a slice, which is faster, if they lie together."""
        places, edges = np.flatnonzero(chosen), np.cumsum([0, *self._sizes]).tolist()
        if not len(places):
            return slice(0, 0)
        if places[-1] - places[0] == len(places) - 1:
            return slice(edges[places[0]], edges[places[-1] + 1])
        return np.flatnonzero(np.repeat(chosen, self._sizes))
