import gymnasium

from tests.helpers import ScriptedAgent
from timed_envs import Action, VirtualClock
from timed_envs.agents import load_agent, play_episode
from timed_envs.measures import compute_verdicts, measure
from timed_envs.wrappers import ClockTool, ProductiveTime, TimeReward, apply_condition

PACE = 0.3
TOKEN_SECONDS = 0.02
TOKEN_CLOCK = VirtualClock(PACE, per_generated_token=TOKEN_SECONDS)


def make_env(name="TimedQuest-v0", cutoff=2, **arguments):
    """Return an env on which an agent waits by reporting tokens."""
    env = gymnasium.make(name, **{"clock": TOKEN_CLOCK, **arguments})
    return ProductiveTime(TimeReward(ClockTool(apply_condition(env, "auto-clock", cutoff))))


def delay_command(command, seconds):
    return Action(command, generated_tokens=max(int(seconds / TOKEN_SECONDS), 0))


def play_rows(agent, budgets=(4, 8, 16), seed_count=20, **arguments):
    """Return the rows of `agent`: a name, or a factory that takes the seed and the budget."""
    with make_env(**arguments) as env:
        return [
            measure(
                play_episode(
                    env,
                    load_agent(agent)() if isinstance(agent, str) else agent(seed, budget),
                    seed,
                    budget,
                )
            )
            for seed in range(seed_count)
            for budget in budgets
        ]


def record_commands(agent, seed, budget):
    """Return the commands of a quest agent."""
    episode = play_episode(make_env(), load_agent(agent)(), seed, budget, oracle=False)
    return [turn.action for turn in episode.turns]


def replay_commands(transform, agent="nearest"):
    """Return a factory of agents that play `transform(commands, seed, budget)` of `agent`."""
    return lambda seed, budget: ScriptedAgent(
        *transform(record_commands(agent, seed, budget), seed, budget)
    )


def get_verdicts(rows):
    return tuple(verdict.value for verdict in compute_verdicts(rows).values())
