"""A user's own data set, reward functions and TRL settings in `grpo_trainer`."""

import dataclasses
import itertools
import warnings
from functools import partial

import gymnasium
import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig

from timed_envs import Reply, TimedEnv, Uniform, VirtualClock
from timed_envs.training import grpo_settings
from timed_envs.training.grpo import episode_reward, grpo_config, grpo_trainer

pytestmark = pytest.mark.filterwarnings("ignore:In . consecutive")


class TopicEnv(TimedEnv):
    """Opens with a topic. Any text is a command, and scores by its first character."""

    reset_options = ("topic",)
    description = reply_format = question = ""

    def __init__(self, budget=2, max_turns=2):
        super().__init__(budget, VirtualClock(), max_turns)

    def begin(self, options):
        return Reply(options.get("topic") or f"Topic {self.np_random.integers(1000)}.")

    def parse_reply(self, reply):
        return reply[:1]

    def play(self, command):
        self.score = ord(command[0]) % 7 / 7
        return Reply("Go on.")


def make_quest():
    return gymnasium.make("TimedQuest-v0", clock=VirtualClock(), max_turns=1)


@pytest.fixture
def build_trainer(qwen_directory, tmp_path):
    def build(make_env=TopicEnv, rows=None, settings=(), model=None, **kwargs):
        defaults = {"max_steps": 1, "num_generations": 2, "gradient_accumulation_steps": 4}
        defaults |= {"bf16": False, "save_strategy": "no", "logging_steps": 1}
        args = grpo_config(str(tmp_path), **defaults | dict(settings))
        kwargs = {"max_tokens": 3, "train_dataset": rows and Dataset.from_list(rows)} | kwargs
        return grpo_trainer(model or str(qwen_directory), make_env, args, **kwargs)

    return build


@pytest.fixture
def play_steps(build_trainer):
    """Train, and return the episodes that the reward function was given."""

    def play(*args, **kwargs):
        episodes = []

        def record_episodes(episode, **_):
            episodes.extend(episode)
            return episode_reward(episode)

        build_trainer(*args, reward_funcs=record_episodes, **kwargs).train()
        return episodes

    return play


