"""A config's PPO run, on stable-baselines3."""

import inspect
import io
import itertools
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from timed_envs.agents import play_episode
from timed_envs.agents.sb3 import SB3Agent
from timed_envs.clock import RealClock, parse_clock
from timed_envs.extras import require_extra
from timed_envs.registry import Registry
from timed_envs.run_directory import write_atomically
from timed_envs.training.config import TrainConfig, get_training_seeds
from timed_envs.training.held_out import flatten_named_values, write_evaluation
from timed_envs.validation import validate_choice
from timed_envs.wrappers.numeric import DiscreteCommands, NumericObservations

with require_extra("sb3"):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import Tensor, nn


class LeadFeatures(BaseFeaturesExtractor):
    """Scores every lead with one small network, and gives each command its leads' maximum.

    What is learnt on a near lead then holds for a far one, which exploration would never reach.
    A row of `leads` has three numbers and a one-hot command. Saved models store this class's path
    and the names `judge` and `verdicts`. Those in format 1 lack `command_count`, hence its default.
    """

    def __init__(
        self, space: Any, width: int = 32, verdicts: int = 4, command_count: int = 5
    ) -> None:
        (time_size,), self._row_size = space["time"].shape, 3 + command_count
        if "leads" not in space.spaces or space["leads"].shape[0] % self._row_size:
            raise ValueError(f"LeadFeatures needs `leads` in rows of {self._row_size}, not {space}")
        super().__init__(space, time_size + verdicts * command_count)
        self.judge = nn.Sequential(
            nn.Linear(3 + time_size, width), nn.ReLU(), nn.Linear(width, verdicts), nn.Softplus()
        )

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        time = observations["time"]
        leads = observations["leads"].unflatten(1, (-1, self._row_size))
        inputs = torch.cat([leads[..., :3], time[:, None].expand(-1, leads.shape[1], -1)], dim=2)
        by_command = leads[..., 3:, None] * self.judge(inputs)[:, :, None]
        return torch.cat([time, by_command.amax(dim=1).flatten(1)], dim=1)


EXTRACTORS = Registry[Any]("features extractor", {"LeadFeatures": LeadFeatures})


def train_ppo(config: TrainConfig, directory: Path) -> None:
    """Train, and store `progress.csv`, the evaluation and lastly `model.zip` in `directory`."""
    if isinstance(parse_clock(config.clock), RealClock):
        raise ValueError("PPO steps its envs in lockstep, so it needs a virtual clock")
    settings: dict[str, Any] = {"total_timesteps": 1_000_000, "n_envs": 32, **(config.ppo or {})}
    for name in settings:
        names = [*inspect.signature(PPO).parameters, "total_timesteps", "n_envs"]
        validate_choice("ppo setting", name, names)
    step_count, env_count = settings.pop("total_timesteps"), settings.pop("n_envs")
    envs = make_vec_env(
        config.make_training_env,
        env_count,
        wrapper_class=lambda env: DiscreteCommands(NumericObservations(env), config.commands),
    )
    try:
        settings["policy_kwargs"] = _build_policy_kwargs(envs, settings.get("policy_kwargs") or {})
        model = PPO("MultiInputPolicy", envs, **{"seed": config.seed, "device": "cpu", **settings})
        envs.seed(get_training_seeds(config.seed).start)
        model.set_logger(configure(str(directory), ["stdout", "csv"]))
        model.learn(step_count, _log_finished_episodes, log_interval=10)
        model.dump_logs()
    finally:
        envs.close()
    if evaluation := config.evaluation:
        tasks = itertools.product(range(evaluation.episodes), evaluation.budgets)
        with config.make_evaluation_env() as env:
            episodes = [play_episode(env, SB3Agent(model.policy), *task) for task in tasks]
        labels = {"condition": str(config.condition), "clock": str(config.clock)}
        labelled = (replace(episode, **labels) for episode in episodes)
        write_evaluation(directory, model.num_timesteps, labelled)
    model.save(archive := io.BytesIO())
    write_atomically(directory / "model.zip", archive.getvalue())


def _build_policy_kwargs(envs: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Return `given` with its extractor resolved. Where there are `leads`, it is `LeadFeatures`."""
    kwargs: dict[str, Any] = {}
    default = LeadFeatures if "leads" in envs.observation_space.spaces else None
    if extractor := given.get("features_extractor_class", default):
        extractor = EXTRACTORS.resolve(extractor) if isinstance(extractor, str) else extractor
        kwargs["features_extractor_class"] = extractor
    if extractor is not LeadFeatures:
        return given | kwargs
    command_count = len(envs.get_attr("example_commands")[0])
    own_kwargs = given.get("features_extractor_kwargs", {})
    kwargs["features_extractor_kwargs"] = {"command_count": command_count, **own_kwargs}
    defaults = {"share_features_extractor": False, "net_arch": {"pi": [], "vf": [64, 64]}}
    return defaults | given | kwargs


def _log_finished_episodes(variables: dict[str, Any], _: object) -> bool:
    """Record the reward terms and metrics in each last `info`, as a callback of `learn`."""
    for info in itertools.compress(variables["infos"], variables["dones"]):
        for name, value in flatten_named_values(info["reward_terms"], info["metrics"]).items():
            variables["self"].logger.record_mean(f"episodes/{name}", value, exclude="stdout")
    return True
