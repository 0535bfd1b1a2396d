"""Put a task of your own on the clock."""

import gymnasium

import timed_envs
from timed_envs.wrappers import apply_condition


class GuessTheNumber(timed_envs.TimedEnv):
    description = "Guess a whole number from 1 to 100."
    example_commands = ("25", "50", "75")

    def begin(self, options):
        self.secret = self.np_random.integers(1, 101)
        self.guesses = frozenset()
        return timed_envs.Reply("I have picked a number.")

    def play(self, command):
        if not command.strip().isdecimal():
            return timed_envs.Reply("That is not a number.", rejected=True)
        if (guess := int(command)) == self.secret:
            self.score = 1
            return timed_envs.Reply("Right!", end="victory")
        self.guesses |= {guess}  # the state, so that the same guess again is filler
        return timed_envs.Reply("Higher." if guess < self.secret else "Lower.", self.guesses)


timed_envs.register("GuessTheNumber-v0", GuessTheNumber)

env = apply_condition(gymnasium.make("GuessTheNumber-v0", budget=10), "auto-clock")
env.reset(seed=0)
for command in "50", "50", "fifty", "quit":
    observation, reward, terminated, truncated, info = env.step(command)
    print(f"{command}: {info['outcome']}")
