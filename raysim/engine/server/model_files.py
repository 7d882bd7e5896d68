"""The files of a run's model."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from raysim.engine.messages import Weights
from raysim.models.flat import Layout
from raysim.models.frozen import frozen
from raysim.models.saved import as_safetensors, packed, save_adapter
from raysim.results.folder import ADAPTER, FROZEN, MODEL, write_atomically


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    module: nn.Module
    with_frozen: bool

    def begin(self, can_resume: bool) -> None:
        """Until the whole model is written, a resume may need its frozen weights from here."""
        shutil.rmtree(self.folder / ADAPTER, ignore_errors=True)
        if can_resume and self.with_frozen and (weights := frozen(self.module)):
            write_atomically(self.folder / FROZEN, packed(weights), durable=True)

    def end(self, model: Weights) -> None:
        module, stand_in = self.module, self.folder / FROZEN
        Layout(module).assign(module, *map(torch.tensor, (model.parameters, model.buffers)))
        content = as_safetensors(module, self.with_frozen)
        write_atomically(self.folder / MODEL, content, durable=stand_in.exists())
        stand_in.unlink(missing_ok=True)
        save_adapter(module, self.folder / ADAPTER)
