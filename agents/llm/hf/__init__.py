"""Language models that run in this process, on transformers."""

from timed_envs.extras import require_extra

with require_extra("hf"):
    import torch  # noqa: F401
    import transformers  # noqa: F401

    from timed_envs.agents.llm.hf.chat import TokenChat
    from timed_envs.agents.llm.hf.model import HFModel, PretrainedModel

__all__ = ["HFModel", "PretrainedModel", "TokenChat"]
