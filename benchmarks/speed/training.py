"""Rollouts and GRPO steps against TRL's own multi-turn loop, and memory over a long run."""

import contextlib
import dataclasses
import io
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import gymnasium
import psutil
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl.chat_template_utils import qwen3_chat_template
from trl.trainer import grpo_trainer as trl

from timed_envs import Action, Uniform, VirtualClock
from timed_envs.action import convert_action
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.agents.llm.prompts import build_prompt
from timed_envs.benchmarks.markdown import print_row
from timed_envs.benchmarks.speed.timing import print_timing
from timed_envs.interface import ModelInterface
from timed_envs.training.config import TrainConfig
from timed_envs.training.grpo import grpo_config, grpo_trainer
from timed_envs.training.stages import ModelConfig
from timed_envs.training.warm_start import run_warm_start
from timed_envs.wrappers import apply_condition
from timed_envs.wrappers.base import AnyEnv

MODEL_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
EPISODE_COUNT, TURN_COUNTS, MAX_REPLY_TOKENS = 4, (2, 20), 16
_NO_OUTPUT = {"save_strategy": "no", "log_completions": False, "disable_tqdm": True}
_ONE_GROUP = {
    "max_steps": 1,
    "num_generations": EPISODE_COUNT,
    "gradient_accumulation_steps": EPISODE_COUNT,
}
_TOOL_CALL = {"type": "function", "function": {"name": "play", "arguments": {}}}


def run_suite() -> None:
    with tempfile.TemporaryDirectory() as directory:
        with contextlib.redirect_stdout(io.StringIO()):
            megabytes = _measure_memory(directory)  # first, or freed memory would hide any growth
        for turn_count in TURN_COUNTS:
            with contextlib.redirect_stdout(io.StringIO()):
                (rollouts, step), (trl_rollouts, trl_step) = _compare_loops(directory, turn_count)
            label = f"rollouts: SmolLM2-135M, {EPISODE_COUNT} episodes of {turn_count} turns"
            print_timing(label, rollouts, ("TRL's own loop", trl_rollouts))
            print_timing("a whole GRPO step on that work", step, ("with TRL's own loop", trl_step))
    early, late = f"{max(megabytes[:100]):.0f} MB", f"{max(megabytes[100:]):.0f} MB"
    print_row("peak memory, GRPO steps 101 to 200", late, f"steps 1 to 100: {early}")


def _compare_loops(directory: str, turn_count: int) -> tuple[list[float], tuple[float, float]]:
    """Return our times and TRL's. Ours is the mean of a step before theirs and one after it."""
    before = _time_training_step(_build_trainer(directory, turn_count))
    # So small a model makes no tool calls, so every reply counts as one.
    reply = {"role": "assistant", "content": "", "tool_calls": [_TOOL_CALL]}
    with mock.patch.object(trl, "parse_response", side_effect=lambda *_, **__: dict(reply)):
        baseline = _time_training_step(_build_trl_trainer(directory, turn_count))
    after = _time_training_step(_build_trainer(directory, turn_count))
    return [*map(fmean, zip(before, after, strict=True))], baseline


class _ForceWalkthrough(gymnasium.ActionWrapper[Any, Any, Any]):
    """Replaces each command by the walkthrough's, so that both loops read the same texts."""

    def action(self, action: Any) -> Action:
        task: Any = self.unwrapped
        return convert_action(action)._replace(command=task.story.walkthrough[task.turns])


def _make_env(turn_count: int) -> AnyEnv:
    env = gymnasium.make("TimedZork-v0", budget=100, clock=VirtualClock(), max_turns=turn_count)
    return _ForceWalkthrough(apply_condition(env, "auto-clock"))


class _TrlEnvironment:
    def __init__(self, turn_count: int) -> None:
        self._env = _make_env(turn_count)

    def reset(self, **_: Any) -> str:
        return ModelInterface().format_message(self._env.reset(seed=0)[0]["text"])

    def play(self) -> str:
        """Make a move."""
        return ModelInterface().format_message(self._env.step("")[0]["text"])


def _load_updated_model() -> tuple[Any, Any]:
    """Return the model as after an optimiser step, when 16 bits no longer hold its weights."""
    model, tokenizer = load_pretrained(MODEL_NAME, dtype="float32")
    for parameter in model.parameters():
        parameter.data += 1e-6
    return model, tokenizer


def _build_trainer(directory: str, turn_count: int) -> Any:
    model, tokenizer = _load_updated_model()
    args = grpo_config(directory, **_ONE_GROUP, **_NO_OUTPUT)
    return grpo_trainer(
        model,
        partial(_make_env, turn_count),
        args,
        max_tokens=MAX_REPLY_TOKENS,
        processing_class=tokenizer,
    )


def _build_trl_trainer(directory: str, turn_count: int) -> Any:
    model, tokenizer = _load_updated_model()
    tokenizer.chat_template = qwen3_chat_template  # SmolLM2's own has no tools
    with _make_env(turn_count) as env:
        system = {"role": "system", "content": build_prompt(env).system}
    args = dataclasses.replace(
        grpo_config(directory, **_ONE_GROUP, **_NO_OUTPUT),
        steps_per_generation=None,  # which is computed from the rest
        max_completion_length=8000,
        max_tool_calling_iterations=turn_count - 1,
        generation_kwargs={"max_new_tokens": MAX_REPLY_TOKENS},
    )
    return trl.GRPOTrainer(
        model,
        lambda prompts, **_: list[float | None]([0.0] * len(prompts)),
        args,
        Dataset.from_dict({"prompt": [[system, {"role": "user", "content": ""}]] * EPISODE_COUNT}),
        processing_class=tokenizer,
        environment_factory=partial(_TrlEnvironment, turn_count),
    )


def _time_training_step(trainer: Any) -> tuple[float, float]:
    """Return the seconds until the first forward pass with gradients, and until the end."""
    forward_times = []

    def record_forward_time(*_: Any) -> None:
        if torch.is_grad_enabled():
            forward_times.append(time.perf_counter())

    trainer.model.get_input_embeddings().register_forward_pre_hook(record_forward_time)
    start = time.perf_counter()
    trainer.train()
    return forward_times[0] - start, time.perf_counter() - start


def _measure_memory(directory: str) -> list[float]:
    """Return the resident megabytes after each of 200 GRPO steps of a small model."""
    spec = ModelConfig(teacher="wanderer", episodes=100, width=64, layers=2)
    config = TrainConfig(
        env="TimedQuest-v0", clock="virtual", budget=Uniform(0, 4), model=spec, grpo={}
    )
    run_warm_start(config, spec, Path(directory, "model"))
    model, tokenizer = load_pretrained(f"{directory}/model")
    args = grpo_config(directory, max_steps=200, **_NO_OUTPUT)
    trainer = grpo_trainer(
        model, config.make_training_env, args, max_tokens=3, processing_class=tokenizer
    )
    megabytes = []

    class MemoryCallback(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            megabytes.append(psutil.Process().memory_info().rss / 1e6)

    trainer.add_callback(MemoryCallback())
    trainer.train()
    return megabytes
