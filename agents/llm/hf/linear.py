"""Matrix products for generation, which on a CPU is limited by how fast weights are read."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_MIN_PACKED_SIZE = 1 << 18  # smaller weights stay in the CPU's cache
_MAX_PACKED_ROWS = 16
_HALF_TOLERANCE = 2**-25  # the rounding error of a float16 that is too small to be normal


def has_bf16() -> bool:
    """Return whether the hardware supports bfloat16, which is far slower when it is emulated."""
    return bool(torch.cuda.is_bf16_supported()) if torch.cuda.is_available() else _has_cpu_bf16()


def _has_cpu_bf16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_compute_dtype(weight: Tensor) -> torch.dtype:
    """Return the type of activations: that of `weight`, unless a CPU would emulate it."""
    is_native = not weight.is_cpu or (weight.dtype == torch.bfloat16 and _has_cpu_bf16())
    return weight.dtype if is_native else torch.float32


class FusedLinear:
    """Linear layers that share an input, with their outputs side by side.

    On an x86 CPU, weights that float16 holds without loss are also packed in that type, for a
    kernel that computes in float32. That is so for a checkpoint that was stored in 16 bits.
    """

    def __init__(self, *layers: nn.Linear) -> None:
        weight, dtype = layers[0].weight, get_compute_dtype(layers[0].weight)
        self._packed = _pack_weights(layers) if weight.is_cpu else None
        self._is_always_packed = self._packed is not None and dtype == torch.float32
        self._parameters = [
            (layer.weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype))
            for layer in layers * (not self._is_always_packed)
        ]

    def __call__(self, inputs: Tensor) -> Tensor:
        output: Tensor
        if self._is_always_packed:
            output = torch.ops.quantized.linear_dynamic_fp16.default(inputs, self._packed)
        elif self._packed is not None and len(inputs) <= _MAX_PACKED_ROWS:
            output = torch.ops.quantized.linear_dynamic_fp16.default(inputs.float(), self._packed)
            output = output.to(inputs.dtype)
        else:
            outputs = [linear(inputs, *parameters) for parameters in self._parameters]
            output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=-1)
        return output


def _pack_weights(layers: tuple[nn.Linear, ...]) -> object:
    size = sum(layer.weight.numel() for layer in layers)
    if torch.backends.quantized.engine not in ("x86", "fbgemm") or size < _MIN_PACKED_SIZE:
        return None
    weights = layers[0].weight[0], *(layer.weight for layer in layers)  # one row fails early
    if not all(map(_fits_float16, weights)):
        return None
    weight = torch.cat([layer.weight for layer in layers]).float()
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers]).float()
    return torch.ops.quantized.linear_prepack_fp16(weight, bias)


def _fits_float16(weight: Tensor) -> bool:
    if weight.element_size() == 2:  # bfloat16 has fewer digits, so only its range can be too large
        low, high = weight.aminmax()
        return bool(max(-low, high) <= torch.finfo(torch.float16).max)
    return bool(weight.half().float().sub_(weight).abs_().max() <= _HALF_TOLERANCE)
