"""Supervised fine-tuning on demonstrations, through TRL's `SFTTrainer`."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from timed_envs.agents.llm.hf.chat_format import ChatFormat
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.extras import require_extra
from timed_envs.parsing.thinking import split_thinking
from timed_envs.training.conversations import Conversation

with require_extra("train"):
    from datasets import Dataset
    from trl.trainer.sft_config import SFTConfig
    from trl.trainer.sft_trainer import SFTTrainer

    from timed_envs.training.head import SparseHead
    from timed_envs.training.prefix_tree import (
        IGNORE_INDEX,
        TokenRow,
        apply_tree_masks,
        collate_trees,
        pack_trees,
        supports_trees,
    )
    from timed_envs.training.progress import install_brief_progress
    from timed_envs.training.trainer_base import TrainerSafeguards, build_trl_config

_DEFAULTS = {
    "max_length": None,
    "pad_to_multiple_of": 128,  # a CPU compiles a kernel for each new shape
    "num_train_epochs": 1,
    "warmup_steps": 20,
    "per_device_train_batch_size": 1,
    "gradient_accumulation_steps": 2,
    "logging_steps": 100,
    "save_strategy": "no",
}


class _Trainer(TrainerSafeguards, SFTTrainer):
    pass


def build_config(settings: dict[str, Any]) -> SFTConfig:
    """Return an `SFTConfig` whose defaults suit whole episodes, and the hardware."""
    return build_trl_config(SFTConfig, "sft", _DEFAULTS | settings)


def encode_conversations(
    conversations: Iterable[Conversation],
    tokenizer: Any,
    sampling: Sampling,
    history_turns: int | None = None,
) -> Iterator[TokenRow]:
    """Yield the token ids that a rollout would have, with labels on the replies alone.

    A conversation that has thinking is encoded with the template's thinking switched on. With
    `history_turns`, each turn whose context has dropped a past one is a row of its own.
    """
    get_format = functools.cache(lambda thinking: ChatFormat(tokenizer, thinking, sampling.extra))
    can_think, prompt_ids = get_format(sampling.thinking).can_think, {}
    for prompt, exchanges in conversations:
        thinks = can_think and any(split_thinking(reply).thinking for _, reply in exchanges)
        chat_format = get_format(thinks or sampling.thinking)
        if (key := (chat_format, prompt.system, prompt.examples)) not in prompt_ids:
            prompt_ids[key] = chat_format.encode_prompt(prompt)
        ids, labels, reply_ids = list[int](), list[int](), list[int]()
        for index, (text, reply) in enumerate(exchanges):
            start = 0 if history_turns is None else max(index - history_turns, 0)
            if start:
                yield _build_row(ids, labels)
            if start or not index:
                past_turns = [(t, split_thinking(r).answer) for t, r in exchanges[start:index]]
                ids = prompt_ids[key] + chat_format.encode_opening(prompt, text, past_turns)
                labels = []
            else:
                ids += chat_format.encode_message(text, reply_ids)
            reply_ids = chat_format.encode_reply(reply)
            labels += [IGNORE_INDEX] * (len(ids) - len(labels)) + reply_ids
            ids += reply_ids
        yield _build_row(ids, labels)


def _build_row(ids: list[int], labels: list[int]) -> TokenRow:
    return {"input_ids": np.array(ids, np.int32), "labels": np.array(labels, np.int32)}


def fine_tune(
    model: Any,
    tokenizer: Any,
    rows: Iterable[TokenRow],
    args: SFTConfig,
    optimizer: Any = None,
    peft_config: Any = None,
    tree_tokens: int | None = None,
) -> Any:
    """Return the trained model. With `tree_tokens`, `rows` are packed into trees of that length."""
    collator = None
    if tree_tokens:
        if not supports_trees(config := model.config):
            kind = f"{config.model_type} with {config._attn_implementation} attention"
            raise ValueError(
                f"tree_tokens needs a Llama-like model with sdpa attention, not {kind}"
            )
        args.dataset_kwargs, args.remove_unused_columns = {"skip_prepare_dataset": True}, False
        rows, collator = pack_trees(rows, tree_tokens), collate_trees
    trainer = _Trainer(
        model=model,
        args=args,
        data_collator=collator,
        train_dataset=Dataset.from_list([*rows]),
        processing_class=tokenizer,
        optimizers=(optimizer, None),
        peft_config=peft_config,
    )
    SparseHead(trainer.model)
    install_brief_progress(trainer)
    with apply_tree_masks(model) if tree_tokens else nullcontext():
        trainer.train()
    return trainer.model
