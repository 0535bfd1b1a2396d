"""The `hf:` back end: conversations kept as token ids, with their KV caches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)
from transformers.utils.hub import cached_file
from transformers.utils.logging import disable_progress_bar
from transformers.utils.peft_utils import find_adapter_config_file

from timed_envs.agents.base import UnsupportedError
from timed_envs.agents.llm.hf import adapters, llama
from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.chat import TokenChat
from timed_envs.agents.llm.hf.chat_format import ChatFormat
from timed_envs.agents.llm.hf.engine import Engine, Generation
from timed_envs.agents.llm.hf.harness_chat import HarnessTokenChat
from timed_envs.agents.llm.hf.linear import has_bf16
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.agents.llm.sampling import Sampling

_TOKENIZER_FILE = "tokenizer_config.json"
_HUB_SETTINGS = "cache_dir", "local_files_only", "revision", "subfolder", "token"


def is_adapter(name: str, **hub_settings: Any) -> bool:
    """Return whether `name` is a PEFT adapter, and not a whole model."""
    return find_adapter_config_file(name, **hub_settings) is not None


def load_pretrained(name: str, **settings: Any) -> tuple[Any, Any]:
    """Return a model and its tokenizer, from the Hugging Face Hub or a directory.

    A multimodal checkpoint is loaded whole, so that its weights keep the names that servers expect.
    An adapter is loaded onto its base model, and is not merged.
    """
    disable_progress_bar()  # which would overwrite the run's progress bar
    hub = {key: settings.pop(key) for key in _HUB_SETTINGS if key in settings}
    source = hub | {"trust_remote_code": settings.pop("trust_remote_code", False)}
    try:
        if is_adapter(name, **hub):
            base_name = adapters.get_base_model_name(name, **hub)
            settings |= {k: v for k, v in source.items() if k not in ("revision", "subfolder")}
            model, tokenizer = load_pretrained(base_name, **settings)
            if cached_file(
                name, _TOKENIZER_FILE, _raise_exceptions_for_missing_entries=False, **hub
            ):
                tokenizer = AutoTokenizer.from_pretrained(name, **source)
            return adapters.load_adapter(model, name, **hub), tokenizer
        tokenizer = AutoTokenizer.from_pretrained(name, **source)
        is_multimodal = hasattr(AutoConfig.from_pretrained(name, **source), "vision_config")
        loader = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
        return loader.from_pretrained(name, **source, **settings), tokenizer
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"The model {name!r} could not be loaded: {error}") from error


def store_limits(model: Any, **limits: int | None) -> None:
    """Record the limits of training in the model's config, as defaults for `PretrainedModel`."""
    model.config.timed_envs = limits


def get_stored_limits(model: Any) -> dict[str, Any]:
    """Return a copy of what `store_limits` recorded."""
    return dict(getattr(model.config, "timed_envs", {}))


class Sampler(Protocol):
    """A generator of token ids. `Engine` documents the methods."""

    can_pause: bool

    def open_context(self, prompt: list[int], timeout: float | None = None) -> Context: ...

    def generate(self, generation: Generation, timeout: float | None = None) -> None: ...

    def wait_until_idle(self) -> None: ...


class HFModel:
    """A transformers chat model. Make a new one whenever the weights change.

    `make_sampler` is given the stop ids, and by default runs `model` in this process.

    Attributes:
        completion_tokens: If set, the most tokens in a transcript from its first reply on.
        history_turns: How many past turns the model sees, unless its agent sets that.
    """

    completion_tokens: int | None = None
    history_turns: int | None = None

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        sampling: Sampling | None = None,
        make_sampler: Callable[[set[int]], Sampler] | None = None,
    ) -> None:
        self.sampling = sampling = sampling or Sampling()
        self.format = ChatFormat(tokenizer, sampling.thinking, sampling.extra)
        limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.context_tokens: int = min(filter(None, (limit, sampling.context_tokens, 1 << 20)))
        eos = model.generation_config.eos_token_id
        eos_ids = self.format.select_stop_ids(eos if isinstance(eos, list) else [eos])
        self.stop_ids = self.format.stop_ids | eos_ids
        self.sampler = (make_sampler or partial(Engine, model, sampling=sampling))(self.stop_ids)

    def chat(self, prompt: Prompt, seed: int) -> TokenChat:
        return TokenChat(self, prompt, seed)

    def open_harness_chat(self, seed: int) -> HarnessTokenChat:
        """Open a conversation whose history a harness keeps."""
        return HarnessTokenChat(self, seed)

    def check_can_close_thinking(self) -> None:
        """Raise `UnsupportedError` unless the sampler reports each token as it is generated."""
        if not self.sampler.can_pause:
            name = type(self.sampler).__name__
            raise UnsupportedError(
                f"Closing a model's thinking needs streaming, which {name} lacks"
            )


class PretrainedModel(HFModel):
    """A model from the Hugging Face Hub or a directory, loaded onto a GPU if there is one."""

    uses_gpu = True

    def __init__(self, name: str, sampling: Sampling | None = None) -> None:
        settings = {"device_map": "auto"} if torch.cuda.is_available() else {}
        model, tokenizer = load_pretrained(name, dtype="auto", **settings)
        if adapters.has_adapter(model):
            adapters.validate_adapter(model.active_peft_config)
            model = adapters.merge_adapter(
                model if model.device.type != "cpu" else model.float()
            ).eval()
        if not (has_bf16() or (model.device.type == "cpu" and llama.is_supported(model))):
            model.float()
        sampling, stored = sampling or Sampling(), get_stored_limits(model)
        self.history_turns = stored.pop("history_turns", None)
        limits = {name: getattr(sampling, name) or value for name, value in stored.items()}
        if sampling.thinking_tokens:
            limits.pop("max_tokens", None)
        super().__init__(model, tokenizer, replace(sampling, **limits))
