"""Every chat template that TRL ships. The expected texts come from the templates themselves."""

import re
from contextlib import suppress

import pytest
from jinja2 import TemplateError
from trl.chat_template_utils import add_response_schema

from tests.agents.hf.scripted import (
    TEMPLATE_NAMES,
    ScriptedSampler,
    build_scripted_model,
    build_tokenizer,
)
from timed_envs.agents.llm.prompts import Prompt

PROMPT = Prompt("Be brief.", (("Practice?", "ACTION: practise"),))
DRAFT, ANSWER = "ACTION: draft", "ACTION: answer"
EMPTY_THINKING = re.compile(r"(<think>\s*)?</think>|<\|channel>thought\n<channel\|>|\s")


def render_conversation(tokenizer, texts, thinking, reasoning=None):
    """Render alternating user and assistant `texts` after the system prompt, as servers do."""
    has_parts = "idefics" in tokenizer.name or re.match(
        "llava|smolvlm(_training)?$", tokenizer.name
    )
    roles = ["system", *["user", "assistant"] * len(texts)]
    for first_texts in [PROMPT.system, texts[0]], [f"{PROMPT.system}\n\n{texts[0]}"]:
        pairs = zip(roles[2 - len(first_texts) :], [*first_texts, *texts[1:]], strict=False)
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if has_parts else text}
            for role, text in pairs
        ]
        if reasoning:
            messages[-1] |= dict.fromkeys(("reasoning_content", "thinking"), reasoning)
        with suppress(TemplateError):
            options = {
                "add_generation_prompt": len(texts) % 2,
                "enable_thinking": thinking,
                "thinking": thinking,
            }
            text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
            if 0 <= text.find(PROMPT.system) < text.find(texts[0]):
                return text
    raise AssertionError("The template cannot be rendered")


def load_tokenizer(name):
    tokenizer = build_tokenizer(name)
    tokenizer.name = name
    return tokenizer


def write_reply(tokenizer, thinking, reasoning):
    """Return what a model of this family generates, with what follows the end of its turn."""
    texts = [*PROMPT.examples[0], "First?"]
    generation_prompt = render_conversation(tokenizer, texts, thinking).partition("First?")[2]
    turn = render_conversation(tokenizer, [*texts, ANSWER], thinking, reasoning).partition(
        "First?"
    )[2]
    history = render_conversation(tokenizer, [*texts, ANSWER, "Second?"], thinking)
    before, _, after = turn.partition(ANSWER)
    if before.startswith(generation_prompt) and (not reasoning or reasoning in before):
        lead = before.removeprefix(generation_prompt)
    else:
        lead = f"<think>{reasoning}</think>" if reasoning else ""
    if generation_prompt.rstrip().endswith("<think>"):
        lead = (
            f"{reasoning or ''}</think>" if "</think>" not in lead else lead.removeprefix("<think>")
        )
    return lead + ANSWER + (after or history.partition(ANSWER)[2])


@pytest.mark.parametrize("name", TEMPLATE_NAMES)
def test_the_tokens_are_a_well_formed_conversation_and_each_reply_ends_with_its_turn(name):
    tokenizer = load_tokenizer(name)
    sampler = ScriptedSampler(tokenizer, [write_reply(tokenizer, False, None)] * 2)
    chat = build_scripted_model(sampler).chat(PROMPT, 0)
    for text in "First?", "Second?":
        sampler.begin_reply()
        reply = chat.send(text)
        assert (reply.text.strip(), reply.details.cut_off) == (ANSWER, False)
    fed = tokenizer.decode(chat.context.ids[: -reply.generated_tokens])
    expected = render_conversation(
        tokenizer, [*PROMPT.examples[0], "First?", ANSWER, "Second?"], False
    )
    # A template rewrites an earlier turn's empty thinking, where a transcript that grows keeps it.
    assert EMPTY_THINKING.sub("", fed) == EMPTY_THINKING.sub("", expected)
    assert fed.partition("First?")[0] == expected.partition("First?")[0]
    assert fed.partition("Second?")[2] == expected.partition("Second?")[2]


@pytest.mark.parametrize("has_response_template", [False, True])
@pytest.mark.parametrize("name", TEMPLATE_NAMES)
def test_the_answer_is_told_from_the_thinking(name, has_response_template):
    tokenizer = load_tokenizer(name)
    if has_response_template:
        with suppress(ValueError):
            add_response_schema(tokenizer)
    try:
        sampler = ScriptedSampler(tokenizer)
        model, thinking = build_scripted_model(sampler, thinking=True), True
    except ValueError:
        assert DRAFT not in render_conversation(tokenizer, ["First?", ANSWER], True, DRAFT)
        model, thinking = build_scripted_model(sampler), False
    text = write_reply(tokenizer, thinking, DRAFT)
    sampler.replies = iter([text] * 2)
    sampler.begin_reply()
    reply = model.chat(PROMPT, 0).send("First?")
    assert (reply.text.strip(), reply.details.reasoning) == (ANSWER, DRAFT)
    assert len(DRAFT) <= reply.details.reasoning_tokens <= reply.generated_tokens - len(ANSWER)

    sampler.begin_reply()
    draft_end = len(tokenizer.encode(text.partition(DRAFT)[0] + DRAFT, add_special_tokens=False))
    cut = model.chat(PROMPT, 0).send("First?", max_tokens=draft_end)
    assert (cut.text, cut.details.reasoning, cut.details.cut_off) == ("", DRAFT, True)
