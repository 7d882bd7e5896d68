"""The usual augmentation of small images: a random shift with a black border, and a flip."""

import numpy as np
import torch
from torch import Tensor

from raysim.util.draws import Bits


def augmented(x: Tensor, bits: Bits) -> Tensor:
    """x is [clients, rows, channels, height, width], and `bits` [clients, rows]."""
    height, width = x.shape[-2:]
    reach = min(height, width) // 8
    drawn = torch.from_numpy((bits >> np.uint64(1)).astype(np.int64)).to(x.device)
    drawn, span = drawn[..., None, None, None], 2 * reach + 1
    down, across, is_flipped = drawn % span, drawn // span % span, drawn // span**2 % 2 == 1
    columns = torch.arange(width, device=x.device)
    columns = torch.where(is_flipped, width - 1 - columns, columns) + across
    lines = torch.arange(height, device=x.device)[:, None] + down
    padded = torch.nn.functional.pad(x, (reach,) * 4)
    padded = padded.gather(3, lines.expand(*x.shape[:-1], padded.shape[-1]))
    return padded.gather(4, columns.expand(x.shape))
