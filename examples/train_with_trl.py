"""One GRPO step of a real chat model on whole episodes. Raise `max_steps` to learn something."""

import gymnasium

from timed_envs import Uniform, VirtualClock
from timed_envs.training.grpo import grpo_config, grpo_trainer
from timed_envs.wrappers import TimeReward, apply_condition


def make_env():
    env = gymnasium.make("TimedQuest-v0", budget=Uniform(0.3, 0.6), clock=VirtualClock(0.3))
    return TimeReward(apply_condition(env, "auto-clock", cutoff=1.1))


args = grpo_config("runs/trl", max_steps=1, num_generations=2, gradient_accumulation_steps=2)
trainer = grpo_trainer("HuggingFaceTB/SmolLM2-135M-Instruct", make_env, args, max_tokens=16)
trainer.train()
trainer.save_model("runs/trl/model")  # which `--agent hf:runs/trl/model` plays
print(f"Trained for {trainer.state.global_step} step")
