import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext, suppress

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import FORMAT_1, ROOT, find_free_port, hash_files, run_command, wait_until
from timed_envs import Reply, register
from timed_envs.agents.llm.hf.chat_format import ChatFormat
from timed_envs.agents.llm.hf.linear import has_bf16
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.agents.llm.prompts import build_prompt
from timed_envs.benchmarks.report import load_frame
from timed_envs.cli.main import main
from timed_envs.configs import convert_settings, read_yaml
from timed_envs.interface import ModelInterface
from timed_envs.measures import VERDICTS
from timed_envs.quest import TimedQuest
from timed_envs.records import read_episodes
from timed_envs.training.config import TrainConfig
from timed_envs.training.grpo import grpo_config
from timed_envs.training.warm_start import run_warm_start
from timed_envs.wrappers import apply_condition


def load_weights(directory):
    return torch.cat(
        [w.flatten() for _, w in sorted(load_file(directory / "model.safetensors").items())]
    )


def read_log_history(directory):
    return json.loads((directory / "trainer_state.json").read_text())["log_history"]


class OneMoveQuest(TimedQuest):
    """One turn, which scores if it is the rewarded command."""

    def __init__(self, rewarded, **kwargs):
        super().__init__(**kwargs)
        self.rewarded = rewarded

    def play(self, command):
        self.score = self.max_score * (command == self.rewarded)
        return Reply("Over.", end="game_over")


register("OneMoveQuest-v0", OneMoveQuest)


@pytest.fixture(scope="module")
def random_policy(tmp_path_factory):
    """The directory of a small model that has learnt to type each of the quest's commands."""
    model = {"teacher": "random", "episodes": 150, "width": 32, "layers": 1, "learning_rate": 0.02}
    settings = {"env": "TimedQuest-v0", "clock": "virtual", "budget": 60, "grpo": {}}
    settings["env_args"] = {"max_turns": 3}
    config = convert_settings(settings | {"model": model}, TrainConfig)
    run_warm_start(config, config.model, directory := tmp_path_factory.mktemp("random") / "model")
    return directory


def measure_probability(directory, command):
    """Return the model's probability that its first reply is `command`."""
    model, tokenizer = load_pretrained(str(directory))
    chat_format = ChatFormat(tokenizer)
    with apply_condition(TimedQuest(budget=60), "auto-clock") as env:
        text = ModelInterface().format_message(env.reset(seed=0)[0]["text"])
        prompt = build_prompt(env)
        ids = chat_format.encode_prompt(prompt) + chat_format.encode_opening(prompt, text)
    token, _ = chat_format.encode_reply(f"ACTION: {command}")
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0, -1].softmax(-1)[token].item()


@pytest.mark.parametrize(
    ("rewarded", "changes"),
    [("north", {}), ("take", {}), ("east", {"lora": {"r": 4}}), ("west", {"clock": "real"})],
    ids=str,
)
def test_training_moves_the_policy_toward_the_reward_and_leaves_a_model_that_plays(
    random_policy, write_config, rewarded, changes, tmp_path, capsys
):
    out = tmp_path / "out"
    grpo = {"max_steps": 8, "num_generations": 16, "gradient_accumulation_steps": 16}
    config = write_config(
        env="OneMoveQuest-v0",
        env_args={"rewarded": rewarded, "max_turns": 1},  # a reply with no command ends it too
        model=str(random_policy),
        budget=60,
        max_tokens=1,
        evaluation={"budgets": [30, 60], "episodes": 2},
        grpo=grpo | {"learning_rate": 0.015, "beta": 0.01, "bf16": has_bf16()},
        **changes,
    )
    assert main(["train", config, "--out", str(out)]) == 0
    before, after = (measure_probability(d, rewarded) for d in (random_policy, out / "model"))
    assert before < 0.5
    assert after > 1.5 * before
    output = capsys.readouterr().out
    assert re.search(r"^step 8: loss .*, reward .*, on budget \d+%", output, re.MULTILINE)
    assert re.search(r"^step 8, held out: score at deadline .*punctual \w+", output, re.MULTILINE)
    assert "Prompt" not in output
    logged = {name: value for line in read_log_history(out) for name, value in line.items()}
    assert {"budget_60s/score_at_deadline", "held_out_30s/on_budget"} <= logged.keys()
    (verdicts,) = load_frame(out)[[*VERDICTS]].drop_duplicates().to_dict("records")
    assert {name: logged[f"held_out/{name}"] for name in VERDICTS} == verdicts
    assert [*out.glob("completions/*.parquet")]
    assert {e.budget for e in read_episodes(out / "held-out/step-8")} == {30, 60}
    run = f"run --env TimedQuest-v0 --agent hf:{out}/model --budget 1 --clock virtual --episodes 1"
    assert main([*run.split(), "--out", str(tmp_path / "run")]) == 0
    (episode,) = read_episodes(tmp_path / "run")
    assert {turn.generated_tokens for turn in episode.turns} == {1}  # as in training


