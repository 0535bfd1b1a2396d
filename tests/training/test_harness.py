"""GRPO on a harness's trajectories."""

import json
from functools import partial

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, Qwen3Config

from tests.agents.hf.scripted import (
    ScriptedSampler,
    build_scripted_model,
    build_tokenizer,
)
from tests.helpers import needs_opencode, run_command
from tests.training.conftest import TINY_CONFIG
from timed_envs import VirtualClock
from timed_envs.agents import Agent, UnsupportedError
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.parsing.tool_calls import split_tool_calls
from timed_envs.training.config import TrainConfig
from timed_envs.training.grpo import grpo_config, grpo_trainer
from timed_envs.wrappers.testing import ScriptedTask

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "step",
            "description": "Act.",
            "parameters": {"type": "object", "properties": {}},
        },
    }
]
OPENING = [{"role": "system", "content": "System."}, {"role": "user", "content": "Task."}]


def format_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def test_each_call_of_a_reply_is_read_up_to_one_that_is_malformed():
    xml = "<tool_call>\n<function=b>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>"
    reply = f"Two calls.\n{format_call('a', x=0)}\n{xml}\n<tool_call>{{"
    assert split_tool_calls(reply) == ("Two calls.", [("a", {"x": 0}), ("b", {"x": "1"})])
    assert split_tool_calls("<tool_call>{") == ("<tool_call>{", [])


@pytest.mark.parametrize("template", ["qwen3", "qwen2_5", "qwen3_5_nothink"])
def test_a_history_that_grows_is_one_sequence_and_a_rewrite_starts_another(template):
    tokenizer = build_tokenizer(template)
    reply = '<tool_call>\n{"name":"step",  "arguments":{"command":"ls"}}\n</tool_call><|im_end|>'
    sampler = ScriptedSampler(tokenizer, [reply] * 3)
    chat, messages = build_scripted_model(sampler).open_harness_chat(0), OPENING
    for index in range(3):
        sampler.begin_reply()
        completion, message = chat.respond(messages, TOOLS, 500, 60)
        result = {
            "role": "tool",
            "tool_call_id": message["tool_calls"][0]["id"],
            "content": "<|im_end|>!",
        }
        messages = [*messages, message | {"content": None}, result]
        if index == 1:
            assert completion.prompt_tokens < 100 < completion.details.cached_tokens
            messages[3] = messages[3] | {"content": "[cleared]"}
    first, second = chat.sequences
    text = tokenizer.decode(first.context.ids)
    assert text.count(reply) == 2  # with its odd spacing, which the template would have changed
    assert (
        f"{reply}\n<|im_start|>user\n<tool_response>\n<|im_end|>!\n</tool_response><|im_end|>"
        in text
    )
    assert first.context.ids.count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 5
    for sequence, count in (first, 2), (second, 1):
        assert (
            tokenizer.decode([sequence.context.ids[i] for i in sequence.logprobs]) == reply * count
        )
    assert "[cleared]" in tokenizer.decode(second.context.ids)


def test_a_template_without_tools_is_refused():
    chat = build_scripted_model(ScriptedSampler(build_tokenizer("gemma3"))).open_harness_chat(0)
    with pytest.raises(UnsupportedError, match="whose chat template takes tools"):
        chat.respond(OPENING, TOOLS, 9, 60)


class CompactingHarness(Agent):
    """Sends its history for each turn, and replaces it with a summary after the second."""

    def __init__(self, model):
        self.model = model

    def prepare(self, env, seed):
        self.chat, self.messages, self.turn_count = self.model.open_harness_chat(seed), OPENING, 0

    def act(self, observation, info):
        _, message = self.chat.respond(self.messages, TOOLS, 4, 60)
        self.messages = [*self.messages, message, {"role": "user", "content": observation["text"]}]
        self.turn_count += 1
        if self.turn_count == 2 and message["content"] < "\ufffd":
            self.messages = [OPENING[0], {"role": "user", "content": "Summary."}]
        return "quit" if self.turn_count == 4 else "north"


def load_compacting_harness(model):
    return partial(CompactingHarness, model)


