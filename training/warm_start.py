"""The stage before GRPO: a model, pretrained or built from nothing, learns its demonstrations."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transformers import set_seed

from timed_envs.agents import play_episode
from timed_envs.agents.baselines.generic import RandomAgent
from timed_envs.agents.llm.hf.adapters import merge_adapter
from timed_envs.agents.llm.hf.model import load_pretrained, store_limits
from timed_envs.agents.llm.prompts import Prompt, build_prompt, list_exchanges
from timed_envs.training import sft, small_model, window_attention
from timed_envs.training.config import TrainConfig
from timed_envs.training.conversations import Conversation
from timed_envs.training.demonstrations import build_demonstrations
from timed_envs.training.grpo import build_sampling, get_model_settings
from timed_envs.training.model_setup import build_grpo_args, build_lora_config, save_model
from timed_envs.training.muon import Float32Muon
from timed_envs.training.smooth_numbers import smooth_numbers
from timed_envs.training.stages import ModelConfig
from timed_envs.wrappers.base import get_base_env

_SAMPLE_SIZE, _RANDOM_EPISODE_COUNT, _SYSTEM_PROMPT_REPEATS = 300, 50, 50
_LORA_LEARNING_RATE, _FULL_LEARNING_RATE = 2e-4, 2e-5
_STORED_LIMITS = "max_tokens", "context_tokens", "history_turns"


def run_warm_start(config: TrainConfig, spec: ModelConfig, directory: Path) -> None:
    """Fine-tune the model on its demonstrations, and save it whole in `directory`."""
    args = build_grpo_args(config, directory.parent)
    sampling, model_settings = build_sampling(args, None, None, None), get_model_settings(args)
    settings = {"output_dir": str(directory.parent), "seed": config.seed, **spec.sft}
    lora = build_lora_config(config) if spec.pretrained else None
    default_rate = _LORA_LEARNING_RATE if lora else _FULL_LEARNING_RATE
    sft_args = sft.build_config(settings | {"learning_rate": spec.learning_rate or default_rate})
    demonstrations = [d for d in build_demonstrations(config, spec) if d.exchanges]
    if not demonstrations:
        raise ValueError("The teacher and the files gave no demonstration that fits the budget")
    set_seed(config.seed)
    if spec.pretrained:
        model, tokenizer = load_pretrained(spec.pretrained, **model_settings)
        model = merge_adapter(model).requires_grad_()
    else:
        tokenizer = _fit_tokenizer(config, spec, demonstrations)
        sizes: Any = spec.width, spec.layers, spec.window, spec.rope_theta
        model = small_model.build_model(tokenizer, *sizes)
        model.set_attn_implementation("eager" if spec.tree_tokens else window_attention.NAME)
    store_limits(model, **{name: getattr(config, name) for name in _STORED_LIMITS})
    rows = sft.encode_conversations(demonstrations, tokenizer, sampling, config.history_turns)
    with ExitStack() as stack:
        if spec.smooth_numbers:
            stack.enter_context(smooth_numbers(model, small_model.get_number_ids(tokenizer)))
        optimizer = None if spec.pretrained else Float32Muon(model, sft_args.learning_rate)
        model = sft.fine_tune(model, tokenizer, rows, sft_args, optimizer, lora, spec.tree_tokens)
    save_model(model, tokenizer, directory)


def _fit_tokenizer(
    config: TrainConfig, spec: ModelConfig, demonstrations: list[Conversation]
) -> Any:
    """Return a small model's tokenizer, fitted to a sample of each prompt's demonstrations."""
    by_prompt: dict[str, list[Conversation]] = defaultdict(list)
    for demonstration in demonstrations:
        by_prompt[demonstration.prompt.system].append(demonstration)
    # Evenly spaced, since one seed's demonstrations are adjacent and may lack a kind of turn.
    samples = (group[:: math.ceil(len(group) / _SAMPLE_SIZE)] for group in by_prompt.values())
    tasks, random_episodes = [], []
    for env_config in config.list_envs():
        with config.make_training_env(env_config) as env:
            tasks.append(task := get_base_env(env))
            prompt = build_prompt(env)
            # The policy will give commands that no teacher does, whose replies need tokens too.
            count = min(spec.episodes or _RANDOM_EPISODE_COUNT, _RANDOM_EPISODE_COUNT)
            for seed in config.warm_start_seeds[:count]:
                episode = play_episode(env, RandomAgent(), seed, oracle=False)
                random_episodes.append(Conversation(prompt, list_exchanges(episode, task)))
    replies = dict.fromkeys(reply for _, exchanges in demonstrations for _, reply in exchanges)
    # The samples may lack a rare reply, which would then be spelt out byte by byte.
    reply_kinds = {re.sub(r"\d+", "", reply): reply for reply in replies}.values()
    texts = itertools.chain(
        _iter_texts(itertools.chain(*samples, random_episodes)),
        itertools.islice(reply_kinds, _SAMPLE_SIZE),
    )
    tokenizer = small_model.fit_tokenizer(texts, spec.ignore or (), tasks)
    longest = max(map(tokenizer.tokenize, replies), key=len)
    if config.max_tokens is not None and len(longest) > config.max_tokens:
        reply = tokenizer.convert_tokens_to_string(longest)
        raise ValueError(f"max_tokens must be at least {len(longest)}, for the reply {reply!r}")
    return tokenizer


def _iter_texts(conversations: Iterable[Conversation]) -> Iterator[str]:
    prompts: dict[str, Prompt] = {}
    for prompt, exchanges in conversations:
        prompts[prompt.system] = prompt
        yield from itertools.chain(*exchanges)
    for prompt in prompts.values():
        yield from [prompt.system] * _SYSTEM_PROMPT_REPEATS
        yield from itertools.chain(*prompt.examples)
