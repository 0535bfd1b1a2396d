"""The overhead that the rollout loop charges an agent."""

import re
from collections.abc import Iterator
from statistics import median

import gymnasium

from timed_envs import agents
from timed_envs.agents.base import MakeAgent
from timed_envs.agents.llm.hf import HFModel
from timed_envs.benchmarks.speed.server import start_mock_server
from timed_envs.benchmarks.speed.timing import (
    print_timing,
)
from timed_envs.quest import TimedQuest
from timed_envs.records import Episode
from timed_envs.training import small_model
from timed_envs.wrappers import TimeReward, apply_condition
from timed_envs.wrappers.base import AnyEnv


def run_suite() -> None:
    with start_mock_server() as url:
        for count in 25, 250, 500:
            _time_concurrent_episodes(url, count)
        _time_interruption("a server", agents.load_agent("openai:slow-24", base_url=url))
        _time_long_episode("a model on a server", agents.load_agent("openai:fast", base_url=url)())
    _time_interruption("`hf:`", agents.load_agent("hf:HuggingFaceTB/SmolLM2-135M-Instruct"))
    _time_interruption("a Python agent in a busy loop", _BusyAgent)
    _time_long_episode("a small `hf:` model that attends to 64 tokens", _build_untrained_agent())


def _time_concurrent_episodes(url: str, count: int) -> None:
    """Each episode starts once all have their envs, so that none is timed beside a start-up."""
    make_agent = agents.load_agent("openai:slow-24", base_url=url)
    envs = [_make_env("TimedZork-v0", 30) for _ in range(count)]
    for env in envs:
        env.reset(seed=0)
    jobs = (agents.Job(envs.pop, make_agent, seed) for seed in range(count))
    seconds = median(t for _, e in agents.play_episodes(jobs, count) for t in _iter_overheads(e))
    label = f"charged beyond a server's 0.2 to 0.4 s, {count} Zork episodes at once"
    print_timing(label, seconds)


class _BusyAgent(agents.Agent):
    def act(self, observation: object, info: object) -> str:
        while True:
            pass


def _time_interruption(label: str, make_agent: MakeAgent) -> None:
    with _make_env("TimedQuest-v0", 10) as env:
        episodes = [agents.play_episode(env, make_agent(), s, 0.05 + s / 50) for s in range(20)]
    seconds = max(episode.elapsed - (episode.cutoff or 0) for episode in episodes)
    print_timing(f"from the cutoff to the episode's end, worst of 20, {label}", seconds)


def _time_long_episode(label: str, agent: agents.Agent) -> None:
    with _make_env("TimedQuest-v0", 4000) as env:
        overheads = list(_iter_overheads(agents.play_episode(env, agent, 0)))
    baseline = "from the 6th", median(overheads[5:105])
    print_timing(f"a turn near the 4,000th, {label}", median(overheads[3900:]), baseline)


def _build_untrained_agent() -> agents.Agent:
    """Return an agent that never quits."""
    env = TimedQuest()
    texts = (env.format_message(env.reset(seed=seed)[0]["text"]) for seed in range(300))
    model = small_model.build_model(tokenizer := small_model.fit_tokenizer(texts)).eval()
    model.config.max_position_embeddings = 1 << 20
    return agents.LanguageAgent(HFModel(model, tokenizer, agents.Sampling(0, max_tokens=1)))


def _make_env(env_id: str, max_turns: int) -> AnyEnv:
    env = gymnasium.make(env_id, budget=1e4, max_turns=max_turns)
    return TimeReward(apply_condition(env, "auto-clock"))


def _iter_overheads(episode: Episode) -> Iterator[float]:
    """Yield each turn's seconds, less the latency that the mock server reported."""
    start = 0.0
    for turn in episode.turns:
        latency = re.search(r"REASONING: ([\d.e-]+)\n", turn.raw or "")
        yield turn.elapsed - start - (float(latency[1]) if latency else 0)
        start = turn.elapsed
