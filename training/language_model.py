"""A config's language-model run: the warm start if there is one, then GRPO if there is any."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from timed_envs.extras import require_extra
from timed_envs.run_directory import CONFIG_FILE
from timed_envs.training.config import TrainConfig
from timed_envs.training.held_out import write_evaluation
from timed_envs.training.stages import ModelConfig

with require_extra("train"):
    from timed_envs.agents.llm.hf.model import PretrainedModel, is_adapter, load_pretrained
    from timed_envs.training import window_attention
    from timed_envs.training.evaluation import Evaluation, EvaluationCallback
    from timed_envs.training.grpo import build_sampling, get_model_settings, grpo_trainer
    from timed_envs.training.grpo_settings import REFUSED
    from timed_envs.training.model_setup import build_grpo_args, build_lora_config, save_model
    from timed_envs.training.muon import Float32Muon
    from timed_envs.training.progress import install_brief_progress
    from timed_envs.training.warm_start import run_warm_start


def train_language_model(config: TrainConfig, directory: Path) -> None:
    """Train in `directory`, and lastly save `model` there."""
    config = _migrate_grpo_settings(config, directory)
    args, lora = build_grpo_args(config, directory), build_lora_config(config)  # fail now
    start = directory.resolve() / "warm-start"
    if isinstance(config.model, ModelConfig) and not start.exists():
        run_warm_start(config, config.model, start)
    elif isinstance(config.model, str) and lora and not start.exists() and is_adapter(config.model):
        # The new adapter needs a whole model as its base.
        save_model(*load_pretrained(config.model, **get_model_settings(args)), start)
    if config.grpo is None:
        _finish_without_grpo(config, start, directory)
    else:
        _run_grpo(config, str(start if start.exists() else config.model), directory)


def _migrate_grpo_settings(config: TrainConfig, directory: Path) -> TrainConfig:
    """Resume a run that predates `envs` without the TRL settings that its release ignored."""
    path = directory / CONFIG_FILE
    if not (config.grpo and path.exists()) or "envs" in json.loads(path.read_bytes())["config"]:
        return config
    ignored = {*REFUSED, "max_completion_length", "model_init_kwargs"}
    return replace(config, grpo={k: v for k, v in config.grpo.items() if k not in ignored})


def _run_grpo(config: TrainConfig, model_name: str, directory: Path) -> None:
    args, lora = build_grpo_args(config, directory), build_lora_config(config)
    trainer = grpo_trainer(
        model_name,
        {str(env): partial(config.make_training_env, env) for env in config.list_envs()},
        args,
        curriculum=config.draw_row,
        agent=config.agent,
        max_tokens=config.max_tokens,
        thinking_tokens=config.thinking_tokens,
        context_tokens=config.context_tokens,
        peft_config=lora,
    )
    model: Any = trainer.model
    if isinstance(config.model, ModelConfig) and not config.model.pretrained:
        for network in filter(None, [model, trainer.ref_model]):
            network.set_attn_implementation(window_attention.NAME)
        if lora is None:
            trainer.optimizer = Float32Muon(model, args.learning_rate)
    install_brief_progress(trainer)
    if config.evaluation:
        trainer.add_callback(EvaluationCallback(trainer, config))
    trainer.train(resume_from_checkpoint=_find_checkpoint(directory))
    trainer.save_state()
    save_model(model, trainer.processing_class, directory / "model")


def _finish_without_grpo(config: TrainConfig, start: Path, directory: Path) -> None:
    args = build_grpo_args(config, directory)
    if config.evaluation:
        limits = config.max_tokens, config.thinking_tokens, config.context_tokens
        evaluation = Evaluation(config, build_sampling(args, *limits))
        policy = PretrainedModel(str(start), evaluation.sampling)
        episodes = evaluation.play_shard(policy, config.seed, args.num_generations)
        if args.should_save:
            write_evaluation(directory, 0, episodes)
    if args.should_save:
        start.rename(directory / "model")


def _find_checkpoint(directory: Path) -> str | None:
    """Return the newest complete checkpoint. `trainer_state.json` is the last file written.

    That of the last step is skipped, since the trainer would take a further step from it.
    """
    paths = (p for p in directory.glob("checkpoint-*") if p.name.partition("-")[2].isdecimal())
    for path in sorted(paths, key=lambda p: -int(p.name.partition("-")[2])):
        try:
            state = json.loads((path / "trainer_state.json").read_bytes())
        except OSError, ValueError:
            continue
        if state["global_step"] < state["max_steps"]:
            return str(path)
    return None
