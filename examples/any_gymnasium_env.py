"""Put CartPole on the clock, with our wrappers and measures."""

import gymnasium

from timed_envs import OnTheClock, VirtualClock, measures
from timed_envs.agents import Agent, play_episode
from timed_envs.wrappers import Cutoff, TimeReward


class Balancer(Agent):
    def act(self, observation, info):
        if observation["remaining"] < 0.03:
            return "quit"
        _, _, angle, spin = observation["task"]
        return int(angle + spin > 0)


env = OnTheClock(gymnasium.make("CartPole-v1"), budget=2, clock=VirtualClock(per_turn=0.02))
row = measures.measure(play_episode(TimeReward(Cutoff(env)), Balancer(), seed=0))
print(f"Score {row.score:g}, on target: {row.on_target}, reward {row.reward:.2f}")
