"""`TimedZork` against Jericho in the caller's own process, and against TextWorld's batches."""

from contextlib import closing
from functools import partial
from random import Random

import gymnasium
import jericho
import textworld.gym

from timed_envs.benchmarks.speed import timing
from timed_envs.wrappers import TimeReward, apply_condition
from timed_envs.zork import ZORK1, Story

_SAFE_COMMANDS = "north", "south", "east", "west", "take all", "drop all", "look", "open window"


def run_suite() -> None:
    story = Story.load(ZORK1.fetch())
    _time_walkthrough(story)
    build_jericho = partial(jericho.FrotzEnv, str(story.path))
    seconds, baseline = timing.time_medians(_make_reset_and_close, build_jericho, rounds=30)
    label = "Zork `make`, `reset` and `close`, after the first"
    timing.print_timing(label, seconds, ("a new `FrotzEnv`", baseline))
    for env_count in 2, 20:
        _time_batches(story, env_count)


def _make_reset_and_close() -> None:
    with gymnasium.make("TimedZork-v0") as env:
        env.reset()


def _time_walkthrough(story: Story) -> None:
    game, commands = jericho.FrotzEnv(str(story.path)), story.walkthrough
    with TimeReward(
        apply_condition(gymnasium.make("TimedZork-v0", budget=1e3), "auto-clock")
    ) as env:
        seconds, step_seconds, hash_seconds = timing.measure_medians(
            partial(timing.time_step, env, commands, options={"emulator_seed": 12}),
            partial(timing.time_step, game, commands),
            partial(timing.time_call, game.get_world_state_hash),
            rounds=60,
        )
    baselines = ("Jericho", step_seconds), ("with its state hash", step_seconds + hash_seconds)
    timing.print_timing("a Zork step, with its outcome", seconds, *baselines)


def _time_batches(story: Story, env_count: int) -> None:
    """Both run each game in a process. Ours does so under Gymnasium's `sync` mode too."""
    rng = Random(0)
    batches = [rng.choices(_SAFE_COMMANDS, k=env_count) for _ in range(150)]
    env_id = textworld.gym.register_game(
        str(story.path), batch_size=env_count, asynchronous=True, max_episode_steps=10_000
    )
    with (
        closing(textworld.gym.make(env_id)) as textworld_envs,
        closing(gymnasium.make_vec("TimedZork-v0", env_count, "sync")) as sync_envs,
        closing(gymnasium.make_vec("TimedZork-v0", env_count, "async")) as async_envs,
    ):
        all_envs = sync_envs, async_envs, textworld_envs
        trials = (partial(timing.time_step, envs, batches) for envs in all_envs)
        *results, baseline = timing.measure_medians(*trials, rounds=7)
    for mode, seconds in zip(("sync", "async"), results, strict=True):
        label = f"a step of {env_count} Zork envs, `{mode}`"
        timing.print_timing(label, seconds, ("TextWorld", baseline))