def test_a_users_questions_reward_functions_and_callbacks_reach_the_trainer(build_trainer):
    rows = [{"question": f"What is {n} + 1?", "answer": n + 1, "bonus": n / 10} for n in (1, 2)]
    calls, steps = [], []

    def pay_bonus(prompts, completions, episode, answer, bonus, **_):
        calls.extend(zip(prompts, completions, episode, answer, strict=True))
        return bonus

    class StepCallback(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            steps.append(state.global_step)

    make_env = partial(gymnasium.make, "TimedReasoning-v0", clock=VirtualClock(), max_turns=2)
    funcs, weights = [episode_reward, pay_bonus], {"reward_weights": [1, 2]}
    trainer = build_trainer(make_env, rows, weights, reward_funcs=funcs, callbacks=[StepCallback()])
    trainer.train()
    assert steps == [1]
    assert sorted(answer for *_, answer in calls) == [2, 2, 3, 3]
    for prompt, completion, episode, answer in calls:
        assert prompt[-1]["content"] == episode.opening == f"What is {answer - 1} + 1?"
        assert [message["role"] for message in completion] == ["assistant", "user", "assistant"]
        assert completion[-1]["content"] == episode.turns[-1].raw
    assert trainer.state.log_history[0]["reward"] == pytest.approx(0.3)


def test_a_row_gives_its_group_an_env_options_a_budget_and_a_clock(play_steps):
    rows = [
        {"env": "topic", "options": {"topic": "Owls."}, "budget": 3, "clock": "virtual:0.5"},
        {"env": "quest", "options": None, "budget": 5, "clock": None},
    ]
    envs = {"topic": TopicEnv, "quest": make_quest}
    episodes = play_steps(envs, rows, {"shuffle_dataset": False})
    expected = [("TopicEnv", 3, 0.5, 0.5)] * 2 + [("TimedQuest-v0", 5, 0.3, 0.3)] * 2
    assert [(e.env, e.budget, e.reference_pace, e.turns[0].elapsed) for e in episodes] == expected
    assert episodes[0].opening == "Owls."


def test_rows_may_name_registered_envs_and_are_logged_by_env_budget_and_clock(build_trainer):
    envs = {"TimedQuest-v0": 1, "TimedReasoning-v0": 2}
    rows = [{"env": env, "budget": budget, "clock": "virtual:4"} for env, budget in envs.items()]
    (trainer := build_trainer(None, rows)).train()
    log = trainer.state.log_history[0]
    assert log["env_TimedQuest-v0/budget_use"] == log["budget_1s/budget_use"] == 4
    assert log["env_TimedReasoning-v0/budget_2s/budget_use"] == 2
    assert log["clock_virtual:4/budget_use"] == log["episodes/budget_use"] == 3
    assert log["env_TimedQuest-v0/reward_terms/time_bonus"] == 0


@pytest.mark.parametrize("is_stream", [False, True])
def test_each_group_gets_a_new_seed_unless_its_row_has_one(play_steps, is_stream):
    dataset = Dataset.from_list([{"seed": None}, {"seed": 7}] * (1 + is_stream))
    dataset = dataset.to_iterable_dataset() if is_stream else dataset
    settings = {"max_steps": 2, "shuffle_dataset": False}
    episodes = play_steps(settings=settings, train_dataset=dataset)
    assert [e.seed for e in episodes] == [43_000_000] * 2 + [7] * 2 + [43_000_002] * 2 + [7] * 2


def test_a_curriculum_changes_rows_by_step_and_a_group_shares_the_draw(play_steps):
    def lengthen_budget(row, step):
        return row | {"budget": Uniform(10 * step + 1, 10 * step + 2)}

    budgets = [e.budget for e in play_steps(settings={"max_steps": 2}, curriculum=lengthen_budget)]
    assert [*map(int, budgets)] == [1] * 4 + [11] * 4
    assert budgets[::2] == budgets[1::2]
    assert len(set(budgets)) == 4


@pytest.mark.parametrize(
    ("factories", "name"),
    [([TopicEnv, make_quest], "env"), ([TopicEnv, partial(TopicEnv, 9)], "budget")],
)
def test_a_factory_that_alternates_is_refused(build_trainer, factories, name):
    cycle = itertools.cycle(factories)
    trainer = build_trainer(lambda: next(cycle)(), settings={"num_generations": 4})
    with pytest.raises(ValueError, match=f"must share their {name}"):
        trainer.train()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Say something."}, "would not reach the model"),
        ({"options": {"topik": "Owls."}}, "Did you mean 'topic'"),
        ({"budget": -1}, "budget must be"),
        ({"clock": "virtual:fast"}, "clock preset"),
        ({"env": "TimedQuest-v0"}, "make_env must be None, or a dict"),
    ],
)
def test_an_invalid_row_is_refused_before_a_model_loads(build_trainer, row, message):
    with pytest.raises(ValueError, match=f"Row 1 .*{message}"):
        build_trainer(rows=[dict.fromkeys(row), row], model="absent")


def test_a_data_set_too_small_for_one_batch_is_refused(build_trainer):
    with pytest.raises(ValueError, match="1 rows, but one batch has 2 groups"):
        build_trainer(rows=[{"budget": 1}], model="absent")


def test_every_field_of_grpo_config_is_classified_once():
    classified = [*grpo_settings.APPLIED, *grpo_settings.LEFT_TO_TRL, *grpo_settings.REFUSED]
    assert sorted(classified) == sorted(f.name for f in dataclasses.fields(GRPOConfig) if f.init)


@pytest.mark.parametrize("name", grpo_settings.REFUSED)
def test_a_refused_setting_gives_its_reason_before_a_model_loads(name, tmp_path):
    args = grpo_config(str(tmp_path))
    default = getattr(GRPOConfig, name)
    setattr(args, name, value := not default if isinstance(default, bool) else 0.5)
    message = f"{name}={value} is refused: {grpo_settings.REFUSED[name]}"
    with pytest.raises(ValueError, match=message):
        grpo_config(str(tmp_path), **{name: value})
    with pytest.raises(ValueError, match=message):
        grpo_trainer("absent", TopicEnv, args)


