"""Attention written out, as torch's fused kernels cannot take each client's own dropout."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from raysim.training.stacked.mapped.axis import Axis
from raysim.training.stacked.mapped.dense import through
from raysim.training.stacked.mapped.draws import noise_for

_MULTI_HEAD = inspect.signature(functional.multi_head_attention_forward)
_UNUSUAL = ("need_weights", "use_separate_proj_weight", "add_zero_attn", "is_causal")
_EXTRAS = ("bias_k", "bias_v", "static_k", "static_v", "attn_mask", "key_padding_mask")


def dot_product(
    axis: Axis,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    query, key, value = axis.shown(query), axis.shown(key), axis.shown(value)
    if enable_gqa:
        repeats = query.shape[-3] // key.shape[-3]
        key, value = key.repeat_interleave(repeats, -3), value.repeat_interleave(repeats, -3)
    scores = _scores(query, key, scale)
    if is_causal:
        scores = scores + scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    if attn_mask is None:
        return _mixed(axis, scores.softmax(-1), value, dropout_p)
    mask = axis.shown(attn_mask)[(slice(None), *[None] * (scores.ndim - 1 - attn_mask.ndim))]
    scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    weights = torch._safe_softmax(scores, -1)  # 0 for a query that may see nothing
    return _mixed(axis, weights, value, dropout_p)


def self_attention(axis: Axis, *args: Any, **kwargs: Any) -> tuple[Tensor, None] | None:
    """`nn.MultiheadAttention` as an encoder layer calls it, with fewer copies than torch makes."""
    (bound := _MULTI_HEAD.bind(*args, **kwargs)).apply_defaults()
    given = bound.arguments
    x, p = given["query"], given["dropout_p"] if given["training"] else 0.0
    is_usual = x is given["key"] is given["value"] and x.ndim == 3
    if not is_usual or any(map(given.get, _UNUSUAL)) or any(given[n] is not None for n in _EXTRAS):
        return None

    def projected(x: Tensor, name: str) -> Tensor:
        bias = given[f"{name}_bias"]
        return through(axis, x, given[f"{name}_weight"], None if bias is None else axis.shown(bias))

    packed = projected(axis.shown(x).transpose(1, 2), "in_proj")  # [clients, rows, tokens, ...]
    heads = torch.unflatten(packed, -1, (3, given["num_heads"], -1)).permute(3, 0, 1, 4, 2, 5)
    query, key, value = heads.contiguous().unbind()
    mixed = _mixed(axis, _scores(query, key, None).softmax(-1), value, p)
    return projected(mixed.transpose(2, 3).flatten(3), "out_proj").transpose(1, 2), None


def _scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    return (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT


def _mixed(axis: Axis, weights: Tensor, value: Tensor, dropout: float) -> Tensor:
    return (weights * noise_for(axis, weights, dropout) if dropout else weights) @ value
