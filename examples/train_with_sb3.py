"""PPO on the quest, as numbers. training/configs/quest-ppo.yaml is the tuned recipe."""

import gymnasium
from stable_baselines3 import PPO

from timed_envs import Uniform, VirtualClock
from timed_envs.wrappers import Cutoff, DiscreteCommands, NumericObservations, TimeReward

env = gymnasium.make("TimedQuest-v0", budget=Uniform(1, 8), clock=VirtualClock(0.3))
env = DiscreteCommands(NumericObservations(TimeReward(Cutoff(env))))

model = PPO("MultiInputPolicy", env, gamma=1, seed=0).learn(2048)
model.save("runs/ppo.zip")  # which `--agent sb3:runs/ppo.zip` plays
print(f"Trained for {model.num_timesteps} steps")
