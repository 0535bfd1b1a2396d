"""Agents, and the loop that plays them against the clock."""

from timed_envs.agents.base import Agent, ContextOverflowError, ModelError, UnsupportedError
from timed_envs.agents.llm.agent import LanguageAgent
from timed_envs.agents.llm.backend import Chat, Completion, Model
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.agents.loading import AGENTS, BACKENDS, load_agent
from timed_envs.agents.rollout import Job, play_episode, play_episodes

__all__ = [
    "AGENTS",
    "BACKENDS",
    "Agent",
    "Chat",
    "Completion",
    "ContextOverflowError",
    "Job",
    "LanguageAgent",
    "Model",
    "ModelError",
    "Prompt",
    "Sampling",
    "UnsupportedError",
    "load_agent",
    "play_episode",
    "play_episodes",
]
