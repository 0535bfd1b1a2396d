import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, Qwen3Config

from tests.agents.hf.scripted import build_tokenizer
from timed_envs.configs import convert_settings
from timed_envs.training.config import TrainConfig
from timed_envs.training.warm_start import run_warm_start

TINY_CONFIG = {
    "env": "TimedQuest-v0",
    "clock": "virtual:0.3",
    "budget": {"low": 0.5, "high": 2},
    "model": {"teacher": "wanderer", "episodes": 60, "width": 32, "layers": 2},
    "max_tokens": 3,
    "evaluation": {"budgets": [1, 1.5], "episodes": 2, "every": 2},
    "grpo": {
        "max_steps": 2,
        "num_generations": 4,
        "gradient_accumulation_steps": 4,
        "learning_rate": 1e-3,
        "logging_steps": 1,
        "bf16": False,
    },
}


@pytest.fixture(scope="session")
def small_model_directory(tmp_path_factory):
    """The directory of a small model that has been warm-started for a few seconds."""
    directory = tmp_path_factory.mktemp("small") / "warm-start"
    config = convert_settings(TINY_CONFIG, TrainConfig)
    run_warm_start(config, config.model, directory)
    return directory


@pytest.fixture(scope="session")
def qwen_directory(tmp_path_factory):
    """The directory of a tiny random Qwen3, with tied embeddings and a token for each byte."""
    directory, tokenizer = tmp_path_factory.mktemp("qwen3"), build_tokenizer("qwen3")
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        num_hidden_layers=2,
        tie_word_embeddings=True,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture
def write_config(small_model_directory, tmp_path):
    def write(grpo=(), **changes):
        settings = (
            TINY_CONFIG
            | {"model": str(small_model_directory), "grpo": TINY_CONFIG["grpo"] | dict(grpo)}
            | changes
        )
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        return str(tmp_path / "config.yaml")

    return write