@pytest.mark.filterwarnings("ignore:In . consecutive")
def test_recomputed_logprobs_match_the_sampled_ones_in_every_sequence(qwen_directory, tmp_path):
    settings = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1, "bf16": False}
    args = grpo_config(str(tmp_path), max_steps=1, num_generations=8, temperature=0.8, **settings)
    make_env, agent = (
        partial(ScriptedTask, clock=VirtualClock()),
        f"{__name__}:load_compacting_harness",
    )
    trainer = grpo_trainer(str(qwen_directory), make_env, args, agent=agent)
    score_rows, pairs = trainer._get_per_token_logps_and_entropies, []

    def compute_loss(model, inputs, *args, compute_loss=trainer.compute_loss, **kwargs):
        def record_logprobs(*args, **kwargs):
            result = score_rows(*args, **kwargs)
            is_sampled = inputs["tool_mask"].bool() & inputs["completion_mask"].bool()
            pairs.append(
                (result[0][is_sampled].detach(), inputs["sampling_per_token_logps"][is_sampled])
            )
            return result

        trainer._get_per_token_logps_and_entropies = record_logprobs
        return compute_loss(model, inputs, *args, **kwargs)

    trainer.compute_loss = compute_loss
    trainer.train()
    ((recomputed, sampled),) = pairs
    assert 0 < len(trainer.boundaries[True]._starts) < 8
    assert 100 < len(sampled) <= 8 * 4 * 4
    torch.testing.assert_close(recomputed, sampled, atol=1e-3, rtol=0)


def write_tool_calling_model(directory, replies):
    """Write a Qwen3 in which each of `replies` is one token, and is as likely as the others."""
    tokenizer = build_tokenizer("qwen2_5")
    tokenizer.add_tokens(replies)
    ids, end_id = (
        tokenizer.convert_tokens_to_ids(replies),
        tokenizer.convert_tokens_to_ids("<|im_end|>"),
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        Qwen3Config(vocab_size=len(tokenizer), **sizes, **heads)
    )
    with torch.no_grad():
        embedding, head = model.get_input_embeddings().weight, model.lm_head.weight
        embedding[:, 0], embedding[ids, 0], embedding[ids, 1] = 1, 0, 1
        head[ids, 0] = head[end_id, 1] = 10
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


@needs_opencode
def test_two_steps_on_opencode_change_the_weights(bubblewrap, toy_env_args, tmp_path):
    submit = format_call("env_step", command="cp data/sample_submission.csv submission.csv")
    write_tool_calling_model(tmp_path / "start", [submit, format_call("env_step", command="ls")])
    settings = {
        "env": "TimedMLEBench-v0",
        "env_args": toy_env_args | {"sandbox": "bubblewrap", "max_turns": 1},
        "budget": 300,
        "seed": 3,  # under which a group samples both replies
        "reward": "appendix",
        "model": str(tmp_path / "start"),
        "agent": "opencode",
        "grpo": TINY_CONFIG["grpo"] | {"num_generations": 3, "gradient_accumulation_steps": 3},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    assert run_command("train", tmp_path / "out", tmp_path / "config.yaml") == 0
    history = json.loads((tmp_path / "out/trainer_state.json").read_text())["log_history"]
    assert [step["episodes/turns"] for step in history[:2]] == [1, 1]
    step = max(history[:2], key=lambda step: step["reward_std"])
    assert step["reward_std"] > 0.1
    assert 0 < step["episodes/valid"] < 1
    assert step["grad_norm"] > 0
    before, after = (load_pretrained(str(tmp_path / name))[0] for name in ("start", "out/model"))
    assert not torch.equal(before.lm_head.weight, after.lm_head.weight)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": "opencod", "model": "m"}, "Did you mean 'opencode'"),
        ({"agent": "opencode"}, "neither a warm start"),
    ],
)
def test_an_agent_that_cannot_apply_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):  # noqa: PT012
        (config := TrainConfig.from_settings(TINY_CONFIG | changes)).validate_names()
        config.refuse_ignored_settings()
