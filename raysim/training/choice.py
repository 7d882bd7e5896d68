"""The trainer that the trial of a model chose for it."""

from torch import nn

from raysim.models.spec import ModelSpec
from raysim.models.task import PlainTask, Task
from raysim.training.loop import LoopTrainer
from raysim.training.stacked.chain.trainer import ChainTrainer
from raysim.training.stacked.mapped.trainer import MappedTrainer
from raysim.training.trainer import Trainer


def trainer_for(module: nn.Module, task: Task, spec: ModelSpec, shape: tuple[int, ...]) -> Trainer:
    """`shape` is that of a row."""
    if spec.looped_because:
        return LoopTrainer(module, task)
    if spec.mapped:
        return MappedTrainer(module, task, spec.mapped)
    assert isinstance(task, PlainTask)
    return ChainTrainer(module, task.loss, shape)
