"""What a stack must know to run a module's own `forward`, found by trying it."""

import contextlib
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.engine.model_check.trial import Trial
from raysim.job.user_code.seeding import ClientDraws
from raysim.models.flat import Layout, averaged, flatten_buffers
from raysim.models.losses import OwnLoss
from raysim.models.spec import Mapped
from raysim.models.task import PlainTask, Task
from raysim.training.stacked.mapped.axis import NotOnlyLinear
from raysim.training.stacked.mapped.trainer import MappedTrainer
from raysim.training.stacked.parameter import Cursor, Parameter
from raysim.training.stacked.trainer import Stack
from raysim.training.trainer import Unstackable


def mapped(module: nn.Module, task: Task, x: Any, y: Tensor, unreached: frozenset[str]) -> Mapped:
    """Raises `Unstackable`, or whatever the module raises under vmap."""
    shapes, trial = Layout(module).shapes, Trial(module, task, x, y)
    linear = {name: 1 for name in _linear_weights(module) if name in shapes.keys() - unreached}
    found = Mapped(linear, unreached, trial.masks)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "There is a performance drop")
        while True:
            try:
                found = _measured(module, task, trial, found)
                break
            except NotOnlyLinear as error:
                del linear[error.args[0]]
            except UserWarning as warning:
                name = str(warning).partition("aten::")[2].partition(".")[0]
                raise Unstackable(f"torch's {name} has no stacked form") from None
    with contextlib.suppress(Exception):
        is_by_row = isinstance(task, PlainTask) and not isinstance(task.loss, OwnLoss)
        if is_by_row and not averaged(module) and trial.keeps_rows_apart():
            padding = MappedTrainer(module, task, padded := replace(found, pads=True))
            trial.check(padding)
            Trial(module, task, x, y, fewer=1).check(padding)  # A lone row is often a special case.
            return padded
    trial.check(MappedTrainer(module, task, found))
    return found


def _linear_weights(module: nn.Module) -> list[str]:
    """Those that are likely to serve linear layers alone."""
    kinds = (nn.Linear, nn.MultiheadAttention, nn.GRU, nn.RNN, nn.RNNCellBase)
    layers = (layer for layer in module.modules() if isinstance(layer, kinds))
    own = {each for layer in layers for each in layer.parameters(recurse=False) if each.ndim == 2}
    return [name for name, each in module.named_parameters() if each in own]


class _Counted(Parameter):
    """It takes no step, and notes how many rows a linear layer was given."""

    rows = 0

    def step(self, descent: Tensor) -> None:
        pass

    def step_from(self, descent: Tensor, x: Tensor) -> None:
        self.rows = x.shape[1]


def _measured(module: nn.Module, task: Task, trial: Trial, found: Mapped) -> Mapped:
    """With the sizes that a pass of the first client shows."""
    layout, cursor, batch = Layout(module), Cursor(slice(1)), trial.batch_of(0)
    models, rows = trial.models[:1].clone(), int(batch.sizes[0])
    parameters = {name: _Counted(each, cursor) for name, each in layout.views(models).items()}
    buffers = layout.buffers(flatten_buffers(averaged(module))[None])
    stack = Stack(parameters, cursor, buffers, ClientDraws(0, 0, np.arange(1), None))
    kept: dict[int, int] = {}

    def note(saved: Tensor) -> Tensor:
        kept[saved.untyped_storage().data_ptr()] = saved.untyped_storage().nbytes()
        return saved.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        MappedTrainer(module, task, found).passes(stack)(batch, 1.0)
    for each in (models, *module.parameters()):
        kept.pop(each.untyped_storage().data_ptr(), None)
    linear = {name: math.ceil(parameters[name].rows / rows) for name in found.linear}
    values = sum(kept.values()) // models.element_size() // rows
    return replace(found, linear=linear, values_per_row=values)
