"""Tell an agent the time, cut it off, and pay it for being punctual."""

import gymnasium

import timed_envs
from timed_envs.wrappers import AutoClock, Cutoff, StateBudget, TimeReward

# On a virtual clock each turn costs 0.3 s, and nothing really waits.
env = gymnasium.make("TimedQuest-v0", budget=3, clock=timed_envs.VirtualClock(per_turn=0.3))
env = TimeReward(Cutoff(AutoClock(StateBudget(env))), shape="step")

observation, info = env.reset(seed=0)
print(observation["text"])

while observation["remaining"] > 0.5:
    observation, reward, terminated, truncated, info = env.step("look")

# Looking around achieved nothing, yet the paper's reward pays the whole time bonus for it.
observation, reward, terminated, truncated, info = env.step("quit")
print(f"Reward {reward:.2f} for {info['score']} points in {observation['elapsed']} s")
