"""transformers' own forward pass on a `Batch`, with our attention in place of its own."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, DynamicCache

from timed_envs.agents.llm.hf import llama
from timed_envs.agents.llm.hf.attention import Batch

MODEL_TYPES = llama.MODEL_TYPES | {
    *("qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text"),
}
"""Architectures whose tokens interact only in attention, or in a module named `linear_attn`."""

_ATTENTION_NAME = "timed_envs_packed"


def is_supported(model: Any) -> bool:
    """Return whether `model` is such a one, on one device."""
    is_on_one_device = len({parameter.device for parameter in model.parameters()}) == 1
    return model.config.get_text_config().model_type in MODEL_TYPES and is_on_one_device


def list_recurrent_modules(model: Any) -> list[Any]:
    """Return the modules that keep a state in place of keys and values."""
    return [module for name, module in model.named_modules() if name.endswith(".linear_attn")]


class PackedForward:
    """Computes the logits after each transcript of a batch."""

    def __init__(self, model: Any) -> None:
        self._model, self._config = model, model.config.get_text_config()
        self._recurrent_modules = list_recurrent_modules(model)

    def __call__(self, batch: Batch) -> Tensor:
        with ExitStack() as stack:  # a trainer goes on to use the same model
            # transformers has no public getter, and its setter would visit every module.
            name = "_attn_implementation"
            stack.callback(setattr, self._config, name, getattr(self._config, name))
            setattr(self._config, name, _ATTENTION_NAME)
            groups = _group_by_size(batch, self._config) if self._recurrent_modules else []
            for module in self._recurrent_modules:
                stack.callback(setattr, module, "forward", module.forward)
                module.forward = partial(_run_recurrent, module.forward, module.layer_idx, groups)
            logits: Tensor = self._model(
                input_ids=batch.ids[None],
                position_ids=batch.positions[None],
                logits_to_keep=batch.last_indices,
                use_cache=False,
                batch=batch,
            ).logits[0]
        return logits


def _compute_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    batch: Batch,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key = query.to(value.dtype), key.to(value.dtype)  # under autocast, they differ
    arguments = query[0].transpose(0, 1), torch.cat([key, value]), scaling, sliding_window
    return batch.attend(module.layer_idx, *arguments, softcap)[None], None


type _Group = tuple[list[Any], Tensor, Any]
"""Transcripts with equally many new tokens, the indices of those, and a cache for their states."""


def _group_by_size(batch: Batch, config: Any) -> list[_Group]:
    members, ends = defaultdict(list), (batch.last_indices + 1).tolist()
    for extent, size, end in zip(batch.extents, batch.sizes, ends, strict=True):
        members[size, bool(extent.states)].append((extent, range(end - size, end)))
    groups = (zip(*group, strict=True) for group in members.values())
    return [
        (list(extents), batch.ids.new_tensor(indices), DynamicCache(config=config))
        for extents, indices in groups
    ]


def _run_recurrent(
    forward: Any, layer: int, groups: list[_Group], hidden_states: Tensor, **_: Any
) -> Tensor:
    """Run a recurrent layer once for each group. The transcripts that are decoding form one."""
    output = torch.empty_like(hidden_states)
    for extents, indices, cache in groups:
        if layer in extents[0].states:
            convolution, recurrent = map(
                torch.cat, zip(*(e.states[layer] for e in extents), strict=True)
            )
            cache.update_conv_state(convolution, layer)
            cache.update_recurrent_state(recurrent, layer)
        output[0, indices] = forward(hidden_states[0, indices], cache=cache).to(output.dtype)
        states = cache.get_conv_state(layer).split(1), cache.get_recurrent_state(layer).split(1)
        for extent, *state in zip(extents, *states, strict=True):
            extent.states[layer] = tuple(state)
    return output


AttentionInterface.register(_ATTENTION_NAME, _compute_attention)
