"""Running the LM head only on the positions that the loss covers, and common prefixes once.

Most of an episode's tokens are the env's. TRL's GRPO scores each of them, as on a CPU its SFT does,
and then masks the result, which can cost as much as the rest of the model.
"""

import functools
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from timed_envs.agents.llm.hf.adapters import has_adapter
from timed_envs.training.prefix_tree import IGNORE_INDEX, build_prefix_tree


class SparseHead:
    """Wraps the forward pass that a TRL trainer has given its model. The loss stays the same.

    While `mask` is set, it covers the last tokens of each row, and those at 0 are not scored.
    """

    def __init__(self, model: Any) -> None:
        model = model.get_base_model() if has_adapter(model) else model
        if not hasattr(model.get_output_embeddings(), "bias"):
            raise ValueError("TRL's loss cannot train trainable_token_indices in tied embeddings")
        self.mask: Tensor | None = None
        fused_forward = model.forward

        @functools.wraps(fused_forward.__func__)
        def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
            if not kwargs.get("fused_lm_head") or kwargs.get("shift_labels") is not None:
                return fused_forward(*args, **kwargs)
            labels = kwargs["labels"][:, 1:].clone()
            if self.mask is not None:
                labels[:, -self.mask.shape[1] :].masked_fill_(self.mask == 0, IGNORE_INDEX)
            is_scored = labels != IGNORE_INDEX
            is_scored[-1, -1] = True  # so that there is a gradient, if only of zero
            ids, mask, tree = kwargs["input_ids"], kwargs.get("attention_mask"), None
            if mask is not None and kwargs.get("position_ids") is None:  # so it is not packed
                tree = build_prefix_tree(model, ids, mask)
            indices = tree.indices if tree else torch.arange(ids.numel()).to(ids).view_as(ids)
            pairs = torch.stack([indices[:, :-1][is_scored], labels[is_scored]])
            inverse: Any = slice(None)
            if tree and self.mask is not None:  # the model's own loss would need each repeat
                pairs, inverse = pairs.unique(dim=1, return_inverse=True)

            def select_positions(module: Any, inputs: Any, output: Any) -> None:
                output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[pairs[:1]]

            kwargs |= {"shift_labels": pairs[1:], **(tree.inputs if tree else {})}
            with model.base_model.register_forward_hook(select_positions):
                output = fused_forward(*args, **kwargs)
            for name, selected in output.items():
                if selected.ndim == 2:
                    zeros = selected.new_zeros(labels.shape)
                    output[name] = zeros.masked_scatter(is_scored, selected[0, inverse])
            return output

        model.forward = MethodType(forward, model)
