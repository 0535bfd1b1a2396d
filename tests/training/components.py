"""A user's own tasks, wrappers, reward, clock, budget and feature extractor."""

import re

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import CombinedExtractor

from timed_envs import Reply, TimedEnv, register
from timed_envs.agents import Agent
from timed_envs.wrappers import RewardTerm, RewardWrapper, TextWrapper, TimedWrapper


class MismatchedMaths(TimedEnv):
    """Parses the whole reply, but inherits a `format_reply` that writes `ACTION:`."""

    example_commands = tuple(f"The sum is {total}" for total in range(3))

    def format_system_prompt(self, guidance):
        return f"Add the numbers. {guidance}"

    def format_message(self, text):
        return f"Problem: {text}\nSolution?"

    def parse_reply(self, reply):
        return reply

    def begin(self, options):
        self.terms = self.np_random.integers(2, size=2)
        return Reply("Add {} and {}".format(*self.terms))

    def play(self, command):
        self.score = float(command == f"The sum is {self.terms.sum()}")
        return Reply("Done.", end="victory" if self.score else "game_over")

    def get_metrics(self):
        return {"term_count": 2, "undefined": float("nan")}

    def get_feature_spaces(self):
        return {"terms": Box(0, 1, (2,))}

    def encode_features(self, observation, info, turns_left):
        return {"terms": self.terms.astype(np.float32)}


class Maths(MismatchedMaths):
    def format_reply(self, command, timeout=None):
        return command


register("MismatchedMaths-v0", MismatchedMaths)
register("Addition-v0", Maths)


class MathsTeacher(Agent):
    def act(self, observation, info):
        terms = re.search(r"Add (\d) and (\d)", observation["text"]).groups()
        return f"The sum is {sum(map(int, terms))}"


class TurnCounter(TextWrapper):
    """Prefixes each text with state of its own and the base env's score."""

    def rewrite_text(self, observation, info):
        count = self.count = self.count + 1 if "outcome" in info else 0
        return f"[Turn {count}, {info['score']:g}/{info['max_score']:g}]\n{observation['text']}"


class HalveDeadline(TimedWrapper):
    def after_turn(self, turn):
        self.task.move_deadline(self.task.initial_budget / 2)


class TurnCost(RewardWrapper):
    def __init__(self, env, price=0.25):
        super().__init__(env, price=price)
        self.price = price

    def get_reward_terms(self, episode):
        return {"turn_cost": RewardTerm(-self.price * len(episode.turns), gated=False)}


class FixedClock:
    def __init__(self, seconds):
        self.seconds = seconds

    def start(self, rng):
        return lambda action, elapsed: self.seconds


class FixedBudget:
    def __init__(self, seconds):
        self.seconds = seconds

    def sample(self, rng):
        return self.seconds


class Extractor(CombinedExtractor):
    pass
