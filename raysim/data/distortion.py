"""Features that differ by segment: x × `scale` + `shift`, in training and test rows alike."""

from dataclasses import dataclass, replace

import numpy as np

from raysim.data.records.records import Records
from raysim.data.shards import Rows
from raysim.job.schema.segment import Segment
from raysim.util.arrays import Floats, Ints


@dataclass(frozen=True)
class Distortion:
    """Each segment's scale and shift. Arrays are [segments]."""

    ends: Ints  # the first client beyond each
    scale: Floats
    shift: Floats

    @staticmethod
    def of(by_name: dict[str, Segment]) -> "Distortion | None":
        segments = by_name.values()
        scale = np.array([1.0 if each.scale is None else each.scale for each in segments])
        shift = np.array([each.shift or 0.0 for each in segments])
        if (scale == 1).all() and not shift.any():
            return None
        return Distortion(np.cumsum([each.clients for each in segments]), scale, shift)

    def apply(self, rows: Rows, clients: Ints) -> Rows:
        """The rows, scaled and shifted. `rows` holds these clients' rows end to end."""
        segment = np.repeat(np.searchsorted(self.ends, clients, side="right"), rows.counts)
        if isinstance(rows.x, Records):
            return replace(rows, x=rows.x.distorted(self.scale[segment], self.shift[segment]))
        segment = segment.reshape(-1, *[1] * (rows.x.ndim - 1))
        x = rows.x.astype(np.float32)
        if rows.x.dtype == np.uint8:
            x /= 255
        x *= self.scale[segment]
        x += self.shift[segment]
        return replace(rows, x=x)
