"""Rollouts on a vLLM server, one request for each turn.

TRL's own `vllm_generation.generate` is a collective call, which would hang once one process's
episodes had more turns than another's.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from accelerate.utils import broadcast_object_list
from trl.generation.vllm_client import VLLMClient

from timed_envs.agents import ModelError
from timed_envs.agents.calls import CallTimeoutError, wait_for_future
from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.engine import Generation


class VLLMSampler:
    """A `Sampler` on the trainer's server, whose prefix cache replaces the local KV cache."""

    can_pause = False

    def __init__(self, trainer: Any, stop_ids: Collection[int], temperature: float) -> None:
        # Only the main process has a client, and a LoRA adapter gets a new name at each sync.
        is_main = trainer.accelerator.is_main_process
        client: Any = trainer.vllm_generation.vllm_client if is_main else None
        url, name = broadcast_object_list([client.base_url, client.model] if client else [None] * 2)
        if not is_main:
            client = VLLMClient(base_url=url, connection_timeout=trainer.args.vllm_server_timeout)
            client.model = name
        self._client = client
        self._stop_ids = sorted(stop_ids)
        self._temperature = temperature

    def open_context(self, prompt: list[int], timeout: float | None = None) -> Context:
        return Context(list(prompt))

    def generate(self, generation: Generation, timeout: float | None = None) -> None:
        """Request the tokens at once. TRL's client can neither stream nor cancel a request."""
        request = partial(
            self._client.generate,
            [list(generation.context.ids)],
            temperature=self._temperature,
            max_tokens=generation.max_tokens,
            generation_kwargs={
                "stop_token_ids": self._stop_ids,
                "seed": generation.rng.getrandbits(31),
            },
        )
        thread = ThreadPoolExecutor(1)
        try:
            reply = wait_for_future(thread.submit(request), timeout)
        except CallTimeoutError:
            raise
        except Exception as error:  # the client raises no more specific type
            raise ModelError(f"vLLM: {error}") from error
        finally:
            thread.shutdown(wait=False)
        generation.context.ids += reply["completion_ids"][0]
        generation.logprobs += (candidates[0] for candidates in reply["logprobs"][0])

    def wait_until_idle(self) -> None:
        pass
