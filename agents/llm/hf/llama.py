"""The forward pass of Llama and its relatives, in fewer operations than transformers'.

With few tokens in a pass, launching operations takes as long as computing them.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

from timed_envs.agents.llm.hf.adapters import has_adapter
from timed_envs.agents.llm.hf.attention import Batch
from timed_envs.agents.llm.hf.linear import FusedLinear, get_compute_dtype

MODEL_TYPES = frozenset({"llama", "mistral", "qwen2", "qwen3", "smollm3"})


def is_supported(model: Any) -> bool:
    """Return whether `model` is such a one, on one device, with no adapter and not quantised."""
    config = model.config
    if config.model_type not in MODEL_TYPES or config.hidden_act != "silu":
        return False
    layers = (m for name, m in model.named_modules() if name.endswith(("_proj", "lm_head")))
    is_plain = all(type(layer) is nn.Linear for layer in layers) and not has_adapter(model)
    return is_plain and len({(p.device, p.dtype) for p in model.parameters()}) == 1


class LlamaForward:
    """Computes the logits after each transcript of a batch."""

    def __init__(self, model: Any) -> None:
        decoder = model.get_decoder()
        self._embedding, self._rotary_embedding = decoder.embed_tokens, decoder.rotary_emb
        self._dtype = get_compute_dtype(self._embedding.weight)
        self._norm = _Norm(decoder.norm)
        # Packing weights is slow, and uses one core. The gradient mode is local to a thread.
        with ThreadPoolExecutor(
            torch.get_num_threads(), initializer=torch.set_grad_enabled, initargs=(False,)
        ) as threads:
            head = threads.submit(FusedLinear, model.lm_head)
            self._layers = list(threads.map(partial(_Layer, config=model.config), decoder.layers))
        self._head = head.result()

    def __call__(self, batch: Batch) -> Tensor:
        hidden = self._embedding(batch.ids).to(self._dtype)
        cos, sin = (t[0, :, None] for t in self._rotary_embedding(hidden, batch.positions[None]))
        sin[..., : sin.shape[-1] // 2].neg_()  # so that a rotation needs only a roll
        for layer in self._layers:
            attended = layer.attend(hidden, batch, cos, sin)
            if layer is self._layers[-1]:
                hidden, attended = hidden[batch.last_indices], attended[batch.last_indices]
            layer.add_outputs(hidden, attended)
        return self._head(self._norm(hidden))


class _Norm:
    """RMS normalisation. In float32 on a CPU, it takes fewer operations than PyTorch's own."""

    def __init__(self, module: Any) -> None:
        self._weight = weight = module.weight.to(get_compute_dtype(module.weight))
        self._epsilon, root = module.variance_epsilon, len(weight) ** 0.5
        self._uses_library = not (weight.is_cpu and weight.dtype == torch.float32)
        self._gain, self._floor = weight * root, weight.new_tensor(root * self._epsilon**0.5)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._uses_library:
            return rms_norm(inputs, self._weight.shape, self._weight, self._epsilon)
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True).hypot_(self._floor)
        return inputs.div(length).mul_(self._gain)


class _Layer:
    def __init__(self, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._index, self._scale = attention.layer_idx, attention.scaling
        self._head_counts = config.num_attention_heads, config.num_key_value_heads
        self._width, self._has_rotation = attention.head_dim, getattr(attention, "use_rope", True)
        default_window = config.sliding_window if config.model_type == "mistral" else None
        self._window = getattr(attention, "sliding_window", default_window)
        self._input_norm = _Norm(layer.input_layernorm)
        self._mlp_norm = _Norm(layer.post_attention_layernorm)
        self._head_norms = [
            _Norm(getattr(attention, n)) for n in ("q_norm", "k_norm") if hasattr(attention, n)
        ]
        self._query_key_value = FusedLinear(attention.q_proj, attention.k_proj, attention.v_proj)
        self._output = FusedLinear(attention.o_proj)
        self._gate_up, self._down = (
            FusedLinear(mlp.gate_proj, mlp.up_proj),
            FusedLinear(mlp.down_proj),
        )

    def attend(self, hidden: Tensor, batch: Batch, cos: Tensor, sin: Tensor) -> Tensor:
        query_count, key_count = self._head_counts
        heads = self._query_key_value(self._input_norm(hidden)).view(len(hidden), -1, self._width)
        query_key = heads.narrow(1, 0, query_count + key_count)
        source = query_key
        if self._head_norms:
            parts = zip(self._head_norms, query_key.split(self._head_counts, dim=1), strict=True)
            source = torch.cat([norm(part) for norm, part in parts], dim=1)
        if self._has_rotation:
            torch.addcmul(source * cos, source.roll(self._width // 2, -1), sin, out=query_key)
        query, key_value = heads.split_with_sizes([query_count, 2 * key_count], dim=1)
        key_value = key_value.view(-1, 2, key_count, self._width).permute(1, 2, 0, 3)
        return batch.attend(self._index, query, key_value, self._scale, self._window).flatten(1)

    def add_outputs(self, hidden: Tensor, attended: Tensor) -> None:
        """Add the attention's and then the MLP's output to `hidden`, in place."""
        hidden += self._output(attended)
        gate, up = self._gate_up(self._mlp_norm(hidden)).chunk(2, dim=-1)
        hidden += self._down(silu(gate).mul_(up))
