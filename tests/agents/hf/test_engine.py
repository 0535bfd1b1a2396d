import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from timed_envs.agents import Sampling
from timed_envs.agents.calls import CallTimeoutError
from timed_envs.agents.llm.hf import attention, cache, forward, linear, llama, packed
from timed_envs.agents.llm.hf.engine import Engine, Generation

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
WINDOW = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
SETTINGS = {
    "mistral": {"sliding_window": 7},
    "qwen2": WINDOW | {"use_sliding_window": True},
    "smollm3": {"no_rope_layer_interval": 2},
    "gemma2": WINDOW | {"attn_logit_softcapping": 0.5},
    "gemma3_text": WINDOW,
    "gemma4_text": WINDOW | {"vocab_size_per_layer_input": 50, "hidden_size_per_layer_input": 8},
    "qwen3_5_text": LINEAR_ATTENTION,
    "qwen3_5_moe_text": LINEAR_ATTENTION | {"shared_expert_intermediate_size": 8},
}


def build_model(model_type, width=32, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        model_type,
        vocab_size=50,
        hidden_size=width,
        intermediate_size=width,
        head_dim=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        pad_token_id=0,
        initializer_range=1.7 / width**0.5,
        num_experts=8,
        moe_intermediate_size=8,
        **SETTINGS.get(model_type, {}) | settings,
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():  # or a norm's gain or a bias could be dropped unnoticed
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    return model.to(DEVICE)


def assert_logprobs_match_a_plain_forward_pass(model, tolerance=1e-3):
    engine = Engine(model, {3}, Sampling())

    def run_conversation(seed):
        rng, context, sampled = Random(seed), engine.open_context([5, 6, 7]), {}
        for _ in range(4):
            context.ids += rng.choices(range(50), k=rng.randint(1, 12))
            start, generation = len(context.ids), Generation(context, rng, 5)
            engine.generate(generation)
            sampled.update(enumerate(generation.logprobs, start))
        return context.ids, sampled

    batched = list(ThreadPoolExecutor(4).map(run_conversation, range(8)))
    if tolerance <= 1e-3:
        assert run_conversation(2)[0] == batched[2][0]
    model.float()
    for ids, sampled in batched:
        with torch.no_grad():
            logprobs = model(torch.tensor([ids], device=DEVICE)).logits[0].log_softmax(-1)
        expected = [logprobs[position - 1, ids[position]].item() for position in sampled]
        assert list(sampled.values()) == pytest.approx(expected, abs=tolerance)


@pytest.fixture(autouse=True)
def small_extents(monkeypatch):
    """Make extents move, the pool compact and messages split, within a short conversation."""
    monkeypatch.setattr(forward, "_MAX_CHUNK_LENGTH", 9)
    monkeypatch.setattr(cache, "_MIN_CAPACITY", 4)


@pytest.mark.parametrize("model_type", [*sorted(packed.MODEL_TYPES), "gpt2"])
def test_batched_and_cached_sampling_agrees_with_a_plain_forward_pass(model_type):
    model = build_model(model_type)
    assert packed.is_supported(model) == (model_type != "gpt2")
    assert_logprobs_match_a_plain_forward_pass(model)


def test_a_lora_adapter_is_applied():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model = get_peft_model(build_model("llama"), config)
    assert not llama.is_supported(model)
    assert_logprobs_match_a_plain_forward_pass(model)


@pytest.mark.parametrize("has_bf16", [False, True])
def test_a_16_bit_checkpoint_agrees_with_a_float32_forward_pass(has_bf16, monkeypatch):
    monkeypatch.setattr(linear, "_has_cpu_bf16", lambda: has_bf16)
    model = build_model("qwen2", width=512).bfloat16()
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(DEVICE)
    is_rounded = has_bf16 or DEVICE == "cuda"
    assert_logprobs_match_a_plain_forward_pass(model, 0.3 if is_rounded else 1e-3)


def test_weights_that_float16_would_round_are_not_packed():
    layer, inputs = torch.nn.Linear(512, 512), torch.randn(1, 512)
    with torch.no_grad():
        assert torch.equal(linear.FusedLinear(layer)(inputs), layer(inputs))


@pytest.mark.parametrize("value", [1e-9, 1e5, -1e5])
def test_bfloat16_weights_keep_their_values_even_beyond_the_range_of_float16(value):
    layer = torch.nn.Linear(512, 512, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight[5, 7] = value
    outputs = linear.FusedLinear(layer)(
        torch.eye(512, dtype=linear.get_compute_dtype(layer.weight))[7:8]
    )
    assert torch.allclose(outputs[0].float(), layer.weight[:, 7].float(), rtol=0, atol=2**-25)


def compute_varlen_attention(
    query,
    key,
    value,
    query_offsets,
    key_offsets,
    max_q,
    max_k,
    *,
    scale,
    window_size,
    enable_gqa,
    seqused_k,
):
    """What PyTorch documents for `varlen_attn`, which has no CPU kernel."""
    assert enable_gqa
    assert (key_offsets.diff() >= seqused_k).all()
    assert (query_offsets.diff().max(), seqused_k.max()) == (max_q, max_k)
    outputs = []
    for index, length in enumerate(seqused_k.tolist()):
        q, start = query[query_offsets[index] : query_offsets[index + 1]], key_offsets[index]
        distance = torch.arange(length - len(q), length)[:, None] - torch.arange(length)
        mask = (distance >= -window_size[1]) & ((distance <= window_size[0]) | (window_size[0] < 0))
        tensors = (t.transpose(0, 1) for t in (q, key[start:][:length], value[start:][:length]))
        output = attention.scaled_dot_product_attention(
            *tensors, mask, scale=scale, enable_gqa=True
        )
        outputs.append(output.transpose(0, 1))
    return torch.cat(outputs)


@pytest.mark.parametrize("model_type", ["qwen3", "mistral", "gemma3_text", "qwen3_5_text"])
def test_the_cuda_path_attends_for_all_episodes_in_one_call(model_type, monkeypatch):
    monkeypatch.delattr(attention.Batch, "_attend_sequentially")
    if DEVICE == "cuda":
        assert_logprobs_match_a_plain_forward_pass(build_model(model_type).half(), 0.1)
    else:
        monkeypatch.setattr(attention, "has_varlen_kernel", lambda query: True)
        monkeypatch.setattr(attention, "varlen_attn", compute_varlen_attention)
        assert_logprobs_match_a_plain_forward_pass(build_model(model_type))


@pytest.mark.parametrize("settings", [{"top_k": 3}, {"top_p": 0.4}, {"top_k": 5, "top_p": 0.5}])
def test_top_k_and_top_p_keep_the_tokens_that_transformers_keeps(settings):
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    model, counts, rng = build_model("llama"), Counter(), Random(0)
    engine = Engine(model, (), Sampling(**settings))
    for _ in range(200):
        (context := engine.open_context([5])).ids.append(6)
        engine.generate(Generation(context, rng, 1))
        counts[context.ids[-1]] += 1
    logits = model(torch.tensor([[5, 6]], device=DEVICE)).logits[:, -1]
    logits = TopKLogitsWarper(settings.get("top_k", 50))(None, logits)
    logits = TopPLogitsWarper(settings.get("top_p", 1.0))(None, logits)
    assert counts.keys() == set(logits[0].isfinite().nonzero().flatten().tolist())


def test_a_timeout_does_not_wait_for_a_forward_pass_and_ends_the_generation():
    model, release = build_model("llama"), threading.Event()
    engine = Engine(model, (), Sampling())
    (context := engine.open_context([5])).ids.append(6)
    with model.model.embed_tokens.register_forward_pre_hook(lambda *_: release.wait() and None):
        with pytest.raises(CallTimeoutError):
            engine.generate(Generation(context, Random(0), 1000), timeout=0.05)
        release.set()
        engine.wait_until_idle()
    assert context.ids == [5, 6]


@pytest.mark.parametrize("model_type", ["llama", "gemma2", "qwen3_5_text"])
def test_identical_transcripts_read_a_message_once(model_type, monkeypatch):
    model, message = build_model(model_type), [*range(5, 45)]
    runner, token_counts, run_forward = (
        forward.ModelRunner(model),
        [],
        forward.ModelRunner._run_forward,
    )

    def count_tokens(self, contexts, new_ids):
        token_counts.extend(map(len, new_ids))
        return run_forward(self, contexts, new_ids)

    monkeypatch.setattr(forward.ModelRunner, "_run_forward", count_tokens)
    first, second, other, late = (
        cache.Context(list(ids)) for ids in (message, message, message[::-1], message)
    )
    for batch in [first, second, other], [first, second], [second, late, first], [late, first]:
        with torch.inference_mode():
            expected = model(torch.tensor([batch[1].ids], device=DEVICE)).logits[0, -1]
            assert torch.allclose(runner.compute_next_logits(batch)[1], expected, atol=1e-3)
        late.ids += [3] * (late in batch and late.cached_length > 0)
        first.ids.append(1)
        second.ids.append(len(batch) - 1)
    read_count = sum(token_counts) // len(message)  # a recurrent state cannot be truncated
    assert read_count == (4 if model_type == "qwen3_5_text" else 2)
