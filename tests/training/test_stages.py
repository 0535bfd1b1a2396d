"""Mixtures, and combinations of a model, demonstrations, SFT and GRPO."""

import json
from collections import Counter

import pytest
import torch
import yaml

from tests.agents.hf.scripted import build_tokenizer
from tests.helpers import read_table, run_command
from tests.training.conftest import TINY_CONFIG
from timed_envs import Action
from timed_envs.action import ReplyDetails
from timed_envs.agents import Agent, Sampling
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.budget import Mixture, Uniform
from timed_envs.cli.main import main
from timed_envs.records import read_episodes
from timed_envs.training import sft
from timed_envs.training.config import TrainConfig
from timed_envs.training.conversations import Conversation, read_conversations
from timed_envs.training.demonstrations import build_demonstrations

pytestmark = pytest.mark.filterwarnings("ignore:In . consecutive")

MIXTURE = {
    "env": None,
    "envs": [
        {"id": "TimedQuest-v0", "weight": 3, "evaluation": {"env_args": {"split": "test"}}},
        {"id": "TimedReasoning-v0", "name": "sums", "budget": 1, "evaluation": {"budgets": [0.5]}},
    ],
    "clock": "real",
    "clocks": ["virtual:0.3", {"id": "virtual:0.6", "weight": 4}],
    "budget": {"budgets": [0.5, {"low": 0.6, "high": 0.7}], "weights": [1, 2]},
    "curriculum": [{"step": 2, "budget": 1.25}],
}


def test_rows_are_drawn_by_weight_and_follow_the_curriculum():
    config = TrainConfig.from_settings(TINY_CONFIG | MIXTURE)
    early, late = ([config.draw_row({"seed": s}, step) for s in range(1000)] for step in (1, 2))
    assert Counter(row["env"] for row in early)["sums"] == pytest.approx(250, abs=40)
    assert Counter(row["clock"] for row in early)["virtual:0.3"] == pytest.approx(200, abs=40)
    assert not any("budget" in row for row in early)
    assert {(r["env"], r.get("budget")) for r in late} == {("sums", None), ("TimedQuest-v0", 1.25)}
    task = config.make_training_env().unwrapped
    assert task.default_budget == Mixture([0.5, Uniform(0.6, 0.7)], [1, 2])
    assert task.reference_pace == 0.3


def test_one_policy_trains_on_a_mixture_and_is_reported_by_env_and_clock(write_config, tmp_path):
    model = {"teacher": "wanderer", "teachers": {"sums": "random"}, "episodes": 40, "width": 32}
    grpo = {"max_steps": 3, "num_generations": 2, "gradient_accumulation_steps": 16}
    config = write_config(model=model, grpo=grpo, max_tokens=4, **MIXTURE)
    out = tmp_path / "out"
    for _ in range(2):  # the stored config equals the given one
        assert run_command("train", out, config) == 0
    history = json.loads((out / "trainer_state.json").read_text())["log_history"]
    names = [{name for log in history if log["step"] == step for name in log} for step in range(4)]
    assert ["env_TimedQuest-v0/budget_1.25s/score" in step for step in names] == [0, 0, 0, 1]
    assert {"env_sums/reward_terms/score", "clock_virtual:0.6/turns"} <= set().union(*names)
    assert "env_sums/clock_virtual:0.3/held_out_0.5s/on_target" in names[3]
    episodes = [*read_episodes(out / "held-out/step-3")]
    assert {(e.variant, e.budget) for e in episodes} == {("", 1), ("", 1.5), ("sums", 0.5)}
    assert {(e.clock, e.reference_pace) for e in episodes} == {
        ("virtual:0.3", 0.3),
        ("virtual:0.6", 0.6),
    }
    assert main(["report", str(out)]) == 0
    assert len(read_table(out, "table-7")) == 4


