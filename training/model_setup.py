"""What a language model's stages share: their settings from a config, and saving a model."""

import shutil
from pathlib import Path
from typing import Any

from accelerate import PartialState
from peft import LoraConfig
from trl.trainer.grpo_config import GRPOConfig

from timed_envs.agents.llm.hf.adapters import has_adapter, merge_adapter, validate_adapter
from timed_envs.training.config import TrainConfig
from timed_envs.training.grpo import grpo_config


def build_grpo_args(config: TrainConfig, directory: Path) -> GRPOConfig:
    """Return the config's `grpo` settings. Making them resets accelerate's state."""
    settings = {"seed": config.seed, "save_steps": 50, "save_total_limit": 2, **(config.grpo or {})}
    if "quantization_config" in (settings.get("model_init_kwargs") or {}):
        raise ValueError("quantization_config is refused, since the saved model would differ")
    return grpo_config(str(directory), **settings)


def build_lora_config(config: TrainConfig) -> LoraConfig | None:
    """Return the config's `lora` settings, if it has any."""
    if config.lora is None:
        return None
    settings: Any = {"task_type": "CAUSAL_LM", "target_modules": "all-linear", **config.lora}
    try:
        lora = LoraConfig(**settings)
    except TypeError as error:
        raise ValueError(f"Invalid lora settings: {error}") from None
    validate_adapter(lora)
    return lora


def save_model(model: Any, tokenizer: Any, directory: Path) -> None:
    """Save a whole model under a temporary name first, so that `directory` is complete or absent.

    An adapter is merged in float32, since 16 bits would round much of it away.
    """
    processes = PartialState()
    if processes.is_main_process:
        temporary = directory.with_name(f".{directory.name}")
        shutil.rmtree(temporary, ignore_errors=True)
        (merge_adapter(model.float()) if has_adapter(model) else model).save_pretrained(temporary)
        tokenizer.save_pretrained(temporary)
        shutil.rmtree(directory, ignore_errors=True)
        temporary.rename(directory)
    processes.wait_for_everyone()