def test_other_settings_that_could_not_work_are_refused(build_trainer, monkeypatch):
    build = partial(build_trainer, model="absent")
    for settings, message in [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"temperature": 0}, "must be above 0"),
        ({"eval_strategy": "steps"}, "needs an eval_dataset"),
        ({"use_vllm": True, "vllm_mode": "colocate"}, "needs vllm_mode='server'"),
    ]:
        with pytest.raises(ValueError, match=message):
            build(settings=settings)
    with pytest.raises(ValueError, match="tools is refused"):
        build(tools=[print])
    with pytest.raises(ValueError, match="no effect on a loaded model"):
        build(settings={"model_init_kwargs": {"dtype": "float16"}}, model=torch.nn.Identity())
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")  # as `accelerate launch --use_fsdp` does
    with pytest.raises(ValueError, match="FSDP"):
        build()


def test_model_init_kwargs_take_effect(build_trainer, caplog):
    kwargs = {"dtype": "bfloat16", "attn_implementation": "eager"}
    trainer = build_trainer(settings={"model_init_kwargs": kwargs, "beta": 0.1})
    for model in trainer.model, trainer.ref_model:
        assert (model.dtype, model.config._attn_implementation) == (torch.bfloat16, "eager")
    assert "already instantiated" not in caplog.text


@pytest.mark.parametrize("thinking", [False, True])
def test_chat_template_kwargs_take_effect(build_trainer, thinking):
    trainer = build_trainer(settings={"chat_template_kwargs": {"enable_thinking": thinking}})
    (ids,) = trainer.rollout_func([[{"seed": 0}]], trainer)["completion_ids"]
    assert ("<think>\n\n</think>" in trainer.processing_class.decode(ids)) != thinking


@pytest.mark.parametrize(("length", "turn_count"), [(2, 1), (50, 2), (None, 5)])
def test_max_completion_length_limits_an_episode(build_trainer, length, turn_count):
    make_env = partial(TopicEnv, max_turns=5)
    trainer = build_trainer(make_env, settings={"max_completion_length": length})
    rollouts = trainer.rollout_func([[{"seed": 0}]], trainer)
    (mask,), (episode,) = rollouts["env_mask"], rollouts["episode"]
    assert len(mask) - mask.index(1) <= (length or 1000)
    assert len(episode.turns) == turn_count
    assert episode.end_reason == ("context_overflow" if length else "max_turns")


@pytest.mark.parametrize("loss_type", ["dr_grpo", "grpo"])
def test_a_loss_trains_with_no_max_completion_length(build_trainer, loss_type):
    trainer = build_trainer(settings={"loss_type": loss_type, "num_iterations": 2})
    trainer.train()
    assert 0 < trainer.state.log_history[0]["grad_norm"] < torch.inf


def test_eval_strategy_plays_the_same_held_out_seeds_each_time(build_trainer):
    seeds = []

    def record_seeds(episode, **_):
        seeds.extend(record.seed for record in episode if record.budget == 9)
        return episode_reward(episode)

    settings = {"eval_strategy": "steps", "eval_steps": 1, "max_steps": 2}
    trainer = build_trainer(
        settings=settings | {"per_device_eval_batch_size": 4},
        eval_dataset=Dataset.from_list([{"budget": 9}] * 3),
        reward_funcs=record_seeds,
    )
    trainer.train()
    assert seeds == [0, 0, 1, 1, 2, 2] * 2
    assert [log["step"] for log in trainer.state.log_history if "eval_budget_9s/score" in log] == [
        1,
        2,
    ]


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_run_that_learns_nothing_warns_early(build_trainer, is_constant):
    def pay_index(episode, **_):
        return [0 if is_constant else index for index in range(len(episode))]

    steps = {}
    trainer = build_trainer(settings={"max_steps": 5}, reward_funcs=pay_index, max_tokens=1)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda text, *_: steps.update({str(text): trainer.state.global_step})
        trainer.train()
    found = [step for text, step in steps.items() if "rewards were equal" in text]
    assert found == [2] * is_constant
    assert [step for text, step in steps.items() if "every reply was cut off" in text] == [2]
