"""Muon in float32.

Torch's orthogonalises in bfloat16, which on a CPU without it takes longer than the rest of a step.
"""

import math
from itertools import groupby
from typing import Any

import torch
from torch import Tensor


class Float32Muon(torch.optim.Muon):
    """Muon with Nesterov momentum, whose updates have the magnitude of AdamW's."""

    def __init__(self, model: Any, learning_rate: float) -> None:
        """Optimise the matrices of `model`. Its other parameters, such as norms, stay constant."""
        matrices = [p for p in model.parameters() if p.ndim == 2 and p.requires_grad]
        super().__init__(matrices, learning_rate, weight_decay=0.01, momentum=0.9)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        matrices = sorted((p for p in group["params"] if p.grad is not None), key=Tensor.size)
        for shape, members in groupby(matrices, key=Tensor.size):
            batch, updates = list(members), []
            for matrix in batch:
                state = self.state[matrix]
                momentum = state.setdefault("momentum_buffer", torch.zeros_like(matrix))
                momentum.lerp_(matrix.grad, 1 - group["momentum"])
                updates.append(matrix.grad.lerp(momentum, group["momentum"]))
            scale = group["lr"] * 0.2 * math.sqrt(max(shape))
            for matrix, update in zip(
                batch, _orthogonalise(torch.stack(updates), group), strict=True
            ):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=scale)


def _orthogonalise(matrices: Tensor, group: dict[str, Any]) -> Tensor:
    """Move each matrix's singular values towards 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT, group).mT
    a, b, c = group["ns_coefficients"]
    result: Tensor = matrices.float() / matrices.norm(dim=(1, 2), keepdim=True).clamp(
        min=group["eps"]
    )
    for _ in range(group["ns_steps"]):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), result, beta=a)
    return result
