"""Training a hybrid, multimodal checkpoint that thinks."""

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, Qwen3_5Config

from tests.agents.hf.scripted import build_tokenizer
from timed_envs import Reply, TimedEnv, VirtualClock
from timed_envs.agents import Sampling, load_agent, play_episode
from timed_envs.cli.main import main
from timed_envs.training.grpo import grpo_config, grpo_trainer
from timed_envs.wrappers import Cutoff, apply_condition


class EchoEnv(TimedEnv):
    def begin(self, options):
        return Reply("Say something.")

    def play(self, command):
        return Reply("Again.")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory, tokenizer = tmp_path_factory.mktemp("qwen3.5"), build_tokenizer("qwen3_5_think")
    text_config = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
    }
    vision_config = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": 32,
    }
    torch.manual_seed(0)
    config = Qwen3_5Config(text_config=text_config, vision_config=vision_config)
    AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def list_weight_names(directory):
    with safe_open(directory / "model.safetensors", "pt") as file:
        return sorted(file.keys())


@pytest.mark.filterwarnings("ignore:In . consecutive")
@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["whole", "lora"])
def test_it_plays_and_trains_and_keeps_the_names_of_its_weights(
    checkpoint, write_config, lora, tmp_path
):
    model = {"pretrained": str(checkpoint), "teacher": "repeater", "episodes": 4}
    model["sft"] = {"warmup_steps": 0}
    config = write_config(
        env="TimedReasoning-v0",
        model=model,
        lora=lora,
        budget=0.3,
        evaluation=None,
        grpo={"max_steps": 1},
    )
    assert main(["train", config, "--out", str(tmp_path / "out")]) == 0
    assert list_weight_names(tmp_path / "out/model") == list_weight_names(checkpoint)
    before, after = (
        load_file(d / "model.safetensors") for d in (checkpoint, tmp_path / "out/model")
    )
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert any("linear_attn" in name for name in changed)
    assert not any("visual" in name for name in changed)
    agent = load_agent(f"hf:{tmp_path / 'out/model'}", Sampling(max_tokens=4))()
    episode = play_episode(EchoEnv(max_turns=2), agent, 0)
    assert (episode.end_reason, episode.error) == ("max_turns", None)


def build_trainer(checkpoint, directory, make_env):
    args = grpo_config(
        str(directory),
        max_steps=1,
        num_generations=2,
        gradient_accumulation_steps=2,
        bf16=False,
        chat_template_kwargs={"enable_thinking": True},
    )
    return grpo_trainer(str(checkpoint), make_env, args, max_tokens=40)


def test_the_tokens_that_close_the_thinking_are_not_in_the_loss(checkpoint, tmp_path):
    def make_env():
        env = EchoEnv(budget=0.1, clock=VirtualClock(0, per_generated_token=0.01), max_turns=2)
        return apply_condition(env, "thinking-timeout", cutoff=None)

    trainer = build_trainer(checkpoint, tmp_path, make_env)
    rollouts = trainer.rollout_func([[{"seed": 0}]] * 2, trainer)
    for prompt, completion, logprobs, mask, episode, _ in zip(*rollouts.values(), strict=True):
        ids, mask = torch.tensor([prompt + completion]), torch.tensor(mask, dtype=torch.bool)
        with torch.no_grad():
            all_logprobs = trainer.model(ids).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        expected = all_logprobs[range(len(completion)), completion]
        assert torch.allclose(expected[mask], torch.tensor(logprobs)[mask], atol=1e-3)
        assert episode.turns[0].inserted_text == "\n</think>\n\n"
        assert "\n</think>\n\n" in trainer.processing_class.decode(ids[0, len(prompt) :][~mask])


def test_a_step_succeeds_when_every_turn_is_abandoned_at_the_cutoff(checkpoint, tmp_path):
    trainer = build_trainer(checkpoint, tmp_path, lambda: Cutoff(EchoEnv(budget=0.001)))
    with pytest.warns(RuntimeWarning, match="consecutive batch"):
        trainer.train()
    assert trainer.state.log_history[-1]["episodes/on_budget"] == 0
