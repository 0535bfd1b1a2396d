"""A turn of `hf:`, beside llama.cpp on a CPU and beside transformers' `generate` on a GPU."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from timed_envs.agents.llm.hf.cache import Context
from timed_envs.agents.llm.hf.engine import Engine, Generation
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.benchmarks.speed.llama_cpp import post_json, start_llama_server
from timed_envs.benchmarks.speed.timing import measure_medians, print_timing, time_call

_READ_COUNT, _WRITTEN_COUNT, _HISTORY_LENGTH = 80, 24, 860
_QWEN3_4B = {
    "vocab_size": 151936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
_TINY_MODEL = {
    "vocab_size": 4096,
    "hidden_size": 256,
    "intermediate_size": 768,
    "head_dim": 64,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_TINY_LINEAR_ATTENTION = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}

_rng = Random(0)


def run_suite() -> None:
    """Time models with random weights beside `generate`."""
    if torch.cuda.is_available():
        with torch.device("cuda"):
            model = _build_model("qwen3", torch.bfloat16, **_QWEN3_4B)
        _compare_with_generate("Qwen3-4B with random weights", model, 1, 16, 64)
    qwen = _build_model("qwen3_5_text", torch.float32, **_TINY_MODEL, **_TINY_LINEAR_ATTENTION)
    _compare_with_generate("a tiny Qwen3.5", qwen, 1, 8)
    gemma = _build_model("gemma3_text", torch.float32, **_TINY_MODEL, sliding_window=512)
    _compare_with_generate("a tiny Gemma 3", gemma, 1, 8)


def compare_with_llama_cpp(name: str, program: str, gguf: str, history_length: int) -> None:
    """Time a pretrained model, and the same weights in `llama-server`."""
    engine, history = Engine(load_pretrained(name)[0], (), Sampling()), _draw_ids(history_length)
    # Each slot keeps its own transcript, as each of our episodes does.
    options = (
        "-np",
        "8",
        "-c",
        str(8 * (history_length + 256)),
        "--no-kv-unified",
        "--cache-ram",
        "0",
    )
    with start_llama_server(program, gguf, "-t", str(torch.get_num_threads()), *options) as url:

        def play_peer_turn(
            slot: int, read_count: int = _READ_COUNT, count: int = _WRITTEN_COUNT
        ) -> None:
            fields = {"id_slot": slot, "ignore_eos": True, "n_predict": count}
            post_json(f"{url}/completion", fields | {"prompt": history + _draw_ids(read_count)})

        for slot in range(8):
            play_peer_turn(slot, 0, 1)
        for count in 1, 8:
            peer = partial(_time_concurrently, play_peer_turn, range(count))
            seconds, baseline = measure_medians(
                partial(_time_turns, engine, history, count), peer, rounds=5
            )
            label = (
                f"`hf:` {name.rpartition('/')[2]}, after {history_length:,} tokens, {count} at once"
            )
            print_timing(label, seconds, ("llama.cpp", baseline))


def _compare_with_generate(label: str, model: Any, *episode_counts: int) -> None:
    engine, history = Engine(model, (), Sampling()), _draw_ids(_HISTORY_LENGTH)
    for count in episode_counts:
        trials = (
            partial(_time_turns, engine, history, count),
            partial(_time_generate, model, history, count),
        )
        seconds, baseline = measure_medians(*trials, rounds=5)
        print_timing(f"`hf:` {label}, {count} at once", seconds, ("`generate`", baseline))


def _time_turns(engine: Engine, history: list[int], count: int) -> float:
    def play_turn(context: Context) -> None:
        context.ids += _draw_ids(_READ_COUNT)
        engine.generate(Generation(context, _rng, _WRITTEN_COUNT))

    return _time_concurrently(play_turn, [engine.open_context(history) for _ in range(count)])


@torch.inference_mode()
def _time_generate(model: Any, history: list[int], count: int) -> float:
    """Time one batch in lockstep, whose history is already cached."""
    ids = torch.tensor(
        [history + _draw_ids(_READ_COUNT) for _ in range(count)], device=model.device
    )
    output = model(ids[:, : len(history)], use_cache=True, logits_to_keep=1)
    output.logits.cpu()  # which waits for the device
    start, lengths = (
        time.perf_counter(),
        dict.fromkeys(("min_new_tokens", "max_new_tokens"), _WRITTEN_COUNT),
    )
    mask = torch.ones_like(ids)
    model.generate(
        ids, attention_mask=mask, cache=output.cache, do_sample=True, top_k=0, **lengths
    ).cpu()
    return time.perf_counter() - start


def _time_concurrently(play_turn: Callable[[Any], None], episodes: Any) -> float:
    with ThreadPoolExecutor(len(episodes)) as threads:
        return time_call(lambda: list(threads.map(play_turn, episodes)))


def _build_model(model_type: str, dtype: torch.dtype, **sizes: Any) -> Any:
    config = AutoConfig.for_model(model_type, pad_token_id=0, **sizes)
    return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def _draw_ids(count: int) -> list[int]:
    return _rng.choices(range(100, 4000), k=count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=compare_with_llama_cpp.__doc__)
    parser.add_argument("llama_server", help="the path of the program")
    parser.add_argument("gguf", help="the model, converted with --outtype bf16")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--history", type=int, default=_HISTORY_LENGTH, help="in tokens")
    args = parser.parse_args()
    compare_with_llama_cpp(args.model, args.llama_server, args.gguf, args.history)