@pytest.mark.parametrize("name", ["README.md", "model/notes.txt", "trainer_state.json", "run.json"])
def test_a_new_run_refuses_to_overwrite_a_file(write_config, name, tmp_path, capsys):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("Mine.")
    assert run_command("train", tmp_path, write_config()) == 2
    assert name.partition("/")[0] in capsys.readouterr().err
    assert path.read_text() == "Mine."


def test_a_finished_run_is_unchanged_and_holds_no_secret(write_config, tmp_path, capsys):
    secrets = {"hub_token": "hf_hunter2", "vllm_server_base_url": "http://me:hunter2@localhost"}
    config, out = write_config(grpo={"save_steps": 1, **secrets}), tmp_path / "out"
    assert run_command("train", out, config) == 0
    assert main(["report", str(out)]) == 0
    assert not [p for p in out.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    (out / "README.md").write_text("Mine.")
    files, trained = hash_files(out), load_weights(out / "model")
    capsys.readouterr()
    assert run_command("train", out, config) == 0
    assert "punctual" in capsys.readouterr().out
    assert hash_files(out) == files

    shutil.rmtree(out / "model")  # as if it had been killed after its last checkpoint
    assert run_command("train", out, config) == 0
    assert max(line["step"] for line in read_log_history(out)) == 2
    assert torch.allclose(load_weights(out / "model"), trained, atol=1e-5)
    assert (out / "README.md").read_text() == "Mine."
    assert "This report is stale" in (out / "report.html").read_text()


@pytest.mark.parametrize("ignored", [{}, {"max_completion_length": 1, "data_seed": 3}], ids=str)
def test_a_run_in_format_1_opens_plays_and_resumes(ignored, tmp_path):
    out = shutil.copytree(FORMAT_1 / "grpo", tmp_path / "grpo")
    stored = json.loads((out / "run.json").read_text())
    stored["config"]["grpo"] |= ignored
    (out / "run.json").write_text(json.dumps(stored))
    config = {"extends": str(FORMAT_1 / "grpo.yaml"), "grpo": ignored}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert load_frame(out)["derived"].tolist() == [True, True]
    run = "run --env TimedQuest-v0 --budget 1 --clock virtual --episodes 1 --max-tokens 1"
    assert run_command(run, tmp_path / "run", "--agent", f"hf:{out}/model") == 0
    trained = load_weights(out / "model")
    (out / "model").rename(out / "warm-start")  # of the same shape. The checkpoint replaces it
    assert run_command("train", out, tmp_path / "config.yaml") == 0
    assert torch.allclose(load_weights(out / "model"), trained, atol=1e-5)


def test_a_killed_run_resumes_to_the_same_weights(write_config, tmp_path):
    config = write_config(grpo={"max_steps": 12, "save_steps": 2}, evaluation=None)
    killed, uninterrupted = tmp_path / "killed", tmp_path / "uninterrupted"
    command = [sys.executable, "-m", "timed_envs", "train", config, "--out", str(killed)]
    with subprocess.Popen(command) as process:
        wait_until((killed / "checkpoint-4").exists, timeout=120)
        process.kill()
    assert not (killed / "model").exists()
    (killed / "checkpoint-10").mkdir()  # as if the kill had come while it was being written
    for directory in killed, uninterrupted:
        assert main(["train", config, "--out", str(directory)]) == 0
    assert torch.allclose(
        load_weights(killed / "model"), load_weights(uninterrupted / "model"), atol=1e-5
    )


def test_another_config_in_the_same_directory_is_refused(write_config, tmp_path, capsys):
    out = ["--out", str(tmp_path / "out")]
    assert main(["train", write_config(grpo={"max_steps": 1}, evaluation=None), *out]) == 0
    assert main(["train", write_config(reward="linear"), *out]) == 2
    assert "reward was None, not linear" in capsys.readouterr().err


def test_two_processes_train_on_episodes_of_uneven_length(
    small_model_directory, write_config, tmp_path, monkeypatch
):
    # The tiny model may never quit, so its rewards must differ by the length of its replies.
    changes = {"reward": "linear", "cutoff": 0.7, "clock": "virtual:0.3,per_generated_token=0.01"}
    config, out = write_config(budget=[0.4, 3], grpo={"max_steps": 3}, **changes), tmp_path / "out"
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port"
    train = ["-m", "timed_envs", "train", config, "--out", out]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # two processes would need two GPUs
    subprocess.run(
        [sys.executable, *launch.split(), str(find_free_port()), *train], check=True, timeout=300
    )
    steps = [line for line in read_log_history(out) if "completions/max_length" in line]
    assert any(s["completions/max_length"] > 2 * s["completions/min_length"] for s in steps)
    assert len([*read_episodes(out / "held-out/step-3")]) == 4
    assert {path.name for path in out.glob("checkpoint-3/rng_state_*")} == {
        "rng_state_0.pth",
        "rng_state_1.pth",
    }
    assert not torch.equal(load_weights(small_model_directory), load_weights(out / "model"))


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("training/configs/**/*.yaml")), ids=lambda p: p.name
)
def test_each_shipped_config_is_valid(path, story_path, tmp_path):
    config = convert_settings(read_yaml(path), TrainConfig)
    config.refuse_ignored_settings()
    config.validate_names()
    for env in config.list_envs():
        with (
            suppress(FileNotFoundError) if "competition" in env.args else nullcontext()
        ):  # Kaggle's
            config.make_training_env(env).close()
    if config.grpo:
        assert grpo_config(str(tmp_path), **config.grpo).max_steps > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budgett": 3}, "Did you mean 'budget'"),
        ({"budget": -1}, "budget must be"),
        ({"budget": {"low": 1, "hihg": 2}}, "Did you mean 'high'"),
        ({"budget": {"id": "absent:Budget"}}, "budget distribution 'absent:Budget' could not be"),
        ({"budget": {"id": "builtins:object"}}, "budget must be"),
        ({"clock": ["virtual:0.1", "virtual:0.3"]}, "a list goes under `clocks`"),
        ({"conditions": ["auto-clock"]}, "takes one `condition`, not a list"),
        ({"evaluation": {"budgets": [1], "evry": 2}}, "Did you mean 'every'"),
        ({"env_args": {"budget": 3}}, "use --budget"),
        ({"evaluation": {"budgets": [1], "env_args": {"clock": "real"}}}, "use --clock"),
        ({"commands": ["north"]}, "commands has no effect with `grpo`"),
        ({"grpo": {"seed": 3}}, "grpo.seed would override"),
        ({"ppo": {}}, "either `grpo` or `ppo`"),
        ({"lora": {"rank": 4}}, "Invalid lora settings"),
        ({"lora": {"alora_invocation_tokens": [1]}}, "cannot be merged"),
        ({"lora": {"layer_replication": [[0, 1]]}}, "cannot be merged"),
        ({"grpo": {"eval_strategy": "steps"}}, "use `evaluation`"),
        ({"grpo": {"output_dir": "elsewhere"}}, "is set by --out"),
        ({"grpo": {"fsdp": True}}, "each process needs the whole model"),
        ({"envs": ["TimedZork-v0"]}, "either `env` or `envs`"),
        ({"env": None, "envs": ["TimedQuest-v0"] * 2}, "Give each a `name`"),
        ({"env": None, "envs": [{"id": "TimedQuest-v0", "weight": 0}]}, "the weight of TimedQuest"),
        ({"clocks": ["virtual:1"]}, "clocks or clock, not both"),
        ({"clock": "real", "clocks": ["virtaul:1"]}, "Did you mean 'virtual'"),
        ({"budget": {"budgets": [1, 2], "weights": [1]}}, "one weight for each budget"),
        ({"curriculum": [{"step": 1, "budget": 2}] * 2}, "steps must increase"),
        ({"curriculum": [{"step": 2, "budget": 2}]}, "step 2 is not below max_steps 2"),
        ({"model": {"pretrained": "any"}}, "needs a `teacher`, or `demonstrations`"),
        ({"model": {"pretrained": "a", "teacher": "b", "width": 8}}, "width has no effect with"),
        ({"model": {"demonstrations": "a", "episodes": 8}}, "episodes has no effect without"),
        ({"model": {"teachers": {"TimedQuest": "random"}}}, "Did you mean 'TimedQuest-v0'"),
        ({"model": {"demonstrations": "absent.jsonl"}}, "absent.jsonl"),
        ({"extends": "config.yaml"}, "extends itself"),
    ],
)
def test_an_invalid_config_is_refused_by_name(write_config, changes, message, tmp_path, capsys):
    assert main(["train", write_config(**changes), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