class ThinkingAgent(Agent):
    """Thinks, and answers 1. It quits on time on even seeds alone."""

    def prepare(self, env, seed):
        self.turn_count = 9 if seed % 2 else 1

    def act(self, observation, info):
        if info["turns"] == self.turn_count:
            return Action("quit", raw="quit")
        return Action(
            "1",
            raw="So \\boxed{1}",
            details=ReplyDetails(reasoning="One, é.", cut_off=info["turns"] > 0),
        )


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    rows = [{"question": f"Number {n}?", "answer": n // 4} for n in range(8)]
    (directory / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"env": "TimedReasoning-v0", "agents": [f"{__name__}:ThinkingAgent", "random"]}
    settings |= {"env_args": {"dataset": str(directory / "questions.jsonl")}, "episodes": 8}
    (directory / "sweep.yaml").write_text(
        yaml.safe_dump(settings | {"clock": "virtual", "budget": 1})
    )
    assert run_command("run", directory / "run", directory / "sweep.yaml") == 0
    return directory / "run"


def export_lines(sweep_directory, path, flags=""):
    assert run_command(f"export {flags}", path, sweep_directory) == 0
    return [json.loads(line)["messages"] for line in path.read_text().splitlines()]


def test_export_keeps_the_replies_and_thinking_of_filtered_episodes(sweep_directory, tmp_path):
    episodes = [*read_episodes(sweep_directory)]
    correct = [e for e in episodes if e.elapsed <= 1 and e.score_at_deadline == 1]
    lines = export_lines(sweep_directory, tmp_path / "a.jsonl", "--min-score 1")
    assert 0 < len(correct) < 4
    assert sorted(line[1]["content"] for line in lines) == sorted(e.opening for e in correct)
    assert [m["content"] for m in lines[0][2::2]] == [
        "<think>\nOne, é.\n</think>\n\nSo \\boxed{1}",
        "quit",
    ]
    for index, (flags, count) in enumerate(
        [
            ("", 4),
            ("--include-late", 16),
            ("--include-late --complete-replies", 12),
            ("--include-late --best 1", 8),
            ("--include-late --agent random", 8),
            ("--include-late --max-filler 0", 4),
        ]
    ):
        assert len(export_lines(sweep_directory, tmp_path / f"{index}.jsonl", flags)) == count


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--agent randon", "Did you mean 'random'"),
        ("--min-score 2", "No episode qualifies"),
        ("--max-filler 20", "from 0 to 1"),
        ("", "File exists"),
    ],
)
def test_export_refuses_with_the_cause(sweep_directory, flags, message, tmp_path, capsys):
    (path := tmp_path / "mine.jsonl").write_text("Mine.")
    assert run_command(f"export {flags}", path, sweep_directory) == 2
    assert message in capsys.readouterr().err
    assert path.read_text() == "Mine."


@pytest.mark.parametrize("has_grpo", [False, True], ids=["sft", "sft and grpo"])
@pytest.mark.parametrize("source", ["teacher", "file"])
@pytest.mark.parametrize("kind", ["small", "pretrained", "lora"])
def test_any_model_learns_any_demonstrations(
    qwen_directory, sweep_directory, kind, source, has_grpo, tmp_path
):
    model = {"teacher": "repeater", "episodes": 4}
    if source == "file":
        export_lines(sweep_directory, tmp_path / "sft.jsonl")
        model = {"demonstrations": str(tmp_path / "sft.jsonl")}
    model |= {"width": 16} if kind == "small" else {"pretrained": str(qwen_directory)}
    settings = TINY_CONFIG | {"env": "TimedReasoning-v0", "budget": 0.3, "max_tokens": 12}
    settings["model"] = model | {"learning_rate": 0.01, "sft": {"warmup_steps": 0, "bf16": False}}
    settings["evaluation"] = {"budgets": [0.1], "episodes": 1}
    settings["grpo"] = TINY_CONFIG["grpo"] | {"max_steps": 1} if has_grpo else None
    settings["lora"] = {"r": 4} if kind == "lora" else None
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    out = tmp_path / "out"
    assert run_command("train", out, tmp_path / "config.yaml") == 0
    assert len([*read_episodes(out / f"held-out/step-{int(has_grpo)}")]) == 1
    trained, tokenizer = load_pretrained(str(out / "model"))
    config = TrainConfig.from_settings(settings)
    demonstrations = build_demonstrations(config, config.model)
    row = next(sft.encode_conversations(demonstrations, tokenizer, Sampling()))
    inputs = {name: torch.tensor([values.tolist()]) for name, values in row.items()}
    initial_loss = torch.tensor(len(tokenizer)).log()
    if kind != "small":
        initial_loss = load_pretrained(str(qwen_directory))[0](**inputs).loss
    assert trained(**inputs).loss < initial_loss


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("qwen3", "<think>\nHmm.\n</think>\n\nYes.<|im_end|>"),
        ("qwen3_5_think", "Hmm.\n</think>\n\nYes.<|im_end|>"),
        ("qwen2_5", "<think>Hmm.</think>Yes.<|im_end|>"),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|end|>",
        ),
    ],
)
def test_thinking_is_learnt_in_the_templates_own_markers(template, expected):
    tokenizer = build_tokenizer(template)
    conversation = Conversation(Prompt("System."), [("Well?", "<think>Hmm.</think>Yes.")])
    (row,) = sft.encode_conversations([conversation], tokenizer, Sampling())
    assert tokenizer.decode([label for label in row["labels"] if label >= 0]) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n\r\n", "\r"])
def test_a_file_of_conversations_reads_however_it_was_saved(encoding, ending, tmp_path):
    reply = {"role": "assistant", "content": "é\u2028", "reasoning_content": "Hmm."}
    line = json.dumps({"messages": [{"role": "user", "content": "?"}, reply]}, ensure_ascii=False)
    (path := tmp_path / "a.jsonl").write_bytes(ending.join([line, line]).encode(encoding))
    expected = Conversation(Prompt(""), [("?", "<think>\nHmm.\n</think>\n\né\u2028")])
    assert [*read_conversations(path, [])] == [expected] * 2


@pytest.mark.parametrize(
    "line", ['{"messages": [{"role": "user", "content": "?"}]}', '{"text": "?"}', '{"messages": [']
)
def test_a_line_that_is_no_conversation_is_refused_by_number(line, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(f"\n{line}")
    with pytest.raises(ValueError, match="line 2, is not a conversation"):
        list(read_conversations(path, []))
