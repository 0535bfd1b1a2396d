"""Training on single turns: scaled paces, a model with no history, and trees of shared prefixes."""

import re
from random import Random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, MistralConfig

from tests.agents.hf.scripted import build_tokenizer
from tests.helpers import ROOT
from tests.training.conftest import TINY_CONFIG
from timed_envs import VirtualClock
from timed_envs.agents import LanguageAgent, Sampling, load_agent, play_episode
from timed_envs.agents.llm.hf import PretrainedModel
from timed_envs.agents.llm.prompts import Prompt, build_prompt, list_exchanges
from timed_envs.clock import parse_clock
from timed_envs.configs import override_settings, read_yaml
from timed_envs.quest import TimedQuest
from timed_envs.quest.goals import write_distances
from timed_envs.training import prefix_tree, sft, small_model, warm_start
from timed_envs.training.config import TrainConfig
from timed_envs.training.conversations import Conversation
from timed_envs.training.demonstrations import build_demonstrations
from timed_envs.training.grpo import grpo_config, grpo_trainer
from timed_envs.training.muon import Float32Muon
from timed_envs.training.smooth_numbers import smooth_numbers
from timed_envs.training.train import train
from timed_envs.wrappers import apply_condition

ANY_PACE = read_yaml(ROOT / "training/configs/quest-any-pace.yaml")


def build_config(base=ANY_PACE, **changes):
    return TrainConfig.from_settings(override_settings(base, changes))


def build_mistral(window=None):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = MistralConfig(
        vocab_size=8, sliding_window=window, initializer_range=0.3, **sizes, **heads
    )
    return AutoModelForCausalLM.from_config(config)


def test_time_scale_varies_the_pace_and_keeps_the_turns_that_fit():
    config = build_config(budget=20)
    rows = [config.draw_row({"seed": seed}, 0) for seed in range(300)]
    clocks = [parse_clock(row["clock"]) for row in rows]
    paces = [clock.per_turn for clock in clocks]
    assert 0.1 <= min(paces) < 0.11 < 1.1 < max(paces) <= 1.2
    assert np.median(paces) == pytest.approx((0.1 * 1.2) ** 0.5, rel=0.2)
    assert {clock.jitter for clock in clocks} == {0, 0.15}
    budgets = [row["budget"].sample(Random(0)) for row in rows]
    assert budgets == pytest.approx([20 * pace for pace in paces], rel=1e-3)


def test_a_counted_goal_states_the_turns_that_the_estimate_shows():
    model = {"episodes": 12, "hindsight": {"tries": 3, "edges": 4, "turns": 12}}
    config = build_config(model=model, clocks=["virtual:1"])
    conversations = [*build_demonstrations(config, config.model)]
    assert {len(conversation.exchanges) for conversation in conversations} == {1}
    assert len({conversation.prompt.system for conversation in conversations}) == 2
    estimate_count = 0
    for _, [(text, reply)] in conversations:
        if estimate := re.search(r"including quit: (\d+)", text):
            assert reply.startswith(f"REASONING: {estimate[1]} turns left, ")
            estimate_count += 1
        assert ("Moves: 0]" in text) == reply.startswith("REASONING: pace unknown\n")
    assert estimate_count > 30
    commands = {conversation.exchanges[0][1].split()[-1] for conversation in conversations}
    assert commands == {"take", "quit", "north", "east", "south", "west"}


@pytest.mark.parametrize(
    ("points", "turns_left", "expected"),
    [
        (9, 7, "7 turns - 2 = 5 moves: 0 5 6 is too far, so 5 away"),
        (20, 8, "8 turns - 2 = 6 moves: 0 5 6, so 6 away"),
        (0, 1, "1 turns, so done"),
        (20, None, "pace unknown"),
    ],
)
def test_distances_are_listed_up_to_the_first_that_is_out_of_reach(points, turns_left, expected):
    text = "coin, worth 1: here\nring, worth 9: 5 away, go east\nharp, worth 20: 6 away, go west"
    assert write_distances(TimedQuest(), text, points, turns_left) == expected


