"""A language model of about a million parameters, with a tokenizer fitted to one env's text."""

import math
from collections.abc import Iterable
from typing import Any

from timed_envs.extras import require_extra
from timed_envs.interface import ModelInterface

with require_extra("train"):
    import torch
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
    from transformers import MistralConfig, MistralForCausalLM, PreTrainedTokenizerFast

    from timed_envs.agents.llm.hf.chat_format import SMALL_MODEL_TEMPLATE

_NUMBERS = [*map(str, range(1000)), *(f"{tenths / 10:.1f}" for tenths in range(1000))]
_END = "<|end|>"
_ROLES = ["<|system|>", "<|user|>"]


def fit_tokenizer(
    texts: Iterable[str], ignore: Iterable[str] = (), tasks: Iterable[ModelInterface] = ()
) -> PreTrainedTokenizerFast:
    """Return a tokenizer with a token for each number, to a tenth, each frequent phrase and byte.

    The fixed words after the clock line's last number are dropped, so the model replies directly
    from the time that remains. It would take GRPO far longer to learn to attend to it.
    Whatever matches a pattern in `ignore` is dropped too, which makes every turn cheaper.
    """
    messages = (task.format_message("\0") for task in tasks or [ModelInterface()])
    suffixes = sorted({message.partition("\0")[2] for message in messages}, reverse=True)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence(
        [
            *(normalizers.Replace(_compile_pattern(pattern), "") for pattern in ignore),
            normalizers.Replace(Regex(r"(?<=\d\.\d)\d+"), ""),
            normalizers.Replace(Regex(r"-\d+\.\d(?= s remaining)"), "0.0"),
            *(normalizers.Replace(f" s remaining]{suffix}", "") for suffix in suffixes),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r"(?<=\d)(: |/)(?=\d)"), "removed"),
            pre_tokenizers.Split(Regex(r"\d{1,2}\.\d|\d+"), "isolated"),
            pre_tokenizers.Split(Regex(r"\n(?=\w)(?!ACTION)|\. "), "merged_with_previous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=30_000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = list(texts)
    tokenizer.train_from_iterator(texts, trainer)

    # Keep only the phrases that occur in the encoded texts: most merges are intermediate.
    used = {token for encoding in tokenizer.encode_batch(texts) for token in encoding.tokens}
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = dict.fromkeys([*alphabet, *_NUMBERS, *sorted(used)])
    ids = {token: index for index, token in enumerate(vocabulary)}
    tokenizer.model = models.WordPiece(
        ids, unk_token=alphabet[0], continuing_subword_prefix="", max_input_chars_per_word=10_000
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=_END,
        pad_token="<|pad|>",
        extra_special_tokens=_ROLES,
        chat_template=SMALL_MODEL_TEMPLATE,
    )


def _compile_pattern(pattern: str) -> Regex:
    try:
        return Regex(pattern)
    except Exception as error:  # the library raises no more specific type
        raise ValueError(f"ignore has an invalid pattern, {pattern!r}: {error}") from None


def get_number_ids(tokenizer: Any) -> dict[str, int]:
    """Return the id of each number in a tokenizer from `fit_tokenizer`."""
    return dict(zip(_NUMBERS, tokenizer.convert_tokens_to_ids(_NUMBERS), strict=True))


def build_model(
    tokenizer: Any, width: int = 128, layers: int = 3, window: int = 64, rope_theta: float = 100
) -> Any:
    """Return a Mistral with a sliding window, whose number embeddings vary smoothly with value."""
    config = MistralConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=4,
        sliding_window=window,
        max_position_embeddings=1 << 18,
        rope_parameters={"rope_type": "default", "rope_theta": float(rope_theta)},
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model: Any = MistralForCausalLM(config)
    log_values = torch.tensor([math.log(0.3 + float(number)) for number in _NUMBERS])[:, None]
    is_integer = torch.tensor([float("." not in number) for number in _NUMBERS])[:, None]
    phases = log_values * torch.logspace(-0.5, 0.7, 8)
    features = torch.cat([phases.sin(), phases.cos(), log_values - 2.5, 2 * is_integer - 1], dim=1)
    embeddings = torch.randn(len(tokenizer), width)
    projection = torch.randn(features.shape[1], width) / 3
    embeddings[tokenizer.convert_tokens_to_ids(_NUMBERS)] = features @ projection
    with torch.no_grad():  # larger than is usual, or the first layer's output would dominate them
        model.get_input_embeddings().weight.copy_(0.2 * embeddings)
    return model
