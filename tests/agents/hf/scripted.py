"""A byte tokenizer for any of TRL's chat templates, and a sampler that writes given texts."""

import re
import time
from pathlib import Path
from types import SimpleNamespace

import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from timed_envs.agents import Sampling
from timed_envs.agents.llm.hf import HFModel
from timed_envs.agents.llm.hf.cache import Context

TEMPLATE_DIRECTORY = Path(trl.__file__).parent / "chat_templates"
TEMPLATE_NAMES = sorted(path.stem for path in TEMPLATE_DIRECTORY.glob("*.jinja"))
CONTROL_TOKEN = re.compile(r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]+\]")


def build_tokenizer(template_name):
    template = (TEMPLATE_DIRECTORY / f"{template_name}.jinja").read_text()
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        extra_special_tokens=sorted({*CONTROL_TOKEN.findall(template), "<|user|>"}),
        chat_template=template,
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


class ScriptedSampler:
    """Continues with `get_next_id`, or else writes `replies` and runs on past the end of each."""

    can_pause = True

    def __init__(self, tokenizer, replies=(), get_next_id=None, delay=0):
        self.tokenizer, self.replies, self.delay = tokenizer, iter(replies), delay
        self.get_next_id = get_next_id or (lambda ids: next(self.pending_ids))

    def begin_reply(self):
        text = f"{next(self.replies)}\nACTION: overrun" + " and on" * 200
        self.pending_ids = iter(self.tokenizer.encode(text, add_special_tokens=False))

    def open_context(self, prompt, timeout=None):
        return Context(list(prompt))

    def generate(self, generation, timeout=None):
        ids = generation.context.ids
        for _ in range(generation.max_tokens):
            time.sleep(self.delay)
            ids.append(self.get_next_id(ids))
            generation.logprobs.append(-1.0)
            generation.token_times.append(time.perf_counter())
            if ids[-1] in self.stop_ids or generation.should_stop():
                return


def build_scripted_model(sampler, **sampling):
    def make_sampler(stop_ids):
        sampler.stop_ids = stop_ids
        return sampler

    weights = SimpleNamespace(
        config=SimpleNamespace(get_text_config=object),
        generation_config=SimpleNamespace(eos_token_id=None),
    )
    return HFModel(weights, sampler.tokenizer, Sampling(**sampling), make_sampler)