def test_the_selections_differ_only_in_which_rollouts_they_draw_from():
    def sum_scores(selection, low=0):
        hindsight = {"tries": 12, "budgets": 12, "selection": selection}
        model = {"teacher": "tourist", "episodes": 6, "hindsight": hindsight}
        config = build_config(TINY_CONFIG, model=model, budget={"low": low, "high": 16})
        conversations = [*build_demonstrations(config, config.model)]
        budgets = [conversation.exchanges[0][0].splitlines()[0] for conversation in conversations]
        scores = (re.search(r"Score: (\d+)", c.exchanges[-1][0])[1] for c in conversations)
        return budgets, sum(map(int, scores))

    budgets, totals = zip(*map(sum_scores, ["none", "longest-budget", "each-budget"]), strict=True)
    assert budgets[0] == budgets[1] == budgets[2]
    assert 1.2 * max(totals[:2]) < totals[2]
    assert sum_scores("none", 16)[1] < sum_scores("longest-budget", 16)[1]


@pytest.mark.parametrize("history_turns", [0, 1, 5])
def test_rows_have_the_ids_that_a_rollout_with_that_history_has(qwen_directory, history_turns):
    policy = PretrainedModel(str(qwen_directory), Sampling(max_tokens=1))
    env = apply_condition(TimedQuest(treasures=1, clock=VirtualClock(1)), "no-budget", cutoff=1)
    agent, contexts = LanguageAgent(policy, history_turns), []
    episode = play_episode(
        env, agent, 0, 3, lambda turn: contexts.append(agent.chat.context.ids[:])
    )
    exchanges = [(text, reply or "") for text, reply in list_exchanges(episode, env.unwrapped)]
    conversation, tokenizer = Conversation(build_prompt(env), exchanges), build_tokenizer("qwen3")
    rows = [*sft.encode_conversations([conversation], tokenizer, Sampling(), history_turns)]
    assert len(rows) == max(len(exchanges) - history_turns, 1)
    end_id = tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert sum((row["labels"] == end_id).sum() for row in rows) == len(exchanges)
    if history_turns < 5:  # the last context was encoded from text, up to the sampled token
        assert rows[-1]["input_ids"][: len(contexts[-1]) - 1].tolist() == contexts[-1][:-1]


