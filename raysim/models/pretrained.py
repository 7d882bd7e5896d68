"""A Hugging Face model by its name or folder, with a head for the job's data, and LoRA."""

import warnings
from dataclasses import dataclass
from typing import Any

from torch import nn

from raysim.data.shards import DataSummary
from raysim.job.schema.model import Lora, Model
from raysim.util.errors import InputError
from raysim.util.hugging_face import library, loading

# The class of transformers, and the task of peft.
_HEADS = {
    "classifier": ("AutoModelForSequenceClassification", "SEQ_CLS"),
    "image-classifier": ("AutoModelForImageClassification", None),
    "token-classifier": ("AutoModelForTokenClassification", "TOKEN_CLS"),
    "causal-lm": ("AutoModelForCausalLM", "CAUSAL_LM"),
}
_BY_POSITION = ("token-classifier", "causal-lm")
_FLOATS = "Several labels a row are given as floats of 0 and 1."


def head_for(keys: Model, data_summary: DataSummary) -> str:
    has_positions = data_summary.task == "classification" and not data_summary.labels
    if keys.head and (keys.head in _BY_POSITION) != has_positions:
        has = "a label for each position" if has_positions else "one target"
        raise InputError(f"model.head: {keys.head} does not suit rows with {has}. {_FLOATS}")
    if has_positions and not keys.head and data_summary.outputs == 2:
        raise InputError(
            f'model.head: is missing. For tags of the tokens, set "token-classifier". {_FLOATS}'
        )
    has_images = len(data_summary.shape) == 3 and not data_summary.tokens
    classifier = "image-classifier" if has_images else "classifier"
    return keys.head or ("causal-lm" if has_positions else classifier)


def load_pretrained(keys: Model, data_summary: DataSummary) -> nn.Module:
    assert keys.pretrained
    head = head_for(keys, data_summary)
    transformers = library("transformers", "model.pretrained")
    kind = getattr(transformers, _HEADS[head][0])
    with loading("model.pretrained", keys.pretrained):
        module, found = kind.from_pretrained(
            keys.pretrained,
            dtype=keys.dtype or "auto",
            output_loading_info=True,
            **({} if head == "causal-lm" else _of_new_head(data_summary)),
        )
        if head == "image-classifier":
            stated, _ = transformers.ImageProcessingMixin.get_image_processor_dict(keys.pretrained)
            if stated.get("do_normalize", "image_mean" in stated):
                module.register_forward_pre_hook(
                    _Normalize(stated["image_mean"], stated["image_std"]), with_kwargs=True
                )
    _check_takes(module, data_summary)
    config = module.config
    config.use_cache = False
    if getattr(config, "pad_token_id", None) is None:  # A decoder finds a row's end by it.
        ends = getattr(config, "eos_token_id", None) or 0
        config.pad_token_id = ends[0] if isinstance(ends, list) else ends
    new = [*found["missing_keys"], *(each[0] for each in found["mismatched_keys"])]
    made: nn.Module = _with_lora(module, keys.lora, _HEADS[head][1], new) if keys.lora else module
    return made


@dataclass(frozen=True)
class _Normalize:
    """From pixels in [0, 1] to those that the model was trained on."""

    mean: list[float]
    deviation: list[float]

    def __call__(self, module: nn.Module, inputs: Any, named: dict[str, Any]) -> Any:
        named = dict(named)
        x = inputs[0] if inputs else named.pop("pixel_values")
        mean, deviation = (
            x.new_tensor(each).view(-1, 1, 1) for each in (self.mean, self.deviation)
        )
        return ((x - mean) / deviation,), named


def _of_new_head(data_summary: DataSummary) -> dict[str, Any]:
    problem = "single_label_classification"
    if data_summary.task != "classification":
        problem = "multi_label_classification" if data_summary.is_multi_hot else "regression"
    outputs = data_summary.outputs
    return {"num_labels": outputs, "problem_type": problem, "ignore_mismatched_sizes": True}


def _check_takes(module: Any, data_summary: DataSummary) -> None:
    """A few rows may pass the trial where a longer one, or a rarer token, would fail."""
    if not data_summary.tokens:
        return
    known = module.get_input_embeddings().num_embeddings
    if data_summary.tokens > known:
        raise InputError(
            f"data.tokenizer: the data has the token {data_summary.tokens - 1:,}, and the model "
            f"knows only {known:,}. Use the model's own tokenizer."
        )
    longest = getattr(module.config, "max_position_embeddings", None)
    if longest and data_summary.shape[0] > longest > 0:
        raise InputError(
            f"data.context: a row has {data_summary.shape[0]:,} tokens, and the model takes "
            f"{longest:,}. Make the rows shorter."
        )


def _with_lora(module: Any, lora: Lora, task: str | None, new: list[str]) -> Any:
    """Layers that the pretrained model lacked train whole, as only the adapter will hold them."""
    peft = library("peft", "model.lora")
    known = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
    modules = lora.modules or (None if module.config.model_type in known else ["all-linear"])
    config = peft.LoraConfig(
        task_type=task,
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules="all-linear" if modules == ["all-linear"] else modules,
        modules_to_save=(_layers_of(new) or None) if task else ["classifier"],
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out is set to")
            return peft.get_peft_model(module, config)
    except ValueError as error:
        raise InputError(f"model.lora.modules: {error}") from None


def _layers_of(weights: list[str]) -> list[str]:
    """For text, peft keeps the layers of a classifier by itself, and must not be told of them."""
    layers = {name.rpartition(".")[0] for name in weights}
    return sorted(name for name in layers if not name.startswith(("classifier", "score")))
