"""A GGUF model whose next token depends only on the last one, so that its replies are known."""

import gguf
import numpy as np

_WIDTH = 64
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "<think>{{ m.reasoning_content or '' }}</think>{{ '\\n\\n' }}{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>"
    "{% if not enable_thinking %}</think>{{ '\\n\\n' }}{% endif %}{% endif %}"
)
_ADDED_TOKENS = "<|im_start|>", "<|im_end|>", "<think>", "</think>", "Hmm.", "ACTION: north"
_SUCCESSORS = {
    "<think>": "Hmm.",
    "Hmm.": "Hmm.",
    "ACTION: north": "<|im_end|>",
    None: "ACTION: north",
}


def write_model(path):
    """Write a model that replies `ACTION: north`. If it may think, it never stops thinking."""
    tokens = [*gguf.vocab.bytes_to_unicode().items()]
    tokens = [*(character for _, character in sorted(tokens)), "\u0120\u0120", *_ADDED_TOKENS]
    embedding, head = np.zeros((2, len(tokens), _WIDTH), np.float32)
    for index, (token, successor) in enumerate(_SUCCESSORS.items()):
        rows = ~embedding.any(axis=1) if token is None else tokens.index(token)
        embedding[rows, index], head[tokens.index(successor), index] = 1, 10

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(1 << 20)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.NORMAL] * 257 + [kinds.CONTROL] * 2 + [kinds.USER_DEFINED] * 4)
    writer.add_token_merges(["\u0120 \u0120"])
    writer.add_bos_token_id(tokens.index("<|im_start|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_chat_template(_TEMPLATE)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", head)
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
