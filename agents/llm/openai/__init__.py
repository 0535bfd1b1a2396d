"""Models behind any OpenAI-compatible server."""

from timed_envs.extras import require_extra

with require_extra("openai"):
    import aiohttp  # noqa: F401

from timed_envs.agents.llm.openai.model import OpenAIChat, OpenAIModel

__all__ = ["OpenAIChat", "OpenAIModel"]
