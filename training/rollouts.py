"""Playing episodes with a trainer's current weights."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import Any, NamedTuple

from timed_envs.agents import Job, LanguageAgent, Sampling, play_episodes
from timed_envs.agents.base import MakeAgent
from timed_envs.agents.llm.hf import HFModel, TokenChat
from timed_envs.agents.llm.hf.adapters import has_adapter, merge_adapter
from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.harness_chat import TokenSequence
from timed_envs.agents.llm.prompts import build_messages, build_prompt, list_exchanges
from timed_envs.agents.loading import HARNESSES
from timed_envs.extras import require_extra
from timed_envs.records import Episode
from timed_envs.registry import Component
from timed_envs.training.rows import EnvFactory, EpisodeSpec
from timed_envs.wrappers.base import AnyEnv

with require_extra("train"):
    import torch


class Rollout(NamedTuple):
    """An episode, and the policy's side of it.

    Attributes:
        sequences: Each context that the policy sampled in.
        prompt_length: How many ids of the first the whole group shares.
        messages: Those before the first reply, and those from it on.
    """

    episode: Episode
    sequences: list[TokenSequence]
    prompt_length: int
    messages: tuple[list[Any], list[Any]]


class LanguageRolloutAgent(LanguageAgent):
    """Keeps in `chat` the token ids, and the sampled ones' log-probabilities."""

    chat: TokenChat

    def prepare(self, env: AnyEnv, seed: int) -> None:
        super().prepare(env, seed)
        self.prompt_length, self._prompt = len(self.chat.context.ids), build_prompt(env)

    def finish(self, observation: object) -> None:
        if hasattr(self, "chat"):
            self.chat.context = Context(self.chat.context.ids)  # which frees the cache

    def build_rollout(self, episode: Episode) -> Rollout:
        """Return the rollout of the finished `episode`."""
        opening = self._task.format_message(episode.opening)
        exchanges = list_exchanges(episode, self._task) or [(opening, "")]
        messages = build_messages(self._prompt, exchanges)
        index = len(build_messages(self._prompt)) + 1
        sequences = [TokenSequence(self.chat.context, self.chat.logprobs)]
        return Rollout(episode, sequences, self.prompt_length, (messages[:index], messages[index:]))


def play_rollouts(
    policy: HFModel,
    envs: EnvFactory,
    specs: Sequence[EpisodeSpec],
    rng_key: object,
    concurrency: int | None = None,
    oracle: bool = False,
    harness: str | Component | None = None,
) -> list[Rollout]:
    """Play an episode for each of `specs`, by default all at once. `rng_key` seeds the sampling."""
    make_agent: MakeAgent = partial(LanguageRolloutAgent, policy)
    if harness:
        make_agent = HARNESSES.bind(harness, positional_count=1)(policy)
    rng = Random(repr((rng_key, [(spec.seed, spec.budget) for spec in specs])))
    agents = {rng.getrandbits(62): make_agent() for _ in specs}
    jobs = [
        Job(
            *(partial(envs.make_env, spec), partial(agents.__getitem__, agent_seed)),
            *(spec.seed, spec.budget),
            agent_seed=agent_seed,
            oracle=oracle,
            options=spec.options,
        )
        for agent_seed, spec in zip(agents, specs, strict=True)
    ]
    rollouts = {
        job.agent_seed: _build_rollout(agents[job.agent_seed or 0], episode)
        for job, episode in play_episodes(jobs, concurrency or len(jobs) or 1)
    }
    return [rollouts[agent_seed] for agent_seed in agents]


def _build_rollout(agent: Any, episode: Episode) -> Rollout:
    if not hasattr(agent, "chat"):
        raise RuntimeError(f"The policy could not start an episode: {episode.error}")
    if isinstance(agent, LanguageRolloutAgent):
        return agent.build_rollout(episode)
    # Copying the ids frees each cache. A harness that failed to start has sampled nothing.
    sequences = [TokenSequence(Context(s.context.ids), s.logprobs) for s in agent.chat.sequences]
    sequences, agent.chat.sequences = sequences or [TokenSequence(Context([0]))], []
    messages = agent.chat.messages or [{"role": "user", "content": episode.opening}]
    index = next((i for i, m in enumerate(messages) if m["role"] == "assistant"), len(messages))
    prompt_length = min(sequences[0].logprobs, default=len(sequences[0].context.ids))
    return Rollout(episode, sequences, prompt_length, (messages[:index], messages[index:]))


def get_rng_key(trainer: Any) -> tuple[int, int, int]:
    """Return what seeds this process's sampling at this step."""
    return trainer.args.seed, trainer.state.global_step, trainer.accelerator.process_index


@contextmanager
def open_policy(trainer: Any, sampling: Sampling) -> Iterator[HFModel]:
    """Yield a back end for one batch, so that no cache outlives the weights that computed it.

    Every process must call this together. No optimiser step runs meanwhile, so none is charged.
    """
    args, make_sampler = trainer.args, None
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    was_training = model.training
    if trainer.use_vllm:
        from timed_envs.training.vllm import VLLMSampler

        make_sampler = partial(VLLMSampler, trainer, temperature=sampling.temperature)
    # Weights in bfloat16, since autocast would convert each of them again for every token.
    dtype = torch.bfloat16 if args.bf16 and not args.cast_lm_head_to_fp32 else None
    is_copied = (dtype or has_adapter(model)) and not getattr(model, "is_quantized", False)
    try:
        weights = _copy_model(model, dtype) if is_copied and not make_sampler else model
        policy = HFModel(weights.eval(), trainer.processing_class, sampling, make_sampler)
        policy.completion_tokens = args.max_completion_length
        yield policy
        policy.sampler.wait_until_idle()
    finally:
        model.train(was_training)


def _copy_model(model: Any, dtype: torch.dtype | None) -> Any:
    """Return a copy in `dtype`, with any adapter merged, which is faster to sample from."""
    parameters: dict[int, Any] = {
        id(parameter): torch.nn.Parameter(parameter.detach().to(dtype=dtype, copy=True), False)
        for parameter in model.parameters()
    }
    model = merge_adapter(copy.deepcopy(model, parameters))
    vars(model).pop("forward", None)  # the trainer's, which is bound to the original
    return model
