"""How a module wants to be called: with which inputs by name, and whether with its labels."""

import inspect
import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from raysim.data.records.form import IGNORED, PLAIN
from raysim.data.records.records import Records
from raysim.data.shards import Inputs
from raysim.job.schema.job import Job
from raysim.models.losses import classes_last
from raysim.models.outputs import main_output, own_loss
from raysim.models.precision import Precision
from raysim.models.spec import Labels, ModelSpec
from raysim.models.task import call, precision_for, scored_labels, shifted
from raysim.util.errors import InputError


def with_inputs(spec: ModelSpec, module: nn.Module, x: Inputs, has_task: bool) -> ModelSpec:
    """A dictionary with one input, which the module does not know by name, is given as a tensor."""
    if not isinstance(x, Records) or PLAIN in x.form.shapes:
        return spec
    first, *others = x.form.shapes
    known = _parameters(module)
    if _is_hugging_faces(module):  # They take any keyword, and ignore those that they do not know.
        is_open = first == getattr(module, "main_input_name", None)
    else:
        is_open = any(each.kind is each.VAR_KEYWORD for each in known.values())
    if not (has_task or others or is_open or first in known):
        return spec
    pad_token = None
    if _is_hugging_faces(module):
        pad_token = getattr(module.config, "pad_token_id", None) or 0
    return replace(spec, takes_names=True, pad_token=pad_token)


def labels_for(
    job: Job, module: nn.Module, precision: Precision, x: Any, y: Tensor
) -> Labels | None:
    """`None` unless it takes `labels`, and then returns a loss."""
    labels = _parameters(module).get("labels")
    is_needed = job.model.pretrained or (labels and labels.default is labels.empty)
    tokens = x.get("input_ids") if isinstance(x, dict) else x
    may_take = labels or _is_hugging_faces(module)
    # Beside a lone tensor they are offered only where raysim's own loss would teach it to copy.
    if not (is_needed or (may_take and (isinstance(x, dict) or _agree(y, tokens)))):
        return None

    def loss(given: Tensor) -> Tensor | None:
        return own_loss(precision.run(module, lambda: call(module, x, labels=given)))

    if loss(y) is None:
        return None
    if y.ndim != 2 or y.is_floating_point():
        return "as they are"
    # A language model predicts each label from the positions before it, so never the first.
    one, other = (loss(y.index_fill(1, y.new_zeros(1), label)) for label in (0, 1))
    if one is None or other is None or not torch.equal(one, other):
        return "as they are"
    if _agree(y, tokens):
        return "shifted by the model"
    if tokens is not None and _agree(shifted(y, by=-1), tokens):
        return "unshifted for the model"
    if job.model.pretrained and not job.model.head:
        raise InputError(
            "model.head: is missing, and the labels of the positions are not the row's tokens. "
            'Set "token-classifier", or "causal-lm".'
        )
    return "shifted by the model"


def check_cannot_read_ahead(job: Job, spec: ModelSpec, module: nn.Module, x: Any) -> None:
    """A model that sees the token which it is to predict would score 100% on any text."""
    tokens = x.get("input_ids") if isinstance(x, dict) else x
    if spec.labels in (None, "as they are") or tokens is None:
        return

    def at_first(rows: Tensor) -> Tensor:
        inputs = {"input_ids": rows, "attention_mask": torch.ones_like(rows)}
        given = (
            {name: inputs.get(name, each) for name, each in x.items()} if spec.takes_names else rows
        )
        output = precision_for(job, spec).run(module, lambda: call(module, given, labels=rows))
        return main_output(output, spec.output_key)[:, 0]

    one, other = at_first(tokens), at_first(tokens[:, :1].expand_as(tokens).contiguous())
    if (one - other).abs().max() > 1e-4 * one.abs().max():
        raise InputError(
            "model: is to predict each next token, but it attends to later ones, so it would only "
            "copy them. For a classifier, set data.target. Otherwise use a decoder, such as GPT-2."
        )


def has_usual_loss(spec: ModelSpec, output: Any, main: Tensor, y: Tensor) -> bool:
    """Whether its own loss is cross-entropy, which raysim can then work out row by row."""
    loss, y = own_loss(output), scored_labels(y, spec.labels)
    scores = classes_last(main, spec.classes_second)
    if loss is None or y.is_floating_point() or scores.shape[:-1] != y.shape:
        return False
    usual = nn.functional.cross_entropy(scores.flatten(0, -2), y.flatten())
    return bool(usual.isclose(loss.mean(), rtol=1e-4))


def _agree(y: Tensor, tokens: Tensor | None) -> bool:
    if tokens is None or tokens.shape != y.shape:
        return False
    return bool(((y == tokens) | (y == IGNORED)).all())


def _parameters(module: nn.Module) -> dict[str, inspect.Parameter]:
    if isinstance(module, torch.jit.ScriptModule):  # Python cannot read its signature.
        names = [each.name for each in module.forward.schema.arguments]  # type: ignore[attr-defined]
        return {n: inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=0) for n in names}
    return dict(inspect.signature(module.forward).parameters)


def _is_hugging_faces(module: nn.Module) -> bool:
    """Also inside a wrapper that passes on its attributes, as peft's does."""
    transformers, config = sys.modules.get("transformers"), getattr(module, "config", None)
    return bool(transformers and config and isinstance(config, transformers.PreTrainedConfig))
