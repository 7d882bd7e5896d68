"""What the trial of a model found that its user would want to know."""

from typing import Any

import torch
from torch import Tensor, nn

from raysim.data.records.form import IGNORED
from raysim.job.schema.job import Job
from raysim.models.flat import trainable
from raysim.models.frozen import sharing_frozen
from raysim.models.lone_values import allow_lone_values
from raysim.models.spec import ModelSpec
from raysim.models.task import PlainTask, Task
from raysim.rules.compose import rules_for
from raysim.rules.rule import having
from raysim.util.errors import some_of


def notes_on(
    job: Job, spec: ModelSpec, task: Task, x: Any, y: Tensor, output: Any, unreached: list[str]
) -> tuple[str, ...]:
    notes = []
    if spec.is_multi_label:
        notes.append(
            f"Each of a row's {y[0].numel():,} outputs is read as the {spec.output} of its label. "
            "Accuracy is the share of the labels that are right."
        )
    elif spec.output != "scores":
        notes.append(f"The model's one output is read as the {spec.output} of class 1.")
    if (
        job.model.loss
        and isinstance(task, PlainTask)
        and isinstance(output, Tensor)
        and task.loss.of_rows(output.detach(), y).requires_grad
    ):
        notes.append(
            "The loss uses weights that are not those of the client's model, so they do not train. "
            "To penalise the model's own weights, have the model return the penalty too, or use "
            "local.weight_decay."
        )
    mask = x.get("attention_mask") if isinstance(x, dict) else None
    is_by_token = mask is not None and mask.shape == y.shape and not spec.is_multi_label
    if is_by_token and not y.is_floating_point() and (y[mask == 0] != IGNORED).any():
        notes.append(
            "Padding has labels, so it is trained on and flatters the scores. Set those labels to "
            f"{IGNORED}."
        )
    # A rule's term in the loss may reach what the loss does not.
    if unreached and not having(rules_for(job), "loss_term"):
        notes.append(
            f"The loss gave no gradient to {some_of(unreached)} on the first rows. A parameter "
            "that never gets one is sent, but does not train."
        )
    return tuple(notes)


def unreached_by_loss(module: nn.Module, task: Task, x: Any, y: Tensor) -> list[str]:
    allow_lone_values(module := sharing_frozen(module).train())
    leaves = trainable(module)
    loss = task(module, x, y)[0].mean()
    gradients = torch.autograd.grad(loss, [*leaves.values()], allow_unused=True)
    return [name for name, each in zip(leaves, gradients, strict=True) if each is None]