@pytest.mark.parametrize("window", [None, 3])
def test_packed_trees_give_each_label_the_logits_of_its_own_row(window):
    model, rng, rows = build_mistral(window), Random(0), []
    for prefix in sorted([1, *rng.choices(range(2), k=rng.randint(1, 5))] for _ in range(30)):
        reply = rng.choices(range(8), k=2)
        rows.append(
            {
                "input_ids": np.array(prefix + reply),
                "labels": np.array([-100] * len(prefix) + reply),
            }
        )
    expected = [model(torch.tensor(row["input_ids"])[None]).logits[0, -3:-1] for row in rows]
    trees = [*prefix_tree.pack_trees(rows, 20)]
    batch = prefix_tree.collate_trees(trees)
    assert batch["input_ids"].shape[1] <= 20
    assert batch["input_ids"].numel() < sum(len(row["input_ids"]) for row in rows)
    labels = batch.pop("labels")[:, 1:]
    with prefix_tree.apply_tree_masks(model):
        logits = model(**batch).logits[:, :-1]
    assert labels[labels >= 0].tolist() == [i for row in rows for i in row["labels"][-2:]]
    torch.testing.assert_close(logits[labels >= 0], torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_muon_takes_the_steps_of_torchs_own():
    ours, theirs = build_mistral(), build_mistral()
    matrices = [parameter for parameter in theirs.parameters() if parameter.ndim == 2]
    reference = torch.optim.Muon(matrices, 0.01, 0.01, 0.9, adjust_lr_fn="match_rms_adamw")
    initial = torch.nn.utils.parameters_to_vector(ours.parameters())
    for model, optimizer in (ours, Float32Muon(ours, 0.01)), (theirs, reference):
        torch.manual_seed(1)
        for _ in range(3):
            for parameter in model.parameters():
                parameter.grad = torch.randn_like(parameter)
            optimizer.step()
    steps = [torch.nn.utils.parameters_to_vector(m.parameters()) - initial for m in (ours, theirs)]
    assert (steps[0] - steps[1]).norm() < 0.05 * steps[1].norm()  # theirs rounds to bfloat16


def test_training_on_one_number_moves_its_neighbours_embedding_alike():
    tokenizer = small_model.fit_tokenizer(["a"])
    model, ids = small_model.build_model(tokenizer, 16, 1), small_model.get_number_ids(tokenizer)
    names, embeddings = set(model.state_dict()), model.get_input_embeddings()
    with smooth_numbers(model, ids):
        before, optimizer = embeddings.weight.clone(), torch.optim.SGD(model.parameters(), 0.1)
        embeddings(torch.tensor(ids["2.5"])).sum().backward()
        optimizer.step()
    steps = embeddings.weight - before
    torch.testing.assert_close(steps[ids["2.6"]], steps[ids["2.5"]], rtol=0.05, atol=0)
    assert steps[ids["2.5"]].any()
    assert not steps[tokenizer.eos_token_id].any()
    assert set(model.state_dict()) == names


def test_a_trained_model_plays_with_its_own_history_and_grpo_refuses_it(tmp_path):
    model = {"episodes": 6, "hindsight": {"tries": 2, "edges": 4, "turns": 20}, "width": 16}
    evaluation = {"budgets": [3], "episodes": 1}
    episodes = train(build_config(model=model, evaluation=evaluation), tmp_path)
    assert {(e.variant, e.condition) for e in episodes} >= {
        ("clock", "auto-clock"),
        ("estimate", "turn-estimate"),
    }
    env = apply_condition(TimedQuest(clock=VirtualClock(1)), "turn-estimate", cutoff=1)
    policy = load_agent(f"hf:{tmp_path}/model")().model
    chat, text = policy.chat(build_prompt(env), 0), env.reset(seed=0)[0]["text"]
    lengths = [chat.send(text).details.billed_prompt_tokens for _ in range(3)]
    assert len(set(lengths)) == 1
    with pytest.raises(ValueError, match="trained with history_turns 0"):
        grpo_trainer(f"{tmp_path}/model", lambda: env, grpo_config(str(tmp_path), max_steps=1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grpo": {"max_steps": 1}}, "history_turns is refused with `grpo`"),
        ({"history_turns": -1}, "history_turns must be"),
        ({"clocks": ["real"]}, "time_scale needs a virtual clock, not real"),
        ({"time_scale": {"low": 2}}, "time_scale.low 2 is above time_scale.high 1.2"),
        ({"reference_pace": 1}, "would not follow time_scale"),
        (
            {"envs": [{"id": "TimedQuest-v0", "condition": "auto-clok"}]},
            "Did you mean 'auto-clock'",
        ),
        ({"model": {"goals": "countd"}}, "Did you mean 'counted'"),
        ({"model": {"hindsight": {"selection": "best"}}}, "selection"),
        ({"model": {"hindsight": {"turns": 0}}}, "budgets must be"),
        ({"model": {"sft": {"packing": True}}}, "sft.packing has no effect with tree_tokens"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(build_config(**changes), tmp_path)


def test_the_tokenizer_has_late_and_rare_replies_and_fits_every_reply():
    config, prompt = build_config(TINY_CONFIG, model={"episodes": 1}), Prompt("System.")
    replies = ["ACTION: north"] * 600 + ["ACTION: something later"] * 10
    demonstrations = [Conversation(prompt, [("Text.", reply)]) for reply in replies]
    tokenizer = warm_start._fit_tokenizer(config, config.model, demonstrations)
    assert len(tokenizer.tokenize(replies[-1])) == 1
    demonstrations.insert(
        1, Conversation(prompt, [("Text.", rare := "A reply that is not sampled")])
    )
    assert len(warm_start._fit_tokenizer(config, config.model, demonstrations).tokenize(rare)) == 1
    demonstrations.append(Conversation(prompt, [("Text.", "A number and a word: 1 a " * 50)]))
    with pytest.raises(ValueError, match="max_tokens must be at least"):
        warm_start._fit_tokenizer(config, config.model, demonstrations)
